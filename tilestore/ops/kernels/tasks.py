"""A thread's share of a row: where it lies, and loading and storing it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np

from tilestore import device as td
from tilestore.compiler.architectures import targets
from tilestore.compiler.control import branch, when
from tilestore.compiler.inline_ptx import ptx, special_register
from tilestore.compiler.values import Condition, Integer, Value, cast, constant, minimum, select
from tilestore.device.conversion import convert_all
from tilestore.device.memory import vector_suffix
from tilestore.device.words import WORD, regroup, unsigned, zero_words
from tilestore.ops.launching import THREADS, Divisor
from tilestore.ops.rows import Rows, Work
from tilestore_reference.arithmetic import neutral
from tilestore_reference.dtypes import PACKED_BYTES, float32
from tilestore_reference.matrix_rules import WARP


def thread() -> Value:
    """This thread's number in its block."""
    return special_register("tid.x")


def block() -> Value:
    """This block's number."""
    return special_register("ctaid.x")


def block_size() -> Value:
    """How many threads this block has."""
    return special_register("ntid.x")


def block_start(size: Integer, like: Value) -> Value:
    """The first of this block's `size` things, in the type of `like`."""
    return block().astype(like.dtype) * size


def divide(number: Value, divisor: Divisor) -> tuple[Value, Value]:
    """`divmod` of a number that is not negative."""
    bits = 8 * number.dtype.itemsize
    reciprocal = (divisor.reciprocal >> 64 - bits).astype(number.dtype) + 1
    scaled = ptx(f"mul.hi.u{bits}", number.bits.dtype, number << 1, reciprocal)
    quotient = (scaled >> divisor.shift.astype(scaled.dtype)).view(number.dtype)
    return quotient, number - quotient * divisor.value


def stepped(start: td.Address, count: Value, stride: Integer) -> td.Address:
    """The address `count * stride` bytes on: for int32s, one instruction that LLVM would split."""
    opcode = "mad.wide.s32" if count.dtype == np.int32 else "mad.lo.s64"
    address = ptx(
        opcode, np.dtype(np.uint64), count, cast(stride, count.dtype), start.pointer.address
    )
    return td.raw_address(address, start.dtype)


@dataclass(frozen=True)
class Loaded:
    """Pieces as they arrived. Splitting them into lanes waits for them, so that is put off."""

    pieces: list[list[Value]]
    dtype: np.dtype
    lanes: int

    def elements(self, dtype: np.dtype | None = None) -> list[Value]:
        """All the lanes, converted to `dtype` if that is given."""
        lanes = [x for words in self.pieces for x in regroup(words, self.dtype)[: self.lanes]]
        return lanes if dtype is None else convert_all(lanes, dtype)

    def combined(self, op: str, terms: Sequence[Value]) -> list[Value]:
        """Each lane combined with its term, in the type of the terms."""
        pairs = zip(self.elements(terms[0].dtype), terms, strict=True)
        return [combine(op, lane, term) for lane, term in pairs]


