"""Reduce the updates that a block has grouped for itself."""

from functools import partial

from tilestore import device as td
from tilestore.compiler.control import Variable, counting, loop, when
from tilestore.compiler.inline_ptx import any_in_block, barrier
from tilestore.compiler.values import Value, constant, maximum, minimum, select
from tilestore.ops.by_grouping import Shares
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.groups import Groups, owned_updates
from tilestore.ops.kernels.indices import entry_at, position_of, row_of
from tilestore.ops.kernels.runs import Chunk, fold_runs
from tilestore.ops.kernels.tasks import Task, block, block_size, combine, divide, thread
from tilestore.ops.launching import LARGE_BLOCK
from tilestore.ops.rows import Rows, Work
from tilestore.ops.sorting import Entries
from tilestore_reference.dtypes import element_type

_BATCH = 3  # entries that a team loads at once, so no chunk is shorter


def reduce_groups(
    work: Work,
    shares: Shares,
    op: str | None,
    total_type: str,
    indices: Indices,
    values: Rows,
    table: Rows,
) -> None:
    """Reduce the updates of this block's part of the rows, in its strip of the columns.

    A team of threads spans the strip, and takes a chunk of the entries as in `runs`.
    """
    dtype, integer = element_type(total_type), indices.length.dtype
    part, strip = divide(block().astype(integer), shares.strips)
    team, member = divide(thread().astype(integer), shares.threads)
    teams, _ = divide(block_size().astype(integer), shares.threads)
    task = Task(work, strip * shares.threads.value + member)
    partials = td.address(td.dynamic_shared((work.cut.held, LARGE_BLOCK), dtype))
    groups = Groups(indices, keeps_last=op is None)

    def reduce_chunk(op: str, entries: Entries, fence: Value, size: Value) -> None:
        start, end = groups.run_at(entries, fence)
        first, stop = (_moved(groups, entries, each, size) for each in (fence, fence + size))
        chunk = Chunk(first, stop, (fence < entries.length) & (end > fence + size))
        totals = fold_runs(task, op, dtype, entries, chunk, values, table, groups.row)
        with when(any_in_block(chunk.is_long)):
            later = select(chunk.is_long, (end - 1 - fence) // size - 1, -1)
            busy = (entries.length + size - 1) // size
            totals = _gathered(op, totals, partials, team, busy, later, shares.threads.value)
            with when(is_first := chunk.is_long & (start > fence - size)):
                row = groups.row(row_of(entries, entries.start[fence]))
                task.store(table, row, task.load(table, row, is_first).combined(op, totals))

    def copy_chunk(entries: Entries, fence: Value, size: Value) -> None:
        stop = minimum(fence + size, entries.length)
        with counting(fence, stop, _BATCH) as at:
            found = [(at + i < stop, entry_at(entries, at + i)) for i in range(_BATCH)]
            loads = [task.load(values, position_of(entries, entry), live) for live, entry in found]
            for (live, entry), loaded in zip(found, loads, strict=True):
                with when(live):
                    task.store(table, groups.row(row_of(entries, entry)), loaded.elements())

    finish = copy_chunk if op is None else partial(reduce_chunk, op)
    pending = Variable(owned_updates(indices, part, shares.parts, groups.keeps_last))
    with loop() as leave_if:
        pending.value ^= groups.collect(pending.value)
        entries = groups.entries()
        size = maximum((entries.length + teams - 1) // teams, _BATCH)
        with when(entries.length > 0):
            finish(entries, select(task.exists, team * size, entries.length), size)
        leave_if(~any_in_block(pending.value != 0))


def _moved(groups: Groups, entries: Entries, fence: Value, size: Value) -> Value:
    """Where the chunk at a fence starts, by the rule of `runs`."""
    start, end = groups.run_at(entries, fence)
    in_long_run = select(end > fence + size, fence, end)
    moved = select(start <= fence - size, in_long_run, start)
    return select(fence < entries.length, moved, entries.length)


def _gathered(
    op: str,
    totals: list[Value],
    partials: td.Address,
    team: Value,
    teams: Value,
    later: Value,
    team_size: Value,
) -> list[Value]:
    """A team's `totals` combined with those of so many `later` teams, in a tree.

    At each distance, the teams in the left half of twice that hear from the first in the right.
    """
    sums, distance = [Variable(total) for total in totals], Variable(constant(1, team.dtype))
    with loop() as leave_if:
        with when((later >= 0) & (team & -team == distance.value)):
            for lane, total in enumerate(sums):
                partials[lane * LARGE_BLOCK + thread()] = total.value
        barrier()
        gap = (team | distance.value - 1) + 1 - team
        with when((team & distance.value == 0) & (gap <= later)):
            for lane, total in enumerate(sums):
                heard = partials[lane * LARGE_BLOCK + thread() + gap * team_size]
                total.value = combine(op, total.value, heard)
        distance.value *= 2
        leave_if(distance.value >= teams)
    return [total.value for total in sums]
