"""Scatters that send each update to its row with an atomic."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilestore.ops import costs
from tilestore.ops.indices import Indices
from tilestore.ops.launching import THREADS, Divisor, Fixed, ceil_div, launch
from tilestore.ops.moving import move
from tilestore.ops.rows import Cut, Rows, Section, Work, dense_rows
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Plan
from tilestore_reference.dtypes import float16, float32, float64, lane_count

UNCONTENDED = 4096  # so few updates cannot queue on one row for longer than a launch takes
BATCH = 4  # updates that a thread loads at once
_MOST_TURNS = 256  # which bounds the float32 sum that a thread carries along a run of one row
_BLOCKS_PER_PROCESSOR = 4
MIRROR_BYTES = 48 << 10
MIRROR_USES = 1  # updates to each cell of a block's mirror, below which folding it costs more

SPILL_BITS = 8  # one update in each 256 spills
# As a float32 this is the sum of nothing, and as an int32 no owner. Two make a float64 that is
# zero once rounded to float32, so one fill serves all three.
NEGATIVE_ZERO = 0x80000000


class Spills(NamedTuple):
    """float64 rows into which float32 sums are emptied, and which of them each table row owns."""

    rows: Rows
    owners: Any


class Shelter(NamedTuple):
    """Which cells get stand-ins in shared memory: all of them, or those that a block elects."""

    is_mirror: bool
    copies: Any  # of each such cell: a power of two, or zero


class Band(NamedTuple):
    """The rows that one launch updates, which are few enough to stay in the cache."""

    low: Any
    height: Any


def reduce(plan: Plan, updates: Updates, op: str) -> None:
    """Update the table itself."""
    _accumulate(plan, updates.indices, updates.section, updates.values, updates.table, op)


def add_in_float32(plan: Plan, updates: Updates) -> None:
    """Sum the updates in float32 rows of our own, and then add each to the table, rounding once.

    A float32 sum of over 4,096 terms may be too coarse for a 16-bit table. For those, one update in
    256, chosen by a hash of its position, moves its row's sum so far into float64: a run that long
    has odds of e^-16.
    """
    section, table = updates.section, updates.table
    wider = replace(section, width=costs.pitch(section.width))
    arrays = [(wider.shape(updates.rows), float32)]
    if table.start.dtype != float32:
        groups = ceil_div(updates.count, 1 << SPILL_BITS)
        arrays += [(wider.shape(groups), float64), ((updates.rows,), np.dtype(np.int32))]
    dense_sums, *others = plan.filled(NEGATIVE_ZERO, *arrays)
    sums = dense_rows(dense_sums)
    spills = Spills(dense_rows(others[0]), others[1]) if others else None
    subnormals = table.start.dtype != float16
    arguments = updates.indices, section, updates.values, sums, "add", spills
    _accumulate(plan, *arguments, subnormals, padded=wider != section)
    cut = section.widest_cut(table)
    work = section.work(cut, updates.rows, Fixed(max(1, 4 // cut.held)), THREADS)
    launch(plan, "atomics.round_sums", work.blocks(), work, sums, spills, table)


def overwrite(plan: Plan, updates: Updates) -> None:
    """Find the position of each row's last update, and then copy only those updates."""
    [last] = plan.filled(0xFFFFFFFF, ((updates.rows,), "i4" if updates.count <= 2**31 else "i8"))
    _accumulate(plan, updates.indices, Section((), 1), None, Rows.of(last, 1), "max")
    winners = Indices(last, last.dtype.itemsize, updates.rows, updates.count)

    def copy(plan: Plan, by_row: bool) -> None:
        pair = updates.values, updates.table
        if by_row:
            move(plan, "gather_rows", updates.section, updates.rows, *pair, winners, None)
        else:
            move(
                plan,
                "copy_winners",
                updates.section,
                updates.count,
                *pair,
                updates.indices,
                winners,
            )

    fewer_rows = updates.rows <= updates.count
    copy(plan, fewer_rows)
    plan.also_load(partial(copy, by_row=not fewer_rows))


def _accumulate(
    plan: Plan,
    indices: Indices,
    section: Section,
    values: Rows | None,
    target: Rows,
    op: str,
    spills: Spills | None = None,
    subnormals: bool = True,
    padded: bool = False,
) -> None:
    """Apply `op` to `target` with each row of `values`, or with its position if that is None."""
    dtype = target.start.dtype
    flushes = subnormals and op == "add" and dtype == float32
    row_bytes = section.width * dtype.itemsize

    def run(plan: Plan, shelter: Shelter) -> None:
        # Shared memory takes atomics a lane at a time, and wide pieces would crowd its banks.
        cut = section.cut(1) if shelter.is_mirror else _vector_cut(section, values, target, padded)
        work = _work(section, cut, indices.length, plan.machine.processors, shelter.is_mirror)
        height = ceil_div(indices.rows, costs.bands(indices, row_bytes, cut.threads.value))
        kind = flushes, padded and not shelter.is_mirror
        arrays = indices, values, target, spills
        for low in range(0, indices.rows, height):
            arguments = work, op, shelter, Band(low, height), *kind, *arrays
            bounds = THREADS, _BLOCKS_PER_PROCESSOR
            launch(plan, "atomics.accumulate", work.blocks(), *arguments, bounds=bounds)

    copies = min(32, MIRROR_BYTES // (indices.rows * row_bytes))
    mirror = Shelter(True, 1 << copies.bit_length() >> 1)
    elected = Shelter(False, int(indices.length > UNCONTENDED))
    can_mirror = not section.slabs and row_bytes <= MIRROR_BYTES
    folded = indices.rows * _BLOCKS_PER_PROCESSOR * plan.machine.processors
    pays = indices.length > max(UNCONTENDED, MIRROR_USES * folded)
    chosen, other = (mirror, elected) if can_mirror and copies and pays else (elected, mirror)
    run(plan, chosen)
    if can_mirror:
        plan.also_load(partial(run, shelter=other))


def _vector_cut(section: Section, values: Rows | None, target: Rows, padded: bool) -> Cut:
    """A 16-byte atomic for each thread if the rows allow it, and otherwise an element."""
    lanes = lane_count(target.start.dtype)
    if padded:  # only the target's rows are a whole vector, so the values come lane by lane
        return Cut(section.width, Divisor.of(1), Fixed(1), pieces=Fixed(lanes), apart=Fixed(1))
    is_aligned = values and min(rows.lanes(section.width) for rows in (values, target)) >= lanes
    return section.cut(lanes if is_aligned else 1)


def _work(section: Section, cut: Cut, count: int, processors: int, mirrored: bool) -> Work:
    """Blocks live long, so that their stand-ins pay: two waves fill the GPU, or else one."""
    one_wave = _BLOCKS_PER_PROCESSOR * processors * THREADS - THREADS // 2
    teams = max(1, one_wave // (math.prod(section.slabs) * cut.threads.value))
    batches = ceil_div(count, BATCH * teams)
    waves = 1 if mirrored or batches <= 4 else 2
    return section.work(cut, count, min(_MOST_TURNS, BATCH * ceil_div(batches, waves)), THREADS)
