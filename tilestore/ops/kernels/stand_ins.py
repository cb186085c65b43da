"""Shared-memory cells that stand in for popular ones.

Atomics on one address run one at a time, a few nanoseconds each, so a popular row would hold up
the whole GPU. Each block therefore gives such cells stand-ins of its own, and folds those into the
real cells when it is done.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.inline_ptx import barrier
from tilestore.compiler.values import Condition, Value, cast, maximum
from tilestore.ops.by_atomics import MIRROR_BYTES
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import mixed, row_at
from tilestore.ops.kernels.tasks import (
    Task,
    block,
    divide,
    identity,
    thread,
    write_piece,
)
from tilestore.ops.launching import THREADS
from tilestore.ops.rows import Rows

_SAMPLES = 16  # for each thread

Apply = Callable[[td.Address, list[Value]], None]


class StandIns:
    """One block's cells for pieces of `target`. Making them leaves them ready for `op`."""

    def __init__(self, task: Task, target: Rows, op: str, slots: int) -> None:
        self.task, self.target, self.op, self.lanes = task, target, op, task.cut.held
        self.cells = td.address(td.shared(slots * self.lanes, target.start.dtype))
        self.nothing = identity(op, self.cells.dtype)

    def real(self, row: Value) -> td.Address:
        """This task's piece of a row of the target."""
        return self.task.row(self.target, row, self.task.column)

    def own(self, row: Value) -> td.Address:
        """The cell that stands in for that piece, if `covers(row)`."""
        return self.cells.offset(self._slot(row) * self.lanes)

    def covers(self, row: Value) -> Condition:
        """Whether this task's piece of a row has a stand-in."""
        raise NotImplementedError

    def fold(self, apply: Apply) -> None:
        """Once the whole block is done, `apply` what the stand-ins hold to the real cells."""
        raise NotImplementedError

    def _slot(self, row: Value) -> Value:
        raise NotImplementedError

    def _clear(self, slots: Value | int) -> None:
        with counting(thread(), slots, THREADS) as slot:
            write_piece(self.cells.offset(slot * self.lanes), [self.nothing] * self.lanes)


class Mirror(StandIns):
    """`copies` stand-ins for every element of a small target, so that neighbours seldom meet."""

    def __init__(self, task: Task, target: Rows, op: str, rows: Value, copies: Value) -> None:
        super().__init__(task, target, op, MIRROR_BYTES // target.start.dtype.itemsize)
        self.size, self.copies = rows * task.cut.width, copies.astype(np.int32)
        self._clear(self.size * copies)
        barrier()

    def covers(self, row: Value) -> Condition:
        return True

    def fold(self, apply: Apply) -> None:
        barrier()
        with counting(thread(), self.size, THREADS) as cell:
            total = Variable(self.nothing)
            # Starting from its own number keeps each thread in a different bank.
            with counting(cell, cell + self.copies) as copy:
                term = self.cells[cell * self.copies + (copy & self.copies - 1)]
                total.value = td.combine(self.op, total.value, term)
            row, column = divide(cell.astype(self.size.dtype), self.task.cut.threads)
            with when(total.value.bits != self.nothing.bits):
                apply(self.task.row(self.target, row, column), [total.value])

    def _slot(self, row: Value) -> Value:
        cell = (row * self.task.cut.width + self.task.column).astype(np.int32)
        return cell * self.copies + (thread() & self.copies - 1)


class Elected(StandIns):
    """A hash table of the pieces that keep coming up in a sample, if the block `elects` any."""

    def __init__(self, task: Task, target: Rows, op: str, indices: Indices, elects: Value) -> None:
        self.slots, self.elects = 2048 if task.cut.held == 1 else 1024, elects
        super().__init__(task, target, op, self.slots)
        self.addresses = td.address(td.shared(self.slots, np.uint64))  # 0 in a free slot
        # Each block hashes in its own way, so that no two rows collide everywhere.
        self.multiplier = mixed(block() + 1) | 1
        self.skew = sum((mixed(i) >> 16 for i in task.slab), task.place.astype(np.uint32))
        with when(elects):
            self._elect(indices)

    def covers(self, row: Value) -> Condition:
        def is_elected() -> Value:
            return self.addresses[self._slot(row)] == self.real(row).pointer.address

        return branch(self.elects, is_elected, partial(cast, False, bool))

    def fold(self, apply: Apply) -> None:
        with when(self.elects):
            barrier()
            with counting(thread(), self.slots, THREADS) as slot:
                address = self.addresses[slot]
                with when(address != 0):
                    held = [self.cells[slot * self.lanes + lane] for lane in range(self.lanes)]
                    apply(td.raw_address(address, self.cells.dtype), held)

    def _elect(self, indices: Indices) -> None:
        """Give each slot to a piece that the sampled rows bring to it twice running.

        That favours a row by the square of its popularity, and spread indices elect next to none.
        """
        task, rows = self.task, indices.rows
        gap = maximum(task.turns // _SAMPLES, 1) * task.step
        items = [task.first + i * gap for i in range(_SAMPLES)]
        samples = [row_at(indices, i, i < task.stop) for i in items]
        latest = td.address(td.shared(self.slots, np.uint32))
        for first in range(0, self.slots, THREADS):
            self.addresses[first + thread()], latest[first + thread()] = 0, 0
        self._clear(self.slots)
        barrier()
        for row, earlier in zip(samples, [rows, rows, *samples], strict=False):
            with when((row < rows) & (row != earlier)):  # a third time would only queue
                slot, address = self._slot(row), self.real(row).pointer.address
                tag = address.astype(np.uint32)
                with when(latest.exchange(slot, tag, scope="block") == tag):
                    self.addresses.exchange(slot, address, scope="block")
        barrier()

    def _slot(self, row: Value) -> Value:
        start = row.astype(np.uint32) * self.multiplier >> 33 - self.slots.bit_length()
        return (start + self.skew).view(np.int32) & self.slots - 1
