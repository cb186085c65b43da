"""A window: where each lane of a tile lies in memory, and which lanes exist."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilestore.compiler.pointers import Pointer
from tilestore.compiler.values import Condition, Integer, Value, cast
from tilestore.device.tiles.rows import Row
from tilestore_reference.dtypes import PACKED_BYTES


@dataclass(frozen=True)
class Sparse:
    """An axis whose lanes lie anywhere. `locate(lane)` gives a coordinate, and if it exists."""

    axis: int
    locate: Callable[[Value], tuple[Value, Value]]


@dataclass(frozen=True)
class Window:
    """Lanes with `strides`, in elements. On each axis those from `low` up to `high` exist."""

    pointer: Pointer
    dtype: np.dtype
    strides: tuple[Integer, ...]
    low: tuple[Integer, ...]
    high: tuple[Integer, ...]
    axis: int  # the one along which lanes may be neighbours in memory
    alignment: int = 1  # the pointer is known to be a multiple of this many bytes
    sparse: Sparse | None = None
    regular: bool = False  # `is_regular` holds, so rows need no tests

    def row(self, lanes: Sequence[Value], axis: int, count: int) -> Row:
        """The `count` lanes from `lanes` on, along `axis`."""
        present: Condition = True
        offset: Any = 0
        for k, (lane, stride) in enumerate(zip(lanes, self.strides, strict=True)):
            if self.sparse and k == self.sparse.axis:
                lane, exists = self.sparse.locate(lane)
                present &= exists
            elif k != axis and not self.regular:
                present &= (lane - self.low[k]).bits < cast(
                    self.high[k] - self.low[k], lane.dtype
                ).bits
            offset += lane * stride
        pointer = self.pointer + cast(offset, np.int64) * self.dtype.itemsize
        stride = self.strides[axis]
        contiguous = count == 1 or (axis == self.axis and (self.regular or stride == 1))
        low, high = (
            (0, count)
            if self.regular
            else (self.low[axis] - lanes[axis], self.high[axis] - lanes[axis])
        )
        return Row(pointer, self.dtype, count, stride, low, high, present, contiguous, self.regular)

    def is_regular(self, shape: tuple[int, ...], count: int) -> Condition:
        """Whether every lane exists, and rows along `axis` are whole, aligned runs of `count`."""
        holds: Condition = shape[self.axis] % count == 0
        for low, high, extent in zip(self.low, self.high, shape, strict=True):
            holds &= (low <= 0) & (high >= extent)
        if count == 1:
            return holds
        width = min(count * self.dtype.itemsize, PACKED_BYTES)
        excess: Any = 0 if self.alignment >= width else self.pointer.address.astype(np.int64)
        for k, stride in enumerate(self.strides):
            if k != self.axis and (shape[k] > 1 or self.sparse):
                excess |= stride * self.dtype.itemsize
        return holds & (self.strides[self.axis] == 1) & (excess & width - 1 == 0)

    def assume_regular(self) -> Window:
        """This window, where `is_regular` is known to hold."""
        return replace(self, regular=True)
