"""The lengths of a gather or scatter on tensors, from machine code.

Calls that differ only in lengths with the same bounds share a plan, so they can share a key too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilestore.compiler import host
from tilestore.compiler.control import Variable, counting, when
from tilestore.compiler.host import WORD, Words, call
from tilestore.compiler.values import Value, cast, constant
from tilestore.runtime.lengths import OPEN_BELOW, bound_class


class Axes(NamedTuple):
    """A tensor's shape and strides."""

    rank: Value
    extents: Words
    strides: Words

    def without(self, leading: Value | int) -> Axes:
        """The axes after so many `leading` ones."""
        return Axes(self.rank - leading, self.extents + leading, self.strides + leading)

    @contextmanager
    def each(self) -> Iterator[tuple[Value, Value]]:
        """Loop over each extent and its stride, from the last."""
        with counting(constant(1, WORD), self.rank + 1) as back:
            yield self.extents[self.rank - back], self.strides[self.rank - back]

    def size(self) -> tuple[Value, Value]:
        """The number of elements, and whether they are contiguous."""
        size, is_contiguous = Variable(constant(1, WORD)), Variable(cast(True, bool))
        with self.each() as (extent, stride):
            is_contiguous.value &= (stride == size.value) | (extent == 1)
            size.value *= extent
        return size.value, is_contiguous.value

    def starts_with(self, other: Axes) -> Value:
        """Whether the first extents are those of `other`, which has no more axes."""
        same = Variable(cast(True, bool))
        with counting(constant(0, WORD), other.rank) as axis:
            same.value &= self.extents[axis] == other.extents[axis]
        return same.value


class Lengths:
    """The table's rows and the number of indices, where `other` has a slice for each index."""

    def __init__(self, table: Axes, index: Axes, other: Axes, has_other: Value) -> None:
        self.row, self._index = table.without(1), index
        rows, (self.count, is_contiguous) = Variable(constant(0, WORD)), index.size()
        are_open = Variable(cast(False, bool))
        with when(table.rank > 0):
            rows.value = table.extents[0]
            is_contiguous &= table.size()[1]
            are_open.value = is_contiguous & ~has_other
            with when(has_other & (other.rank == index.rank + self.row.rank)):
                fits = other.starts_with(index) & other.without(index.rank).starts_with(self.row)
                are_open.value = is_contiguous & other.size()[1] & fits
        self.rows = rows.value
        # Only the usual one of the calls that `loosen` takes, given the first axis.
        self.are_open = are_open.value & (self.rows < OPEN_BELOW) & (self.count < OPEN_BELOW)

    def describe(self, note: Callable[[Value], None]) -> None:
        """Note all that the plan takes from the shapes, if the lengths are open."""
        for length in self.rows, self.count:
            note(bound_class(length))
        with self.row.each() as (extent, _):
            note(extent)

    def true_shapes(self) -> Value:
        """A new reference to what `loosen` would give as those."""
        shape = call("PyTuple_New", self._index.rank)
        with counting(constant(0, WORD), self._index.rank) as axis:
            host.items(shape)[axis] = call("PyLong_FromLongLong", self._index.extents[axis])
        return host.new_tuple(host.new_tuple(call("PyLong_FromLongLong", self.rows)), shape)
