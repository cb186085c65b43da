"""Scatters that sort their updates, and then write each named row once, with no atomics."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tilestore.ops.launching import BLOCKS_PER_PROCESSOR, THREADS, ceil_div, launch
from tilestore.ops.moving import move
from tilestore.ops.rows import Rows
from tilestore.ops.sorting import Entries, sort
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Plan

LONGEST_CHUNK = 32


class Deferred(NamedTuple):
    """The next level's input: an entry and a partial result for each chunk of a long run."""

    entries: Entries
    partials: Rows


def overwrite(plan: Plan, updates: Updates) -> None:
    """Copy the last update of each row."""
    entries = sort(plan, updates.indices)
    move(plan, "copy_last", updates.section, updates.count, updates.values, updates.table, entries)


def reduce(plan: Plan, updates: Updates) -> None:
    """Reduce the sorted updates in chunks, and the runs that span chunks level by level.

    The order of operations depends on the indices and shapes alone. No float32 sum has more than
    three chunks of terms, which is what keeps a 16-bit table accurate under any skew.
    """
    section, table, values = updates.section, updates.table, updates.values
    dtype = updates.accumulator
    entries = sort(plan, updates.indices)

    def level(plan: Plan, entries: Entries, values: Rows) -> Deferred:
        cut = section.widest_cut(table, values)
        # Shorter chunks give a small level more threads, unless it could be the last as it is.
        # The limits are powers of two, so a length and its bound give the same order.
        is_small = 2 * LONGEST_CHUNK < entries.length <= 2**25 >> section.size.bit_length()
        chunk = LONGEST_CHUNK // 2 if is_small else LONGEST_CHUNK
        chunks = ceil_div(entries.length, chunk)
        above = entries._replace(start=plan.scratch((chunks,), np.uint64), length=chunks)
        deferred = Deferred(above, section.scratch(plan, chunks, dtype))
        work = section.work(cut, entries.length, chunk)
        arguments = work, updates.op, entries, values, table, deferred
        launch(
            plan,
            "runs.reduce_runs",
            work.blocks(),
            *arguments,
            bounds=(THREADS, BLOCKS_PER_PROCESSOR),
        )
        return deferred

    deferred = level(plan, entries, values)
    plan.also_load(partial(level, entries=deferred.entries, values=deferred.partials))
    while deferred.entries.length > 2:
        deferred = level(plan, *deferred)
