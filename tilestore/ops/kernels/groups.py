"""Find a block's own updates, and group them by row in shared memory.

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
from tilestore.compiler.inline_ptx import barrier, ptx
from tilestore.compiler.values import Value, constant, minimum, select
from tilestore.ops.by_grouping import SLOTS, SLOTS_EACH
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import GOLDEN, entry_at, mixed, row_at, row_of
from tilestore.ops.kernels.tasks import block_size, thread
from tilestore.ops.sorting import Entries
from tilestore_reference.dtypes import PACKED_BYTES

_WORD = np.dtype(np.uint32)
_FREE = _WORD.type(2**32 - 1)
_HALF = 16  # bits; an entry is a slot and a position, and a tally is a run's start and its end
_PROBES = 32
_SCANNED = 8  # indices that a thread loads at once


def owned_updates(indices: Indices, part: Value, parts: Value, keeps_last: bool) -> Value:
    """Bit i says whether this thread's update in the block's turn i names a row of this part.

    If only the last of a row is kept, one that the thread's next overwrites is left out.
    """
    owned, first = Variable(constant(0, _WORD)), thread().astype(indices.length.dtype)
    turn = Variable(constant(0, _WORD))
    with counting(first, indices.length, _SCANNED * block_size()) as at:
        positions = [at + i * block_size() for i in range(_SCANNED)]
        rows = [row_at(indices, position, position < indices.length) for position in positions]
        found = constant(0, _WORD)
        for i, row in enumerate(rows):
            # Multiples of the golden ratio deal out neighbouring rows evenly.
            owner = ptx("mul.hi.u32", _WORD, row.astype(_WORD) * GOLDEN, parts.astype(_WORD))
            is_owned = (row < indices.rows) & (owner == part.astype(_WORD))
            if keeps_last and i + 1 < len(rows):
                is_owned &= row != rows[i + 1]
            found |= is_owned.astype(_WORD) << i
        owned.value |= found << turn.value
        turn.value += _SCANNED
    return owned.value


class Groups:
    """A block's hash table of rows, and the entries of their updates: all, or only the last.

    The entries take the rest of the launch's shared memory.
    """

    def __init__(self, indices: Indices, keeps_last: bool) -> None:
        self.indices, self.keeps_last = indices, keeps_last
        self.rows, self.tallies = (td.address(td.shared(SLOTS, _WORD)) for _ in range(2))
        self.length = td.address(td.shared(1, _WORD))
        self.list = td.raw_address(allocate_dynamic(0, PACKED_BYTES), _WORD)

    def collect(self, pending: Value) -> Value:
        """Group the updates that each thread has `pending`, and say which ones found a slot."""
        slots = [i * block_size() + thread() for i in range(SLOTS_EACH)]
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
                place = self.tallies.fetch("add", slot, 1, scope="block") & (1 << _HALF) - 1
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
            position = (turn * block_size().bits + thread().bits).astype(self.indices.length.dtype)
            yield 1 << turn, position, self._slot(row_at(self.indices, position).astype(_WORD))

    def _slot(self, row: Value) -> Value:
        """The slot that a row has or now takes, or SLOTS if all those it may have are others'."""
        hashed, found = mixed(row), Variable(constant(SLOTS, _WORD))
        probes, last_slot = Variable(constant(0, _WORD)), SLOTS_EACH * block_size().bits - 1
        with loop() as leave_if:
            slot = ((hashed >> 20) + probes.value * (hashed >> 8 | 1)) & last_slot
            seen = self.rows.load(slot, order="relaxed", scope="block")
            take = partial(self.rows.compare_and_swap, slot, _FREE, row, scope="block")
            seen = branch(seen == _FREE, take, lambda: seen)
            found.value = select((seen == row) | (seen == _FREE), slot, SLOTS)
            probes.value += 1
            leave_if((found.value < SLOTS) | (probes.value == _PROBES))
        return found.value
