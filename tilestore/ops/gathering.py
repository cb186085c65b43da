"""`gather`."""

from typing import Any

import tilestore_reference as reference
from tilestore.ops import short_rows
from tilestore.ops.indices import Indices, indices_of, literal
from tilestore.ops.loosening import loosen
from tilestore.ops.moving import copy, move, padding_pattern
from tilestore.ops.rows import Rows, Section, as_rows, flattened
from tilestore.ops.sorting import rough_order
from tilestore.runtime.operation import Operation
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference import array_rules as rules

# Rows of a result are slow to write out of order unless they are long and fill cache lines.
_ORDERED_FROM, _LINE = 256, 128
_ORDERED_UP_TO = 16 << 10  # longer ones may be too few to fill a tile of the sort
_CACHED_BYTES = 24 << 20  # of a table, while the result streams through the cache
_REPAYS_SORT = 256 << 20  # bytes read
# Between these sizes in bytes, one line stays in the L1 cache, but four would not.
_SHORT_LINE, _LONG_LINES = 16 << 10, range(256 << 10, _CACHED_BYTES // 4)
_SPARSE_LINES = range(128 << 10, _LONG_LINES.stop)  # which few indices read too thinly for that


def gather(
    table: Any,
    index: Any,
    *,
    axis: int = 0,
    padding: Any = None,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """The slices of `table` that `index` names along `axis`, shaped as by `numpy.take`.

    An index outside `0 <= i < table.shape[axis]` raises IndexError, and finding out waits for the
    GPU. With `padding`, such an index reads that value instead, and the call never waits.
    `dtype`, or that of `out`, converts between float types with one rounding. The result is `out`,
    or a new array from the table's library. GPU work goes in `stream`, or else the current one.

    >>> gather(np.arange(6).reshape(3, 2), [2, -1], padding=9).tolist()
    [[4, 5], [9, 9]]
    """
    return _GATHER.run((table, index, out), (axis, padding, dtype), stream)


def _plan(
    plan: Plan,
    table: Operand,
    index: Operand,
    out: Operand | None,
    axis: Any,
    padding: Any,
    dtype: Any,
) -> None:
    axis, shape = rules.check_indexing(table, index, axis)
    dtype = rules.check_result(table.dtype, shape, dtype, out)
    pattern = padding_pattern(0 if padding is None else padding, dtype)
    out = out or plan.output(shape, dtype)
    if index.size == 0:
        return
    indices = indices_of(plan, index, table.shape[axis], "padding=" if padding is None else None)
    if out.size == 0:
        return

    staging = None if flattened(out, axis, len(index.shape)) else plan.scratch(shape, dtype)
    line = flattened(staging or out, axis, len(index.shape))
    assert line is not None
    section, source, target = as_rows(table, line, axis)
    _choose(plan, section, source, target, indices, pattern)
    if staging:
        copy(plan, staging, out)


def _choose(
    plan: Plan, section: Section, source: Rows, target: Rows, indices: Indices, padding: Any
) -> None:
    """Plan the quickest way. Where that depends on the lengths, the other is loaded too."""

    def directly(plan: Plan) -> None:
        move(plan, "gather_rows", section, indices.length, source, target, indices, padding)

    def in_bundles(plan: Plan) -> None:
        pair = source.bundled(), target.bundled()
        move(plan, "gather_rows", section.bundled(), indices.length, *pair, indices, padding)

    def in_order(plan: Plan) -> None:
        order = rough_order(plan, indices)
        route = indices, padding, order
        move(plan, "gather_in_order", section, order.entries.length, source, target, *route)

    if short_rows.suits(section, source, target):
        return short_rows.gather(plan, section, source, target, indices, padding)
    if section.has_lines:
        special, pays = in_bundles, _bundling_pays(indices, source)
    elif _suits_any_order(section, target):
        row_bytes = section.width * source.start.dtype.itemsize
        special, pays = in_order, _ordering_pays(indices, row_bytes)
    else:
        return directly(plan)
    plan.family = special.__name__
    plan.either(pays, special, directly)


def _bundling_pays(indices: Indices, source: Rows) -> bool:
    """Whether four lines at once stay in the L1 cache, or else save enough work on the indices."""
    line, size = indices.rows * abs(source.row_stride), source.start.dtype.itemsize
    if line <= _SHORT_LINE:
        return size <= 4
    if size <= 2 and line in _SPARSE_LINES and indices.length <= 2 * indices.rows:
        return True
    return line in _LONG_LINES and indices.length * indices.start.dtype.itemsize > _CACHED_BYTES


def _suits_any_order(section: Section, target: Rows) -> bool:
    size = target.start.dtype.itemsize
    row_bytes = section.width * size
    is_whole = row_bytes % _LINE == target.row_stride % _LINE == target.start.misalignment == 0
    is_contiguous = target.column_stride == size and not section.slabs
    return is_whole and is_contiguous and _ORDERED_FROM <= row_bytes <= _ORDERED_UP_TO


def _ordering_pays(indices: Indices, row_bytes: int) -> bool:
    """Whether evenly spread indices would fetch about half of their rows from memory again."""
    repeats = 1.5 * indices.rows <= indices.length < 2**32
    is_large = (
        indices.rows * row_bytes > _CACHED_BYTES and indices.length * row_bytes >= _REPAYS_SORT
    )
    return repeats and is_large


_GATHER = Operation(
    reference.gather,
    _plan,
    ("table", "index", "out"),
    "out",
    ("axis", "padding", "dtype"),
    literal,
    loosen,
)
