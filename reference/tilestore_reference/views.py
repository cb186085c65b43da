"""Views that move tiles in and out of an array. Every operation is done when it returns."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestore_reference import geometry
from tilestore_reference.arithmetic import combine
from tilestore_reference.array_rules import check_destination
from tilestore_reference.atomic_rules import REDUCTIONS, check_atomic, check_choice
from tilestore_reference.atomics import atomic_sum
from tilestore_reference.conversion import convert, scalar_of
from tilestore_reference.dtypes import check_convertible, element_type
from tilestore_reference.geometry import Tiling

type Coordinates = list[list[int]]  # for each tile axis, the array coordinate of each lane


@dataclass(frozen=True)
class View:
    """What all views do, once a subclass has said where the lanes of a tile lie."""

    array: np.ndarray
    tiling: Tiling
    padding: np.generic
    spare: int

    @property
    def tile_shape(self) -> tuple[int, ...]:
        """The shape of a tile."""
        return self.tiling.tile

    @property
    def dtype(self) -> np.dtype:
        """The array's element type."""
        return self.array.dtype

    def load(self, index: Any, tile: np.ndarray | None = None) -> np.ndarray:
        """Fill `tile`, or a new array, and return it. Lanes outside the array get the padding."""
        return self._load(self._coordinates(index), tile)

    def store(self, index: Any, tile: np.ndarray) -> None:
        """Write the lanes of `tile` that lie inside the array. The last of duplicates wins."""
        self._update("exchange", self._coordinates(index), tile)

    def reduce(self, op: str, index: Any, tile: np.ndarray) -> None:
        """Combine each lane inside the array into it, as one atomic `op` on global memory."""
        self._reduce(op, self._coordinates(index), tile)

    def _coordinates(self, index: Any) -> Coordinates:
        raise NotImplementedError

    def _load(self, coordinates: Coordinates, tile: np.ndarray | None) -> np.ndarray:
        used = np.empty(self.tile_shape, self.array.dtype) if tile is None else self._used(tile)
        lanes, cells = self._inside(coordinates)
        loaded = np.full(self.tile_shape, self.padding)
        loaded[np.ix_(*lanes)] = self._turned[np.ix_(*cells)]
        used[...] = convert(loaded, used.dtype)
        return used if tile is None else tile

    def _reduce(self, op: str, coordinates: Coordinates, tile: np.ndarray) -> None:
        check_choice("op", op, REDUCTIONS)
        check_atomic(op, self.array.dtype)
        self._update(op, coordinates, tile)

    def _update(self, op: str, coordinates: Coordinates, tile: np.ndarray) -> None:
        check_destination("the view's array", self.array)
        lanes, cells = self._inside(coordinates)
        values = convert(self._used(tile)[np.ix_(*lanes)], self.array.dtype)
        # One slice at a time along the axis that may repeat a coordinate.
        axis = next((k for k, along in enumerate(cells) if len(set(along)) < len(along)), 0)
        for i, cell in enumerate(cells[axis]):
            where = np.ix_(*cells[:axis], [cell], *cells[axis + 1 :])
            old, new = self._turned[where], values.take([i], axis)
            self._turned[where] = (
                atomic_sum(old, new, "native", "global") if op == "add" else combine(op, old, new)
            )

    @property
    def _turned(self) -> np.ndarray:
        return self.array.transpose(self.tiling.dim_map)

    def _inside(self, coordinates: Coordinates) -> tuple[Coordinates, Coordinates]:
        """For each axis, the lanes that lie inside the array, and their coordinates."""
        kept = [
            {lane: cell for lane, cell in enumerate(along) if 0 <= cell < extent}
            for along, extent in zip(coordinates, self._turned.shape, strict=True)
        ]
        return [list(along) for along in kept], [list(along.values()) for along in kept]

    def _used(self, tile: np.ndarray) -> np.ndarray:
        geometry.check_tile(tile.shape, self.tile_shape, self.spare)
        check_convertible(tile.dtype, self.array.dtype, "tiles")
        return tile[..., : self.tile_shape[-1]]


