"""Instructions on the matrices that a warp holds: mma, movmatrix, ldmatrix and stmatrix.

Their unit is the 8x8 block. Lane i holds its elements 2i and 2i + 1, counting row by row.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tilestore.simulator.errors import BarrierDivergence
from tilestore.simulator.geometry import WARP
from tilestore.simulator.instructions.decoder import (
    I64,
    U16,
    U32,
    WHOLE_WARP,
    Decoder,
    Step,
)
from tilestore.simulator.instructions.transfers import columns, marks_of, set_marks
from tilestore.simulator.memory.access import load, store
from tilestore.simulator.memory.sites import Site
from tilestore.simulator.ptx.model import Operand
from tilestore.simulator.threads import Group, spread
from tilestore_reference.dtypes import bfloat16, float16, float32, float64

_TYPES = {"f16": float16, "bf16": bfloat16, "f32": float32}
_DEPTHS = {"m16n8k8": 8, "m16n8k16": 16}
_COUNTS = {"x1": 1, "x2": 2, "x4": 4}
_PRODUCTS = [
    ("f16", "f16", "f16", "f16"),
    ("f32", "f16", "f16", "f32"),
    ("f32", "bf16", "bf16", "f32"),
]


def decode_mma(decoder: Decoder) -> Step:
    """mma.sync on 16-bit floats. It rounds the sum once, where a GPU truncates as it adds."""
    decoder.allow("sync", "aligned", "row", "col", *_DEPTHS, *_TYPES)
    depth = _DEPTHS.get(decoder.choice(_DEPTHS))
    names = tuple(word for word in decoder.modifiers if word in _TYPES)
    if depth is None or names not in _PRODUCTS or ".row.col" not in decoder.instruction.opcode:
        raise NotImplementedError
    total, factor = _TYPES[names[0]], _TYPES[names[1]]
    counts = total.itemsize, depth // 4, depth // 8, total.itemsize
    d, a, b, c = map(decoder.vector, decoder.operands(4), counts, strict=True)
    read_a, read_b, read_c = (_reader(decoder, registers) for registers in (a, b, c))
    write = _writer(decoder, d)

    def run(group: Group) -> None:
        left = _assemble(read_a(group).view(factor), 2).astype(float64)
        right = _assemble(read_b(group).view(factor), 1).astype(float64)
        sums = left @ right.mT + _assemble(read_c(group).view(total), 2)
        write(group, _share(sums.astype(total).reshape(-1, 2, 8, 8)).view(U32))

    def pass_marks(group: Group) -> None:
        """A sum depends on one row of a and one column of b, so bad padding rows are harmless."""
        rows = _assemble(_element_marks(group, a, factor), 2).max(axis=2, keepdims=True)
        others = _assemble(_element_marks(group, b, factor), 1).max(axis=2, keepdims=True)
        found = _assemble(_element_marks(group, c, total), 2)
        found = np.maximum(found, np.maximum(rows, others.mT))
        _mark(group, d, _share(found.reshape(-1, 2, 8, 8)))

    return decoder.step(run, meeting=WHOLE_WARP, pass_marks=pass_marks)


def decode_move(decoder: Decoder) -> Step:
    """movmatrix, which transposes a block."""
    decoder.allow("sync", "aligned", "m8n8", "trans", "b16")
    target, source = ((operand,) for operand in decoder.operands(2))
    read, write = _reader(decoder, source), _writer(decoder, target)

    def run(group: Group) -> None:
        write(group, _share(_blocks(read(group).view(U16)).mT).view(U32))

    def pass_marks(group: Group) -> None:
        _mark(group, target, _share(_blocks(_element_marks(group, source, U16)).mT))

    return decoder.step(run, meeting=WHOLE_WARP, pass_marks=pass_marks)


def decode_load(decoder: Decoder) -> Step:
    """ldmatrix. Lanes 8i to 8i + 7 give the addresses of the rows of block i."""
    vector, place = decoder.operands(2)
    site, targets, orient = _transfer(decoder, "load", vector)
    address, write = decoder.address(place, site), _writer(decoder, targets)

    def shared_out(rows: np.ndarray) -> np.ndarray:
        return _share(orient(rows.reshape(-1, len(targets), 8, 8)))

    def run(group: Group) -> None:
        pointing, at = _pointing(group, len(targets), address)
        rows, found = load(site, pointing, at)
        write(group, shared_out(rows).view(U32))
        if found is not None:
            _mark(group, targets, shared_out(found))

    return decoder.step(run, meeting=WHOLE_WARP)


def decode_store(decoder: Decoder) -> Step:
    """stmatrix, the inverse of ldmatrix."""
    place, vector = decoder.operands(2)
    site, sources, orient = _transfer(decoder, "store", vector)
    address, read = decoder.address(place, site), _reader(decoder, sources)

    def rows_of(elements: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(orient(_blocks(elements))).reshape(-1, 8)

    def run(group: Group) -> None:
        found = marks_of(group, sources)
        found = None if found is None else rows_of(found.repeat(2, axis=1))
        store(site, *_pointing(group, len(sources), address), rows_of(read(group).view(U16)), found)

    return decoder.step(run, meeting=WHOLE_WARP)


def decode_same_address(decoder: Decoder) -> Step:
    """The marker by which a matrix operation says that its lanes must name one address."""
    [pointer] = decoder.operands(1)
    read = decoder.source(pointer, I64)

    def run(group: Group) -> None:
        addresses, warps = spread(read(group), group.size), spread(group[WARP], group.size)
        if (differs := (addresses[1:] != addresses[:-1]) & (warps[1:] == warps[:-1])).any():
            lane = differs.argmax()
            raise BarrierDivergence(
                "lanes of one warp name different matrices, but the whole warp moves one matrix; "
                "work out the view and its corner from the warp's number, not from the thread's",
                *(group.batch.place(thread, decoder.line) for thread in group.ids[lane : lane + 2]),
            )

    return decoder.step(run, depends_on=[pointer])


def _transfer(
    decoder: Decoder, kind: str, vector: Operand
) -> tuple[Site, tuple[Operand, ...], Callable[[np.ndarray], np.ndarray]]:
    """The access to one row, the registers, and what turns blocks in memory into theirs."""
    decoder.allow("sync", "aligned", "m8n8", "trans", "shared", "shared::cta", "b16", *_COUNTS)
    if (count := _COUNTS.get(decoder.choice(_COUNTS))) is None:
        raise NotImplementedError
    space = decoder.choice(("shared", "shared::cta")) and "shared"
    orient = np.matrix_transpose if "trans" in decoder.modifiers else np.asarray
    return Site(decoder.line, kind, space, 2, 8), decoder.vector(vector, count), orient


def _pointing(
    group: Group, count: int, address: Callable[[Group], np.ndarray]
) -> tuple[Group, np.ndarray]:
    """The lanes whose addresses are used, and those addresses."""
    at = spread(address(group), group.size)
    if count == 4:
        return group, at
    used = np.arange(group.size) % 32 < 8 * count
    return group.subset(used, frozenset()), at[used]


def _reader(decoder: Decoder, registers: Sequence[Operand]) -> Callable[[Group], np.ndarray]:
    reads = [decoder.source(register, U32) for register in registers]
    return lambda group: np.ascontiguousarray(columns(group, [read(group) for read in reads]))


def _writer(decoder: Decoder, registers: Sequence[Operand]) -> Callable[[Group, np.ndarray], None]:
    writes = [decoder.target(register, U32) for register in registers]

    def write_all(group: Group, words: np.ndarray) -> None:
        for write, word in zip(writes, words.T, strict=True):
            write(group, word)

    return write_all


def _element_marks(group: Group, registers: tuple[Operand, ...], dtype: np.dtype) -> np.ndarray:
    found = marks_of(group, registers)
    found = np.zeros((group.size, len(registers)), np.int64) if found is None else found
    return found.repeat(4 // dtype.itemsize, axis=1)


def _mark(group: Group, registers: tuple[Operand, ...], by_element: np.ndarray) -> None:
    set_marks(group, registers, by_element.reshape(group.size, len(registers), -1).max(axis=2))


def _blocks(elements: np.ndarray) -> np.ndarray:
    """A row of elements for each thread, as blocks indexed by (warp, block, row, column)."""
    count = elements.shape[1] // 2
    return elements.reshape(-1, 32, count, 2).swapaxes(1, 2).reshape(-1, count, 8, 8)


def _share(blocks: np.ndarray) -> np.ndarray:
    """The inverse of `_blocks`."""
    count = blocks.shape[1]
    pairs = blocks.reshape(-1, count, 32, 2).swapaxes(1, 2)
    return np.ascontiguousarray(pairs).reshape(-1, 2 * count)


def _assemble(elements: np.ndarray, height: int) -> np.ndarray:
    """Each warp's matrix, `height` blocks high, from blocks that are listed column by column."""
    blocks = _blocks(elements)
    grid = blocks.reshape(len(blocks), -1, height, 8, 8)
    return grid.transpose(0, 2, 3, 1, 4).reshape(len(blocks), 8 * height, -1)
