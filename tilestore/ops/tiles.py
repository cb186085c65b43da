"""`to_tiles` and `from_tiles`."""

from dataclasses import replace
from typing import Any

import numpy as np

import tilestore_reference as reference
from tilestore.ops.launching import THREADS, ceil_div, launch
from tilestore.ops.moving import padding_pattern
from tilestore.ops.tiles_walk import Axis, Side, Walk, axes_of, ordered, walk_of
from tilestore.runtime.operation import Operation
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference.array_rules import check_result
from tilestore_reference.dtypes import bits_type, float32, float64, is_float
from tilestore_reference.geometry import Tiling, check_tiles

# A float32 running sum of more terms can be off by over 2^-12 of their magnitudes.
_FLOAT32_TERMS = 2**12


def to_tiles(
    array: Any,
    tile: Any,
    *,
    steps: Any = None,
    dim_map: Any = None,
    padding: Any = 0,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Every tile of a strided view of `array`, shaped as its index space followed by `tile`.

    Tiles start `steps` apart, by default the tile's own extents, and tile axis k runs along array
    axis `dim_map[k]`. Lanes outside the array hold `padding`. `dtype`, or that of `out`, converts
    between float types with one rounding. `to_tiles(matrix, (16, 16))` is the Optimal layout.

    >>> to_tiles(np.arange(5), 3, steps=2, padding=-1).tolist()
    [[0, 1, 2], [2, 3, 4], [4, -1, -1]]
    """
    return _TO_TILES.run((array, out), (tile, steps, dim_map, padding, dtype), stream)


def from_tiles(
    tiles: Any,
    shape: Any,
    *,
    steps: Any = None,
    dim_map: Any = None,
    op: str | None = None,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """The array of `shape` that `tiles` cover, as `to_tiles` would have cut them.

    Overlapping tiles need an `op`: "add", "min", "max", "and", "or" or "xor". It combines only the
    tiles that cover an element, in a fixed order and at least in float32, and rounds once. An
    element that no tile covers is zero, in `out` too.

    >>> from_tiles(np.ones((3, 3), int), 5, steps=2, op="add").tolist()
    [1, 1, 2, 1, 2]
    """
    return _FROM_TILES.run((tiles, out), (shape, steps, dim_map, op, dtype), stream)


def _plan_cut(
    plan: Plan,
    array: Operand,
    out: Operand | None,
    tile: Any,
    steps: Any,
    dim_map: Any,
    padding: Any,
    dtype: Any,
) -> None:
    tiling = Tiling.of(len(array.shape), tile, steps, dim_map)
    shape = (*tiling.index_space(array.shape), *tiling.tile)
    dtype = check_result(array.dtype, shape, dtype, out)
    pattern = padding_pattern(padding, dtype)
    out = out or plan.output(shape, dtype)
    if out.size:
        axes = ordered(axes_of(tiling, array, out), Side.TILES)
        walk = walk_of(axes, Side.TILES, array, out, combines=False)
        _launch(plan, "tiles.cut", walk, axes, *_as_bits(array, out), pattern)


def _plan_assembly(
    plan: Plan,
    tiles: Operand,
    out: Operand | None,
    shape: Any,
    steps: Any,
    dim_map: Any,
    op: Any,
    dtype: Any,
) -> None:
    tiling, shape = check_tiles(tiles, shape, steps, dim_map, op)
    dtype = check_result(tiles.dtype, shape, dtype, out)
    out = out or plan.output(shape, dtype)
    if out.size:
        axes = ordered(axes_of(tiling, out, tiles), Side.ARRAY)
        walk = walk_of(axes, Side.ARRAY, tiles, out, combines=op is not None)
        tiles, out = (tiles, out) if op and dtype != np.bool_ else _as_bits(tiles, out)
        total = _total_type(op, tiling, tiles.dtype, out.dtype)
        _launch(plan, "tiles.assemble", walk, axes, tiles, out, op, total.name)


def _launch(plan: Plan, kernel: str, walk: Walk, axes: list[Axis], *arguments: Any) -> None:
    # More resident blocks hide more latency, until the kernel no longer fits its registers.
    if len(axes) > 4 or walk.index_type == "int64":
        resident = 1
    elif walk.in_patches:
        size = max(operand.dtype.itemsize for operand in arguments[:2])
        resident = 3 if walk.lanes * walk.turns * size <= 64 and walk.turns <= 4 else 2
    elif walk.turns > 2:
        resident = 4
    else:
        resident = 6 if (kernel, len(axes)) == ("tiles.cut", 2) else 5
    blocks, bounds = ceil_div(walk.threads, THREADS), (THREADS, resident)
    arguments = walk, tuple(axes), *arguments
    launch(plan, kernel, blocks, *arguments, bounds=bounds, integer=walk.index_type)


def _as_bits(source: Operand, target: Operand) -> tuple[Operand, Operand]:
    """Plain copies of all the types of one size share a kernel."""
    if source.dtype != target.dtype:
        return source, target
    bits = bits_type(source.dtype)
    return replace(source, dtype=bits), replace(target, dtype=bits)


def _total_type(op: str | None, tiling: Tiling, source: np.dtype, target: np.dtype) -> np.dtype:
    """The type in which the tiles on an element are combined."""
    if op is None or not is_float(source):
        return source
    terms = np.prod(np.ceil(np.divide(tiling.tile, tiling.steps)))
    return float64 if float64 in (source, target) or terms > _FLOAT32_TERMS else float32


_TO_TILES = Operation(
    reference.to_tiles,
    _plan_cut,
    ("array", "out"),
    "out",
    ("tile", "steps", "dim_map", "padding", "dtype"),
)
_FROM_TILES = Operation(
    reference.from_tiles,
    _plan_assembly,
    ("tiles", "out"),
    "out",
    ("shape", "steps", "dim_map", "op", "dtype"),
)
