"""Scatters that send each update to its row with an atomic."""

from tilestore.ops.accumulating import Accumulation
from tilestore.ops.filling import filled
from tilestore.ops.indices import Indices
from tilestore.ops.launching import launch
from tilestore.ops.moving import move
from tilestore.ops.rows import Rows, Section, dense_rows
from tilestore.ops.sortedness import new_verdicts
from tilestore.ops.summing import empty_word, rounding_work, spill_arrays, sum_into
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Plan
from tilestore_reference.dtypes import float32


def reduce(plan: Plan, updates: Updates) -> None:
    """Update the table itself."""
    arrays, op = (updates.indices, updates.section, updates.values, updates.table), updates.op
    assert op is not None
    Accumulation(*arrays, op, op == "add" and updates.table.start.dtype == float32).add_to(plan)


def reduce_in_float32(plan: Plan, updates: Updates) -> None:
    """Reduce into float32 rows of our own, and then fold each into the table, rounding once."""
    updates = updates.bundled
    section, rows = updates.section, updates.rows
    arrays = (section.padded.shape(rows), float32), *spill_arrays(updates, rows)
    dense, *spills = filled(plan, empty_word(updates.op), *arrays)
    sums = sum_into(plan, updates, updates.indices, dense_rows(dense), spills)
    work = rounding_work(section, section.widest_cut(updates.table), rows)
    launch(plan, "sums.round_sums", work.blocks(), work, updates.op, sums, updates.table)


def overwrite(plan: Plan, updates: Updates) -> None:
    """Find the position of each row's last update, and then copy only those updates."""
    indices, fewer_rows = updates.indices, updates.rows <= updates.count
    verdicts = new_verdicts(plan, indices, may_help=not fewer_rows)
    positions = (updates.rows,), "i4" if updates.count <= 2**31 else "i8"
    [last] = filled(plan, -1, positions, judging=(indices, verdicts))
    finding = indices, Section((), 1), None, Rows.of(last, 1), "max"
    Accumulation(*finding, unless_sorted=verdicts).add_to(plan)
    winners = Indices(last, last.dtype.itemsize, updates.rows, updates.count)
    section, pair = updates.section, (updates.values, updates.table)

    def by_row(plan: Plan) -> None:
        move(plan, "gather_rows", section, updates.rows, *pair, winners, None)

    def by_update(plan: Plan) -> None:
        move(plan, "copy_winners", section, updates.count, *pair, indices, winners, verdicts)

    plan.either(fewer_rows, by_row, by_update)
