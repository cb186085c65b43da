"""Reduce runs of entries that name the same row.

Every `chunk`th entry is a fence, and a task takes the entries between two of them. A run that
crosses one fence is short: the fence moves to its start, and one task reduces all of it into the
table. A run that crosses several is long: each of its chunks leaves a partial result, and those
make a much shorter run for the next level. So tasks are about equal, whatever the skew.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.values import Value, minimum, select
from tilestore.ops.by_sorting import LONGEST_CHUNK, Deferred
from tilestore.ops.kernels.indices import entry_at, make_entry, position_of, row_of
from tilestore.ops.kernels.tasks import Task, combine, identity
from tilestore.ops.rows import Rows, Work
from tilestore.ops.sorting import Entries


class Chunk(NamedTuple):
    """The entries of one task: whole runs, or else a part of one that `is_long`."""

    start: Value
    stop: Value
    is_long: Value


def reduce_runs(
    work: Work,
    op: str,
    entries: Entries,
    values: Rows,
    table: Rows,
    deferred: Deferred,
) -> None:
    """One level. Each team takes a chunk of `work.turns` entries."""
    task, dtype = Task(work), deferred.partials.start.dtype
    with when(task.exists):
        fences = [task.first + i * work.turns for i in (-1, 0, 1, 2)]
        rows = [_row_or_none(entries, fence) for fence in fences]
        spans = [(rows[i] == rows[i + 1]) & (rows[i] < entries.rows) for i in range(3)]
        # The first fence does not count, so that two chunks never need another level.
        spans = [span & (fence > 0) for span, fence in zip(spans, fences, strict=False)]
        start = _moved_fence(entries, work.turns, fences[1], rows[1], spans[0], spans[1])
        stop = _moved_fence(entries, work.turns, fences[2], rows[2], spans[1], spans[2])
        is_long = spans[1]

        totals = fold_runs(task, op, dtype, entries, Chunk(start, stop, is_long), values, table)
        with when(is_long):
            task.store(deferred.partials, task.team, totals)
        with when(sum(task.slab, task.place) == 0):
            row = select(is_long, rows[1], entries.rows)
            deferred.entries.start[task.team] = make_entry(entries, row, task.team)


def fold_runs(
    task: Task,
    op: str,
    dtype: np.dtype,
    entries: Entries,
    chunk: Chunk,
    values: Rows,
    table: Rows,
    table_row: Callable[[Value], Value] = lambda row: row,
) -> list[Value]:
    """Reduce each run of a chunk into the table, or return the totals of a long one's part."""
    start, stop, is_long = chunk
    batch = 3 if task.cut.pieces == 1 else 2  # as many loads as the registers hold
    totals = [Variable(identity(op, dtype)) for _ in range(task.cut.held)]
    ahead = [Variable(entry_at(entries, start + i)) for i in range(batch + 1)]
    with counting(start, stop, batch) as first:
        current = [entry.value for entry in ahead]
        named = [row_of(entries, entry) for entry in current]
        steps = []
        for i, (entry, row) in enumerate(zip(current[:batch], named, strict=False)):
            live = (first + i < stop) & (row < entries.rows)
            ends = live & ~is_long & ((row != named[i + 1]) | (first + i + 1 == stop))
            update, target = task.load(values, position_of(entries, entry), live), table_row(row)
            steps.append((target, live, ends, update, task.load(table, target, ends)))
        ahead[0].value = current[batch]
        for i in range(1, batch + 1):
            ahead[i].value = entry_at(entries, first + batch + i)

        for target, live, ends, update, old in steps:
            with when(live):
                for total, value in zip(totals, update.elements(dtype), strict=True):
                    total.value = combine(op, total.value, value)
            with when(ends):
                task.store(table, target, old.combined(op, [total.value for total in totals]))
                for total in totals:
                    total.value = identity(op, dtype)
    return [total.value for total in totals]


def _row_or_none(entries: Entries, position: Value) -> Value:
    """The row of an entry, or the invalid row if there is no entry there."""
    exists = (position >= 0) & (position < entries.length)
    return branch(exists, lambda: row_of(entries, entries.start[position]), lambda: entries.rows)


def _moved_fence(
    entries: Entries, chunk: Value, fence: Value, row: Value, before: Value, after: Value
) -> Value:
    """Where a chunk really starts, given whether the run at its fence spans the chunks around it.

    A long run keeps its inner fences, and its last one moves on to its end. Any other fence in a
    run moves back to its start. Both are at most a chunk away, so a binary search finds them.
    """
    moves, farthest = (row < entries.rows) & ~(before & after), fence
    for step in [*(chunk >> bit for bit in range(1, LONGEST_CHUNK.bit_length())), 1]:
        probe = select(before, farthest + step, farthest - step)
        farthest = select(moves & (_row_or_none(entries, probe) == row), probe, farthest)
    return minimum(select(moves & before, farthest + 1, farthest), entries.length)
