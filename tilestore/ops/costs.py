"""Rough times of the ways to scatter, in picoseconds, fitted on Hopper over varied indices.

Only their order matters, and near a tie either choice is good.
"""

import math

import numpy as np

from tilestore.ops import by_grouping, by_searching, sorting
from tilestore.ops.indices import Indices
from tilestore.ops.launching import LARGE_BLOCK, ceil_div
from tilestore.ops.rows import Section, pitch
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Machine
from tilestore_reference.dtypes import PACKED_BYTES, float32, float64, is_float

_LAUNCH = 2_700_000  # the host's time, or the GPU's for a kernel with little to do
_BYTE = 0.27  # streamed to or from device memory

_SECTOR = 32  # bytes; the cache serves one sector for each atomic
_CACHED_SECTOR, _UNCACHED_SECTOR, _RANDOM_ACCESS = 15, 25, 30
_CACHE_BYTES = 32 << 20  # what stays in the cache while the updates stream through it
_STRAY_WRITE = 10  # far from those of the neighbouring threads
_THREAD_VISIT = 4  # one thread's look at one index
_UNPADDED = 3.6  # what a row of three float32 costs over one of four
_READ_FIRST = 1  # a cell, before its atomic
_SWAPS = 7_000_000  # that a thread waits for, in a 16-bit min or max
_SWAPPED, _SWAPPED_AGAIN = 7, 40  # an element; and an update to a row that has had one
_CROWDED_BYTE = 0.51  # over the cube root of the rows: the fewer, the more atomics meet
_QUEUED_UPDATE, _LONGEST_QUEUE = 1200, 5700  # over the same, while blocks elect stand-ins

_MIRROR_BYTES = 192 << 10  # which leaves the L1 cache room for the loads in flight
_MIRRORED_UPDATE, _MIRRORED_BYTE, _MIRROR_BLOCK, _FOLDED_BYTE = 4, 0.14, 6000, 0.86
_QUICKEST_MIRROR = 3_000_000  # its few blocks clear and fold many copies
_MOST_ABREAST, _SHORT_LINE = 4, 16 * LARGE_BLOCK  # mirrors; and updates to each
_CROWDED_MIRROR = 128 << 10  # bytes; with no room for copies, its atomics take twice as long

# These are within one block.
_SCANNED_UPDATE, _GROUPED_UPDATE, _GROUPED_ELEMENT = 320, 330, 96
_POPULAR_SHARE = 0.24  # of the updates, that we expect to name one row
_SCANNED_FOR_LAST, _COPIED_IN_STRIPS = 190, 1.4  # an update; and over an ordinary copy

_MOST_CLAIMS = 2**21  # whose hash table stays in the cache
_CLAIMS, _CLAIM = 9_200_000, 46
_LAST_WORD = 5  # of a row: clearing it, and the misses that it adds
_CLEARED_SUM = 30_000  # by one thread
_DUPLICATE_SHARE = 0.36  # of the updates, that we expect however large the table is

_MOST_SEARCHED = 2**28  # elements times the square of the updates, rounded up; then sorting wins
_COMPARISON, _SORT_PASS = 0.45, 17
_LEVELS, _RUN_ACCESS, _RUN_BYTE, _RUN_PIECE = 20_000_000, 19, 0.096, 2.4


def of_atomics(updates: Updates, machine: Machine) -> float:
    """Atomics on the table itself."""
    dtype = updates.table.start.dtype
    sizes = updates.indices, updates.section, dtype.itemsize
    unpadded = updates.count * _UNPADDED * _is_unpadded(updates)
    reads = updates.count * updates.section.size * reads_first(updates.op, dtype)
    elected = _of_elected(*sizes) + reads * _READ_FIRST
    elected *= 5 / 4 if _straddles_sectors(updates) else 1
    time = _LAUNCH + min(elected + unpadded, _of_mirror(*sizes, machine))
    if dtype.itemsize == 2:  # a min or max, by compare-and-swap
        duplicates = max(0, updates.count - updates.rows)
        time += (
            _SWAPS + updates.count * updates.section.size * _SWAPPED + duplicates * _SWAPPED_AGAIN
        )
    return time


def _straddles_sectors(updates: Updates) -> bool:
    """Whether a warp's atomics on 128 bytes of a row mostly take five sectors, and not four."""
    width = updates.section.width
    return updates.table.start.dtype.itemsize == 4 and width > 32 and width % 4 != 0


def of_float32_sums(updates: Updates, machine: Machine) -> float:
    """Atomics on float32 rows that must be cleared and folded in."""
    padded = updates.bundled.section.padded
    row_bytes = updates.section.size * updates.table.start.dtype.itemsize
    copy = updates.rows * (8 * padded.size + 2 * row_bytes + 8) * _BYTE
    sizes = updates.indices, padded, float32.itemsize
    return 4 * _LAUNCH + min(_of_elected(*sizes), _of_mirror(*sizes, machine)) + copy


