"""The kernels of `to_tiles` and `from_tiles`, on the windows and rows that views move tiles with.

Each thread writes a few chunks of the target, straight from registers. Nothing is written twice,
so there are no atomics, no barriers and nothing to clear first. Where the source's lines run across
the target's, a thread transposes a patch, so that a warp's requests are wide on both sides.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import Variable, branch, counting
from tilestore.compiler.values import (
    Condition,
    Value,
    cast,
    constant,
    every,
    maximum,
    minimum,
    select,
)
from tilestore.device.arithmetic import combine_all
from tilestore.device.conversion import convert_all
from tilestore.device.tiles.rows import Row, read_rows
from tilestore.device.tiles.transposes import transposed
from tilestore.device.tiles.windows import Window
from tilestore.device.words import WORD, regroup
from tilestore.ops.kernels.tasks import divide, identity
from tilestore.ops.kernels.walks import array_window, coordinates, tiles_window
from tilestore.ops.tiles_walk import Axis, Walk
from tilestore_reference.dtypes import bits_type, element_type

# Rows as words. Splitting them into lanes waits for their loads, so that is put off.
type Words = list[list[Value]]


class Source(NamedTuple):
    """Two ways to read a thread's chunks. The first has no tests, and needs `is_regular`."""

    is_regular: Condition
    quickly: Callable[[], Words]
    carefully: Callable[[], Words]


def cut(
    walk: Walk, axes: Sequence[Axis], array: td.Address, tiles: td.Address, padding: Value
) -> None:
    """Fill `tiles` from `array`. `padding` holds eight bytes of its elements."""
    rank, fill = len(axes), padding.astype(bits_type(tiles.dtype)).view(tiles.dtype)
    source = array_window(array, axes, walk.dense_source)
    target = tiles_window(tiles, axes, -1 if walk.lanes > 1 else None)
    with coordinates(walk) as digits:
        (*outer_lanes, y, x), places = digits[:rank][::-1], digits[rank:]
        if walk.transposed:
            within, last, group, *others = places
            places = [last, group * walk.radices[rank].value + within, *others]
        *outer, first, last = places[::-1]

        def corner(turn: int, x: Value) -> list[Value]:
            if walk.in_patches:
                return [*outer, first, last, *outer_lanes, y * walk.turns + turn, x]
            return [*outer, first * walk.turns + turn, last, *outer_lanes, y, x]

        def source_row(turn: int, x: Value, along: int, count: int) -> Row:
            at = corner(turn, x)
            parts = zip(at[:rank], axes, at[rank:], strict=True)
            return source.row(
                [i * axis.step + lane for i, axis, lane in parts], rank + along, count
            )

        targets = [target.row(corner(i, x), 2 * rank - 1, walk.lanes) for i in range(walk.turns)]
        _write(walk, targets, x, partial(_rows_at, walk, source_row, tiles.dtype, fill))


def assemble(
    walk: Walk,
    axes: Sequence[Axis],
    tiles: td.Address,
    array: td.Address,
    op: str | None,
    total: str,
) -> None:
    """Fill `array` with the `op` of the tiles on each element, worked out in the type `total`.

    The steps are multiples of what a thread reads at once, so no tile starts among that.
    """
    source = tiles_window(tiles, axes, walk.dense_source)
    target = array_window(array, axes, -1 if walk.lanes > 1 else None)
    with coordinates(walk) as digits:
        *outer, first, x = digits[::-1]
        height = 1 if walk.in_patches else 1 << walk.brick_bits[1]  # a turn moves a brick down
        top = first + (first & -height) * (walk.turns - 1)
        lines = [[*outer, top + turn * height] for turn in range(walk.turns)]

        def last_cover(turn: int, x: Value, along: int, count: int) -> Row:
            index, lanes = zip(
                *map(divide, [*lines[turn], x], walk.steps, strict=True), strict=True
            )
            return source.row([*index, *lanes], 2 * len(axes) + along, count)

        def combined(op: str, x: Value) -> Source:
            def over(window: Window) -> Words:
                covers = _covers(walk, axes, window, [*lines[0], x])
                totals = _combined(covers, op, walk.lanes, element_type(total))
                return [regroup(convert_all(totals, array.dtype), WORD)]

            regular = source.assume_regular()
            return Source(walk.aligned_source != 0, partial(over, regular), partial(over, source))

        targets = [target.row([*line, x], len(axes) - 1, walk.lanes) for line in lines]
        read = (
            partial(combined, op) if op else partial(_rows_at, walk, last_cover, array.dtype, None)
        )
        _write(walk, targets, x, read)


