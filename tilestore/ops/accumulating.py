"""Launching the kernel that applies updates with atomics, by way of stand-ins in shared memory."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilestore.ops import costs
from tilestore.ops.indices import Indices
from tilestore.ops.launching import BLOCKS_PER_PROCESSOR, LARGE_BLOCK, THREADS, ceil_div, launch
from tilestore.ops.rows import Cut, Rows, Section, Work, pitch
from tilestore.ops.sortedness import Verdicts
from tilestore.runtime.plan import Plan
from tilestore_reference.dtypes import lane_count

UNCONTENDED = 4096  # so few updates cannot queue on one row for longer than a launch takes
_NARROW = 6  # threads to a row; with fewer, stand-ins need more updates, to be in enough blocks
BATCH = 4  # updates that a thread loads at once
_MOST_TURNS = 256  # which bounds the float32 sum that a thread carries along a run of one row
_SHORT_LIFE = 16  # turns, in which a block barely earns back its election
_LONG_LIFE = 32  # turns, past which it earns back one of twice the samples
_SPACED_FROM = 8  # threads to a row; fewer would split its sectors between too many atomics
_MERGED_UP_TO = 8  # threads to a row; with more, a warp has too few updates to merge
_FULL = 7 / 8  # of the elements that a row's threads have room for
_LIVE_BYTES = 16 << 20  # of the slabs that are under way at once, so that they stay in the cache
_ACCURATE_TERMS = 4000  # in a float32 sum for a 16-bit table, which allows 4,096
_COPIED_BYTES = 128 << 10  # the most that copies of a mirror take


class Spills(NamedTuple):
    """float64 rows into which float32 sums are emptied, in bundles of `2 ** shift`.

    `owners` says which of them each bundle of the sums' rows has.
    """

    rows: Rows
    owners: Any
    shift: Any
    are_needed: Any = 1


class Shelter(NamedTuple):
    """Which cells get stand-ins in shared memory: all of them, or those that a block elects."""

    is_mirror: bool
    amount: Any  # a mirror's copies, a power of two; or else the batches of samples in an election


class Band(NamedTuple):
    """The rows that one launch updates: few enough to stay in the cache, or else `prefetched`."""

    low: Any
    height: Any
    prefetched: Any = 0


@dataclass(frozen=True)
class Accumulation:
    """Apply `op` to `target` with each row of `values`, or with its position if that is None."""

    indices: Indices
    section: Section
    values: Rows | None
    target: Rows
    op: str
    keeps_subnormals: bool = False  # which the native float32 add would flush
    is_padded: bool = False  # whether the target's rows have room for their `pitch`
    spills: Spills | None = None
    unless_sorted: Verdicts | None = None

    def add_to(self, plan: Plan) -> None:
        """Plan the quicker kind of stand-ins, and have the other's kernel loaded."""
        section, itemsize = self.section, self.target.start.dtype.itemsize
        if costs.mirror_pays(self.indices, section, itemsize, plan.machine):
            self._through_mirror(plan)
            plan.also_load(self._through_elected)
            return
        self._through_elected(plan)
        if costs.mirror_rows(section, itemsize, plan.machine):
            one_slab = replace(section, slabs=(1,) * len(section.slabs))  # each would take a block
            plan.also_load(replace(self, section=one_slab)._through_mirror)

    def _through_elected(self, plan: Plan) -> None:
        rows, cut = self.indices.rows, self._vector_cut()
        row_bytes = cut.threads.value * cut.held * self.target.start.dtype.itemsize
        slabs = min(math.prod(self.section.slabs), max(1, _LIVE_BYTES // (rows * row_bytes)))
        # With one element, a fifth block may fit, and more waves keep the last one's gap small.
        waves = 4 if cut.held == 1 else 2
        turns = self._turns(cut, THREADS, plan.machine.processors / slabs, waves)
        work = self.section.work(cut, self.indices.length, turns, THREADS)
        elects = self.indices.length > UNCONTENDED * max(1, _NARROW // cut.threads.value)
        shelter = Shelter(False, elects * (1 + (turns > _LONG_LIFE)))
        # A 16-bit swap waits for its cell. Prefetching shortens that, and bands would repeat it.
        swaps = self.target.start.dtype.itemsize == 2
        bands = 1 if swaps else costs.bands(self.indices, row_bytes, cut.threads.value)
        height = ceil_div(rows, bands)
        prefetches = int(swaps or (bands == 1 and costs.prefetching_pays(self.indices, row_bytes)))
        for low in range(0, rows, height):
            band = Band(low, height, prefetches)
            self._launch(plan, work, shelter, band, THREADS)

    def _through_mirror(self, plan: Plan) -> None:
        """A multiprocessor's threads make one block or a few, each of which keeps to one slab."""
        section, rows, width = self.section, self.indices.rows, pitch(self.section.width)
        cut = section.adjacent_cut(min(4, width), self.values or self.target)
        size = rows * width * self.target.start.dtype.itemsize
        sharing = costs.mirrors_abreast(self.indices, section, size, plan.machine)
        block = LARGE_BLOCK // sharing
        slabs = math.prod(section.slabs)
        turns = self._turns(cut, block, plan.machine.processors / slabs, waves=1)
        work = section.work(cut, self.indices.length, turns, block, whole=True)
        fitting = min(_COPIED_BYTES, plan.machine.shared_bytes) // (size * sharing)
        useful = (turns << work.abreast) // rows  # a block's updates to each row
        copies = 1 << max(1, min(32, fitting, useful)).bit_length() - 1
        # A term passes through a thread's run, a copy that some teams share, and a real cell.
        teams_to_copy = ceil_div(block, cut.threads.value * copies)
        terms = turns + turns * teams_to_copy + work.blocks(block) // slabs
        spills = self.spills and self.spills._replace(are_needed=int(terms > _ACCURATE_TERMS))
        how = Shelter(True, copies), Band(0, rows), block, copies * size
        replace(self, spills=spills)._launch(plan, work, *how)

    def _vector_cut(self) -> Cut:
        """16 bytes for each thread if one access takes them and that pays, or else single elements.

        In a long row a thread takes several, spaced apart, which shares out the work on the index.
        """
        dtype, width = self.target.start.dtype, self.section.width
        lanes = lane_count(dtype)
        pieces = min(4, lanes)
        singles = self.section.cut(1, pieces if width > _SPACED_FROM * pieces else 1)
        # After a read the atomics are single anyway, and a warp's spaced ones touch fewer sectors.
        fills_threads = singles.apart > 1 and width >= _FULL * singles.threads.value * singles.held
        if fills_threads and costs.reads_first(self.op, dtype):
            return singles
        is_aligned = self.target.lanes(pitch(width) if self.is_padded else width) == lanes
        takes_vectors = is_aligned and costs.has_vectors(self.op, dtype)
        if takes_vectors and self.values and lanes <= 4 * self.values.lanes(width):
            return self.section.adjacent_cut(lanes, self.values)
        return singles

    def _turns(self, cut: Cut, block: int, processors: float, waves: int) -> int:
        """Blocks live long, so that stand-ins pay: a slab fills its `processors` in `waves`."""
        abreast = max(1, block // cut.threads.value).bit_length() - 1
        teams = max(1, int(LARGE_BLOCK * processors) // cut.threads.value >> abreast) << abreast
        turns = ceil_div(self.indices.length, teams)
        waves = max(min(waves, ceil_div(turns, _SHORT_LIFE)), ceil_div(turns, _MOST_TURNS))
        return BATCH * ceil_div(turns, BATCH * waves)

    def _launch(
        self, plan: Plan, work: Work, shelter: Shelter, band: Band, block: int, shared: int = 0
    ) -> None:
        merges = self.op == "add" and work.cut.threads.value <= _MERGED_UP_TO
        how = work, self.op, shelter, band, self.keeps_subnormals, merges
        arguments = *how, self.indices, self.values, self.target, self.spills, self.unless_sorted
        bounds = (LARGE_BLOCK, 1) if shelter.is_mirror else (THREADS, BLOCKS_PER_PROCESSOR)
        launch(
            plan,
            "atomics.accumulate",
            work.blocks(block),
            *arguments,
            bounds=bounds,
            threads=block,
            shared_bytes=shared,
        )
