"""One thread's access to a line of elements, whatever its alignment and wherever it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tilestore.compiler.control import branch, when
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.values import (
    Condition,
    Integer,
    Value,
    cast,
    every,
    maximum,
    minimum,
    select,
)
from tilestore.device import memory
from tilestore.device.conversion import convert_all
from tilestore.device.runs import Run
from tilestore.device.words import WORD, regroup, shift_down, shift_up, zero_words
from tilestore_reference.dtypes import lane_count

type Load = Callable[[Run], list[Value]]
type Store = Callable[[Run, Sequence[Value]], Any]
type Pending = Callable[[], list[Value]]  # gives what is being loaded, and so waits for it


@dataclass(frozen=True)
class Row:
    """`count` lanes, `stride` elements apart from `pointer` on, on a line that may go further.

    Only the positions from `low` up to `high` exist, and none unless the row is `present`. A vector
    is what one instruction moves: up to 16 bytes at a multiple of their size.
    """

    pointer: Pointer
    dtype: np.dtype
    count: int
    stride: Integer
    low: Integer
    high: Integer
    present: Condition
    contiguous: Condition  # the stride is 1
    aligned: bool  # the lanes are known to start a vector

    def shifted(self, lanes: Integer) -> Row:
        """The row that starts `lanes` further along the line."""
        if isinstance(lanes, int) and lanes == 0:
            return self
        pointer = self.at(lanes)
        return replace(
            self, pointer=pointer, low=self.low - lanes, high=self.high - lanes, aligned=False
        )

    def assume_whole(self) -> Row:
        """This row, where every lane is known to exist."""
        return replace(self, low=0, high=self.count, present=True)

    def assume_regular(self) -> Row:
        """This row, where it is known to be whole, and aligned if contiguous."""
        return replace(self.assume_whole(), aligned=True)

    @property
    def lead(self) -> Integer:
        """How many lanes into a vector the row starts."""
        if self.aligned or self._vector_lanes == 1 or self.contiguous is False:
            return 0
        elements = self.pointer.address.astype(WORD) // self.dtype.itemsize
        return select(self.contiguous, (elements % self._vector_lanes).astype(np.int32), 0)

    @property
    def is_whole(self) -> Condition:
        """Whether every lane exists."""
        return self.present & (self.low <= 0) & (self.high >= self.count)

    @property
    def is_vector(self) -> Condition:
        """Whether every lane exists, side by side, from the start of a vector."""
        return self.is_whole & self.contiguous & (self.lead == 0)

    def has(self, position: int) -> Condition:
        """Whether a position exists."""
        return self.present & (self.low <= position) & (self.high > position)

    def at(self, position: Integer) -> Pointer:
        """The address of a position."""
        return self.pointer + cast(position, np.int64) * self.stride * self.dtype.itemsize

    def chunk(self) -> tuple[Integer, Row]:
        """The existing part of the lanes, once moved back to start a vector, and where it starts.

        Chunks taken every `count` positions cover a line once, and all but its ends are aligned.
        """
        lead = self.lead
        if isinstance(lead, int) and self.is_whole is True:
            return 0, self
        start = maximum(-lead, self.low)
        live = minimum(self.count - lead, self.high) - start
        present = self.present & (live > 0)
        return start, replace(self.shifted(start), low=0, high=live, present=present)

    def write(self, lanes: Sequence[Value], store: Store = memory.store) -> None:
        """Send `lanes` to a chunk that is present."""
        live = None if isinstance(self.high, int) else self.high.astype(np.int32)

        def together() -> None:
            store(Run(self.pointer, self.dtype, self.count, live, self.aligned), lanes)

        one_by_one = partial(self._write_lanes, lanes, store, lambda at: at < self.high)
        branch(self.contiguous, together, one_by_one)

    def write_share(
        self, before: Pending, lanes: list[Value], store: Store = memory.store, long: bool = False
    ) -> None:
        """This row's part in writing a line that rows like it cover end to end.

        That is the vector in which it starts, with the end of the lanes `before` it, and then
        those of its own `lanes` that lie in no whole vector. Those go one by one, which takes the
        fewest instructions, or on a `long` line, where few warps meet them, in the widest pieces.
        """
        lead = self.lead
        vector = replace(self.shifted(-lead), aligned=True)
        is_whole, is_followed = vector.is_whole, vector.shifted(self.count).is_whole
        with when(is_whole):
            shifted = lanes
            if not isinstance(lead, int):
                both = shift_up(regroup([*before(), *lanes], WORD), lead * self.dtype.itemsize)
                shifted = regroup(both, self.dtype)[self.count :][: self.count]
            vector.assume_regular().write(shifted, store)
        if is_whole is True or self.count == 1:
            return
        first = maximum(self.low, select(is_whole, self.count - lead, 0))
        stop = minimum(self.high, select(is_followed, self.count - lead, self.count))
        with when(self.present & (first < stop)):
            if long:
                rest = shift_down(regroup(lanes, WORD), first * self.dtype.itemsize)
                end = replace(self.shifted(first), high=stop - first, aligned=False)
                end.write(regroup(rest, self.dtype)[: self.count], store)
            else:
                self._write_lanes(lanes, store, lambda at: (first <= at) & (at < stop))

    def _write_lanes(
        self, lanes: Sequence[Value], store: Store, is_wanted: Callable[[int], Condition]
    ) -> None:
        for position, lane in enumerate(lanes):
            with when(is_wanted(position)):
                store(Run(self.at(position), self.dtype), [lane])

    def read(
        self, dtype: np.dtype, padding: Value | None = None, load: Load = memory.load
    ) -> list[Value]:
        """The lanes as `dtype`. Those that do not exist are `padding`, or else zero."""
        return read_rows([self], dtype, padding, load)[0]

    @property
    def _lies_in_vectors(self) -> Condition:
        """Whether the aligned vectors that hold the lanes exist, if the row is present."""
        lead = self.lead
        end = self.count + -lead % self._vector_lanes
        return every([self.contiguous, self.low <= -lead, self.high >= end])

    def _start_vectors(self, dtype: np.dtype, padding: Value | None, load: Load) -> Pending:
        """Load those vectors. The lanes are cut from them later, since that waits for the data."""
        lead, step, size = self.lead, self._vector_lanes, self.dtype.itemsize

        def vector(at: int, wanted: Condition) -> list[Value]:
            run = Run(self.pointer + (at - lead) * size, self.dtype, step, aligned=True)
            return branch(
                wanted, lambda: regroup(load(run), WORD), partial(zero_words, step * size)
            )

        vectors = [vector(at, self.present) for at in range(0, self.count, step)]
        if not isinstance(lead, int):
            vectors.append(vector(self.count, self.present & (lead != 0)))

        def finish() -> list[Value]:
            held = [lane for words in vectors for lane in regroup(words, self.dtype)[:step]]
            lanes = regroup(shift_down(regroup(held, WORD), lead * size), self.dtype)[: self.count]
            words = regroup(convert_all(lanes, dtype), WORD)
            if padding is None:
                return words
            return list(
                map(
                    partial(select, self.present),
                    words,
                    regroup([padding] * self.count, WORD),
                    strict=True,
                )
            )

        return finish

    def _start_lanes(self, dtype: np.dtype, padding: Value | None, load: Load) -> Pending:
        """Load the lanes that exist, one by one."""

        def lane(position: int) -> Value:
            cell = Run(self.at(position), self.dtype)
            return branch(self.has(position), lambda: load(cell)[0], partial(cast, 0, self.dtype))

        held = list(map(lane, range(self.count)))

        def finish() -> list[Value]:
            lanes = convert_all(held, dtype)
            if padding is not None:
                lanes = [select(self.has(i), lane, padding) for i, lane in enumerate(lanes)]
            return regroup(lanes, WORD)

        return finish

    @property
    def _vector_lanes(self) -> int:
        return min(self.count, lane_count(self.dtype))


def read_rows(
    rows: Sequence[Row], dtype: np.dtype, padding: Value | None = None, load: Load = memory.load
) -> list[list[Value]]:
    """`Row.read` of several rows, with all their loads in flight together.

    Misaligned lanes are cut from the aligned vectors that hold them, so this may touch other
    positions of a line, but none that does not exist.
    """

    def read(rows: Sequence[Row], start: Callable[..., Pending]) -> list[list[Value]]:
        return [finish() for finish in [start(row, dtype, padding, load) for row in rows]]

    def by_lanes() -> list[list[Value]]:
        return branch(
            count > 1 and every(row.is_whole for row in rows),
            partial(read, [row.assume_whole() for row in rows], Row._start_lanes),
            partial(read, rows, Row._start_lanes),
        )

    count, sure = rows[0].count, rows
    conditions = [count > 1, *(row._lies_in_vectors for row in rows)]
    if len(rows) > 2:  # whose separate tests would take too many registers
        conditions += [row.present for row in rows]
        sure = [replace(row, present=True) for row in rows]
    words = branch(every(conditions), partial(read, sure, Row._start_vectors), by_lanes)
    return [regroup(each, dtype)[:count] for each in words]
