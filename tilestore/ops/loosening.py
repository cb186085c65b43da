"""Which lengths of a gather or a scatter its plan leaves open."""

import math
from collections.abc import Sequence
from typing import Any

from tilestore.runtime.lengths import OPEN_BELOW, Length, Shape
from tilestore.runtime.libraries.base import Layout

_ROWS, _COUNT = -2, -1  # slots


def loosen(
    layouts: Sequence[Any], axis: Any, broadcasts: bool = False
) -> tuple[Sequence[Layout | None], Sequence[Shape]]:
    """Layouts with bounds for the table's rows and the number of indices, and the true shapes.

    That takes contiguous arrays and the first axis, where no stride depends on those lengths.
    Shapes that may be refused stay as they are, so that the error names them.
    """
    table, index, other = layouts
    shape, row = table.shape, tuple(table.shape)[1:]
    if type(axis) is not int or axis not in (0, -len(shape)) or not shape:
        return layouts, ()
    rows, count, rank = shape[0], math.prod(index.shape), len(index.shape)
    if max(rows, count) >= OPEN_BELOW or not (_is_contiguous(table) and _is_contiguous(index)):
        return layouts, ()
    bound = Length.above(count, _COUNT)
    if other and other.shape == (*index.shape, *row) and _is_contiguous(other):
        other = other.reshaped((bound, *row), (math.prod(row), *other.strides[rank:]))
    elif other and not (broadcasts and other.shape in ((), row)):
        return layouts, ()
    table = table.reshaped((Length.above(rows, _ROWS), *row), table.strides)
    return (table, index.reshaped((bound,), (1,)), other), ((rows,), tuple(index.shape))


def _is_contiguous(layout: Layout) -> bool:
    size, strides = 1, reversed(layout.strides)
    for extent in reversed(layout.shape):
        if next(strides) != size and extent != 1:
            return False
        size *= extent
    return True
