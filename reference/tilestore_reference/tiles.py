"""Cut whole NumPy arrays into tiles, and put them together again."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilestore_reference import array_rules as rules
from tilestore_reference.arithmetic import UFUNCS, combine
from tilestore_reference.arrays import opaque_rows
from tilestore_reference.conversion import as_type, scalar_of
from tilestore_reference.dtypes import bits_type, element_type, float64, is_float
from tilestore_reference.geometry import Tiling, check_tiles

type Box = tuple[slice, ...]
_BAND = 1 << 14  # elements combined at a time, whose neighbours are then still in cache


def to_tiles(
    array: Any,
    tile: Any,
    *,
    steps: Any = None,
    dim_map: Any = None,
    padding: Any = 0,
    dtype: Any = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Every tile of a strided view, shaped as its index space followed by `tile`.

    >>> to_tiles(np.arange(5), 3, steps=2, padding=-1).tolist()
    [[0, 1, 2], [2, 3, 4], [4, -1, -1]]
    """
    array = np.asarray(array)
    source = element_type(array.dtype, "the array's dtype")
    tiling = Tiling.of(array.ndim, tile, steps, dim_map)
    shape = (*tiling.index_space(array.shape), *tiling.tile)
    dtype = _result_type(source, shape, dtype, out, array=array)
    fill = scalar_of(padding, dtype, "padding")
    out = np.empty(shape, dtype) if out is None else out
    if array.size:
        array, tiling = _without_gaps(array, tiling)
        for block, cells, reach in _blocks(tiling, array.shape):
            canvas = _padded(as_type(array[cells], dtype), reach, fill)
            _copy(out[block], _windows(canvas, tiling))
    return out


