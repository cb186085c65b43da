"""Shared memory beyond plain arrays: a single value, vector elements and checked access."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilestore.compiler.arrays import Array
from tilestore.compiler.control import branch, when
from tilestore.compiler.marshal import DeviceObject
from tilestore.compiler.staging import device_function
from tilestore.compiler.values import (
    Condition,
    Integer,
    Scalar,
    Value,
    constant,
    integer,
    maximum,
    minimum,
)
from tilestore.device import memory
from tilestore.device.address_kinds import address
from tilestore.device.addresses import Address
from tilestore.device.allocation import shared
from tilestore.device.arithmetic import Combiner
from tilestore.device.conversion import convert
from tilestore.device.runs import Run
from tilestore_reference import geometry
from tilestore_reference.dtypes import element_type


@dataclass(frozen=True, eq=False)
class SharedValue(DeviceObject):
    """One value for the whole block. `array`, of that one element, is a reference to it."""

    array: Array

    def load(self, **options: str) -> Value:
        """The value. The options are those of `Address.load`."""
        return address(self.array).load(0, **options)

    def store(self, value: Scalar, **options: str) -> None:
        """Set the value. Other threads may read it after a barrier."""
        address(self.array).store(0, value, **options)

    def fetch(self, op: Combiner, value: Scalar, **options: str) -> Value:
        """Combine `value` into it atomically, as `Address.fetch` does, and return what it held."""
        return address(self.array).fetch(op, 0, value, **options)


@device_function
def shared_value(dtype: Any) -> SharedValue:
    """A single value that the whole block shares. It starts undefined."""
    return SharedValue(shared(1, dtype))


@dataclass(frozen=True, eq=False)
class SharedVectors(DeviceObject):
    """Vectors of `vector_size` elements, each read and written whole, as a tuple.

    `array` is the same memory, with a row for each vector.
    """

    array: Array
    vector_size: int

    def __len__(self) -> Integer:
        return self.array.shape[0]

    def __getitem__(self, index: Integer) -> list[Value]:
        return memory.load(self._vector(index))

    def __setitem__(self, index: Integer, vector: Any) -> None:
        if not isinstance(vector, tuple) or len(vector) != self.vector_size:
            raise ValueError(
                f"the vector is {vector!r}; pass a tuple of {self.vector_size} numbers"
            )
        memory.store(self._vector(index), [convert(lane, self.array.dtype) for lane in vector])

    def slice(self, start: Integer, stop: Integer) -> SharedVectors:
        """The vectors from `start` up to `stop`, both clipped to those that exist."""
        end = maximum(minimum(integer(stop, "stop"), self.__len__()), 0)
        first = minimum(maximum(integer(start, "start"), 0), end)
        pointer, shape = self._vector(first).pointer, (end - first, self.vector_size)
        return replace(self, array=Array(pointer, self.array.dtype, shape, self.array.strides))

    def _vector(self, index: Integer) -> Run:
        first = address(self.array, integer(index, "index") * self.vector_size)
        return Run(first.pointer, first.dtype, self.vector_size, aligned=True)


@device_function
def shared_vectors(length: int, vector_size: int, dtype: Any) -> SharedVectors:
    """`length` shared vectors of `vector_size` elements, a power of two. They start undefined."""
    [length], [size] = (
        geometry.extents("length", length),
        geometry.extents("vector_size", vector_size),
    )
    if size.bit_count() != 1:
        raise ValueError(f"vector_size is {size}; round it up to a power of two")
    return SharedVectors(shared((length, size), dtype), size)


@device_function
def checked_get(array: Array | SharedVectors, index: Any) -> Any:
    """`array[index]`, or zero if that is out of range. Negative indices do not wrap."""
    inside, cells, at = _locate(array, index)
    if isinstance(cells, SharedVectors):
        zeros = [constant(0, cells.array.dtype)] * cells.vector_size
        return branch(inside, lambda: cells[at], lambda: zeros)
    return branch(inside, lambda: cells[at], partial(constant, 0, cells.dtype))


@device_function
def checked_set(array: Array | SharedVectors, index: Any, value: Any) -> None:
    """`array[index] = value`, or nothing if that is out of range."""
    inside, cells, at = _locate(array, index)
    with when(inside):
        cells[at] = value


def _locate(array: Any, index: Any) -> tuple[Condition, Address | SharedVectors, Integer]:
    """Whether `index` is in range, and something to index in its place."""
    if isinstance(array, SharedVectors):
        return _in_range(integer(index, "index"), array.__len__()), array, index
    if not isinstance(array, Array):
        raise TypeError(f"array is {array!r}; pass an array or shared vectors")
    inside: Condition = True
    pointer, entries = array.pointer, geometry.per_axis("index", index, len(array.shape))
    for entry, extent, stride in zip(entries, array.shape, array.strides, strict=True):
        position = integer(entry, "index")
        inside, pointer = _in_range(position, extent) & inside, pointer + position * stride
    return inside, Address(pointer, element_type(array.dtype), array.writable), 0


def _in_range(position: Value, extent: Integer) -> Value:
    return (position >= 0) & (position < extent)
