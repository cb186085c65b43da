"""Chains of releases and acquires between threads.

A strong write after a fence *releases* on its cell, a channel. A thread that later reads the cell
with a strong access *observes* every release made there so far.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilestore.simulator.geometry import THREAD_BITS

type Channel = tuple[int, Hashable]  # an address, and the block if the release reaches no further


class Who(NamedTuple):
    """A thread, its warp and its block, each as a key that cannot be mistaken for another."""

    thread: int
    warp: Hashable
    block: Hashable


class Release(NamedTuple):
    """`covers` holds, for each part of `who`, the time before which its accesses are released."""

    stamp: int
    channel: Channel
    who: Who
    covers: list[int]


class Signals:
    """All the releases of a launch, and who has observed them."""

    def __init__(self) -> None:
        self.channels: dict[Channel, list[Release]] = {}
        self.observers: set[int] = set()
        self._made: dict[Hashable, list[Release]] = defaultdict(list)
        self._seen: dict[Hashable, dict[Channel, int]] = defaultdict(dict)

    def release(self, release: Release) -> None:
        """Record a release. They must arrive in the order of their stamps."""
        self.channels.setdefault(release.channel, []).append(release)
        for party, time in zip(release.who, release.covers, strict=True):
            if time:
                self._made[party].append(release)

    def observe(self, who: Who, address: int, stamp: int) -> None:
        """Record a strong read."""
        for channel in ((address, None), (address, who.block)):
            if channel in self.channels:
                self._seen[who.thread][channel] = stamp
                self.observers.add(who.thread)

    def share(self, who: Who, level: int) -> None:
        """What the thread has observed, its warp (level 1) or block (2) now has too."""
        shared = self._seen[who[level]]
        for channel, stamp in self._seen[who.thread].items():
            shared[channel] = max(stamp, shared.get(channel, 0))

    def observed(self, source: Who, target: Who, time: int, directly: bool = False) -> int:
        """The stamp of the read by which `target` comes after what `source` did at `time`, or 0."""
        for seen in self._horizons(target):
            for level, party in enumerate(source):
                made = self._made.get(party, [])
                for index in range(bisect_left(made, (time << THREAD_BITS,)), len(made)):
                    release = made[index]
                    if time < release.covers[level] and release.stamp < seen.get(
                        release.channel, 0
                    ):
                        return seen[release.channel]
            if directly:
                break
        return 0

    def _horizons(self, who: Who) -> Iterator[dict[Channel, int]]:
        """How far `who` has seen into each channel: directly, then through ever more threads."""
        seen: dict[Channel, int] = {}
        followed: dict[Channel, int] = {}
        reached = [(who, 1 << 63)]
        while reached:
            advanced = set()
            for party, limit in reached:
                for each in party:
                    for channel, stamp in self._seen.get(each, {}).items():
                        if min(stamp, limit) > seen.get(channel, 0):
                            seen[channel] = min(stamp, limit)
                            advanced.add(channel)
            yield seen
            reached = []
            for channel in advanced:
                releases = self.channels[channel]
                start, stop = followed.get(channel, 0), bisect_left(releases, (seen[channel],))
                reached += [(each.who, each.stamp) for each in releases[start:stop]]
                followed[channel] = stop
