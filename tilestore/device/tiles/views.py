"""What every view does, and the views whose tiles lie on a regular grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tilestore.compiler.agreement import expect_uniform
from tilestore.compiler.arrays import Array
from tilestore.compiler.constants import known
from tilestore.compiler.emitter import emitter
from tilestore.compiler.marshal import DeviceObject
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.staging import device_function
from tilestore.compiler.values import (
    Integer,
    Scalar,
    Value,
    constant,
    integer,
    maximum,
    minimum,
    select,
)
from tilestore.device import memory
from tilestore.device.allocation import check_shared
from tilestore.device.atomics import Atomic
from tilestore.device.conversion import convert
from tilestore.device.tiles.moves import Move
from tilestore.device.tiles.rows import Store
from tilestore.device.tiles.tokens import Token, commit, join
from tilestore.device.tiles.transposes import Transposition
from tilestore.device.tiles.windows import Sparse, Window
from tilestore_reference import geometry, scalar_of
from tilestore_reference.array_rules import check_writable
from tilestore_reference.atomic_rules import REDUCTIONS, check_choice
from tilestore_reference.dtypes import check_convertible, element_type, is_float
from tilestore_reference.geometry import FAR, Tiling


@dataclass(frozen=True, eq=False, repr=False)
class View(DeviceObject):
    """Moves tiles between an array and shared memory, converting float types on the way.

    Every thread of the block calls each operation, with the same arguments. An operation begins by
    waiting for `after`, a token or a tuple of them, and sees all that the block did before it.
    """

    _array: Array
    _tiling: Tiling
    _padding: Value
    _spare: int

    @property
    def tile_shape(self) -> tuple[int, ...]:
        """The shape of a tile, as constants."""
        return self._tiling.tile

    @property
    def dtype(self) -> np.dtype:
        """The array's element type."""
        return self._array.dtype

    def load(
        self,
        index: Any,
        tile: Array,
        *,
        after: Any = (),
        order: str = "weak",
        scope: str = "device",
    ) -> Token:
        """Start to fill `tile`. Lanes outside the array get the padding.

        `order` is "weak", "relaxed" or "acquire", and `scope` is "block", "device" or "system".
        """
        self._begin(tile, after)
        self._move(
            self._window(index),
            tile,
            inward=True,
            padding=convert(self._padding, tile.dtype),
            load=partial(memory.load, order=order, scope=scope),
            asynchronous=order == "weak",
        )
        return commit()

    def store(
        self,
        index: Any,
        tile: Array,
        *,
        after: Any = (),
        order: str = "weak",
        scope: str = "device",
    ) -> Token:
        """Write the lanes of `tile` that lie inside the array. The last of duplicates wins.

        `order` is "weak", "relaxed" or "release".
        """
        self._begin(tile, after)
        store = partial(memory.store, order=order, scope=scope)
        return self._write(self._window(index, distinct=True), tile, store)

    def reduce(
        self,
        op: str,
        index: Any,
        tile: Array,
        *,
        after: Any = (),
        order: str = "relaxed",
        scope: str = "device",
        method: str = "native",
    ) -> Token:
        """Combine each lane inside the array into it, atomically. Duplicates all count.

        `op` is "add", "min", "max", "and", "or" or "xor". `order`, `scope` and `method` are as in
        `Address.atomic`.
        """
        check_choice("op", op, REDUCTIONS)
        atomic = Atomic(op, self.dtype, order=order, scope=scope, method=method)
        self._begin(tile, after)
        return self._write(self._window(index), tile, atomic.apply)

    def _window(self, index: Any, distinct: bool = False) -> Window:
        """The tile at `index`. With `distinct`, only the last lane on each element exists."""
        raise NotImplementedError

    def _begin(self, tile: Array, after: Any) -> None:
        check_shared("tile", tile)
        geometry.check_tile(tile.shape, self.tile_shape, self._spare)
        check_convertible(tile.dtype, self.dtype, "tiles")
        join(after).wait()

    def _write(self, window: Window, tile: Array, store: Store) -> Token:
        check_writable("the view's array", self._array.writable, (), (), self.dtype.itemsize)
        self._move(window, tile, inward=False, store=store)
        return join()

    def _move(self, window: Window, tile: Array, **options: Any) -> None:
        whole = _whole(tile, self.tile_shape)
        kind = Move if window.axis == whole.axis else Transposition
        kind(window, whole, self.tile_shape, **options).run()

    def _window_at(self, origin: Sequence[Value | None], sparse: Sparse | None = None) -> Window:
        """The tile whose first lane is at `origin`, which is None on the sparse axis."""
        array, tiling, shape = self._array, self._tiling, self.tile_shape
        byte_strides = tiling.permuted(array.strides)
        pointer, low, high = array.pointer, [], []
        for start, extent, stride, lanes in zip(
            origin, tiling.permuted(array.shape), byte_strides, shape, strict=True
        ):
            bounds: tuple[Integer, Integer] = 0, lanes
            if start is not None:
                start = minimum(maximum(start, -lanes), extent)  # so that nothing can overflow
                pointer += start * stride
                bounds = (
                    maximum(-start, 0).astype(np.int32),
                    minimum(extent - start, lanes).astype(np.int32),
                )
            low.append(bounds[0])
            high.append(bounds[1])
        expect_uniform(pointer)
        strides = [stride >> array.dtype.itemsize.bit_length() - 1 for stride in byte_strides]
        # With any strides, the last axis is the best guess. The kernel tests it when it runs.
        axis = tiling.dim_map.index(0 if array.layout == "F" else len(shape) - 1)
        if array.layout != "A":
            strides[axis] = 1
        else:
            pointer = _misaligned_like_strides(pointer, array)
        if shape[axis] == 1 or origin[axis] is None or origin[_row_axis(shape)] is None:
            axis = _row_axis(shape)
        return Window(
            pointer, array.dtype, tuple(strides), tuple(low), tuple(high), axis, sparse=sparse
        )


