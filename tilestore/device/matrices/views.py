"""A matrix in memory, from which a warp loads and to which it stores or adds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilestore.compiler.arrays import Array
from tilestore.compiler.control import when
from tilestore.compiler.marshal import DeviceObject
from tilestore.compiler.staging import device_function
from tilestore.compiler.values import Integer, Scalar, Value, cast, integer, select
from tilestore.compiler.warps import sync_warp
from tilestore.device import memory
from tilestore.device.address_kinds import address
from tilestore.device.addresses import Address
from tilestore.device.atomics import Atomic
from tilestore.device.conversion import convert
from tilestore.device.matrices import transfers
from tilestore.device.matrices.lanes import lane_number
from tilestore.device.matrices.matrix import Matrix, held_by_columns
from tilestore.device.matrices.placement import Placement
from tilestore_reference.dtypes import PACKED_BYTES, float16, float32
from tilestore_reference.matrix_rules import (
    MATRIX_TYPES,
    WARP,
    check_placement,
    matrix_shape,
    matrix_type,
)

_PREFETCH_BYTES = 64


@dataclass(frozen=True, eq=False, repr=False)
class MatrixView(DeviceObject):
    """A matrix in global or shared memory. Matrices move to and from its top left corner.

    All 32 lanes of a warp call its methods together, on equal views. Floats convert on the way.
    A warp sees its own stores; other warps need a barrier.
    """

    _place: Placement
    _transposed: bool

    def __repr__(self) -> str:
        return f"a matrix view of {self.dtype}"

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements in memory."""
        return self._place.start.dtype

    @property
    def T(self) -> MatrixView:
        """The transpose, in the same memory."""
        return MatrixView(self._place, not self._transposed)

    def at(self, row: Integer, column: Integer) -> MatrixView:
        """The view whose corner is this many rows and columns on. The bounds stay in place."""
        down, right = self._as_stored((integer(row, "row"), integer(column, "column")))
        top, left = self._place.origin
        return replace(self, _place=replace(self._place, origin=(top + down, left + right)))

    def load(
        self, shape: tuple[int, int], dtype: Any = None, *, use: str = "a", padding: Scalar = 0
    ) -> Matrix:
        """The matrix of `shape` as `dtype`, the memory's by default; `padding` outside the bounds.

        `use` is "a", "b" or "accumulator". Any matrix works anywhere, but one that is loaded for
        its use needs no moves between lanes later.
        """
        dtype = matrix_type(self.dtype if dtype is None else dtype)
        shape, place = self._as_stored(matrix_shape(shape, dtype)), self._place
        by_columns = held_by_columns(use) != self._transposed
        matrix = transfers.read(place, shape, dtype, by_columns, use)
        if not (isinstance(padding, int) and padding == 0):
            filler = convert(convert(padding, dtype), float32)

            def padded(element: Value, row: Value, column: Value) -> Value:
                return select(place.contains((row, column), (0, 0)), element, filler)

            matrix = matrix.map(padded, indexed=True)
        return matrix.T if self._transposed else matrix

    def store(self, matrix: Matrix) -> None:
        """Write the elements of `matrix` that fall within the bounds."""
        self._write(matrix)

    def atomic_add(self, matrix: Matrix, **options: str) -> None:
        """Add the elements within the bounds, each atomically. Options are `Address.atomic`'s."""
        self._write(matrix, Atomic("add", self.dtype, **options).apply)

    def copy_from(self, source: MatrixView, shape: tuple[int, int]) -> None:
        """`store` what `source` would `load`, in this view's type if a matrix can hold it.

        Between regular views of one 16-bit type it moves whole cache lines and nothing passes
        between lanes, so the cheapest way to or from global memory is through a shared view.
        """
        if not isinstance(source, MatrixView):
            raise TypeError(f"source is {source!r}; pass a view from matrix_view")
        dtype = matrix_type(self.dtype if self.dtype in MATRIX_TYPES else source.dtype)
        shape = matrix_shape(shape, dtype)

        def through_a_matrix() -> None:
            self.store(source.load(shape, dtype, use="b" if source._transposed else "a"))

        if source._transposed != self._transposed:
            return through_a_matrix()
        transfers.copy(source._place, self._place, self._as_stored(shape), through_a_matrix)

    def prefetch(self, shape: tuple[int, int]) -> None:
        """Start bringing a matrix of `shape` from global memory into the L2 cache, and go on."""
        rows, columns = self._as_stored(matrix_shape(shape, float16))
        step = 16 if self._place.tiled else _PREFETCH_BYTES // self.dtype.itemsize
        per_row = -(-columns // step)
        for first in range(0, rows * per_row, WARP):
            row, piece = divmod(lane_number() + first, per_row)
            position = row, piece * step
            pointer = self._place.pointer(position, (0, 0))
            wanted = (row < rows) & pointer.is_in("global") & self._place.contains(position, (0, 0))
            with when(wanted):
                memory.prefetch(pointer)

    def _write(self, matrix: Matrix, *sink: transfers.Sink) -> None:
        if not isinstance(matrix, Matrix):
            raise TypeError(f"matrix is {matrix!r}; make one with load, fill_matrix or mma")
        self._place.start._check_writable()
        # Which lane touches which element varies by route, so the lanes' accesses need ordering.
        sync_warp()
        transfers.write(self._place, matrix.T if self._transposed else matrix, *sink)
        sync_warp()

    def _as_stored(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return pair[::-1] if self._transposed else pair


@device_function
def matrix_view(
    source: Address | Array,
    shape: tuple[Integer, Integer] | None = None,
    *,
    offset: Integer = 0,
    stride: Integer | None = None,
    order: str = "row",
    layout: str = "linear",
    aligned: bool = False,
) -> MatrixView:
    """Describe a matrix in memory: a 2-D array alone, or an address and how rows follow from it.

    An array alone may have any strides, and its shape is the bounds. Otherwise `source` is an
    address or a contiguous array, and these options, which may vary at run time, say the rest:
    - Element (r, c) is at `offset + r * stride + c`. With `order="column"` it is at
      `offset + c * stride + r`. A stride of 0 repeats one row or column.
    - `shape` gives the bounds and the default stride. With no shape, nothing is checked.
    - `layout="optimal"` puts it at `offset + optimal_index(r, c, columns)`, and "column" order
      then means that the transpose is stored.

    `aligned=True` promises that every row of every matrix moved is contiguous and starts at a
    multiple of 16 bytes, and saves the test.
    """
    if not isinstance(source, Address | Array):
        raise TypeError(
            f"source is {source!r}; pass an array or an address, such as a differential pair's "
            "values or gradients"
        )
    if isinstance(source, Array) and source.space == "local":
        raise ValueError("source is a local array, which a warp cannot share; use a shared one")
    if not isinstance(aligned, bool):
        raise TypeError(f"aligned is {aligned!r}, but must be the constant True or False")
    # NVVM forgets a shared array's alignment, and would keep every route's code in the kernel.
    known_aligned = isinstance(source, Array) and source.alignment >= PACKED_BYTES
    known_shared = isinstance(source, Array) and source.space == "shared"
    step: Integer = 1
    alone = shape is None and stride is None and isinstance(offset, int) and offset == 0
    alone = alone and (order, layout) == ("row", "linear")
    if isinstance(source, Array) and len(source.shape) == 2 and alone:
        shape = source.shape[0], source.shape[1]
        order = "column" if source.layout == "F" else "row"
        if source.layout == "A":
            stride, step = (each // source.dtype.itemsize for each in source.strides)
        source = Address(source.pointer, source.dtype, source.writable)
    start = (source if isinstance(source, Address) else address(source)).offset(offset)
    check_placement(start.dtype, shape, stride, order, layout)
    bounds: Any = shape and tuple(integer(extent, "an extent of shape") for extent in shape)
    bounds = bounds and bounds[:: -1 if order == "column" else 1]
    zero = cast(0, np.int64)
    place = Placement(
        Address(start.pointer, start.dtype, start.writable),
        _keep_constant(offset, "offset") if known_aligned else start.misalignment(),
        bounds[1] if stride is None else _keep_constant(stride, "stride"),
        step,
        bounds,
        (zero, zero),
        layout == "optimal",
        aligned,
        known_shared,
    )
    return MatrixView(place, order == "column")


def _keep_constant(number: Any, name: str) -> Integer:
    return number if isinstance(number, int) else integer(number, name)
