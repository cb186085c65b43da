"""Sort indices by the rows that they name."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilestore.ops.filling import filled
from tilestore.ops.indices import Indices
from tilestore.ops.launching import BLOCKS_PER_PROCESSOR, THREADS, Fixed, ceil_div, launch
from tilestore.ops.sortedness import Verdicts, new_verdicts
from tilestore.runtime.plan import Plan
from tilestore_reference.matrix_rules import WARP

FEW = 8192  # up to here, comparing every pair in one launch beats the passes of a radix sort
MOST_UPDATES = 2**32 - 1

DIGIT_BITS = 8  # so that a block has one thread for each digit
FAN_BITS, LEVELS = 3, 3  # blocks' digit counts are summed in a tree of this shape
ENTRIES_PER_WARP = 4  # when comparing every pair
ENTRIES_PER_THREAD = 8  # in a tile of the radix sort
ROUGH_TILE = 16 * THREADS
MOST_REPEATS = 4  # in a sample, where Zipf indices give about 30, and even ones 2,000 / rows


class Entries(NamedTuple):
    """Updates as uint64 `row << shift | position`. An invalid index has the row `rows`."""

    start: Any
    length: Any
    shift: Any
    rows: Any


class Order(NamedTuple):
    """If `is_used[0]`, entries in about the order of their rows, some of them past the end."""

    entries: Entries
    is_used: Any


class Digit(NamedTuple):
    """One pass of the radix sort. Each block takes `span` neighbouring entries."""

    shift: Any
    mask: Any
    span: Any
    counts: Any  # [node, digit], at each level of the tree
    verdicts: Verdicts


def sort(plan: Plan, indices: Indices) -> Entries:
    """The updates in order of row, then position. The invalid ones come last."""
    # With a word for each half, taking an entry apart costs nothing.
    shift = Fixed(32) if indices.rows < 2**32 else indices.length.bit_length()
    if indices.length > MOST_UPDATES or shift + indices.rows.bit_length() > 64:
        raise ValueError(
            f"{indices.length:,} updates to {indices.rows:,} rows are too many to sort: the limits "
            "are 2^32 - 1 updates and 2^62 for the product; split the call in parts"
        )
    # Passes after the first have kernels of their own.
    plan.also_load(partial(_by_digits, indices=indices._replace(rows=2**16), shift=shift))
    if indices.length > FEW:
        plan.also_load(partial(_by_comparing, indices=indices, shift=shift))
        return _by_digits(plan, indices, shift)
    return _by_comparing(plan, indices, shift)


def rough_order(plan: Plan, indices: Indices) -> Order:
    """Sort in one launch, unless a sample shows that the cache serves these indices as they are.

    Each tile is sorted alone, by its highest digit, and the tiles are then interleaved. As far as
    they all have the same spread of rows, that is as good as a sort. Lengths are below 2^32.
    """
    tiles = ceil_div(indices.length, ROUGH_TILE)
    entries = _entries(plan, indices._replace(length=tiles * ROUGH_TILE), Fixed(32))
    order = Order(entries, plan.scratch((1,), np.int32))
    digit_shift = max(0, indices.rows.bit_length() - DIGIT_BITS)
    launch(plan, "sort.order_roughly", tiles, indices, order, digit_shift, MOST_REPEATS)
    return order


def _by_comparing(plan: Plan, indices: Indices, shift: int) -> Entries:
    entries = _entries(plan, indices, shift)
    blocks = ceil_div(indices.length, ENTRIES_PER_WARP * THREADS // WARP)
    launch(plan, "sort.place_by_comparing", blocks, indices, entries)
    return entries


def _by_digits(plan: Plan, indices: Indices, shift: int) -> Entries:
    """A radix sort from the lowest digit up, in as few passes of equal width as will do."""
    passes = ceil_div(indices.rows.bit_length(), DIGIT_BITS)
    bits = ceil_div(indices.rows.bit_length(), passes)
    tile = THREADS * ENTRIES_PER_THREAD
    most_blocks = min(BLOCKS_PER_PROCESSOR * plan.machine.processors, 1 << FAN_BITS * LEVELS)
    span = tile * ceil_div(indices.length, tile * most_blocks)
    blocks = ceil_div(indices.length, span)
    nodes = [ceil_div(blocks, 1 << FAN_BITS * level) for level in range(LEVELS)]
    arrays = [((count, THREADS), np.uint32) for count in nodes] * passes
    verdicts = new_verdicts(plan, indices)
    counts = filled(plan, 0, *arrays, judging=(indices, verdicts))

    buffers = [_entries(plan, indices, shift) for _ in range(min(passes, 2))]
    source: Any = indices
    result, bounds = buffers[(passes - 1) % 2], (THREADS, BLOCKS_PER_PROCESSOR)
    for turn in range(passes):
        tree, target = tuple(counts[turn * LEVELS :][:LEVELS]), buffers[turn % 2]
        digit = Digit(shift + turn * bits, (1 << bits) - 1, span, tree, verdicts)
        launch(plan, "sort.count_digits", blocks, source, result, digit, bounds=bounds)
        launch(plan, "sort.place_by_digit", blocks, source, target, digit, bounds=bounds)
        source = target
    return result


def _entries(plan: Plan, indices: Indices, shift: int) -> Entries:
    return Entries(plan.scratch((indices.length,), np.uint64), indices.length, shift, indices.rows)
