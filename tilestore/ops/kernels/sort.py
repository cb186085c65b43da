"""The kernels of the sorts by row."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import add

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.inline_ptx import any_in_block, barrier, special_register
from tilestore.compiler.values import Condition, Value, cast, constant, minimum, select
from tilestore.compiler.warps import WARP, matching_lanes, popcount, shuffle, sync_warp
from tilestore.device.words import regroup
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import make_entry, row_at
from tilestore.ops.kernels.sortedness import are_sorted, exit_if_sorted
from tilestore.ops.kernels.tasks import block, block_start, thread
from tilestore.ops.launching import THREADS
from tilestore.ops.sorting import (
    ENTRIES_PER_THREAD,
    ENTRIES_PER_WARP,
    FAN_BITS,
    ROUGH_TILE,
    Digit,
    Entries,
    Order,
)

_COUNT = np.dtype(np.uint32)
_ZERO = _COUNT.type(0)
_WARPS = THREADS // WARP
_TILE = THREADS * ENTRIES_PER_THREAD
_SAMPLES = 4  # for each lane


def place_by_comparing(indices: Indices, target: Entries) -> None:
    """An entry's place is the number of smaller ones. A warp counts them for a few entries."""
    first = (block_start(_WARPS, indices.length) + thread() // WARP) * ENTRIES_PER_WARP
    ours = [
        _read(indices, target, minimum(first + i, indices.length - 1))
        for i in range(ENTRIES_PER_WARP)
    ]
    smaller = [Variable(constant(0, _COUNT)) for _ in ours]
    with counting(constant(0, first.dtype), indices.length, 8 * WARP) as start:
        for position in [start + turn * WARP + _lane() for turn in range(8)]:
            # One past the end is invalid and later than any other, so it is never smaller.
            exists = position < indices.length
            other = _read(indices, target, minimum(position, indices.length), exists)
            for count, entry in zip(smaller, ours, strict=True):
                count.value += (other < entry).astype(_COUNT)
    for i, (count, entry) in enumerate(zip(smaller, ours, strict=True)):
        place = _running_total(count.value)
        with when((_lane() == WARP - 1) & (first + i < indices.length)):
            target.start[place] = entry


def count_digits(source: Indices | Entries, result: Entries, digit: Digit) -> None:
    """Add each block's count of every digit to the nodes above it in the tree.

    If the indices are sorted already, the first pass writes the `result`, and no other runs.
    """

    def each_entry(use: Callable[[Value, Value], object]) -> None:
        with _tiles(result, digit) as (start, size):
            offsets = [first + thread() for first in range(0, _TILE, THREADS)]
            entries = [_read(source, result, start + minimum(i, size - 1)) for i in offsets]
            for offset, entry in zip(offsets, entries, strict=True):
                with when(offset < size):
                    use(start + offset, entry)

    if isinstance(source, Indices):
        with when(are_sorted(digit.verdicts)):
            each_entry(result.start.__setitem__)
    exit_if_sorted(digit.verdicts)
    counts = td.address(td.shared(THREADS, _COUNT))
    counts[thread()] = 0
    barrier()
    each_entry(lambda _, entry: counts.atomic_add(_digit_of(entry, digit), 1, scope="block"))
    barrier()
    with when(thread() <= digit.mask):
        for level, nodes in enumerate(digit.counts):
            nodes.atomic_add((block() >> FAN_BITS * level) * THREADS + thread(), counts[thread()])


def place_by_digit(source: Indices | Entries, target: Entries, digit: Digit) -> None:
    """Move each entry past all those with a smaller digit and the earlier ones with its own.

    A tile is first sorted in shared memory, so that it leaves in runs. Thread d keeps the books of
    digit d.
    """
    exit_if_sorted(digit.verdicts)
    tile = td.address(td.shared(_TILE, np.uint64))
    books = td.address(td.shared((_WARPS, THREADS, 2), _COUNT))  # a mask of lanes, and a count
    distances = td.address(td.shared(THREADS, _COUNT))
    our_warp = books.offset(thread() // WARP * THREADS * 2)
    our_digit = [books.offset((warp * THREADS + thread()) * 2) for warp in range(_WARPS)]
    cursor = Variable(_first_place(digit))

    with _tiles(target, digit) as (start, size):
        # A warp holds neighbouring entries. Those past the end take the last digit, and sort last.
        offsets = [
            (thread() // WARP * ENTRIES_PER_THREAD + i) * WARP + _lane()
            for i in range(ENTRIES_PER_THREAD)
        ]
        entries = [_read(source, target, start + minimum(offset, size - 1)) for offset in offsets]
        for cell in our_digit:
            td.raw_address(cell.pointer, np.uint64)[0] = 0
        barrier()
        digits = [
            select(offset < size, _digit_of(entry, digit), digit.mask.astype(_COUNT))
            for offset, entry in zip(offsets, entries, strict=True)
        ]
        ranks = [_rank_in_warp(our_warp, value) for value in digits]
        barrier()

        in_warps = [cell[1] for cell in our_digit]
        total = sum(in_warps[1:], in_warps[0])
        place = _total_before(total)
        distances[thread()] = cursor.value - place
        cursor.value += total
        for cell, count in zip(our_digit, in_warps, strict=True):
            cell[1] = place
            place += count
        barrier()

        for entry, value, rank in zip(entries, digits, ranks, strict=True):
            tile[our_warp[2 * value + 1] + rank] = entry
        barrier()
        for offset in [first + thread() for first in range(0, _TILE, THREADS)]:
            with when(offset < size):
                entry = tile[offset]
                target.start[distances[_digit_of(entry, digit)] + offset.view(_COUNT)] = entry


def order_roughly(indices: Indices, order: Order, digit_shift: Value, most_repeats: Value) -> None:
    """Sort, and set `is_used`, if the indices jump about and no row is popular.

    All blocks judge by the same samples, so they agree.
    """

    def misses_cache() -> Value:
        gap = indices.length // (_SAMPLES * WARP)
        positions = [gap * (_SAMPLES * _lane() + i) for i in range(_SAMPLES)]
        rows = [row_at(indices, i) for i in positions]
        following = row_at(indices, minimum(positions[0] + 1, indices.length - 1))
        jumps = (rows[0] >> digit_shift != following >> digit_shift).astype(_COUNT)
        repeats = reduce(add, (popcount(matching_lanes(row.astype(_COUNT))) - 1 for row in rows))
        return (_warp_total(jumps) > WARP // 2) & (_warp_total(repeats) <= most_repeats)

    is_used = any_in_block(branch(thread() < WARP, misses_cache, lambda: cast(False, bool)))
    with when((block() == 0) & (thread() == 0)):
        order.is_used[0] = is_used.astype(np.int32)
    with when(is_used):
        _interleave_tile(indices, order.entries, digit_shift)


def _interleave_tile(indices: Indices, target: Entries, digit_shift: Value) -> None:
    """Sort a tile by its rows' highest digit, and deal it out among the others in runs of 32."""
    tile = td.address(td.shared(ROUGH_TILE, np.uint64))
    places = td.address(td.shared(THREADS, _COUNT))
    offsets = [first + thread() for first in range(0, ROUGH_TILE, THREADS)]
    positions = [block_start(ROUGH_TILE, indices.length) + offset for offset in offsets]
    rows = [row_at(indices, i, i < indices.length, once=True) for i in positions]
    places[thread()] = 0
    barrier()
    ranks = [places.fetch_add(row >> digit_shift, 1, scope="block") for row in rows]
    barrier()
    places[thread()] = _total_before(places[thread()])
    barrier()
    for row, position, rank in zip(rows, positions, ranks, strict=True):
        tile[places[row >> digit_shift] + rank] = make_entry(target, row, position)
    barrier()
    tiles = special_register("nctaid.x").astype(indices.length.dtype)
    for offset in offsets:
        target.start[(offset // WARP * tiles + block()) * WARP + _lane()] = tile[offset]


def _first_place(digit: Digit) -> Value:
    """Where this block's first entry with this thread's digit goes."""
    fan, top = 1 << FAN_BITS, len(digit.counts) - 1
    last_block = special_register("nctaid.x") - 1
    in_use, earlier, everywhere = thread() <= digit.mask, constant(0, _COUNT), constant(0, _COUNT)
    for level, nodes in enumerate(digit.counts):
        ours = block() >> FAN_BITS * level
        for sibling in range(fan if level == top else fan - 1):
            node = (ours & -fan) + sibling
            wanted = node <= last_block >> FAN_BITS * top if level == top else node < ours
            count = _load_if(in_use & wanted, nodes, node * THREADS + thread())
            earlier += select(node < ours, count, _ZERO)
            everywhere += count if level == top else _ZERO
    return _total_before(everywhere) + earlier


def _rank_in_warp(books: td.Address, digit: Value) -> Value:
    """How many earlier entries of this warp have this digit. `books` learns of these 32.

    Lanes find their peers by each setting a bit in their digit's mask. That is quicker than a vote
    on every bit of the digit, and than match.any.
    """
    mask, ours = books.offset(2 * digit), 1 << _lane().bits
    both = td.raw_address(mask.pointer, np.uint64)
    mask.atomic_or(0, ours, scope="block")
    sync_warp()
    peers, known = regroup([both[0]], _COUNT)
    before = popcount(peers & ours - 1)
    sync_warp()
    with when(before == 0):
        both[0] = (known + popcount(peers)).astype(np.uint64) << 32
    sync_warp()
    return known + before


def _running_total(count: Value) -> Value:
    """The sum of `count` over this lane and the earlier ones."""
    for distance in (1, 2, 4, 8, 16):
        count += select(_lane() >= distance, shuffle(count, _lane() - distance), _ZERO)
    return count


def _warp_total(count: Value) -> Value:
    return shuffle(_running_total(count), constant(WARP - 1, _COUNT))


def _total_before(count: Value) -> Value:
    """The sum of `count` over the block's earlier threads."""
    of_warps = td.address(td.shared(_WARPS, _COUNT))
    total, warp = _running_total(count), thread() // WARP
    with when(_lane() == WARP - 1):
        of_warps[warp] = total
    barrier()
    return sum((select(w < warp, of_warps[w], _ZERO) for w in range(_WARPS - 1)), total - count)


@contextmanager
def _tiles(entries: Entries, digit: Digit) -> Iterator[tuple[Value, Value]]:
    """Loop over this block's tiles, giving the start and size of each."""
    first = block() * digit.span
    with counting(first, minimum(first + digit.span, entries.length), _TILE) as start:
        yield start, minimum(entries.length - start, _TILE).astype(np.int32)


def _read(
    source: Indices | Entries, like: Entries, position: Value, exists: Condition = True
) -> Value:
    if isinstance(source, Entries):
        return source.start[position]
    return make_entry(like, row_at(source, position, exists), position)


def _digit_of(entry: Value, digit: Digit) -> Value:
    return (entry >> digit.shift.astype(np.uint64)).astype(_COUNT) & digit.mask.astype(_COUNT)


def _load_if(condition: Value, counts: td.Address, index: Value) -> Value:
    return branch(condition, lambda: counts[index], lambda: constant(0, _COUNT))


def _lane() -> Value:
    return thread() & WARP - 1
