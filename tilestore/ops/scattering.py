"""`scatter`, `scatter_add` and `scatter_reduce`, and the choice of how to run them.

`by_atomics` sends each update straight to its row, which suits narrow rows. `by_sorting` brings a
row's updates together and writes it once, which suits wide ones and has one fixed order. For few
updates, `by_grouping` does that in one launch, and `by_searching` in one launch and a fixed order.
`by_claiming` finds the duplicates in a hash table, which suits more updates to a huge table.
The choice needs only shapes, so it never waits for the GPU.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import tilestore_reference as reference
from tilestore.ops import by_atomics, by_claiming, by_grouping, by_searching, by_sorting, costs
from tilestore.ops.indices import indices_of, literal
from tilestore.ops.loosening import loosen
from tilestore.ops.moving import flattened_source
from tilestore.ops.rows import as_rows
from tilestore.ops.updates import Updates
from tilestore.runtime.operation import Operation
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference import array_rules as rules
from tilestore_reference.atomic_rules import ATOMIC_TYPES
from tilestore_reference.dtypes import float32, is_float

type Strategy = Callable[..., None]  # takes a Plan and Updates


def scatter[Table](
    table: Table,
    index: Any,
    values: Any,
    *,
    axis: int = 0,
    skip_invalid: bool = False,
    stream: Any = None,
) -> Table:
    """Write `values` to the slices of `table` that `index` names along `axis`; return `table`.

    Among duplicate indices the last one wins, whole. `values` broadcasts to the shape that
    `gather` would return, and converts if both it and the table hold floats.

    An index outside `0 <= i < table.shape[axis]` raises IndexError before anything is written, and
    finding out waits for the GPU. With `skip_invalid` it is skipped, and the call never waits.
    GPU work goes in `stream`, or else the current one.

    >>> scatter(np.zeros(3, int), [2, 0, 2], [7, 8, 9]).tolist()
    [8, 0, 9]
    """
    return _SCATTER.run((table, index, values), (axis, skip_invalid), stream)


def scatter_add[Table](
    table: Table,
    index: Any,
    values: Any,
    *,
    axis: int = 0,
    skip_invalid: bool = False,
    deterministic: bool = False,
    stream: Any = None,
) -> Table:
    """Add `values` to the slices of `table` that `index` names; return `table`.

    Every duplicate counts. Floats of 16 bits or fewer are summed in float32, in short runs, and
    rounded once, so a row never stalls. With `deterministic`, every run gives the same bits.
    The other arguments are as for `scatter`.

    >>> scatter_add(np.zeros(2, np.float16), np.zeros(12_500, int), 0.01).tolist()
    [125.0, 0.0]
    """
    return _SCATTER_ADD.run((table, index, values), (axis, skip_invalid, deterministic), stream)


def scatter_reduce[Table](
    table: Table,
    index: Any,
    values: Any,
    op: str,
    *,
    axis: int = 0,
    skip_invalid: bool = False,
    stream: Any = None,
) -> Table:
    """Combine `values` into the slices of `table` that `index` names; return `table`.

    `op` is "add" (as `scatter_add`), "min" or "max" on numbers, or "and", "or" or "xor" on
    integers and bool. The old value takes part. Float min and max propagate NaN and order -0 below
    +0. The other arguments are as for `scatter`.

    >>> scatter_reduce(np.array([5, 5]), [0, 0, 1], [3, 4, 6], "min").tolist()
    [3, 5]
    """
    return _SCATTER_REDUCE.run((table, index, values), (op, axis, skip_invalid), stream)


def _plan_overwrite(plan: Plan, **arguments: Any) -> None:
    if not (updates := _updates(plan, None, **arguments)):
        return
    ways: dict[str, Strategy] = {
        "sorting": by_sorting.overwrite,
        "atomics": by_atomics.overwrite,
        "claiming": by_claiming.overwrite,
        "grouping": by_grouping.reduce,
    }
    _choose(plan, updates, ways, costs.OF_OVERWRITING)


def _plan_reduction(
    plan: Plan, table: Operand, op: str = "add", deterministic: bool = False, **arguments: Any
) -> None:
    rules.check_reduction(op, table.dtype)
    if not (updates := _updates(plan, op, table, **arguments)):
        return
    ways: dict[str, Strategy] = {"sorting": by_sorting.reduce}
    if deterministic and op == "add" and is_float(table.dtype):
        ways["searching"] = by_searching.add
    else:
        ways["grouping"] = by_grouping.reduce
        if table.dtype in ATOMIC_TYPES[op]:
            ways |= _with_atomics(updates)
    _choose(plan, updates, ways, costs.OF_REDUCING)


def _with_atomics(updates: Updates) -> dict[str, Strategy]:
    """The ways that send atomics: to the table itself, or to float32 rows of our own."""
    direct, dense = {"atomics": by_atomics.reduce}, {"sums": by_atomics.reduce_in_float32}
    if updates.table.start.dtype.itemsize > 2:
        return direct | dense if updates.op == "add" and costs.gains_by_vectors(updates) else direct
    in_float32 = dense | {"claiming": by_claiming.reduce_in_float32}
    if updates.op == "add":
        return in_float32
    if updates.accumulator != float32:  # a min or max must round a float64 only once
        return direct
    return direct | in_float32 if costs.swaps_may_pay(updates.section) else in_float32


def _choose(
    plan: Plan, updates: Updates, ways: dict[str, Strategy], cost_of: dict[str, Any]
) -> None:
    """Plan the quickest way, or the first if none will do, and have the others' kernels loaded."""
    chosen = min(ways, key=lambda way: cost_of[way](updates, plan.machine))
    plan.family = *ways, updates.form
    ways[chosen](plan, updates)
    few = updates.shortened(by_searching.MOST_UPDATES)  # which every way can take
    for name, way in ways.items():
        if name != chosen:
            plan.also_load(partial(way, updates=few))


def _updates(
    plan: Plan,
    op: str | None,
    table: Operand,
    index: Operand,
    values: Operand,
    axis: Any,
    skip_invalid: bool,
) -> Updates | None:
    """Check a scatter's arguments and cut them into rows. None means that nothing changes."""
    axis, shape = rules.check_indexing(table, index, axis)
    rules.check_values(values, table.dtype, shape)
    if index.size == 0:
        return None
    refusal = None if skip_invalid else "skip_invalid=True"
    indices = indices_of(plan, index, table.shape[axis], refusal)
    if table.size == 0:
        return None
    if table.dtype == np.bool_:
        table, values = (replace(array, dtype=np.dtype(np.uint8)) for array in (table, values))
    values = flattened_source(plan, values.broadcast_to(shape), axis, len(index.shape))
    return Updates(indices, *as_rows(table, values, axis), op)


def _operation(definition: Any, planner: Any, *options: str) -> Operation:
    arrays, loosen_all = ("table", "index", "values"), partial(loosen, broadcasts=True)
    return Operation(definition, planner, arrays, "table", options, literal, loosen_all)


_SCATTER = _operation(reference.scatter, _plan_overwrite, "axis", "skip_invalid")
_SCATTER_ADD = _operation(
    reference.scatter_add, _plan_reduction, "axis", "skip_invalid", "deterministic"
)
_SCATTER_REDUCE = _operation(
    reference.scatter_reduce, _plan_reduction, "op", "axis", "skip_invalid"
)
