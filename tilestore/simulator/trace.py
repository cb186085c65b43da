"""A record of every memory access and barrier, for drawing small launches."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilestore.simulator.errors import InvalidLaunch, SourceLine
from tilestore.simulator.memory.allocations import Allocation
from tilestore.simulator.threads import Group

if TYPE_CHECKING:
    from tilestore.simulator.memory.touches import Touch

MAX_ENTRIES = 1 << 22  # threads, summed over events


@dataclass(frozen=True, eq=False)
class Event:
    """One instruction as some threads ran it together; the arrays have an element per thread.

    `kind` is "load", "store", "atomic", "barrier", "allocate", "free" or "reuse". Blocks and
    threads are linear indices. The event covers `width` bytes from `offset`, which counts from
    the array's first element; in shared memory, `address` counts from the block's first byte.
    """

    kind: str
    line: SourceLine
    block: np.ndarray
    thread: np.ndarray
    space: str | None = None
    array: str | None = None
    itemsize: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    width: int = 0
    offset: np.ndarray | None = None
    address: np.ndarray | None = None


class Trace:
    """The events of a launch in the order that they ran; `events` is None unless `enabled`."""

    def __init__(self, enabled: bool) -> None:
        self.events: list[Event] | None = [] if enabled else None
        self._entries = 0

    def access(self, touch: Touch) -> None:
        """Record a load, store or atomic."""
        site = touch.site
        self.record(site.kind, site.line, touch.group, touch.allocation, touch.address, site.width)

    def barrier(self, line: SourceLine, group: Group) -> None:
        """Record a barrier."""
        if self.events is not None:
            self.events.append(Event("barrier", line, *self._threads(group)))

    def record(
        self,
        kind: str,
        line: SourceLine,
        group: Group,
        array: Allocation,
        address: np.ndarray | int,
        width: int,
    ) -> None:
        """Record anything that concerns `width` bytes of an array."""
        if self.events is not None:
            offset = np.broadcast_to(address - array.origin, group.size)
            shared = offset + array.packed_at if array.space == "shared" else None
            layout = (array.itemsize, array.shape, array.strides)
            where = (*self._threads(group), array.space, array.name)
            self.events.append(Event(kind, line, *where, *layout, width, offset, shared))

    def _threads(self, group: Group) -> tuple[np.ndarray, np.ndarray]:
        self._entries += group.size
        if self._entries > MAX_ENTRIES:
            raise InvalidLaunch(
                f"a trace holds at most {MAX_ENTRIES:,} accesses; trace a smaller launch"
            )
        batch = group.batch
        return np.divmod(group.ids + batch.first_thread, batch.launch.geometry.block_size)
