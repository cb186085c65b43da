"""The argument rules of views and tiles, shared by the reference and the kernels.

A kernel's run-time values pass through here too. They have no `__index__`, so they are refused
wherever a constant is needed.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestore_reference.array_rules import Shaped, check_reduction
from tilestore_reference.dtypes import checked_type

MAX_RANK = 6
FAR = 2**62  # past the end of any array, and still safe to add to an extent in int64


@dataclass(frozen=True)
class Tiling:
    """How tiles lie on an array. Tile axis k runs along array axis `dim_map[k]`."""

    tile: tuple[int, ...]
    steps: tuple[int, ...]
    dim_map: tuple[int, ...]

    @classmethod
    def of(cls, rank: int, tile: Any, steps: Any = None, dim_map: Any = None) -> Tiling:
        """Check a caller's arguments for an array of `rank` axes, and fill in the defaults."""
        if not 1 <= rank <= MAX_RANK:
            raise ValueError(
                f"the array has {rank} axes, but a view has 1 to {MAX_RANK}; reshape it"
            )
        tile = extents("tile", per_axis("tile", tile, rank))
        steps = tile if steps is None else extents("steps", per_axis("steps", steps, rank))
        axes = tuple(range(rank))
        dim_map = axes if dim_map is None else constants("dim_map", dim_map)
        if tuple(sorted(dim_map)) != axes:
            raise ValueError(f"dim_map is {dim_map}, which is no permutation; reorder {axes}")
        return cls(tile, tuple(min(step, FAR) for step in steps), dim_map)

    def permuted(self, per_array_axis: Sequence[Any]) -> tuple[Any, ...]:
        """An array's extents or strides in tile-axis order."""
        return tuple(per_array_axis[axis] for axis in self.dim_map)

    def index_space(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """How many tiles start inside an array of `shape`, along each tile axis."""
        pairs = zip(self.permuted(shape), self.steps, strict=True)
        return tuple((extent + (step - 1)) // step for extent, step in pairs)


def per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    """`value` as a tuple of one entry for each axis. With one axis, it may stand alone."""
    entries = _entries(value)
    if len(entries) != rank:
        raise ValueError(
            f"{name} has {len(entries)} entries, but the array has {rank} axes; give one for each"
        )
    return entries


def constants(name: str, value: Any) -> tuple[int, ...]:
    """One or several integers as a tuple."""
    entries = _entries(value)
    if not all(hasattr(entry, "__index__") and not isinstance(entry, bool) for entry in entries):
        raise TypeError(
            f"{name} is {entries}, but must be constant integers; in a kernel, write out the "
            "numbers or name a global of Python ints, with no arithmetic"
        )
    return tuple(map(operator.index, entries))


def extents(name: str, value: Any, least: int = 1) -> tuple[int, ...]:
    """One or several integers, none below `least`, as a tuple."""
    entries = constants(name, value)
    if any(entry < least for entry in entries):
        raise ValueError(f"{name} is {entries}; make every entry at least {least}")
    return entries


def sparse_axis(axis: Any, rank: int) -> int:
    """A gather view's axis, counted from the front."""
    [axis] = constants("axis", (axis,))
    if not -rank <= axis < rank:
        raise ValueError(f"axis is {axis}, but the array has {rank} axes; use 0 to {rank - 1}")
    return axis % rank


def check_indices(indices: Any, count: int) -> None:
    """Refuse what is not an array of `count` integers. A run-time length cannot be checked."""
    if len(getattr(indices, "shape", ())) != 1 or indices.dtype.kind not in "iu":
        raise TypeError("the index on a gather view's axis must be a 1-D array of integers")
    [length] = indices.shape
    if isinstance(length, int) and length != count:
        raise ValueError(
            f"there are {length} indices, but the tile has {count} lanes on that axis; "
            "give one for each, with -1 for those to leave out"
        )


def spare_elements(spare: Any) -> int:
    """How much longer than the view's the rows of a tile array are."""
    return extents("spare", (spare,), least=0)[0]


def check_tile(shape: Sequence[Any], tile: tuple[int, ...], spare: int) -> None:
    """Refuse a tile array whose shape is not the view's, with `spare` more in each row."""
    if tuple(shape) != (wanted := (*tile[:-1], tile[-1] + spare)):
        raise ValueError(
            f"the tile array has shape {tuple(shape)}, but the view needs {wanted}; "
            "make it that shape"
        )


def check_tiles(
    tiles: Shaped, shape: Any, steps: Any, dim_map: Any, op: Any
) -> tuple[Tiling, tuple[int, ...]]:
    """The tiling and the shape of the array that `from_tiles` makes."""
    dtype, shape = checked_type(tiles.dtype, "the tiles' dtype"), extents("shape", shape, least=0)
    rank = len(shape)
    if len(tiles.shape) != 2 * rank:
        raise ValueError(
            f"tiles has shape {tiles.shape}, but an array of shape {shape} needs {2 * rank} axes; "
            "reshape it to the index space followed by the tile shape"
        )
    tiling = Tiling.of(rank, tiles.shape[rank:], steps, dim_map)
    space = tiling.index_space(shape)
    if tiles.shape[:rank] != space:
        raise ValueError(
            f"tiles has index space {tiles.shape[:rank]}, but shape {shape} with steps "
            f"{tiling.steps} has {space}; pass the shape, steps and dim_map that made them"
        )
    if op is not None:
        check_reduction(op, dtype)
    elif any(s < t and n > 1 for s, t, n in zip(tiling.steps, tiling.tile, space, strict=True)):
        raise ValueError(
            f"op is None, but tiles of {tiling.tile} overlap at steps {tiling.steps}; "
            "say how to combine them, as in op='add'"
        )
    return tiling, shape


def _entries(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(value) if isinstance(value, tuple | list | range) else (value,)
