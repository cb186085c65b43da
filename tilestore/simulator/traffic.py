"""What each instruction costs the memory system: sectors, bank conflicts and atomic collisions."""

from typing import TYPE_CHECKING

import numpy as np

from tilestore.simulator.geometry import SLOT
from tilestore.simulator.memory.sites import Site

if TYPE_CHECKING:
    from tilestore.simulator.memory.touches import Touch

SECTOR_BYTES = 32
COUNTERS = ("requests", "bytes", "sectors", "conflicts", "collisions")

type Key = tuple[Site, str, str]  # the site, the array's name and its state space
_SMALL = 2048  # lanes in an access
_BACKLOG = 256  # accesses


class Traffic:
    """Counts accesses. Small ones wait until someone asks, since few reports are ever read."""

    def __init__(self) -> None:
        self._totals: dict[Key, np.ndarray] = {}
        self._backlog: list[tuple[Key, np.ndarray, np.ndarray, int]] = []
        self._patterns: dict[Key, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def count(self, touch: Touch) -> None:
        """Add one access."""
        allocation = touch.allocation
        key = (touch.site, allocation.name, allocation.space)
        self._backlog.append((key, touch.group[SLOT], touch.address, allocation.skew))
        if touch.address.size > _SMALL or len(self._backlog) > _BACKLOG:
            self._catch_up()

    def totals(self) -> dict[Key, np.ndarray]:
        """The `COUNTERS` of each site and array."""
        self._catch_up()
        self._patterns.clear()
        return self._totals

    def _catch_up(self) -> None:
        for key, slots, address, skew in self._backlog:
            # A shift by whole sectors changes no count, and most accesses repeat an earlier shape.
            pattern = address - ((int(address[0]) - skew & -SECTOR_BYTES) + skew)
            last = self._patterns.get(key)
            if not (last and _same(last[0], slots) and _same(last[1], pattern)):
                last = self._patterns[key] = slots, pattern, _costs(key[0], key[2], slots, pattern)
            self._totals[key] = self._totals.get(key, 0) + last[2]
        self._backlog.clear()


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or (a.size == b.size and bool((a == b).all()))


def _costs(site: Site, space: str, slots: np.ndarray, address: np.ndarray) -> np.ndarray:
    warps = slots >> 5
    address = address - (address.min() & -SECTOR_BYTES)
    sectors = conflicts = collisions = 0
    if space == "global":
        sectors = _distinct(warps, address // SECTOR_BYTES).size
    elif space == "shared":
        passes = _bank_table(site.kind, site.width, slots, address)[0].max(axis=1)
        conflicts = int(passes.sum() - np.count_nonzero(passes))
    if site.kind == "atomic":
        collisions = slots.size - _distinct(warps, address).size
    requests = 1 + np.count_nonzero(warps[1:] != warps[:-1])
    return np.array([requests, slots.size * site.width, sectors, conflicts, collisions])


def _distinct(teams: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The distinct pairs, each as `team << 44 | value`."""
    pairs = teams << 44 | values
    pairs.sort()
    is_first = np.ones(pairs.size, bool)
    np.not_equal(pairs[1:], pairs[:-1], out=is_first[1:])
    return pairs[is_first]


def bank_depths(kind: str, width: int, slots: np.ndarray, address: np.ndarray) -> np.ndarray:
    """For each lane of one shared access, how many different words its bank serves in its phase.

    `kind` is "load", "store" or "atomic", and `slots` is `32 * warp + lane`, ascending.
    """
    depths, phases, banks = _bank_table(kind, width, slots, address)
    return depths[phases, banks]


def _bank_table(
    kind: str, width: int, slots: np.ndarray, address: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count of different words by phase and bank, then the phase and bank of each lane.

    A warp is served in phases of 128 bytes' worth of lanes, and a phase takes as many passes as
    its fullest bank has words.
    """
    unit = max(width, 4)
    count = 128 // unit
    phases, words = slots // count, address // unit
    if kind == "load" and width > 4:
        phases &= ~_reads_in_pairs(slots, words)[slots >> 5].astype(np.int64)
    pairs = _distinct(phases, words)
    cells = (pairs >> 44) * count + (pairs & count - 1)
    depths = np.bincount(cells, minlength=(phases[-1] + 1) * count)
    return depths.reshape(-1, count), phases, words & count - 1


def _reads_in_pairs(slots: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The warps in which every lane reads what lane ^ 1, or else lane ^ 2, reads.

    They need half as many phases.
    """
    table = np.full((slots[-1] | 31) + 1, -1)
    table[slots] = words
    table = table.reshape(-1, 32)
    partners = (table[:, np.arange(32) ^ distance] for distance in (1, 2))
    first, second = (((table == other) | (table | other < 0)).all(axis=1) for other in partners)
    return first | second