class Task:
    """One thread's part of `work`: some columns of the rows `first`, `first + step`, ...

    Its rows are those before `stop`. All the division happens here, once for the thread. `ours`
    numbers the thread among those of the work, which by default are the grid's.
    """

    def __init__(self, work: Work, ours: Value | None = None) -> None:
        self.cut = work.cut
        ours = block_start(THREADS, work.threads) + thread() if ours is None else ours
        self.team, self.place = divide(ours, work.cut.threads)
        self.slab: list[Value] = []
        if work.slabs:
            rest, self.team = divide(self.team, work.teams)
            for extent in reversed(work.slabs[1:]):
                rest, coordinate = divide(rest, extent)
                self.slab.insert(0, coordinate)
            self.slab.insert(0, rest)
        if work.last_width is not None:
            is_last = self.slab[-1] == work.slabs[-1].value - 1
            self.cut = self.cut._replace(width=select(is_last, work.last_width, self.cut.width))
        apart, group = self.cut.apart, self.place & -self.cut.apart
        self.column = (group * self.cut.pieces + (self.place & apart - 1)) * self.cut.lanes
        self.exists = (ours < work.threads) & (apart < WARP or self.column < self.cut.width)
        self.step, self.turns = 1 << work.abreast, work.turns
        start = (self.team & -self.step) * work.turns
        self.first = start + (self.team & self.step - 1)
        self.stop = select(self.exists, minimum(start + self.step * work.turns, work.items), 0)

    def overlapped(self, turn: Callable[[Value, Value], Iterator[None]]) -> None:
        """Take a fixed number of turns together: all reach a `yield` before any goes past it.

        So loads before one are all issued before any is awaited. `turn` is given the row, and
        whether that exists.
        """
        rows = [self.first + i * self.step for i in range(self.turns)]
        list(zip_longest(*(turn(row, row < self.stop) for row in rows)))

    def row(self, rows: Rows, row: Value, column: Value | None = None) -> td.Address:
        """The address of a row, or of one of its columns, in this task's slab."""
        start = rows.start if column is None else stepped(rows.start, column, rows.column_stride)
        for coordinate, stride in zip(self.slab, rows.slab_strides, strict=True):
            start = stepped(start, coordinate, stride)
        return stepped(start, row, rows.row_stride)

    def pieces(self, rows: Rows, row: Value) -> list[tuple[td.Address, Condition]]:
        """The address of each of this task's pieces of a row, and whether the row has it."""
        addresses = self.spaced(rows, self.row(rows, row, self.column))
        return [(address, self.has(i)) for i, address in enumerate(addresses)]

    def spaced(self, rows: Rows, first: td.Address) -> list[td.Address]:
        """The addresses of the pieces that go with the one at `first`."""
        gap, stride = self.cut.apart * self.cut.lanes, cast(rows.column_stride, np.int64)
        offsets = range(0, self.cut.pieces * gap, gap)
        return [td.raw_address(first.pointer + stride * offset, first.dtype) for offset in offsets]

    def has(self, piece: int) -> Condition:
        """Whether one of this task's pieces lies inside the rows."""
        return piece == 0 or self.column + piece * self.cut.apart * self.cut.lanes < self.cut.width

    def load(self, rows: Rows, row: Value, wanted: Value, once: bool = False) -> Loaded:
        """This task's columns of a row, or zeros where it is not `wanted`."""
        dtype, lanes = rows.start.dtype, self.cut.lanes
        nothing = partial(zero_words, lanes * dtype.itemsize)
        pieces = [
            branch(wanted & exists, partial(read_words, address, lanes, once), nothing)
            for address, exists in self.pieces(rows, row)
        ]
        return Loaded(pieces, dtype, lanes)

    def store(self, rows: Rows, row: Value, elements: Sequence[Value], once: bool = False) -> None:
        """Convert `elements` and write them to this task's columns of a row."""
        elements, lanes = convert_all(elements, rows.start.dtype), self.cut.lanes
        for i, (address, exists) in enumerate(self.pieces(rows, row)):
            with when(exists):
                write_piece(address, elements[i * lanes :][:lanes], once)


def read_words(address: td.Address, lanes: int, once: bool = False) -> list[Value]:
    """`lanes` elements, at an address that is a multiple of their size or of 16, as words.

    `once` tells the caches to evict them first, which leaves room for a table.
    """
    size = lanes * address.dtype.itemsize
    if once and size <= PACKED_BYTES:
        words = [WORD] * max(1, size // 4)
        return ptx(f"ld.{_evicted_first(size)}", words, address.pointer.in_space("global"))
    if size < PACKED_BYTES:
        return regroup([td.raw_address(address.pointer, unsigned(size))[0]], WORD)
    offsets = range(0, lanes, PACKED_BYTES // address.dtype.itemsize)
    return [word for at in offsets for word in address.read_packed(at, aligned=True).words]


def write_piece(address: td.Address, elements: Sequence[Value], once: bool = False) -> None:
    """The counterpart of `read_words`."""
    size, step = len(elements) * address.dtype.itemsize, PACKED_BYTES // address.dtype.itemsize
    if once and size <= PACKED_BYTES:
        words = regroup(elements, WORD)
        ptx(f"st.{_evicted_first(size)}", None, address.pointer.in_space("global"), words)
    elif size < PACKED_BYTES:
        td.raw_address(address.pointer, unsigned(size))[0] = regroup(elements, unsigned(size))[0]
    else:
        for at in range(0, len(elements), step):
            address.write_packed(at, td.pack(elements[at : at + step], address.dtype), aligned=True)


def _evicted_first(size: int) -> str:
    """The qualifiers of a load or store of `size` bytes that the caches need not keep."""
    return f"global.cs{vector_suffix(size // 4)}.u{8 * min(size, 4)}"


def combine(op: str, a: Value, b: Value) -> Value:
    """`td.combine`, less a NaN's payload: keeping that makes a min or max ten times the work."""
    is_native = op in ("min", "max") and a.dtype == float32 and targets(80)
    return branch(
        is_native, lambda: ptx(f"{op}.NaN.f32", float32, a, b), lambda: td.combine(op, a, b)
    )


def identity(op: str, dtype: np.dtype) -> Value:
    """The value that leaves any other as it is under `op`."""
    return constant(neutral(op, dtype), dtype)
