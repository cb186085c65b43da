"""Shared-memory cells that stand in for popular ones.

Atomics on one address run one at a time, a few nanoseconds each, so a popular row would hold up
the whole GPU. Each block therefore gives such cells stand-ins of its own, and folds those into the
real cells when it is done.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.dynamic_shared import allocate_dynamic
from tilestore.compiler.inline_ptx import any_in_block, barrier
from tilestore.compiler.values import (
    Condition,
    Integer,
    Value,
    cast,
    constant,
    every,
    maximum,
    select,
)
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import mixed, row_at
from tilestore.ops.kernels.tasks import (
    Task,
    block,
    block_size,
    combine,
    divide,
    identity,
    thread,
    write_piece,
)
from tilestore.ops.launching import THREADS
from tilestore.ops.rows import Rows
from tilestore_reference.dtypes import PACKED_BYTES

_SAMPLES = 8  # that a thread loads at once
_MOST_ROUNDS = 2 * _SAMPLES
_BRIEF_RUN = 2048  # sorted updates to one row

type Apply = Callable[[td.Address, list[Value]], None]


class StandIns:
    """One block's cells for pieces of `target`. Making them leaves them ready for `op`."""

    exist: Condition = True

    def __init__(self, task: Task, target: Rows, op: str) -> None:
        self.task, self.target, self.op, self.lanes = task, target, op, task.cut.held
        self.nothing = identity(op, target.start.dtype)

    def real(self, row: Value) -> td.Address:
        """This task's piece of a row of the target."""
        return self.task.row(self.target, row, self.task.column)

    def own(self, row: Value) -> list[td.Address]:
        """The cell that stands in for each lane of that piece, if `covers(row)`."""
        raise NotImplementedError

    def covers(self, row: Value) -> Condition:
        """Whether this task's piece of a row has a stand-in."""
        raise NotImplementedError

    def fold(self, apply: Apply) -> None:
        """Once the whole block is done, `apply` what the stand-ins hold to the real cells."""
        raise NotImplementedError