def _rows_at(
    walk: Walk, row: Callable[..., Row], dtype: np.dtype, padding: Value | None, x: Value
) -> Source:
    """What belongs in the chunks at `x`, given the source's `row(turn, x, axis, count)`."""
    if walk.in_patches:
        rows = [row(0, x + i, -2, walk.turns) for i in range(walk.lanes)]
    else:
        rows = [row(turn, x, -1, walk.lanes) for turn in range(walk.turns)]

    def words(rows: list[Row]) -> Words:
        return [regroup(lanes, WORD) for lanes in read_rows(rows, dtype, padding)]

    regular = [row.assume_regular() for row in rows]
    is_regular = (walk.aligned_source != 0) & every(row.is_whole for row in rows)
    return Source(is_regular, partial(words, regular), partial(words, rows))


def _write(walk: Walk, targets: list[Row], x: Value, source_at: Callable[[Value], Source]) -> None:
    """Write the chunks that start at `x`. Where all is whole and aligned, that needs no tests."""

    def chunks(words: Words) -> list[list[Value]]:
        count = walk.turns if walk.in_patches else walk.lanes
        rows = [regroup(row, targets[0].dtype)[:count] for row in words]
        return transposed(rows) if walk.in_patches else rows

    def as_they_are(read: Callable[[], Words]) -> None:
        for row, lanes in zip(targets, chunks(read()), strict=True):
            row.assume_regular().write(lanes)

    def in_shares() -> None:
        own = branch(*source)
        before = own if walk.lanes == 1 else branch(*source_at(maximum(x - walk.lanes, 0)))
        for row, earlier, lanes in zip(targets, chunks(before), chunks(own), strict=True):
            row.write_share(earlier.copy, lanes, long=True)

    source = source_at(x)
    quickly, carefully = (partial(as_they_are, read) for read in (source.quickly, source.carefully))
    branch(
        (walk.aligned_target != 0) & every(row.is_whole for row in targets),
        partial(branch, source.is_regular, quickly, carefully),
        in_shares,
    )


@contextmanager
def _covers(
    walk: Walk, axes: Sequence[Axis], tiles: Window, at: list[Value]
) -> Iterator[list[Row]]:
    """Loop over the tiles that hold the start of the chunk `at`, giving their rows on it."""
    index, lanes = [], []
    batches = [*[1] * (len(axes) - 1), walk.covers]
    with ExitStack() as loops:
        for axis, step, x, batch in zip(axes, walk.steps, at, batches, strict=True):
            first, _ = divide(maximum(x - axis.tile + axis.step, 0), step)
            stop = minimum(divide(x, step)[0] + 1, axis.tiles)
            index.append(loops.enter_context(counting(first, stop, batch)))
            lanes.append(x - index[-1] * axis.step)
        (*outer, first), (*outer_lanes, lane) = index, lanes

        def row(later: int) -> Row:
            corner = [*outer, first + later, *outer_lanes, lane - later * axes[-1].step]
            found = tiles.row(corner, len(corner) - 1, walk.lanes)
            return replace(found, present=later == 0 or first + later < stop)

        yield list(map(row, range(walk.covers)))


def _combined(covers: Any, op: str, count: int, dtype: np.dtype) -> list[Value]:
    """The `op` of each lane over the rows that have it, or zero if none does."""
    neutral = identity(op, dtype)
    totals, seen = [Variable(neutral) for _ in range(count)], Variable(constant(0, np.int32))
    with covers as rows:
        for lanes in [row.read(dtype, neutral) for row in rows]:
            news = combine_all(op, [total.value for total in totals], lanes)
            for total, new in zip(totals, news, strict=True):
                total.value = new
        for row in rows:
            reach = select(row.present, cast(minimum(row.high, count), np.int32), 0)
            seen.value = maximum(seen.value, reach)
    zero = constant(0, dtype)
    return [select(seen.value > i, total.value, zero) for i, total in enumerate(totals)]
