"""Scatters that send each update to its row with an atomic."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilestore.ops import costs
from tilestore.ops.indices import Indices
from tilestore.ops.launching import THREADS, Fixed, ceil_div, launch
from tilestore.ops.moving import move
from tilestore.ops.rows import Cut, Rows, Section, Work, dense_rows
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Plan
from tilestore_reference.dtypes import float16, float32, float64, lane_count

UNCONTENDED = 4096  # so few updates cannot queue on one row for longer than a launch takes
SCALAR_BATCH = 4
BATCH = 4  # updates that a thread loads at once
_MOST_TURNS = 256  # which bounds the float32 sum that a thread carries along a run of one row
_BLOCKS_PER_PROCESSOR = 4
_ELECTION_TURNS = 16
_LIVE_BYTES = 16 << 20
_WAVES = 2
MIRROR_THREADS = _BLOCKS_PER_PROCESSOR * THREADS  # so that a multiprocessor has one large mirror
MIRROR_BYTES = 192 << 10  # which leaves the L1 cache room for the loads in flight
_COPIED_BYTES = 128 << 10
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
    _accumulate(
        plan, updates.indices, section, updates.values, sums, "add", spills, subnormals, wider.width
    )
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
    pitch: int = 0,
) -> None:
    """Apply `op` to `target` with each row of `values`, or with its position if that is None."""
    dtype = target.start.dtype
    flushes = subnormals and op == "add" and dtype == float32
    row_bytes = section.width * dtype.itemsize
    processors, arrays = plan.machine.processors, (indices, values, target, spills)

    def through_elected(plan: Plan) -> None:
        cut = _vector_cut(section, values, target, pitch or section.width)
        # With few slabs under way at once, their rows stay in the cache.
        slabs = min(math.prod(section.slabs), max(1, _LIVE_BYTES // (indices.rows * row_bytes)))
        batch = Fixed(BATCH if cut.held > 1 else SCALAR_BATCH)
        work = _work(section, cut, indices.length, THREADS, processors / slabs, _WAVES, batch)
        height = ceil_div(indices.rows, costs.bands(indices, row_bytes, cut.threads.value))
        shelter = Shelter(False, int(indices.length > UNCONTENDED))
        for low in range(0, indices.rows, height):
            arguments = work, op, batch, shelter, Band(low, height), flushes, *arrays
            bounds = THREADS, _BLOCKS_PER_PROCESSOR
            launch(plan, "atomics.accumulate", work.blocks(), *arguments, bounds=bounds)

    def through_mirror(plan: Plan) -> None:
        cut = section.adjacent_cut(min(4, costs.pitch(section.width)), values or target)
        batch = Fixed(BATCH if cut.held > 1 else SCALAR_BATCH)
        share = processors / math.prod(section.slabs)
        work = _work(section, cut, indices.length, MIRROR_THREADS, share, 1, batch)
        copies = 1 << min(32, max(1, min(_COPIED_BYTES, room) // mirror_bytes)).bit_length() - 1
        arguments = work, op, batch, Shelter(True, copies), Band(0, indices.rows), flushes, *arrays
        options: Any = {"bounds": (MIRROR_THREADS, 1), "shared_bytes": copies * mirror_bytes}
        launch(plan, "atomics.accumulate", work.blocks(MIRROR_THREADS), *arguments, **options)

    room, mirrored_row = min(MIRROR_BYTES, plan.machine.shared_bytes), costs.pitch(section.width)
    mirror_bytes = indices.rows * mirrored_row * dtype.itemsize
    # A block must keep to one slab.
    can_mirror = (not section.slabs or section.width == 1) and mirrored_row * dtype.itemsize <= room
    folded = indices.rows * ceil_div(processors, math.prod(section.slabs))
    pays = mirror_bytes <= room and indices.length > max(UNCONTENDED, MIRROR_USES * folded)
    ways = [through_elected, through_mirror] if can_mirror else [through_elected]
    ways.pop(can_mirror and pays)(plan)
    for other in ways:
        plan.also_load(other)


def _vector_cut(section: Section, values: Rows | None, target: Rows, pitch: int) -> Cut:
    """A 16-byte atomic for each thread if the target allows it, and otherwise an element."""
    lanes = lane_count(target.start.dtype)
    if values and target.lanes(pitch) == lanes and lanes <= 4 * values.lanes(section.width):
        return section.adjacent_cut(lanes, values)
    return section.cut(1)


def _work(
    section: Section, cut: Cut, count: int, block: int, processors: float, waves: int, batch: int
) -> Work:
    """Blocks live long, so that their stand-ins pay: a few `waves` fill a slab's `processors`."""
    abreast = max(1, block // cut.threads.value).bit_length() - 1
    at_once = int(_BLOCKS_PER_PROCESSOR * THREADS * processors) // cut.threads.value >> abreast
    turns = ceil_div(count, max(1, at_once) << abreast)
    waves = max(min(waves, ceil_div(turns, _ELECTION_TURNS)), ceil_div(turns, _MOST_TURNS))
    turns = batch * ceil_div(turns, batch * waves)
    return section.work(cut, count, turns, block, whole=block == MIRROR_THREADS)