@dataclass(frozen=True, eq=False, repr=False)
class StridedView(View):
    """Tiles that start at every multiple of the steps. Indices and origins are per tile axis."""

    @property
    def index_space(self) -> tuple[Value, ...]:
        """How many tiles start inside the array, along each tile axis."""
        return self._tiling.index_space([integer(n, "extent") for n in self._array.shape])

    def load_at(self, origin: Any, tile: Array, **options: Any) -> Token:
        """`load` the tile whose first lane is at the element `origin`, which may be negative."""
        return self._by_element(origin).load(origin, tile, **options)

    def store_at(self, origin: Any, tile: Array, **options: Any) -> Token:
        """`store` at an element origin."""
        return self._by_element(origin).store(origin, tile, **options)

    def reduce_at(self, op: str, origin: Any, tile: Array, **options: Any) -> Token:
        """`reduce` at an element origin."""
        return self._by_element(origin).reduce(op, origin, tile, **options)

    def _by_element(self, origin: Any) -> StridedView:
        """The view in which an index is an origin."""
        ones = (1,) * len(geometry.per_axis("origin", origin, len(self.tile_shape)))
        return replace(self, _tiling=replace(self._tiling, steps=ones))

    def _window(self, index: Any, distinct: bool = False) -> Window:
        entries = geometry.per_axis("index", index, len(self.tile_shape))
        origin = []
        for entry, step in zip(entries, self._tiling.steps, strict=True):
            far = FAR // step  # outside any array, and safe to multiply
            start = coordinate(entry)
            origin.append(start if step == 1 else minimum(maximum(start, -far), far) * step)
        return self._window_at(origin)


@device_function
def strided_view(
    array: Array,
    tile: Any,
    *,
    steps: Any = None,
    dim_map: Any = None,
    padding: Scalar = 0,
    spare: int = 0,
) -> StridedView:
    """Tiles of shape `tile`, `steps` apart, on an array of 1 to 6 axes with any strides.

    Tile axis k runs along array axis `dim_map[k]`. All three are constants. Steps below the tile
    overlap, and steps above it leave gaps. With `spare`, each row of a tile array has that many
    more elements, which are left alone: the usual cure for bank conflicts down a column.
    """
    return StridedView(*view_of(array, tile, steps, dim_map, padding, spare))


@device_function
def partition_view(
    array: Array, tile: Any, *, dim_map: Any = None, padding: Scalar = 0, spare: int = 0
) -> StridedView:
    """Tiles that cover the array once: a strided view whose steps equal the tile."""
    return strided_view(array, tile, dim_map=dim_map, padding=padding, spare=spare)


def view_of(
    array: Any, tile: Any, steps: Any, dim_map: Any, padding: Any, spare: Any
) -> tuple[Array, Tiling, Value, int]:
    """The fields of a `View`, from a caller's arguments."""
    if not isinstance(array, Array):
        raise TypeError(f"array is {array!r}; pass an array")
    tiling = Tiling.of(len(array.shape), tile, steps, dim_map)
    dtype, padding = element_type(array.dtype, "the array's dtype"), known(padding)
    if not isinstance(padding, Value):
        padding = constant(scalar_of(padding, dtype, "padding"), dtype)
    elif is_float(padding.dtype) and not is_float(dtype) and not emitter().rehearsal:
        raise TypeError(
            f"padding is {padding!r}, which {dtype} may be unable to hold; pass an integer"
        )
    return array, tiling, convert(padding, dtype), geometry.spare_elements(spare)


def coordinate(entry: Any) -> Value:
    """A caller's index as an int64. One too large for that stays too large for any array."""
    if isinstance(entry, int) or getattr(entry, "dtype", None) == np.uint64:
        entry = min(entry, FAR) if isinstance(entry, int) else minimum(entry, FAR)
    return integer(entry, "index")


def _misaligned_like_strides(pointer: Pointer, array: Array) -> Pointer:
    """Make a move fault, as Numba's own indexing would, if a stride is no whole number of elements.

    A field of packed records has such a stride. Rounding it down would move the wrong bytes.
    """
    odd: Integer = 0
    for extent, stride in zip(array.shape, array.strides, strict=True):
        odd |= select(extent > 1, stride, 0)
    return pointer + (odd & ~pointer.address.astype(np.int64) & array.dtype.itemsize - 1)


def _whole(tile: Array, shape: tuple[int, ...]) -> Window:
    strides = tuple(stride // tile.dtype.itemsize for stride in tile.strides)
    zeros, axis = (0,) * len(strides), _row_axis(shape)
    return Window(tile.pointer, tile.dtype, strides, zeros, shape, axis, tile.alignment)


def _row_axis(shape: Sequence[Any]) -> int:
    """The axis along which a tile's lanes are neighbours."""
    return max((k for k, extent in enumerate(shape) if extent > 1), default=len(shape) - 1)
