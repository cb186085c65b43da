"""The float32 sums of a narrow table: spilling them into float64, and folding them in."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import or_

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import branch, when
from tilestore.compiler.values import Value, cast, select
from tilestore.ops.accumulating import Spills
from tilestore.ops.kernels.indices import mixed
from tilestore.ops.kernels.tasks import Task
from tilestore.ops.rows import Rows, Work
from tilestore.ops.summing import SPILL_BITS, UNSET, Sums, empty_word
from tilestore_reference.dtypes import float32


def round_sums(work: Work, op: str, sums: Sums, table: Rows) -> None:
    """Combine each row's sums into the table. One that is still empty leaves its cell alone."""
    task = Task(work)

    def turn(row: Value, exists: Value) -> Iterator[None]:
        arrived, old = load_sums(task, sums, row, exists), task.load(table, row, exists)
        yield
        totals = arrived()
        touched = [_is_set(op, x) for x in totals]
        with when(exists & reduce(or_, touched)):
            new = [td.convert(x, table.start.dtype) for x in old.combined(op, totals)]
            task.store(table, row, list(map(select, touched, new, old.elements(), strict=True)))

    task.overlapped(turn)


def load_sums(task: Task, sums: Sums, row: Value, wanted: Value) -> Callable[[], list[Value]]:
    """Start loading a task's sums of a row. The function returned gives them, with their spills."""
    recent, spills = task.load(sums.rows, row, wanted), sums.spills
    if not spills:
        return recent.elements
    owner = spills.owners[select(wanted, row >> spills.shift, 0)]

    def with_spills() -> list[Value]:
        spilled = task.load(
            spills.rows, _spill_row(spills, owner, row), wanted & (owner >= 0)
        ).elements(float32)
        return [select(b == 0, a, a + b) for a, b in zip(recent.elements(), spilled, strict=True)]

    return with_spills


def is_chosen(item: Value) -> Value:
    """Whether this update is the one in its group that spills."""
    chosen = mixed(item >> SPILL_BITS) >> 32 - SPILL_BITS
    return item.astype(np.uint32) & (1 << SPILL_BITS) - 1 == chosen


def drained(cells: Sequence[td.Address], terms: Sequence[Value]) -> list[Value]:
    """Take the sums out of a piece whose row has just had `terms` added.

    After any term but -0 a sum of zero is +0, so that is what they start again from.
    """
    return [
        branch(_is_set("add", term), partial(cell.exchange, 0, 0.0), lambda: cast(0, "f4"))
        for cell, term in zip(cells, terms, strict=True)
    ]


def spill(task: Task, item: Value, row: Value, sums: Sequence[Value], spills: Spills) -> None:
    """Each group of updates brings a bundle of float64 rows, and one of sums keeps its first."""
    group = (item >> SPILL_BITS).astype(np.int32)
    bundle = row >> spills.shift
    # Swaps would queue where rows are few, and loads do not.
    seen = spills.owners.load(bundle, order="relaxed")
    claim = partial(spills.owners.compare_and_swap, bundle, UNSET, group)
    owned = branch(seen == UNSET, claim, lambda: seen)
    cells = task.row(
        spills.rows, _spill_row(spills, select(owned < 0, group, owned), row), task.column
    )
    for lane, total in enumerate(sums):
        cells.atomic_add(lane, total)


def _spill_row(spills: Spills, owner: Value, row: Value) -> Value:
    return owner.astype(row.dtype) << spills.shift | row & (1 << spills.shift) - 1


def _is_set(op: str, total: Value) -> Value:
    return total.view(np.int32) != empty_word(op)
