"""Any pair of arrays, along any axis, as the same thing: slabs of rows of columns.

The rows lie along the indexed axis. The columns are the one other axis that neighbouring threads
should share, and each combination of the remaining axes is a slab. Most calls have one slab.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tilestore.ops.launching import THREADS, Divisor, Fixed, ceil_div
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference.dtypes import PACKED_BYTES
from tilestore_reference.matrix_rules import WARP

_BUNDLE = 4  # float32 sums in a vector


class Rows(NamedTuple):
    """One array's start and its strides in bytes. In a kernel, `start` is an address."""

    start: Any
    row_stride: Any
    column_stride: Any
    slab_strides: tuple[Any, ...]

    @classmethod
    def of(cls, start: Operand, row: int, column: int = 1, slabs: Iterable[int] = ()) -> Rows:
        """Rows with these strides in elements."""
        size = start.dtype.itemsize
        column_stride = Fixed(size) if column == 1 else column * size
        return cls(start, row * size, column_stride, tuple(slab * size for slab in slabs))

    def lanes(self, width: int) -> int:
        """The most neighbouring elements that one aligned access can move, anywhere in a row."""
        size, strides = self.start.dtype.itemsize, (self.row_stride, *self.slab_strides)
        alignment = math.gcd(self.start.alignment(width), *strides)
        return alignment // size if self.column_stride == size else 1

    def bundled(self) -> Rows:
        """These rows as `Section.bundled` has them."""
        *outer, last = self.slab_strides
        return Rows(self.start, self.row_stride, last, (*outer, _BUNDLE * last))

    def as_bits(self, lanes: int = 1) -> Rows:
        """Each `lanes` elements as an unsigned integer, so that types of one size share kernels."""
        dtype = np.dtype(f"u{lanes * self.start.dtype.itemsize}")
        return self._replace(start=replace(self.start, dtype=dtype))


class Cut(NamedTuple):
    """How a team of `threads` neighbours shares a row of `width` elements.

    The row is cut into pieces of `lanes` elements, each one aligned access. A thread takes
    `pieces` of them, `apart` pieces from each other, and its neighbours take those between.
    Where they are a warp apart, a team is whole warps, and its last threads may have none.
    """

    width: Any
    threads: Divisor
    lanes: Fixed
    pieces: Fixed
    apart: Fixed

    @property
    def held(self) -> int:
        """How many elements of a row a thread holds."""
        return self.lanes * self.pieces


class Work(NamedTuple):
    """How teams share the `items` rows of every slab.

    `2 ** abreast` neighbouring teams take neighbouring rows, and move on together `turns` times.
    """

    cut: Cut
    items: Any
    abreast: Any
    turns: Any
    teams: Divisor  # in each slab
    slabs: tuple[Divisor, ...]
    threads: Any  # in all
    last_width: Any

    def blocks(self, size: int = THREADS) -> int:
        """How many blocks hold all the threads."""
        return ceil_div(self.threads, size)


