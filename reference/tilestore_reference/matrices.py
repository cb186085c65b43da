"""Cooperative matrices. Here a warp's matrix is an ordinary 2-D array."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilestore_reference.addresses import Address, address
from tilestore_reference.atomic_rules import check_choice
from tilestore_reference.atomics import atomic_sum, operand
from tilestore_reference.conversion import convert
from tilestore_reference.dtypes import float16, float32, float64, float_info
from tilestore_reference.layouts import linear_index, optimal_index
from tilestore_reference.matrix_rules import (
    MATRIX_TYPES,
    USES,
    WARP,
    check_operand_shapes,
    check_operand_types,
    check_placement,
    matrix_shape,
    matrix_type,
)


def lane_layout(shape: tuple[int, int], use: str = "a") -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each element that each lane holds, as two (32, n) arrays.

    So `matrix[lane_layout(matrix.shape, use)][lane]` is that lane's `elements`. A matrix is cut
    into 8x8 blocks, and the lanes take each block's 32 pairs of neighbours in reading order.
    A "b" operand is held as its transpose would be.

    >>> rows, columns = lane_layout((16, 16))
    >>> rows[5].tolist(), columns[5].tolist()
    ([1, 1, 1, 1, 9, 9, 9, 9], [2, 3, 10, 11, 2, 3, 10, 11])
    """
    check_choice("use", use, USES)
    height, width = matrix_shape(shape, float16)
    if use == "b":
        return lane_layout((width, height))[::-1]
    blocks = np.indices((height, width)).reshape(2, height // 8, 8, width // 8, 4, 2)
    rows, columns = blocks.transpose(0, 2, 4, 1, 3, 5).reshape(2, WARP, -1)
    return rows, columns


def mma(a: np.ndarray, b: np.ndarray, c: np.ndarray | None = None) -> np.ndarray:
    """`a @ b + c`, summed in float64 and rounded once to the type of `c` (float32 if None)."""
    c = _accumulator(a, b, c)
    with np.errstate(all="ignore"):
        return convert(convert(a, float64) @ convert(b, float64) + convert(c, float64), c.dtype)


def mma_error_bound(a: np.ndarray, b: np.ndarray, c: np.ndarray | None = None) -> np.ndarray:
    """How far each element of a kernel's product may be from `mma`'s, if no partial sum overflows.

    Tensor cores form products exactly but truncate as they add, in an order that varies by GPU.
    The bound is 2K units of float32's last place, plus K/8 + 1 of the accumulator's, at the size
    of `|a| @ |b| + |c|`.
    """
    c = _accumulator(a, b, c)
    depth, info = a.shape[1], float_info(c.dtype)
    size_a, size_b, size_c = (np.abs(convert(x, float64)) for x in (a, b, c))
    size = size_a @ size_b + size_c + float(info.smallest_normal)
    return (2 * depth * float(np.finfo(float32).eps) + (depth / 8 + 1) * float(info.eps)) * size


def _accumulator(a: np.ndarray, b: np.ndarray, c: np.ndarray | None) -> np.ndarray:
    c = np.zeros((len(a), b.shape[-1]), float32) if c is None else c
    check_operand_types(a.dtype, b.dtype, c.dtype)
    check_operand_shapes(a.shape, b.shape, c.shape)
    return c


@dataclass(frozen=True, eq=False)
class MatrixView:
    """A matrix in memory. Its fields describe it as stored, before any transposition."""

    source: Address | np.ndarray
    bounds: tuple[int, int] | None
    stride: int
    layout: str = "linear"
    origin: tuple[int, int] = (0, 0)
    transposed: bool = False

    @property
    def T(self) -> MatrixView:
        """The transpose, in the same memory."""
        return replace(self, transposed=not self.transposed)

    def at(self, row: int, column: int) -> MatrixView:
        """The view whose corner is this many rows and columns on. The bounds stay in place."""
        down, right = map(operator.index, (column, row) if self.transposed else (row, column))
        return replace(self, origin=(self.origin[0] + down, self.origin[1] + right))

    def load(self, shape: tuple[int, int], dtype: Any = None, *, padding: Any = 0) -> np.ndarray:
        """The matrix at the corner, as `dtype`, with `padding` outside the bounds."""
        dtype = matrix_type(self._memory.dtype if dtype is None else dtype)
        inside, cells = self._cells(matrix_shape(shape, dtype))
        matrix = np.full(shape, operand(padding, dtype))
        matrix[inside] = convert(self._memory[cells], dtype)
        return matrix

    def store(self, matrix: np.ndarray) -> None:
        """Write the elements of `matrix` that fall within the bounds."""
        inside, cells = self._cells(matrix_shape(matrix.shape, matrix_type(matrix.dtype)))
        self._memory[cells] = convert(matrix[inside], self._memory.dtype)

    def copy_from(self, source: MatrixView, shape: tuple[int, int]) -> None:
        """`store` what `source` would `load`, in this view's type if a matrix can hold it."""
        dtype = self._memory.dtype
        self.store(source.load(shape, dtype if dtype in MATRIX_TYPES else None))

    def atomic_add(
        self, matrix: np.ndarray, *, method: str = "native", space: str = "global"
    ) -> None:
        """Add those elements, one atomic each. `method` and `space` are as for `atomic`."""
        inside, cells = self._cells(matrix_shape(matrix.shape, matrix_type(matrix.dtype)))
        values = matrix[inside]
        # Elements share a cell when the stride is short, so each round takes one per cell.
        while values.size:
            _, now = np.unique(np.stack(cells), axis=1, return_index=True)
            chosen = tuple(index[now] for index in cells)
            self._memory[chosen] = atomic_sum(self._memory[chosen], values[now], method, space)
            values, cells = np.delete(values, now), tuple(np.delete(index, now) for index in cells)

    @property
    def _memory(self) -> np.ndarray:
        return self.source.memory if isinstance(self.source, Address) else self.source

    def _cells(self, shape: tuple[int, int]) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Which elements of a matrix are within the bounds, and their index into the memory."""
        rows, columns = np.indices(shape)[:: -1 if self.transposed else 1]
        rows, columns = rows + self.origin[0], columns + self.origin[1]
        inside = np.ones(shape, bool)
        if self.bounds is not None:
            height, width = self.bounds
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        if not isinstance(self.source, Address):
            return inside, (rows[inside], columns[inside])
        index_of = optimal_index if self.layout == "optimal" else linear_index
        index = self.source.position + index_of(rows[inside], columns[inside], self.stride)
        for stray in index[(index < 0) | (index >= self._memory.size)]:
            raise IndexError(
                f"element {stray} is not within the buffer's {self._memory.size} elements"
            )
        return inside, (index,)


def matrix_view(
    source: Address | np.ndarray,
    shape: tuple[int, int] | None = None,
    *,
    offset: int = 0,
    stride: int | None = None,
    order: str = "row",
    layout: str = "linear",
) -> MatrixView:
    """Describe a matrix in memory: a 2-D array alone, or an address and how rows follow from it.

    Element (r, c) is at `offset + r * stride + c`, or in "column" order `offset + c * stride + r`.
    `shape` gives the bounds and the default stride. In the "optimal" layout it is at
    `offset + optimal_index(r, c, columns)`, and "column" order means that the transpose is stored.
    """
    alone = (shape, offset, stride, order, layout) == (None, 0, None, "row", "linear")
    if isinstance(source, np.ndarray) and source.ndim == 2 and alone:
        check_placement(source.dtype, source.shape, stride, order, layout)
        return MatrixView(source, (source.shape[0], source.shape[1]), 0)
    start = (source if isinstance(source, Address) else address(source)).offset(offset)
    check_placement(start.memory.dtype, shape, stride, order, layout)
    stored: Any = shape and tuple(shape[:: -1 if order == "column" else 1])
    stride = operator.index(stored[1] if stride is None else stride)
    return MatrixView(start, stored, stride, layout, transposed=order == "column")
