"""Where elements lie: in a view's tiles, in the two layouts, and in the lanes of a warp."""

import itertools
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

import tilestore_reference as reference
from tilestore.plot import canvas
from tilestore.plot.canvas import Picture, check_size, draw_cells, named_colours, pastel
from tilestore_reference.geometry import Tiling, extents

_COVER = {"gap": canvas.WHITE, "in one tile": canvas.BLUE, "overlap": canvas.GREEN}
_KEY = _COVER | {"padding": canvas.ORANGE}
_MAX_OUTLINES = 256


def view(shape: Any, tile: Any, *, steps: Any = None, dim_map: Any = None) -> Picture:
    """The tiles of a strided view over a 1-D or 2-D array, each marked with its index."""
    shape = extents("shape", shape)
    if len(shape) > 2:
        raise ValueError(f"shape is {shape}, but a picture has 1 or 2 axes; draw two of them")
    tiling = Tiling.of(len(shape), tile, steps, dim_map)
    space = tiling.index_space(shape)

    def on_page(per_tile_axis: Any, missing: int) -> tuple[int, int]:
        *rows, columns = (per_tile_axis[k] for k in np.argsort(tiling.dim_map))
        return (*rows, missing)[0], columns

    size, step, counts = (on_page(each, 1) for each in (tiling.tile, tiling.steps, space))
    height, width = (1, *shape)[-2:]
    reach = [(n - 1) * s + t for n, s, t in zip(counts, step, size, strict=True)]
    page = max(height, reach[0]), max(width, reach[1])
    check_size("the padded array", page)
    cover = np.outer(*map(_coverage, page, counts, step, size, strict=True))
    roles = np.array(list(_KEY))[np.minimum(cover, 2)]
    outside = np.ones(page, bool)
    outside[:height, :width] = False
    roles[outside & (cover > 0)] = "padding"

    title = f"{shape} in tiles of {tiling.tile} at steps {tiling.steps}: index space {space}"
    picture = Picture(title, 8, 1.4 + min(5.5, 7 * page[0] / page[1]))
    axes = picture.subplots()
    draw_cells(axes, named_colours(roles, _KEY))
    axes.set_aspect("equal" if 1 / 32 < page[0] / page[1] < 32 else "auto")
    axes.add_patch(Rectangle((-0.5, -0.5), width, height, fill=False, linewidth=3, clip_on=False))
    for index in itertools.islice(np.ndindex(space), _MAX_OUTLINES):
        top, left = np.multiply(on_page(index, 0), step) - 0.5
        inset = 0.08 * (1 + sum(index) % 3)  # keeps the edges of overlapping tiles apart
        colour = ("#1f4e79", "#8c2d04", "#54278f")[sum(index) % 3]
        box = (left + inset, top + inset), size[1] - 2 * inset, size[0] - 2 * inset
        axes.add_patch(Rectangle(*box, fill=False, edgecolor=colour))
        label = ",".join(map(str, index))
        axes.text(left + 0.3, top + 0.3, label, va="top", size=7, color=colour, weight="bold")
    picture.key({name: colour for name, colour in _KEY.items() if name in roles})
    return picture


def _coverage(length: int, count: int, step: int, size: int) -> np.ndarray:
    """How many tiles cover each position along one axis."""
    starts, positions = np.arange(count) * step, np.arange(length)
    return starts.searchsorted(positions, "right") - (starts + size).searchsorted(
        positions, "right"
    )


def layouts(rows: int, columns: int) -> Picture:
    """Where each element of a matrix is stored in the Linear layout and in the Optimal one."""
    rows, columns = extents("the shape", (rows, columns))
    padded = -(-rows // 16) * 16, -(-columns // 16) * 16
    check_size("the padded matrix", padded)
    row, column = np.indices(padded)
    inside = (row < rows) & (column < columns)
    picture = Picture(
        f"Storage order of a {rows} x {columns} matrix", 11, 1.5 + min(5, 5 * padded[0] / padded[1])
    )
    for axes, name, index, size, beyond in zip(
        picture.subplots(1, 2),
        ("Linear", "Optimal"),
        (reference.linear_index, reference.optimal_index),
        (rows * columns, reference.optimal_size(rows, columns)),
        (canvas.WHITE, canvas.GREY),
        strict=True,
    ):
        places = index(row, column, columns)
        colours = pastel(places / size)
        colours[~inside] = named_colours(np.array([""]), {"": beyond})
        draw_cells(axes, colours)
        axes.set(title=f"{name}: {size} elements", aspect="equal")
        for r, c in itertools.islice(np.argwhere(inside[::16, ::16]) * 16, _MAX_OUTLINES):
            axes.add_patch(Rectangle((c - 0.5, r - 0.5), 16, 16, fill=False))
            axes.text(c, r, f"starts at {places[r, c]}", va="top", size=8)
    picture.key(
        {"stored first": pastel(0.0), "stored last": pastel(1.0), "zero padding": canvas.GREY}
    )
    return picture


def matrix_lanes(shape: tuple[int, int] = (16, 16), use: str = "a") -> Picture:
    """Which lane of a warp holds each element of a cooperative matrix, and as which element."""
    check_size("the matrix", extents("shape", shape))
    cells = reference.lane_layout(shape, use)
    lanes, elements = np.empty(shape, int), np.empty(shape, int)
    lanes[cells], elements[cells] = np.indices(cells[0].shape)
    title = f"{shape[0]} x {shape[1]} matrix, use={use!r}: lane.element"
    picture = Picture(title, min(13, 1 + 0.42 * shape[1]), min(10, 0.8 + 0.28 * shape[0]))
    labels = np.strings.add(np.strings.add(lanes.astype(str), "."), elements.astype(str))
    draw_cells(picture.subplots(), pastel(lanes / 31), labels)
    return picture
