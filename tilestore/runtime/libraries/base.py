"""What the runtime needs from an array library, and the libraries that live on the host."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from tilestore.runtime.lengths import Shape
from tilestore.runtime.plan import dense_strides

HOST = -1


class Layout(NamedTuple):
    """All that a plan may depend on. Libraries give it as a plain tuple, which is quicker."""

    library: Library
    device: int | None  # an ordinal, HOST, or None for what can be on any device
    dtype: Any  # in the library's own spelling
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    misalignment: int
    writable: bool

    def reshaped(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
        """The same in all else. It is much quicker than `_replace`."""
        library, device, dtype, _, _, misalignment, writable = self
        return Layout(library, device, dtype, shape, strides, misalignment, writable)


type View = tuple[Any, Any]  # an array's address and its Layout

# Given an array of the library, a shape and a stream, returns a new array's address and itself.
type Allocator = Callable[[Any, Shape, int], tuple[int, Any]]


class Pool(NamedTuple):
    """Scratch memory in the order of a stream, which both functions take last."""

    take: Callable[[int, int], int]  # so many bytes, and return their address
    give_back: Callable[[int, int], None]
    exhausted: type[Exception]


class Library:
    """How to look into one library's arrays and make more of them."""

    # Whether memory that is freed on the library's current stream is safe until that catches up.
    frees_in_stream_order = False

    def view(self, array: Any) -> View:
        """Describe `array` without copying it."""
        raise NotImplementedError

    def shortcut(self, operation: Any, first: Any) -> Callable[..., Any] | None:
        """A quicker `operation.run`, if this library has one for calls that begin with `first`."""

    def to_numpy(self, array: Any) -> Any:
        """A host array as a NumPy array on the same memory."""
        return array

    def from_numpy(self, result: np.ndarray, like: Any) -> Any:
        """A result computed on the host, as this library's array."""
        return result

    def stream(self, array: Any, device: int) -> int:
        """The stream in which the library orders its work on `array`."""
        return 0

    def using(self, stream: int, device: int) -> AbstractContextManager[Any]:
        """A context in which new arrays belong to `stream`."""
        return nullcontext()

    def allocator(self, device: int, dtype: np.dtype) -> Allocator:
        """A maker of contiguous arrays, called with `device` current. `dtype` may be deferred."""
        raise NotImplementedError

    def pool(self, device: int) -> Pool | None:
        """The library's own, if scratch should come from there. It must be safe in a graph."""

    def publish(self, result: Any, stream: int) -> Any:
        """What to return for an array from `allocator` that work in `stream` is filling."""
        return result

    def mark_changed(self, arrays: tuple[Any, ...]) -> None:
        """Tell the library that these were changed in place."""


class Absent(Library):
    """An optional array that was not given."""

    def view(self, array: None) -> View:
        return 0, None


class NumPy(Library):
    """NumPy arrays, and whatever converts to one."""

    def view(self, array: Any) -> View:
        return 0, (self, HOST)


class Literal(Library):
    """Lists and scalars, which go wherever the arrays are. They have no address yet."""

    def view(self, array: Any) -> View:
        return None, (self, None)


def layout_of(
    library: Library,
    device: int | None,
    address: int,
    dtype: np.dtype,
    shape: tuple[int, ...],
    byte_strides: tuple[int, ...] | None,
    writable: bool,
) -> Layout:
    """The layout of an array whose strides count bytes, or are None if it is contiguous."""
    steps = [s if n > 1 else 0 for n, s in zip(shape, byte_strides or (), strict=False)]
    if 0 not in shape and any(step % dtype.itemsize for step in (address, *steps)):
        raise ValueError(
            f"an array of {dtype} is at address {address:#x} with byte strides {byte_strides}; "
            f"kernels need multiples of {dtype.itemsize}, so pass a contiguous copy"
        )
    strides = tuple(step // dtype.itemsize for step in steps) or dense_strides(shape)
    return Layout(library, device, dtype, tuple(shape), strides, address % 16, writable)
