"""What orders the accesses of different threads: barriers, and fences around atomics.

Time counts the memory instructions of a launch. A barrier or fence at time t covers the accesses
made before t.
"""

from bisect import bisect_right
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tilestore.simulator.geometry import BLOCK, SLOT, THREAD_BITS
from tilestore.simulator.signals import Release, Who
from tilestore.simulator.threads import Group

if TYPE_CHECKING:
    from tilestore.simulator.batch import Batch
    from tilestore.simulator.instructions.warps import Meeting
    from tilestore.simulator.memory.touches import Touch

THREAD_MASK = (1 << THREAD_BITS) - 1
_LANES = np.arange(32, dtype=np.uint32)


class Clocks:
    """When the threads of one batch last met or fenced."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.launch = batch.launch
        self.signals = batch.launch.signals
        self.block_size = batch.launch.geometry.block_size
        self.block_met = np.zeros(len(batch.blocks), np.int64)
        self.all_met = 0  # the earliest of `block_met` over the blocks that still run
        self.lanes_met: np.ndarray | None = None  # by slot and other lane
        # By scope: for each thread, the times up to which its latest fence covers the accesses
        # of the thread itself, of its warp and of its block.
        self.fenced: dict[str, np.ndarray] = {}
        self._syncs: list[int] = []  # the times of all barriers and fences
        self._released: dict[str, np.ndarray] = {}

    @cached_property
    def _acquired(self) -> np.ndarray:
        """When each thread last fenced or acquired."""
        return np.zeros(self.batch.size, np.int64)

    @cached_property
    def _polled(self) -> np.ndarray:
        """Each thread's latest strong read (address, stamp), until `signals` needs to know."""
        return np.zeros((2, self.batch.size), np.int64)

    def barrier(self, group: Group) -> None:
        """All the living threads of the group's blocks meet."""
        self._syncs.append(self.launch.now)
        self.block_met[group[BLOCK][:: self.block_size if group.size == self.batch.size else 1]] = (
            self.launch.now
        )
        self.all_met = int(self.block_met[self.batch.living_by_block() > 0].min())
        for fenced in self.fenced.values():  # One thread may signal for those that fenced.
            latest = fenced.max(axis=1).reshape(-1, self.block_size).max(axis=1)
            fenced[group.ids, 2] = latest[group[BLOCK]]
        self._share(group.ids, 2)

    def warp_barrier(self, meeting: Meeting) -> None:
        """The members of `meeting` meet, and learn of each other's earlier meetings."""
        self._syncs.append(self.launch.now)
        if self.lanes_met is None:
            self.lanes_met = np.zeros((32 * self.batch.warp_count, 32), np.int32)
        if (meeting.members == 0xFFFFFFFF).all():
            self.lanes_met[meeting.slots] = self.launch.now
        else:
            known = meeting.reduce(np.maximum, self.lanes_met[meeting.slots])
            is_member = meeting.members[:, None] >> _LANES & 1
            self.lanes_met[meeting.slots] = np.where(is_member, self.launch.now, known)
        for fenced in self.fenced.values():
            fenced[meeting.ids, 1] = meeting.reduce(np.maximum, fenced[meeting.ids].max(axis=1))
        self._share(meeting.ids, 1)

    def fence(self, group: Group, scope: str, releases: bool) -> None:
        """The threads of `group` fence."""
        self._syncs.append(self.launch.now)
        self._acquired[group.ids] = self.launch.now
        for each in {"block", scope} if releases else ():
            if each not in self.fenced:
                self.fenced[each] = np.zeros((self.batch.size, 3), np.int64)
            self.fenced[each][group.ids] = self._covered(group)

    def communicate(self, touch: Touch, order: np.ndarray | None = None) -> None:
        """Record what an atomic or volatile access, made in thread `order`, sends and receives."""
        site, group = touch.site, touch.group
        sends = site.kind != "load" and (site.releases or self.fenced)
        if not sends and not self.signals.channels:
            return
        ranks = np.arange(group.size) if order is None else order
        stamps = (touch.time << THREAD_BITS) + ranks
        if sends:
            self._syncs.append(touch.time)
            self._send(touch, stamps)
        if site.kind != "store" and site.observes:
            addresses = self._polled[0, group.ids]
            self._deliver(group.ids[(addresses != 0) & (addresses != touch.address)])
            self._polled[:, group.ids] = touch.address, stamps
            if site.acquires:
                self._acquired[group.ids] = self.launch.now

    def next_sync(self, time: int) -> int:
        """The earliest that anything can have ordered an access made at `time` before another."""
        index = bisect_right(self._syncs, time)
        return self._syncs[index] if index < len(self._syncs) else self.launch.now

    def same_block(self, group: Group, stamps: np.ndarray) -> np.ndarray:
        """Which of `stamps` (a row per thread) come from the thread's own block."""
        first = (group[BLOCK] * self.block_size + self.batch.first_thread)[:, None]
        return ((stamps & THREAD_MASK) - first).view(np.uint64) < self.block_size

    def unordered(self, touch: Touch, earlier: np.ndarray, strong: bool) -> np.ndarray | None:
        """Which `earlier` stamps do not happen before `touch`; None if all do.

        With `strong`, both sides are atomic or volatile, which suffices within a block.
        """
        if not earlier.any():
            return None
        group = touch.group
        threads = (group.ids + self.batch.first_thread)[:, None]
        racing = (earlier & THREAD_MASK != threads) & (earlier != 0)
        if not racing.any():
            return None
        near = self.same_block(group, earlier)
        met = (self.block_met << THREAD_BITS).take(group[BLOCK])[:, None]
        racing &= ~(near if strong else near & (earlier < met))
        if self.lanes_met is not None and racing.any():
            slots = group[SLOT][:, None]
            others = slots + (earlier & THREAD_MASK) - threads
            in_warp = near & (others >> 5 == slots >> 5)
            racing &= ~(in_warp & (earlier >> THREAD_BITS < self.lanes_met[slots, others & 31]))
        if self.signals.channels and racing.any():
            racing[racing] = ~self._signalled(
                touch, group.ids[racing.nonzero()[0]], earlier[racing]
            )
        return racing if racing.any() else None

    def _covered(self, group: Group) -> np.ndarray:
        covered = np.zeros((group.size, 3), np.int64)
        covered[:, 0] = self.launch.now
        if self.lanes_met is not None:
            covered[:, 1] = self.lanes_met[group[SLOT]].max(axis=1)
        covered[:, 2] = self.block_met[group[BLOCK]]
        return covered

    def _who(self, thread: int) -> Who:
        block, within = divmod(thread, self.block_size)
        return Who(thread, (block, within >> 5), (block,))

    def _send(self, touch: Touch, stamps: np.ndarray) -> None:
        site, group = touch.site, touch.group
        far = site.scope == "device" and touch.storage.space == "global"
        sent = None
        for scope in ("device", "block") if far else ("block",):
            if site.releases:
                covered = self._covered(group)
            elif scope in self.fenced:
                covered = self.fenced[scope][group.ids]
            else:
                continue
            lanes = np.flatnonzero((covered != (0 if sent is None else sent)).any(axis=1))
            lanes = lanes[
                self._is_news(scope, group.ids[lanes], touch.address[lanes], covered[lanes])
            ]
            lanes, sent = lanes[np.argsort(stamps[lanes])], covered
            self._deliver(group.ids[lanes])
            columns = (touch.address, stamps, group.ids + self.batch.first_thread, covered)
            for address, stamp, thread, times in zip(
                *(c[lanes].tolist() for c in columns), strict=True
            ):
                who = self._who(thread)
                channel = (address, None if scope == "device" else who.block)
                self.signals.release(Release(stamp, channel, who, times))

    def _is_news(
        self, scope: str, ids: np.ndarray, address: np.ndarray, covered: np.ndarray
    ) -> np.ndarray:
        """Which releases differ from their thread's last, as a loop of atomics' do not."""
        if scope not in self._released:
            self._released[scope] = np.zeros((self.batch.size, 4), np.int64)
        release = np.column_stack([address, covered])
        is_news = (self._released[scope][ids] != release).any(axis=1)
        self._released[scope][ids] = release
        return is_news

    def _deliver(self, ids: np.ndarray) -> None:
        """Tell `signals` about the latest strong reads of these threads."""
        ids = ids[self._polled[0, ids] != 0]
        for thread, address, stamp in zip(
            ids.tolist(), *self._polled[:, ids].tolist(), strict=True
        ):
            self.signals.observe(self._who(thread + self.batch.first_thread), address, stamp)
        self._polled[0, ids] = 0

    def _share(self, ids: np.ndarray, level: int) -> None:
        """Pass what each thread has observed to its warp (level 1) or its block (2)."""
        if self.signals.channels:
            self._deliver(ids)
            for thread in self.signals.observers.intersection(
                (ids + self.batch.first_thread).tolist()
            ):
                self.signals.share(self._who(thread), level)

    def _signalled(self, touch: Touch, ids: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Whether a chain of releases leads from each `earlier` stamp to the thread in `ids`."""
        self._deliver(np.unique(ids))
        threads, others = ids + self.batch.first_thread, earlier & THREAD_MASK
        times, observed = earlier >> THREAD_BITS, np.zeros(ids.size, np.int64)
        # Whole blocks often wait for whole blocks, which takes one question for each pair.
        pairs, pair_of = np.unique(
            others // self.block_size * len(self.batch.blocks) + ids // self.block_size,
            return_inverse=True,
        )
        if pairs.size < ids.size:
            latest = np.zeros(pairs.size, np.int64)
            np.maximum.at(latest, pair_of, times)
            answers = []
            for pair, time in zip(pairs.tolist(), latest.tolist(), strict=True):
                source, target = divmod(pair, len(self.batch.blocks))
                sender, receiver = (Who(-1, (), (b,)) for b in (source, self.batch.blocks[target]))
                answers.append(self.signals.observed(sender, receiver, time, directly=True))
            observed = np.array(answers)[pair_of]
        for index in np.flatnonzero(observed == 0).tolist():
            sender, receiver = map(self._who, (int(others[index]), int(threads[index])))
            observed[index] = self.signals.observed(sender, receiver, int(times[index]))
            if not observed[index] and touch.storage.space != "shared":
                return np.arange(ids.size) != index  # One race is all that will be raised.
        fenced = self._acquired.reshape(-1, self.block_size).max(axis=1)[ids // self.block_size]
        if (fenced <= observed >> THREAD_BITS)[observed != 0].any():
            self.launch.note(
                touch.site.line,
                f"the {touch.site.action} of {touch.allocation.name} relies on another thread's "
                "signal, but no fence follows the read of that signal",
            )
        return observed != 0