@dataclass(frozen=True)
class StridedView(View):
    """Tiles that start at every multiple of the steps. Indices and origins are per tile axis."""

    @property
    def index_space(self) -> tuple[int, ...]:
        """How many tiles start inside the array, along each tile axis."""
        return self.tiling.index_space(self.array.shape)

    def load_at(self, origin: Any, tile: np.ndarray | None = None) -> np.ndarray:
        """`load` the tile whose first lane is at the element `origin`, which may be negative."""
        return self._load(self._starting_at(origin), tile)

    def store_at(self, origin: Any, tile: np.ndarray) -> None:
        """`store` at an element origin."""
        self._update("exchange", self._starting_at(origin), tile)

    def reduce_at(self, op: str, origin: Any, tile: np.ndarray) -> None:
        """`reduce` at an element origin."""
        self._reduce(op, self._starting_at(origin), tile)

    def _coordinates(self, index: Any) -> Coordinates:
        pairs = zip(
            geometry.per_axis("index", index, self.array.ndim), self.tiling.steps, strict=True
        )
        return self._starting_at([operator.index(i) * step for i, step in pairs])

    def _starting_at(self, origin: Any) -> Coordinates:
        starts = geometry.per_axis("origin", origin, self.array.ndim)
        return list(map(_consecutive, starts, self.tile_shape, strict=True))


@dataclass(frozen=True)
class GatherView(View):
    """Tiles whose lanes along `axis` lie wherever an array of indices says.

    An index is a tuple of that array, on `axis`, and a first element on each other axis.
    """

    axis: int

    @property
    def index_space(self) -> tuple[int, ...]:
        """The array's shape, since these indices count elements."""
        return self.array.shape

    def _coordinates(self, index: Any) -> Coordinates:
        index = index if isinstance(index, tuple) else (index,)
        starts = list(geometry.per_axis("index", index, self.array.ndim))
        indices, starts[self.axis] = np.asarray(starts[self.axis]), 0
        geometry.check_indices(indices, self.tile_shape[self.axis])
        coordinates = list(map(_consecutive, starts, self.tile_shape, strict=True))
        coordinates[self.axis] = indices.tolist()
        return coordinates


def strided_view(
    array: np.ndarray,
    tile: Any,
    *,
    steps: Any = None,
    dim_map: Any = None,
    padding: Any = 0,
    spare: int = 0,
) -> StridedView:
    """Tiles of shape `tile`, `steps` apart. Tile axis k runs along array axis `dim_map[k]`.

    >>> strided_view(np.arange(8), 2, steps=1, padding=-1).load(7).tolist()
    [7, -1]
    """
    return StridedView(*_fields(array, tile, steps, dim_map, padding, spare))


def partition_view(
    array: np.ndarray, tile: Any, *, dim_map: Any = None, padding: Any = 0, spare: int = 0
) -> StridedView:
    """Tiles that cover the array once: a strided view whose steps equal the tile."""
    return strided_view(array, tile, dim_map=dim_map, padding=padding, spare=spare)


def gather_view(
    array: np.ndarray, tile: Any, *, axis: int = 0, padding: Any = 0, spare: int = 0
) -> GatherView:
    """Tiles that take any slices along `axis`, and consecutive elements along the other axes.

    >>> gather_view(np.arange(12).reshape(4, 3), (2, 2)).load(([3, -1], 1)).tolist()
    [[10, 11], [0, 0]]
    """
    fields = _fields(array, tile, None, None, padding, spare)
    return GatherView(*fields, geometry.sparse_axis(axis, array.ndim))


def _fields(
    array: Any, tile: Any, steps: Any, dim_map: Any, padding: Any, spare: Any
) -> tuple[np.ndarray, Tiling, np.generic, int]:
    if not isinstance(array, np.ndarray):
        raise TypeError(
            f"array is a {type(array).__name__}, but a view works in place; pass a NumPy array"
        )
    tiling = Tiling.of(array.ndim, tile, steps, dim_map)
    padding = scalar_of(padding, element_type(array.dtype, "the array's dtype"), "padding")
    return array, tiling, padding, geometry.spare_elements(spare)


def _consecutive(start: Any, count: int) -> list[int]:
    return [operator.index(start) + lane for lane in range(count)]
