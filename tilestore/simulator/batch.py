"""Running some whole blocks together.

Threads at the same basic block form a group. A branch splits a group; running the earliest block
first lets the parts catch up with each other and merge.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilestore.simulator import meetings
from tilestore.simulator.clocks import Clocks
from tilestore.simulator.errors import Place, SourceLine
from tilestore.simulator.flow import Block
from tilestore.simulator.instructions.decoder import WHOLE_BLOCK
from tilestore.simulator.marks import Marks
from tilestore.simulator.memory.allocations import Allocation
from tilestore.simulator.memory.in_flight import Copies
from tilestore.simulator.memory.speculation import Speculation
from tilestore.simulator.memory.storage import Storage
from tilestore.simulator.memory.updates import CROWD
from tilestore.simulator.threads import Group, RegisterFile, Value, merge

if TYPE_CHECKING:
    from tilestore.simulator.launch import Launch

_TURN = 64  # iterations of a polling loop before other threads get a turn
_WORTH_FREEING = 2048  # threads in a group


@dataclass
class _Lap:
    """What the last iteration of a loop ended with."""

    count: int = 0
    changes: int = -1
    ids: np.ndarray | None = None
    registers: list[Value] | None = None


class Batch:
    """The state of the threads of `blocks`."""

    def __init__(self, launch: Launch, blocks: range) -> None:
        geometry = launch.geometry
        self.launch = launch
        self.blocks = blocks
        self.size = len(blocks) * geometry.block_size
        self.warp_count = len(blocks) * geometry.block_warps
        self.first_thread = blocks.start * geometry.block_size
        self.ids = np.arange(self.size)
        self.living = np.ones(self.size, bool)
        self.living_count = self.size
        self.registers = RegisterFile(self)
        self.marks = Marks()
        self.clocks = Clocks(self)
        self.copies = Copies(self.size)
        self.speculation = Speculation(self.size)
        self.stacks: dict[int, np.ndarray] = {}  # registers saved by recursion, by depth and thread
        self.crowded = False  # whether very many threads met in the latest compare-and-swap
        self.waiting: dict[Block, list[Group]] = {}  # for others to arrive
        # Loops that gave up their turn, each with the count of changes it is stuck at, if it is.
        self.parked: list[tuple[Block, Group, int | None]] = []
        self._ready: dict[int, list[Group]] = {}
        self._late: list[tuple[Block, Group]] = []
        self._laps: dict[Block, _Lap] = {}
        self._storages: dict[Allocation, Storage] = {}
        self.release(launch.program.blocks[0], Group(self, self.ids))

    def place(self, thread: Any, line: SourceLine, action: str = "at") -> Place:
        """Where the batch's thread number `thread` is, at `line`."""
        return self.launch.geometry.place(self.first_thread + thread, line, action)

    def storage(self, allocation: Allocation) -> Storage:
        """This batch's copies of a shared or local array."""
        if allocation not in self._storages:
            copies = len(self.blocks) if allocation.space == "shared" else self.size
            storage = Storage.private(allocation.space, allocation.start, allocation.end, copies)
            storage.categories = self.launch.memory.categories(allocation)
            self._storages[allocation] = storage
        return self._storages[allocation]

    def living_by_block(self) -> np.ndarray:
        """How many threads of each block have not exited."""
        if self.living_count == self.size:
            return np.full(len(self.blocks), self.launch.geometry.block_size)
        return np.count_nonzero(self.living.reshape(len(self.blocks), -1), axis=1)

    @property
    def stuck(self) -> bool:
        """Whether only a write by another batch could let any thread go on."""
        return all(changes == self.launch.changes for _, _, changes in self.parked)

    def run(self) -> None:
        """Run until every thread has exited, is parked in a loop, or waits for one that is."""
        parked, self.parked = self.parked, []
        for block, group, _ in parked:
            self.send(block.following, group)
        blocks = self.launch.program.blocks
        while self.living_count:
            if self._ready:
                block = blocks[min(self._ready)]
                self._run_block(block, merge(self._ready.pop(block.rank), block.live))
            elif self._late:
                self.send(*self._late.pop())
            elif not meetings.resume(self):
                if not self.parked:
                    raise meetings.divergence(self)
                return

    def discard(self) -> None:
        """Free its memory now; its parts refer back to it, which would wait for the collector."""
        vars(self).clear()

    def send(self, block: Block | None, group: Group) -> None:
        """Let `group` go on at `block`, or exit."""
        if block is not None:
            self._ready.setdefault(block.rank, []).append(group)
            return
        self.living[group.ids] = False
        self.living_count -= group.size
        self.launch.exited += group.size
        self.launch.longest = max(self.launch.longest, group.steps)

    def release(self, block: Block | None, group: Group) -> None:
        """Like `send`, but the schedule may hold some warps back."""
        if block is not None and (late := self.launch.schedule.late_warps(group)) is not None:
            self._late.append((block, group.subset(late, block.live)))
            group = group.subset(~late, block.live)
        self.send(block, group)

    def execute(self, block: Block, group: Group) -> None:
        """Run the steps of `block`."""
        faults, frees = self.marks.faults, group.size > _WORTH_FREEING
        for step in block.steps:
            if faults:
                step.pass_marks(group)
            step.run(group)
            if frees:
                for key in step.last_uses:
                    group.pop(key, None)

    def _run_block(self, block: Block, group: Group) -> None:
        group.steps += len(block.steps) + 1
        if block.meeting == WHOLE_BLOCK and self._late:
            # Blocks that went on now would fall out of step, into ever smaller groups.
            self.waiting.setdefault(block, []).append(group)
        elif block.meeting:
            meetings.arrive(self, block, group)
        elif block.closes_loop:
            self._repeat(block, group)
        else:
            self.execute(block, group)
            self._branch(block, group)

    def _branch(self, block: Block, group: Group) -> None:
        if block.branch is None:
            self.send(block.following, group)
            return
        if self.marks.faults:
            block.branch.pass_marks(group)
        taken = block.branch.run(group)
        count = np.count_nonzero(taken) if taken.ndim else group.size * bool(taken)
        if count in (0, group.size):
            self.send(block.taken if count else block.following, group)
            return
        for target, chosen in ((block.taken, taken), (block.following, ~taken)):
            self.send(target, group.subset(chosen, target.live if target else frozenset()))

    def _repeat(self, block: Block, group: Group) -> None:
        """Start another iteration, unless the loop should let other threads run first."""
        self.launch.check_in(block, group)
        lap = self._laps.get(block) or self._laps.setdefault(block, _Lap())
        lap.count += 1
        if (block.polls or lap.count % 256 > 252) and self._goes_nowhere(block, group, lap):
            self.parked.append((block, group, self.launch.changes))
        elif block.polls and lap.count % _TURN == 0:
            self.parked.append((block, group, None))
        elif self.crowded and group.size > CROWD and block.following:
            # Only one thread a round can win a cell, so the rest need not all lose every round.
            self.crowded, first = False, np.arange(group.size) < CROWD
            self._late.append((block.following, group.subset(~first, block.live)))
            self.send(block.following, group.subset(first, block.live))
        else:
            self.send(block.following, group)

    def _goes_nowhere(self, block: Block, group: Group, lap: _Lap) -> bool:
        """Whether the same threads came round again with nothing changed."""
        before, changes, ids = lap.registers, lap.changes, lap.ids
        lap.registers, lap.changes, lap.ids = None, self.launch.changes, group.ids
        if changes != lap.changes or ids is None or not np.array_equal(ids, group.ids):
            return False
        lap.registers = [group[key] for key in block.live if isinstance(key, int) and key >= 0]
        return before is not None and all(
            old is new or old.tobytes() == new.tobytes()
            for old, new in zip(before, lap.registers, strict=True)
        )