@dataclass(frozen=True)
class Section:
    """The shape of what one index selects.

    With a `last_width`, rows are only that wide at the end of the last axis of slabs.
    """

    slabs: tuple[int, ...]
    width: int
    last_width: int | None = None

    @property
    def size(self) -> int:
        """How many elements one index selects."""
        return math.prod(self.slabs) * self.width

    @property
    def padded(self) -> Section:
        """The same with rows as wide as their `pitch`."""
        return Section(self.slabs, pitch(self.width))

    @property
    def has_lines(self) -> bool:
        """Whether there are slabs of single columns, as along the last axis of a C-order array."""
        return self.width == 1 and bool(self.slabs)

    def bundled(self) -> Section:
        """Lines in fours, as the columns of a slab, so that they share the work on an index."""
        *outer, lines = self.slabs
        return Section((*outer, ceil_div(lines, _BUNDLE)), _BUNDLE, (lines - 1) % _BUNDLE + 1)

    def cut(self, lanes: int, pieces: int = 1, farthest: int = WARP) -> Cut:
        """Rows in pieces of `lanes` elements, up to `pieces` to a thread and `farthest` apart."""
        count = self.width // lanes
        spanning = 1 << (ceil_div(count, pieces) - 1).bit_length()
        apart = min(farthest, spanning) if pieces > 1 else 1

        def threads(pieces: int) -> int:
            groups, rest = divmod(count, apart * pieces)
            return groups * apart + min(rest, apart)

        if pieces > 1 and threads(pieces - 1) == threads(pieces):  # an idle piece still takes time
            pieces -= 1
        # A warp that two teams shared would cut its accesses in two, mostly within a sector.
        team = WARP * ceil_div(threads(pieces), WARP) if apart == WARP else threads(pieces)
        return Cut(self.width, Divisor.of(team), Fixed(lanes), Fixed(pieces), Fixed(apart))

    def adjacent_cut(self, held: int, source: Rows) -> Cut:
        """`held` neighbouring elements to a thread, in the widest pieces that `source` allows."""
        lanes = 1 if self.last_width else min(held, source.lanes(self.width))
        threads = Divisor.of(ceil_div(self.width, held))
        return Cut(self.width, threads, Fixed(lanes), Fixed(held // lanes), Fixed(1))

    def widest_cut(self, *arrays: Rows) -> Cut:
        """The widest pieces that all the `arrays` allow, several to a thread if they are narrow."""
        if self.last_width:  # a second thread might have no column
            return self.adjacent_cut(self.width, arrays[0])
        lanes = min(rows.lanes(self.width) for rows in arrays)
        piece_bytes = lanes * max(rows.start.dtype.itemsize for rows in arrays)
        several = piece_bytes <= PACKED_BYTES // 4 and self.width > 16 * lanes
        return self.cut(lanes, 4 if several else 1)

    def work(
        self, cut: Cut, items: int, turns: int, threads_abreast: int = 1, whole: bool = False
    ) -> Work:
        """Teams for `items` rows, each taking `turns`, with about so many threads abreast.

        Few items get fewer, so that no team is idle, unless each slab needs the `whole` number.
        """
        most = threads_abreast // cut.threads.value
        abreast = max(1, most if whole else min(most, items // turns)).bit_length() - 1
        teams = ceil_div(items, turns << abreast) << abreast
        threads = math.prod(self.slabs) * teams * cut.threads.value
        slabs = tuple(map(Divisor.of, self.slabs))
        return Work(cut, items, abreast, turns, Divisor.of(teams), slabs, threads, self.last_width)

    def scratch(self, plan: Plan, rows: int, dtype: Any) -> Rows:
        """New contiguous rows of this shape."""
        return dense_rows(plan.scratch(self.shape(rows), dtype))

    def shape(self, rows: int) -> tuple[int, ...]:
        """The shape of an array of so many rows."""
        return *self.slabs, rows, self.width


def pitch(width: int) -> int:
    """The elements in a row of sums of our own. Padding it to fours lets a thread take four."""
    return width if width < 3 else 4 * ceil_div(width, 4)


def dense_rows(array: Operand) -> Rows:
    """A contiguous array of the shape that `Section.shape` gives."""
    return Rows.of(array, array.shape[-1], 1, array.strides[:-2])


def as_rows(table: Operand, other: Operand, axis: int) -> tuple[Section, Rows, Rows]:
    """Two arrays whose shapes differ only along `axis`, cut in the same way."""
    axes = zip(table.shape, table.strides, other.strides, strict=True)
    rest = [found for i, found in enumerate(axes) if i != axis]
    rest = _merged(sorted(rest, key=_distance, reverse=True))
    along = table.shape[axis], table.strides[axis], other.strides[axis]
    has_columns = rest and (_distance(rest[-1]) <= _distance(along) or rest[-1][1:] == (1, 1))
    columns = rest.pop() if has_columns else (1, 1, 1)

    def rows(array: Operand, side: int) -> Rows:
        return Rows.of(array, along[side], columns[side], (slab[side] for slab in rest))

    return Section(tuple(slab[0] for slab in rest), columns[0]), rows(table, 1), rows(other, 2)


def flattened(array: Operand, first: int, count: int) -> Operand | None:
    """`array` with `count` axes from `first` on as one, or None if its strides forbid that."""
    joined = slice(first, first + count)
    axes = _merged(list(zip(array.shape[joined], array.strides[joined], strict=True)))
    if len(axes) > 1:
        return None
    size, stride = axes[0] if axes else (1, 0)
    return replace(
        array,
        shape=(*array.shape[:first], size, *array.shape[joined.stop :]),
        strides=(*array.strides[:first], stride, *array.strides[joined.stop :]),
    )


def _distance(axis: tuple[int, ...]) -> int:
    return abs(axis[1]) + abs(axis[2])


def _merged(axes: list[Any]) -> list[Any]:
    """Axes (extent, *strides), less those of extent 1, with evenly spaced neighbours joined."""
    merged: list[Any] = []
    for extent, *strides in axes:
        if merged and list(merged[-1][1:]) == [extent * stride for stride in strides]:
            merged[-1] = (merged[-1][0] * extent, *strides)
        elif extent != 1:
            merged.append((extent, *strides))
    return merged
