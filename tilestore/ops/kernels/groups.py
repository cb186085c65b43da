"""Group a block's own updates by row in shared memory, and reduce each group.

A hash table gives each row a slot, and a counting sort by slot makes its updates one run of
entries. Rows that find no slot wait for another round, which well-spread rows never need.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import Variable, branch, counting, loop, when
from tilestore.compiler.dynamic_shared import allocate_dynamic
from tilestore.compiler.inline_ptx import any_in_block, barrier, ptx
from tilestore.compiler.values import Value, constant, maximum, minimum, select
from tilestore.compiler.warps import WARP, popcount
from tilestore.ops.by_grouping import MOST_UPDATES, SLOTS, THREADS, Shares
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import GOLDEN, entry_at, mixed, position_of, row_at, row_of
from tilestore.ops.kernels.runs import Chunk, fold_runs
from tilestore.ops.kernels.tasks import Task, block, divide, thread
from tilestore.ops.rows import Rows, Work
from tilestore.ops.sorting import Entries
from tilestore_reference.dtypes import PACKED_BYTES, element_type

_WORD = np.dtype(np.uint32)
_FREE = _WORD.type(2**32 - 1)
_HALF = 16  # bits; an entry is a slot and a position, and a tally is a run's start and its end
_PROBES = 32
_SCANNED = 8  # indices that a thread loads at once
_SHORTEST_CHUNK = 3


def reduce_groups(
    work: Work,
    shares: Shares,
    op: str | None,
    total_type: str,
    batch: int,
    agg: bool,
    indices: Indices,
    values: Rows,
    table: Rows,
) -> None:
    """Reduce the updates of this block's part of the rows, in its strip of the columns."""
    dtype, integer = element_type(total_type), indices.length.dtype
    part, strip = divide(block().astype(integer), shares.strips)
    team, member = divide(thread().astype(integer), shares.threads)
    teams, _ = divide(constant(THREADS, integer), shares.threads)
    task = Task(work, strip * shares.threads.value + member)
    partials = td.address(td.dynamic_shared((work.cut.held, THREADS), dtype))
    groups = Groups(indices, keeps_last=op is None)
    groups.agg = agg

    pending = Variable(_owned(indices, part, shares.parts))
    with loop() as leave_if:
        pending.value ^= groups.collect(pending.value)
        entries = groups.entries()
        size = maximum((entries.length + teams - 1) // teams, _SHORTEST_CHUNK)
        fence = select(task.exists, team * size, entries.length)
        if op is None:
            _copy(
                task, groups, entries, fence, minimum(fence + size, entries.length), values, table
            )
        else:
            with when(entries.length > 0):
                start, end = groups.run_at(entries, fence)
                chunk = Chunk(
                    _moved(groups, entries, fence, size),
                    _moved(groups, entries, fence + size, size),
                    (fence < entries.length) & (end > fence + size),
                )
                arguments = batch, entries, chunk, values, table, groups.row
                totals = fold_runs(task, op, dtype, *arguments)
                with when(any_in_block(chunk.is_long)):
                    later = select(chunk.is_long, (end - 1 - fence) // size - 1, -1)
                    totals = _gathered(op, totals, partials, team, teams, later, shares)
                    is_first = chunk.is_long & (start > fence - size)
                    with when(is_first):
                        row = groups.row(row_of(entries, entries.start[fence]))
                        task.store(table, row, task.load(table, row, is_first).combined(op, totals))
        leave_if(~any_in_block(pending.value != 0))


class Groups:
    """A block's hash table of rows, and the entries of their updates: all, or only the last."""

    def __init__(self, indices: Indices, keeps_last: bool) -> None:
        self.indices, self.keeps_last = indices, keeps_last
        self.rows, self.tallies = (td.address(td.shared(SLOTS, _WORD)) for _ in range(2))
        self.length = td.address(td.shared(1, _WORD))
        self.list = td.raw_address(allocate_dynamic(4 * MOST_UPDATES, PACKED_BYTES), _WORD)

    def collect(self, pending: Value) -> Value:
        """Group the updates that each thread has `pending`, and say which ones found a slot."""
        slots = [first + thread() for first in range(0, SLOTS, THREADS)]
        for slot in slots:
            self.rows[slot], self.tallies[slot] = _FREE, 0
        with when(thread() == 0):
            self.length[0] = 0
        barrier()

        taken = Variable(constant(0, _WORD))
        with self._each(pending) as (bit, position, slot), when(slot < SLOTS):
            taken.value |= bit
            if self.keeps_last:
                self.tallies.atomic_max(slot, position.astype(_WORD) + 1, scope="block")
            else:
                self.tallies.atomic_add(slot, 1, scope="block")
        barrier()

        tallies = [self.tallies[slot] for slot in slots]
        sizes = [minimum(tally, 1) for tally in tallies] if self.keeps_last else tallies
        start = self.length.fetch("add", 0, sum(sizes[1:], sizes[0]), scope="block")
        for slot, tally, size in zip(slots, tallies, sizes, strict=True):
            if self.keeps_last:
                with when(size != 0):
                    self.list[start] = slot.bits << _HALF | tally - 1
            else:
                self.tallies[slot] = start << _HALF | start
            start += size
        barrier()

        if not self.keeps_last:
            with self._each(taken.value) as (_, position, slot):
                place = _next(self.tallies.offset(slot), slot, self.agg) & (1 << _HALF) - 1
                self.list[place] = slot << _HALF | position.astype(_WORD)
            barrier()
        return taken.value

    def entries(self) -> Entries:
        """What `collect` found. These entries name slots, not rows."""
        integer = self.indices.length.dtype
        return Entries(self.list, self.length[0].astype(integer), _HALF, constant(SLOTS, integer))

    def row(self, slot: Value) -> Value:
        """The row that has a slot."""
        return self.rows[slot].astype(self.indices.rows.dtype)

    def run_at(self, entries: Entries, place: Value) -> tuple[Value, Value]:
        """The start and end of the run that holds an entry."""
        tally = self.tallies[row_of(entries, entry_at(entries, place))].astype(place.dtype)
        return tally >> _HALF & (1 << _HALF) - 1, tally & (1 << _HALF) - 1

    @contextmanager
    def _each(self, updates: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over a thread's `updates`, giving the bit, position and slot of each."""
        left = Variable(updates)
        with loop() as leave_if:
            leave_if(left.value == 0)
            turn = ptx("bfind.u32", _WORD, left.value)
            left.value ^= 1 << turn
            position = (turn * THREADS + thread().bits).astype(self.indices.length.dtype)
            yield 1 << turn, position, self._slot(row_at(self.indices, position).astype(_WORD))

    def _slot(self, row: Value) -> Value:
        """The slot that a row has or now takes, or SLOTS if all those it may have are others'."""
        hashed, found = mixed(row), Variable(constant(SLOTS, _WORD))
        probes = Variable(constant(0, _WORD))
        with loop() as leave_if:
            slot = ((hashed >> 20) + probes.value * (hashed >> 8 | 1)) & SLOTS - 1
            seen = self.rows.load(slot, order="relaxed", scope="block")
            take = partial(self.rows.compare_and_swap, slot, _FREE, row, scope="block")
            seen = branch(seen == _FREE, take, lambda: seen)
            found.value = select((seen == row) | (seen == _FREE), slot, SLOTS)
            probes.value += 1
            leave_if((found.value < SLOTS) | (probes.value == _PROBES))
        return found.value


def _next(tally: td.Address, slot: Value, agg: bool) -> Value:
    """Count one more, and return the count before. Lanes with one slot share an atomic."""
    if not agg:
        return tally.fetch("add", 0, 1, scope="block")
    peers = ptx(
        "match.any.sync.b32", _WORD, slot, ptx("activemask.b32", _WORD, warp=True), warp=True
    )
    earlier = popcount(peers >> (thread() & WARP - 1).bits) - 1
    add = partial(tally.fetch, "add", 0, popcount(peers), scope="block")
    first = branch(earlier == 0, add, lambda: peers)
    leader = ptx("bfind.u32", _WORD, peers)
    return ptx("shfl.sync.idx.b32", _WORD, first, leader, WARP - 1, peers, warp=True) + earlier


def _owned(indices: Indices, part: Value, parts: Value) -> Value:
    """Bit i says whether the update at `i * THREADS + thread()` names a row of this part."""
    owned = Variable(constant(0, _WORD))
    with counting(thread().astype(indices.length.dtype), indices.length, _SCANNED * THREADS) as at:
        positions = [at + i * THREADS for i in range(_SCANNED)]
        rows = [row_at(indices, position, position < indices.length) for position in positions]
        found = constant(0, _WORD)
        for i, row in enumerate(rows):
            # Multiples of the golden ratio deal out neighbouring rows evenly.
            owner = ptx("mul.hi.u32", _WORD, row.astype(_WORD) * GOLDEN, parts.astype(_WORD))
            found |= ((row < indices.rows) & (owner == part.astype(_WORD))).astype(_WORD) << i
        owned.value |= found << at.astype(_WORD) // THREADS
    return owned.value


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
    shares: Shares,
) -> list[Value]:
    """A team's `totals` combined with those of so many `later` teams, in a tree.

    At each distance, the teams in the left half of twice that hear from the first in the right.
    """
    sums, distance = [Variable(total) for total in totals], Variable(constant(1, team.dtype))
    with loop() as leave_if:
        with when((later >= 0) & (team & -team == distance.value)):
            for lane, total in enumerate(sums):
                partials[lane * THREADS + thread()] = total.value
        barrier()
        gap = (team | distance.value - 1) + 1 - team
        with when((team & distance.value == 0) & (gap <= later)):
            for lane, total in enumerate(sums):
                heard = partials[lane * THREADS + thread() + gap * shares.threads.value]
                total.value = td.combine(op, total.value, heard)
        distance.value *= 2
        leave_if(distance.value >= teams)
    return [total.value for total in sums]


def _copy(
    task: Task,
    groups: Groups,
    entries: Entries,
    start: Value,
    stop: Value,
    values: Rows,
    table: Rows,
) -> None:
    with counting(start, stop, _SHORTEST_CHUNK) as first:
        places = [first + i for i in range(_SHORTEST_CHUNK)]
        found = [(place < stop, entry_at(entries, place)) for place in places]
        loads = [task.load(values, position_of(entries, entry), live) for live, entry in found]
        for (live, entry), loaded in zip(found, loads, strict=True):
            with when(live):
                task.store(table, groups.row(row_of(entries, entry)), loaded.elements())