def of_claimed_sums(updates: Updates, machine: Machine) -> float:
    """The claims, the sums of the duplicates, and a read and a write of each named row."""
    padded = updates.bundled.section.padded
    duplicates = max(_DUPLICATE_SHARE, 1 - updates.rows / updates.count)
    among_updates = updates.indices._replace(rows=updates.count)
    summed = duplicates * _of_elected(among_updates, padded, float32.itemsize)
    clearing = padded.size * _CLEARED_SUM
    return _of_claims(updates) + 2 * _LAUNCH + clearing + summed + _of_runs(updates.bundled)


def _of_claims(updates: Updates) -> float:
    if updates.count > _MOST_CLAIMS:
        return math.inf
    return _CLAIMS + updates.count * _CLAIM


def gains_by_vectors(updates: Updates) -> bool:
    """Whether float32 sums may be quicker than atomics on a table that has that type itself."""
    has_lines = updates.table.start.dtype == float32 and updates.section.has_lines
    return has_lines or _is_unpadded(updates)


def _is_unpadded(updates: Updates) -> bool:
    return updates.table.start.dtype == float32 and updates.section.width == 3


def swaps_may_pay(section: Section) -> bool:
    """Whether a 16-bit min or max is narrow enough to wait for a compare-and-swap on each cell."""
    return section.width <= 2 and not section.slabs


def has_vectors(op: str, dtype: np.dtype) -> bool:
    """Whether `op` reads or updates several neighbours at once. Alone, each pays for a sector."""
    return is_float(dtype) and (op != "add" or dtype == float32)


def reads_first(op: str | None, dtype: np.dtype) -> bool:
    """Whether `op` looks at cells of this type before it updates them."""
    return op in ("min", "max") and dtype in (float32, float64)


def mirror_rows(section: Section, itemsize: int, machine: Machine) -> int:
    """The most rows that a mirror holds. A block keeps to a slab only with a thread a row."""
    row_bytes = pitch(section.width) * itemsize
    return 0 if section.slabs and section.width > 4 else _mirror_room(machine) // row_bytes


def _mirror_room(machine: Machine) -> int:
    return min(_MIRROR_BYTES, machine.shared_bytes)


def mirrors_abreast(indices: Indices, section: Section, size: int, machine: Machine) -> int:
    """How many mirrors of `size` bytes share a multiprocessor, and hide each other's waits."""
    fitting = _mirror_room(machine) // size
    waves = ceil_div(math.prod(section.slabs), machine.processors)
    most = _MOST_ABREAST if indices.length <= _SHORT_LINE else 1
    return 1 << max(1, min(most, fitting, waves)).bit_length() - 1


def mirror_pays(indices: Indices, section: Section, itemsize: int, machine: Machine) -> bool:
    """Whether a stand-in for every cell is quicker than elected ones."""
    return _of_mirror(indices, section, itemsize, machine) < _of_elected(indices, section, itemsize)


def _of_mirror(indices: Indices, section: Section, itemsize: int, machine: Machine) -> float:
    fills_blocks = not section.slabs or indices.length >= LARGE_BLOCK
    if not fills_blocks or indices.rows > mirror_rows(section, itemsize, machine):
        return math.inf
    slabs, row_bytes = math.prod(section.slabs), pitch(section.width) * itemsize
    size = indices.rows * row_bytes
    each = (_MIRRORED_UPDATE + row_bytes * _MIRRORED_BYTE) * (1 + size / _CROWDED_MIRROR)
    blocks = max(slabs, machine.processors) * (_MIRROR_BLOCK + size * _FOLDED_BYTE)
    overlap = math.sqrt(mirrors_abreast(indices, section, size, machine))
    return max(_QUICKEST_MIRROR, indices.length * slabs * each + blocks / overlap)


def _of_elected(indices: Indices, section: Section, itemsize: int) -> float:
    row_bytes = section.width * itemsize
    times = _by_bands(indices, row_bytes, ceil_div(row_bytes, PACKED_BYTES))
    crowding = row_bytes * _CROWDED_BYTE / math.cbrt(indices.rows)
    queueing = min(indices.length, _LONGEST_QUEUE) * _QUEUED_UPDATE / math.cbrt(indices.rows)
    return indices.length * math.prod(section.slabs) * (min(times.values()) + crowding) + queueing


def bands(indices: Indices, row_bytes: int, threads: int) -> int:
    """In how many bands of rows the atomics are quickest, with so many `threads` to an update."""
    times = _by_bands(indices, row_bytes, threads)
    return min(times, key=times.__getitem__)


