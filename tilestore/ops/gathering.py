"""`gather`."""

from typing import Any

import numpy as np

import tilestore_reference as reference
from tilestore.ops.indices import indices_of, literal
from tilestore.ops.loosening import loosen
from tilestore.ops.moving import copy, move
from tilestore.ops.rows import as_rows, flattened
from tilestore.runtime.operation import Operation
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference import array_rules as rules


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
    fill = reference.scalar_of(0 if padding is None else padding, dtype, "padding")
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
    pattern = np.frombuffer(fill.tobytes() * (8 // dtype.itemsize), np.uint64)[0]
    move(plan, "gather_rows", section, indices.length, source, target, indices, pattern)
    if staging:
        copy(plan, staging, out)


_GATHER = Operation(
    reference.gather,
    _plan,
    ("table", "index", "out"),
    "out",
    ("axis", "padding", "dtype"),
    literal,
    loosen,
)
