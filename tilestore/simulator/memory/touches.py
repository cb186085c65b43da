"""From addresses to places in arrays, refusing what is misaligned or out of bounds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tilestore.simulator.errors import KernelError, Misaligned, OutOfBounds, Place
from tilestore.simulator.geometry import BLOCK
from tilestore.simulator.memory.allocations import Allocation
from tilestore.simulator.memory.sites import Site
from tilestore.simulator.memory.storage import Storage
from tilestore.simulator.ptx.model import WINDOWS
from tilestore.simulator.threads import Group, Value, spread

type Fault = Callable[[int], KernelError]


@dataclass(slots=True)
class Touch:
    """The part of one access that falls in one array."""

    site: Site
    group: Group  # only the threads of this part
    lanes: np.ndarray | None  # their positions in the whole access; None if they are all of it
    allocation: Allocation
    storage: Storage
    address: np.ndarray  # generic
    offsets: np.ndarray  # into the storage
    time: int

    def subset(self, chosen: np.ndarray) -> Touch:
        """The same access by only the threads where `chosen` is true."""
        if chosen.all():
            return self
        group = Group(self.group.batch, self.group.ids[chosen])
        return replace(
            self, group=group, address=self.address[chosen], offsets=self.offsets[chosen]
        )

    def error(
        self, kind: type[KernelError], lane: int, problem: str, *others: Place, byte: int = 0
    ) -> KernelError:
        """A fault of the thread at `lane`. `{}` in `problem` stands for the element."""
        place = self.group.batch.place(
            self.group.ids[lane], self.site.line, f"{self.site.action} at"
        )
        return _error(
            kind, problem, self.allocation, int(self.address[lane]) + byte, place, *others
        )


def locate(
    site: Site, group: Group, address: Value
) -> tuple[list[Touch], tuple[np.ndarray, Fault] | None]:
    """The parts of an access, and any lanes whose load strayed from shared or local memory."""
    if window := WINDOWS.get(site.space or "global"):
        address = address + window
    address = spread(address, group.size)
    launch = group.batch.launch
    candidates = launch.memory.candidates(site)
    time = launch.tick(site)
    if len(candidates) == 1 and _all_within(candidates[0], address, site.width):
        return [_touch(site, group, None, candidates[0], address, time)], None
    touches, stray = [], np.ones(group.size, bool)
    low, high = address.min(), address.max()
    for allocation in sorted(candidates, key=lambda each: not each.writeable):
        if allocation.start <= high and low < allocation.end:
            lanes = np.flatnonzero(allocation.holds(address, site.width) & stray)
            if lanes.size == group.size:
                return [_touch(site, group, None, allocation, address, time)], None
            if lanes.size:
                stray[lanes] = False
                part = Group(group.batch, group.ids[lanes])
                touches.append(_touch(site, part, lanes, allocation, address[lanes], time))
    if not stray.any():
        return touches, None
    batch, ids = group.batch, group.ids

    def fault(lane: int) -> KernelError:
        place = batch.place(ids[lane], site.line, f"{site.action} at")
        return _out_of_bounds(site, candidates, int(address[lane]), place)

    if site.kind != "load" or not candidates or any(c.space == "global" for c in candidates):
        raise fault(int(stray.argmax()))
    return touches, (stray, fault)


def _all_within(allocation: Allocation, address: np.ndarray, width: int) -> bool:
    if allocation.gaps[0]:
        return bool(allocation.holds(address, width).all())
    lowest, highest = np.minimum.reduce(address), np.maximum.reduce(address)
    return allocation.start <= lowest and highest <= allocation.end - width


def _touch(
    site: Site,
    group: Group,
    lanes: np.ndarray | None,
    allocation: Allocation,
    address: np.ndarray,
    time: int,
) -> Touch:
    storage = allocation.storage or group.batch.storage(allocation)
    offsets = address - storage.start
    if storage.stride:
        offsets += storage.stride * (group[BLOCK] if storage.space == "shared" else group.ids)
    if storage.reused:
        allocation = group.batch.launch.memory.as_known_to(site, allocation)
    touch = Touch(site, group, lanes, allocation, storage, address, offsets, time)
    if np.bitwise_or.reduce(address) & site.width - 1:
        lane = int(np.flatnonzero(address & site.width - 1)[0])
        excess = address[lane] % site.width
        problem = (
            f"{site.width}-byte {site.action} of {{}} is misaligned: "
            f"its address is {excess} past a multiple of {site.width}"
        )
        raise touch.error(Misaligned, lane, problem)
    if site.kind != "load" and not allocation.writeable:
        raise touch.error(KernelError, 0, f"{site.action} of {{}}, which is read-only")
    if site.kind == "atomic" and storage.space == "local":
        problem = "atomic update of {}, which is in local memory; use a shared or global array"
        raise touch.error(KernelError, 0, problem)
    if site.kind == "atomic" and site.count > 1 and storage.space != "global":
        raise touch.error(KernelError, 0, "vector atomic on {}, which is not in global memory")
    if site.counted:
        group.batch.launch.traffic.count(touch)
        group.batch.launch.trace.access(touch)
    return touch


def _out_of_bounds(
    site: Site, candidates: list[Allocation], address: int, place: Place
) -> KernelError:
    def distance(allocation: Allocation) -> int:
        return max(allocation.start - address, address - allocation.end + 1, 0)

    nearest = min(candidates, key=distance, default=None)
    if (
        nearest is None
        or (distance(nearest) > 1 << 20 and len(candidates) > 1)
        or not address >> 12
    ):
        return OutOfBounds(
            f"{site.action} at address {address % (1 << 64):#x}, which is in no array of this "
            "launch; list the arrays behind raw pointers in buffers=[...]",
            place,
        )
    wide = f"{site.width}-byte " if site.width > nearest.itemsize else ""
    problem = f"{wide}{site.action} of {{}} is out of bounds: the shape is {nearest.shape}"
    return _error(OutOfBounds, problem, nearest, address, place)


def _error(
    kind: type[KernelError], problem: str, allocation: Allocation, address: int, *places: Place
) -> KernelError:
    message = problem.replace("{}", allocation.describe(address), 1)
    return kind(message, *places, array=allocation.name, element=allocation.element(address))