class Mirror(StandIns):
    """`copies` stand-ins for every element of a small target, so that neighbours seldom meet.

    They lie as [lane, row, copy, place]. A warp updates one lane at a time, and its teams take
    neighbouring copies, so it spreads over the banks.
    """

    def __init__(self, task: Task, target: Rows, op: str, rows: Value, copies: Value) -> None:
        super().__init__(task, target, op)
        self.cells = td.raw_address(allocate_dynamic(0, PACKED_BYTES), target.start.dtype)
        self.rows, self.copies = rows, copies.astype(np.int32)
        self.places = task.cut.threads.value.astype(np.int32)
        self.plane = rows.astype(np.int32) * self.places * self.copies
        with counting(thread(), self.lanes * self.plane, block_size()) as cell:
            self.cells[cell] = self.nothing
        barrier()

    def own(self, row: Value) -> list[td.Address]:
        first = self._cell(row, self.task.team, self.task.place)
        return [self.cells.offset(first + lane * self.plane) for lane in range(self.lanes)]

    def covers(self, row: Value) -> Condition:
        return True

    def fold(self, apply: Apply) -> None:
        barrier()
        threads = self.task.cut.threads
        cells = self.rows * threads.value * self.lanes
        with counting(thread().astype(cells.dtype), cells, block_size()) as cell:
            lane, (row, place) = cell & self.lanes - 1, divide(cell // self.lanes, threads)
            plane = self.cells.offset(lane.astype(np.int32) * self.plane)
            total, column = Variable(self.nothing), place * self.lanes + lane
            # Starting from its own number keeps each thread in a different bank.
            with counting(thread(), thread() + self.copies) as copy:
                term = plane[self._cell(row, copy, place)]
                total.value = combine(self.op, total.value, term)
            with when((total.value.bits != self.nothing.bits) & (column < self.task.cut.width)):
                apply(self.task.row(self.target, row, column), [total.value])

    def _cell(self, row: Value, copy: Value, place: Value) -> Value:
        row, copy, place = (each.astype(np.int32) for each in (row, copy, place))
        return row * (self.copies * self.places) + ((copy & self.copies - 1) * self.places + place)


class Elected(StandIns):
    """A hash table of the pieces that keep coming up in so many `batches` of samples, if any."""

    def __init__(
        self, task: Task, target: Rows, op: str, indices: Indices, batches: Value, in_runs: Value
    ) -> None:
        self.slots = 2048 if task.cut.held == 1 else 1024
        super().__init__(task, target, op)
        self.cells = td.address(td.shared(self.slots * self.lanes, target.start.dtype))
        self.addresses = td.address(td.shared(self.slots, np.uint64))  # 0 in a free slot
        # Each block hashes in its own way, so that no two rows collide everywhere.
        self.multiplier = mixed(block() + 1) | 1
        self.skew = sum((mixed(i) >> 16 for i in task.slab), task.place.astype(np.uint32))
        self.exist = branch(batches != 0, partial(self._elect, indices, batches, in_runs), _never)

    def own(self, row: Value) -> list[td.Address]:
        first = self._slot(row) * self.lanes
        return [self.cells.offset(first).offset(lane) for lane in range(self.lanes)]

    def covers(self, row: Value) -> Condition:
        def is_elected() -> Value:
            return self.addresses[self._slot(row)] == self.real(row).pointer.address

        return branch(self.exist, is_elected, _never)

    def fold(self, apply: Apply) -> None:
        with when(self.exist):
            barrier()
            with counting(thread(), self.slots, THREADS) as slot:
                address = self.addresses[slot]
                with when(address != 0):
                    held = [self.cells[slot * self.lanes + lane] for lane in range(self.lanes)]
                    apply(td.raw_address(address, self.cells.dtype), held)

    def _elect(self, indices: Indices, batches: Value, in_runs: Value) -> Value:
        """Give each slot to a piece that two rounds of samples bring to it in a row, if any does.

        That favours a row by the square of its popularity, so spread indices elect next to none.
        """
        task, rows = self.task, indices.rows
        gap = maximum(task.turns // _SAMPLES >> batches - 1, 1) * task.step
        latest = td.address(td.shared(self.slots, np.uint32))

        def sampled(first_round: Integer) -> list[Value]:
            items = [task.first + (first_round + i) * gap for i in range(_SAMPLES)]
            return [row_at(indices, i, i < task.stop) for i in items]

        def are_brief() -> Value:
            later = task.first + _BRIEF_RUN
            exists = (later < indices.length) & (task.first < task.stop)
            return _in_brief_runs(sampled(0), row_at(indices, later, exists), rows)

        self._clear(latest)
        any_won = Variable(_never())
        is_wanted = any_in_block(~branch(in_runs, are_brief, _never))
        stop = select(is_wanted, batches * _SAMPLES, 0)
        with counting(constant(0, gap.dtype), stop, _SAMPLES) as first_round:
            rounds = [first_round + i for i in range(_SAMPLES)]
            samples = sampled(first_round)
            for each, row, earlier in zip(rounds, samples, [rows, rows, *samples], strict=False):
                with when((row < rows) & (row != earlier)):  # a third time would only queue
                    slot, address = self._slot(row), self.real(row).pointer.address
                    tag = address.astype(np.uint32) * _MOST_ROUNDS + each.astype(np.uint32)
                    difference = latest.exchange(slot, tag, scope="block") ^ tag
                    with when((difference != 0) & (difference < _MOST_ROUNDS)):  # only the round
                        self.addresses.exchange(slot, address, scope="block")
                        any_won.value = True
        return any_in_block(any_won.value)

    def _clear(self, latest: td.Address) -> None:
        aligned = self.lanes & -self.lanes
        for first in range(0, self.slots, THREADS):
            slot = first + thread()
            self.addresses[slot], latest[slot] = 0, 0
            for lane in range(0, self.lanes, aligned):
                write_piece(self.cells.offset(slot * self.lanes + lane), [self.nothing] * aligned)

    def _slot(self, row: Value) -> Value:
        start = row.astype(np.uint32) * self.multiplier >> 33 - self.slots.bit_length()
        return (start + self.skew).view(np.int32) & self.slots - 1


def _in_brief_runs(samples: list[Value], later_row: Value, rows: Value) -> Value:
    """Whether samples are sorted and soon left behind, as are those of a thread that has none.

    Such a row gets few atomics in all, but gets them at once, which a stand-in takes slowly.
    """
    ascend = every(a <= b for a, b in pairwise(samples))
    return (later_row > samples[0]) & ascend | (samples[0] == rows)


def _never() -> Value:
    return cast(False, bool)