def prefetching_pays(indices: Indices, row_bytes: int) -> bool:
    """Whether most atomics would miss the cache, on rows that fill what a prefetch brings."""
    named_bytes = min(indices.length, indices.rows) * row_bytes
    return row_bytes >= 2 * _SECTOR and named_bytes > 1.5 * _CACHE_BYTES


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


def of_grouping(updates: Updates, machine: Machine) -> float:
    """Each wave of blocks scans the indices, and waits for the one with the most updates."""
    if not by_grouping.suits(updates, machine):
        return math.inf
    shares = by_grouping.shares_of(updates, machine.processors)
    waves = ceil_div(shares.parts * shares.strips.value, machine.processors)
    most = updates.count * (1 / shares.parts + _POPULAR_SHARE)
    across = updates.section.size / shares.strips.value
    each = _GROUPED_UPDATE + across * _GROUPED_ELEMENT
    blocks = waves * (updates.count * _SCANNED_UPDATE + most * each)
    return _LAUNCH + blocks + _of_straying(updates) + _of_runs(updates)


def of_overwriting(updates: Updates, machine: Machine) -> float:
    """Finding the last update of each row by atomics on a word for each, and copying those."""
    if updates.rows > 16 * updates.count + 2**20:  # which bounds the scratch
        return math.inf
    words = updates.rows * _LAST_WORD + _of_elected(updates.indices, Section((), 1), 4)
    straying = _of_straying(updates) if updates.rows > updates.count else 0
    return 3 * _LAUNCH + words + _of_copies(updates) + straying


def of_grouped_overwriting(updates: Updates, machine: Machine) -> float:
    """Each block scans the indices, and copies only the last update of each of its rows."""
    if not by_grouping.suits(updates, machine):
        return math.inf
    copies = _of_copies(updates) * _COPIED_IN_STRIPS + _of_straying(updates)
    return _LAUNCH + updates.count * _SCANNED_FOR_LAST + copies


def of_claimed_overwriting(updates: Updates, machine: Machine) -> float:
    """The claims, and copying the last update of each row."""
    return _of_claims(updates) + _LAUNCH + _of_copies(updates) + _of_straying(updates)


def of_sorted_overwriting(updates: Updates, machine: Machine) -> float:
    """The sort, and copying the last update of each row."""
    return _of_sort(updates) + 2 * _LAUNCH + _of_copies(updates)


def _of_copies(updates: Updates) -> float:
    size = updates.values.start.dtype.itemsize + updates.table.start.dtype.itemsize
    return min(updates.count, updates.rows) * updates.section.size * size * _BYTE


def _of_straying(updates: Updates) -> float:
    """What it adds to write the named rows of each slab in no order."""
    return min(updates.count, updates.rows) * math.prod(updates.section.slabs) * _STRAY_WRITE


def of_searching(updates: Updates, machine: Machine) -> float:
    """Not a time: this choice changes the bits, so neither layouts nor bounds may sway it."""
    comparisons = updates.section.size << 2 * (updates.count - 1).bit_length()
    suits = updates.count <= by_searching.MOST_UPDATES and comparisons <= _MOST_SEARCHED
    return 0 if suits else math.inf


def of_sorting(updates: Updates, machine: Machine) -> float:
    """The sort, and a few levels of reducing its runs."""
    return _of_sort(updates) + _LEVELS + _of_runs(updates)


def _of_sort(updates: Updates) -> float:
    if updates.count > sorting.MOST_UPDATES:
        return math.inf
    if updates.count <= sorting.FEW:
        return _LAUNCH + updates.count**2 * _COMPARISON
    passes = ceil_div(updates.rows.bit_length(), sorting.DIGIT_BITS)
    return (1 + 2 * passes) * _LAUNCH + updates.count * passes * _SORT_PASS


def _of_runs(updates: Updates) -> float:
    """A read of each update, and a read and a write of each row that they may name."""
    width, slabs = updates.section.width, math.prod(updates.section.slabs)
    named = min(1, updates.rows / updates.count)
    sizes = updates.values.start.dtype.itemsize + 2 * named * updates.table.start.dtype.itemsize
    cut = updates.widest_cut  # a thread's pieces share only a part of their work
    element = sizes * _RUN_BYTE + _RUN_PIECE / cut.lanes / math.sqrt(cut.pieces)
    each = _RUN_ACCESS * (1 + named) + width * element
    return updates.count * slabs * each


OF_REDUCING = {
    "atomics": of_atomics,
    "sums": of_float32_sums,
    "claiming": of_claimed_sums,
    "grouping": of_grouping,
    "searching": of_searching,
    "sorting": of_sorting,
}
OF_OVERWRITING = {
    "atomics": of_overwriting,
    "claiming": of_claimed_overwriting,
    "grouping": of_grouped_overwriting,
    "sorting": of_sorted_overwriting,
}
