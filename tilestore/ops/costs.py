"""Rough times of the ways to reduce, in picoseconds, fitted on Hopper.

Only their order matters, and near a tie either choice is good.
"""

import math

from tilestore.ops import sorting
from tilestore.ops.indices import Indices
from tilestore.ops.launching import ceil_div
from tilestore.ops.updates import Updates
from tilestore_reference.dtypes import PACKED_BYTES, float32

_LAUNCH = 3_500_000
_BYTE = 0.27  # streamed to or from device memory
_SECTOR = 32  # bytes; the cache serves one sector for each atomic
_CACHED_SECTOR, _UNCACHED_SECTOR, _RANDOM_ACCESS = 15, 25, 30
_CACHE_BYTES = 32 << 20  # what stays in the cache while the updates stream through it
_THREAD_VISIT = 4  # one thread's look at one index
_UNPADDED = 3.6  # what a row of three float32 costs over one of four
_COMPARISON = 0.3
_SORT_PASS = 10  # for each update


def of_atomics(updates: Updates) -> float:
    """Atomics on the table itself."""
    row_bytes = updates.section.width * updates.table.start.dtype.itemsize
    unpadded = updates.count * _UNPADDED * gains_by_padding(updates)
    return _LAUNCH + _of_updates(updates, row_bytes) + unpadded


def of_float32_sums(updates: Updates) -> float:
    """Atomics on float32 rows that must be cleared and folded in."""
    copy = updates.rows * (12 * updates.section.size + 8) * _BYTE
    return 3 * _LAUNCH + _of_updates(updates, 4 * pitch(updates.section.width)) + copy


def pitch(width: int) -> int:
    """The elements in a row of float32 sums. Padding to whole vectors needs fewer atomics."""
    return width if width < 3 else 4 * ceil_div(width, 4)


def gains_by_padding(updates: Updates) -> bool:
    """Whether float32 sums may be quicker than atomics on a table that has that type itself."""
    return updates.table.start.dtype == float32 and updates.section.width == 3


def _of_updates(updates: Updates, row_bytes: int) -> float:
    times = _by_bands(updates.indices, row_bytes, ceil_div(row_bytes, PACKED_BYTES))
    return updates.count * math.prod(updates.section.slabs) * min(times.values())


def bands(indices: Indices, row_bytes: int, threads: int) -> int:
    """In how many bands of rows the atomics are quickest, with so many `threads` to an update."""
    times = _by_bands(indices, row_bytes, threads)
    return min(times, key=times.__getitem__)


def _by_bands(indices: Indices, row_bytes: int, threads: int) -> dict[int, float]:
    """The time of one update, by the number of bands. Each band goes through all the indices."""
    sectors, table_bytes = ceil_div(row_bytes, _SECTOR), indices.rows * row_bytes
    if table_bytes <= _CACHE_BYTES:
        return {1: sectors * _CACHED_SECTOR}
    count = ceil_div(table_bytes, _CACHE_BYTES)
    passes = count * max(threads * _THREAD_VISIT, (8 + min(row_bytes, _SECTOR)) * _BYTE)
    misses = table_bytes / _SECTOR * _UNCACHED_SECTOR / indices.length
    return {
        1: _RANDOM_ACCESS + sectors * _UNCACHED_SECTOR,
        count: passes + misses + sectors * _CACHED_SECTOR,
    }


def of_sorting(updates: Updates) -> float:
    """The sort, a read of each update, and a read and a write of each row that they may name."""
    if updates.count > sorting.MOST_UPDATES:
        return math.inf
    width, slabs = updates.section.width, updates.section.size // updates.section.width
    passes = ceil_div(updates.rows.bit_length(), sorting.DIGIT_BITS)
    named = min(1, updates.rows / updates.count)
    sizes = updates.values.start.dtype.itemsize + 2 * named * updates.table.start.dtype.itemsize
    each = slabs * max(_RANDOM_ACCESS * (1 + named), width * sizes * _BYTE)
    if updates.count <= sorting.FEW:
        return 3 * _LAUNCH + updates.count * (each + updates.count * _COMPARISON)
    return (5 + 2 * passes) * _LAUNCH + updates.count * (each + passes * _SORT_PASS)