def from_tiles(
    tiles: Any,
    shape: Any,
    *,
    steps: Any = None,
    dim_map: Any = None,
    op: str | None = None,
    dtype: Any = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The array of `shape` that `tiles` cover. An element that none covers is zero.

    Where tiles overlap, `op` combines them. Floats are combined in float64 and rounded once.

    >>> from_tiles(np.ones((3, 3), int), 5, steps=2, op="add").tolist()
    [1, 1, 2, 1, 2]
    """
    tiles = np.asarray(tiles)
    tiling, shape = check_tiles(tiles, shape, steps, dim_map, op)
    dtype = _result_type(tiles.dtype, shape, dtype, out, tiles=tiles)
    out = np.empty(shape, dtype) if out is None else out
    if out.size == 0:
        return out
    if op is None:
        _assemble(out, tiles, tiling)
    else:
        canvas = np.zeros(_reach(tiling, shape), float64 if is_float(tiles.dtype) else tiles.dtype)
        _combine_into(canvas, tiles, tiling, shape, op)
        out[...] = as_type(canvas[_corner(shape)], dtype)
    return out


def _without_gaps(array: np.ndarray, tiling: Tiling) -> tuple[np.ndarray, Tiling]:
    """Only the elements that tiles cover, so that a few tiles of a large array cost little."""
    if not _has_gaps(tiling):
        return array, tiling
    steps, covered = tuple(map(min, tiling.steps, tiling.tile, strict=True)), {}
    for axis, step, lanes in zip(tiling.dim_map, tiling.steps, steps, strict=True):
        cells = np.add.outer(np.arange(0, array.shape[axis], step), np.arange(lanes))
        covered[axis] = cells[cells < array.shape[axis]]
    return array[np.ix_(*map(covered.get, range(array.ndim)))], replace(tiling, steps=steps)


def _assemble(out: np.ndarray, tiles: np.ndarray, tiling: Tiling) -> None:
    if _has_gaps(tiling):
        out[...] = 0
    for block, cells, reach in _blocks(tiling, out.shape):
        part = out[cells]
        canvas = part if part.shape == reach else np.zeros(reach, out.dtype)
        _copy(_windows(canvas, tiling), as_type(tiles[block], out.dtype))
        if canvas is not part:
            part[...] = canvas[_corner(part.shape)]


def _combine_into(
    canvas: np.ndarray, tiles: np.ndarray, tiling: Tiling, shape: tuple[int, ...], op: str
) -> None:
    windows = _windows(canvas, tiling)
    if op == "add":  # a float sum starts from -0, but the gaps between tiles stay +0
        (windows if _has_gaps(tiling) else canvas)[...] = -0.0
    elif op != "xor":  # these may as well see one of their terms twice
        windows[...] = as_type(tiles, canvas.dtype)
    # Take a step's worth of lanes from every tile at a time, since those never overlap.
    cuts = [
        [slice(lane, lane + step) for lane in range(0, min(lanes, extent), step)]
        for lanes, step, extent in zip(
            tiling.tile, tiling.steps, tiling.permuted(shape), strict=True
        )
    ]
    first: Any = (0, ..., *(cut[0] for cut in cuts))
    height = max(1, _BAND // tiles[first].size)
    bands = [slice(start, start + height) for start in range(0, len(tiles), height)]
    for band, *cut in itertools.product(bands, *cuts):
        part: Any = (band, ..., *cut)
        totals, terms = windows[part], tiles[part]
        if op in ("min", "max"):  # NumPy's leave the order of the two zeros to chance
            totals[...] = combine(op, totals, terms)
        else:
            with np.errstate(all="ignore"):
                UFUNCS[op](totals, terms, out=totals, dtype=totals.dtype)


def _blocks(tiling: Tiling, shape: tuple[int, ...]) -> Iterator[tuple[Box, Box, tuple[int, ...]]]:
    """Blocks of the index space, each with the cells that its tiles span, and their shape.

    The last holds all the whole tiles, so that only the thin blocks at the edges need padding.
    """
    space, whole = tiling.index_space(shape), _whole_tiles(tiling, shape)
    edges = [
        (*_corner(whole[:axis]), slice(whole[axis], space[axis]), *_corner(space[axis + 1 :]))
        for axis in range(len(shape))
    ]
    for block in (*edges, _corner(whole)):
        if all(span.start < span.stop for span in block):
            cells = _span(tiling, block)
            yield block, cells, tuple(span.stop - span.start for span in cells)


def _span(tiling: Tiling, block: Box) -> Box:
    """From the first to the last cell of a block of tiles, along each array axis."""
    axes = sorted(zip(tiling.dim_map, block, tiling.steps, tiling.tile, strict=True))
    return tuple(
        slice(span.start * step, (span.stop - 1) * step + lanes) for _, span, step, lanes in axes
    )


def _reach(tiling: Tiling, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that holds both an array of `shape` and all of its tiles."""
    cells = _span(tiling, _corner(tiling.index_space(shape)))
    return tuple(max(extent, span.stop) for extent, span in zip(shape, cells, strict=True))


def _whole_tiles(tiling: Tiling, shape: tuple[int, ...]) -> tuple[int, ...]:
    """How many tiles end inside an array of `shape`, along each tile axis."""
    axes = zip(tiling.permuted(shape), tiling.tile, tiling.steps, strict=True)
    return tuple(max(0, (extent - lanes) // step + 1) for extent, lanes, step in axes)


def _has_gaps(tiling: Tiling) -> bool:
    return any(map(operator.gt, tiling.steps, tiling.tile, strict=True))


def _corner(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, extent) for extent in shape)


def _padded(array: np.ndarray, shape: tuple[int, ...], fill: np.generic) -> np.ndarray:
    if shape == array.shape:
        return array
    canvas = np.empty(shape, array.dtype)
    canvas[_corner(array.shape)] = array
    for axis, extent in enumerate(array.shape):
        canvas.swapaxes(0, axis)[extent:] = fill
    return canvas


def _windows(canvas: np.ndarray, tiling: Tiling) -> np.ndarray:
    """A view of the tiles that lie wholly in `canvas`."""
    strides = tiling.permuted(canvas.strides)
    steps = np.minimum(tiling.steps, tiling.permuted(canvas.shape))
    layout = _whole_tiles(tiling, canvas.shape) + tiling.tile, (*steps * strides, *strides)
    return as_strided(canvas.view(bits_type(canvas.dtype)), *layout).view(canvas.dtype)


def _copy(target: np.ndarray, source: np.ndarray) -> None:
    target, source = opaque_rows(target, source)
    target[...] = source


def _result_type(
    source: np.dtype, shape: tuple[int, ...], dtype: Any, out: Any, **sources: np.ndarray
) -> np.dtype:
    if out is not None:
        rules.check_destination("out", out, **sources)
    return rules.check_result(source, shape, dtype, out)
