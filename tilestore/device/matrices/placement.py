"""Where the elements of a stored matrix are, and which of them may be touched."""

from dataclasses import dataclass

import numpy as np

from tilestore.compiler.agreement import expect_same_in_warp
from tilestore.compiler.marshal import DeviceObject
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.values import Condition, Integer, Value, cast, maximum, minimum
from tilestore.device.addresses import Address
from tilestore.device.matrices.lanes import BLOCK, Corner
from tilestore.device.runs import Run
from tilestore_reference.layouts import OPTIMAL_TILE, optimal_index, optimal_size

type Position = tuple[Value, Value]

_PAST_ANY_MATRIX = 2**16


@dataclass(frozen=True, eq=False)
class Placement(DeviceObject):
    """A matrix that is stored row after row, seen from the element at `origin`.

    Methods name an element by two parts that add up: `lane`, which differs between threads, and
    the constant `corner`. Keeping them apart lets a matrix's accesses share one address register.
    Constant strides stay ints, so that the route is still known after passing through a function.
    """

    start: Address
    misalignment: Integer  # of `start`, in elements past a multiple of 16 bytes
    stride: Integer  # elements between rows, or the number of columns if `tiled`
    step: Integer  # elements between columns
    bounds: Position | None
    origin: Position
    tiled: bool = False
    aligned: bool = False
    known_shared: bool = False

    def pointer(self, lane: Position, corner: Corner) -> Pointer:
        """The address of an element."""
        row, column = self.origin[0] + lane[0], self.origin[1] + lane[1]
        if self.tiled:
            (down, r), (right, c) = (divmod(each, OPTIMAL_TILE) for each in corner)
            near = optimal_index(row + r, column + c, self.stride)
            far = down * optimal_size(1, self.stride) + right * OPTIMAL_TILE**2
        else:
            near = row * self.stride + column * self.step
            far = corner[0] * self.stride + corner[1] * self.step
        return self.start.offset(near).offset(far).pointer

    def expect_one_for_the_warp(self) -> None:
        """Have the simulator check that all lanes agree on the origin and the stride."""
        zero = cast(0, np.int64)
        for corner in ((0, 0), (OPTIMAL_TILE, 0)):
            expect_same_in_warp(self.pointer((zero, zero), corner))

    def run(self, lane: Position, corner: Corner, count: int) -> Run:
        """`count` elements of a row, for a `count` that `allows_runs`."""
        return Run(self.pointer(lane, corner), self.start.dtype, count, aligned=True)

    def contains(self, lane: Position, corner: Corner) -> Condition:
        """Whether an element is within the bounds."""
        if self.bounds is None:
            return True
        row, column = (
            (at.astype(np.int32) - first + constant).view(np.uint32) < count.view(np.uint32)
            for at, constant, (first, count) in zip(lane, corner, self._window, strict=True)
        )
        return row & column

    def is_regular(self, shape: tuple[int, int]) -> Condition:
        """Whether a matrix of `shape` is wholly within the bounds, and in aligned runs of 8."""
        regular = self._starts_runs(BLOCK)
        for origin, extent, bound in zip(self.origin, shape, self.bounds or (), strict=False):
            regular &= (origin >= 0) & (origin + extent <= bound)
        return regular

    def allows_runs(self, count: int, width: int) -> Condition:
        """Whether `width` columns cut into aligned runs of `count` that no bound breaks."""
        if self.bounds is None:
            return self._starts_runs(count)
        before, left = self.origin[1], self.bounds[1] - self.origin[1]
        starts_whole = (before >= 0) | _divides(count, before)
        return starts_whole & ((left >= width) | _divides(count, left)) & self._starts_runs(count)

    def _starts_runs(self, count: int) -> Condition:
        """Whether each row starts a line of neighbours at a multiple of `count` elements."""
        if self.aligned and not self.tiled:
            return True
        column = self.origin[1]
        pitch = column if self.tiled else self.stride
        return _divides(count, (self.misalignment + column) | pitch) & (self.step == 1)

    @property
    def _window(self) -> list[Position]:
        """On each axis, the first element within the bounds and how many follow, in 32 bits."""

        def clamp(distance: Value) -> Value:
            return minimum(maximum(distance, 0), _PAST_ANY_MATRIX).astype(np.int32)

        window = []
        for origin, bound in zip(self.origin, self.bounds or (), strict=True):
            first = clamp(-origin)
            window.append((first, maximum(clamp(bound - origin) - first, 0)))
        return window


def _divides(power_of_two: int, number: Integer) -> Condition:
    return number & (power_of_two - 1) == 0
