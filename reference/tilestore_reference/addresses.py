"""The four kinds of address: pointer, bindless, tensor and differential pair."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilestore_reference import atomics, packed
from tilestore_reference.buffers import cells, elements_of
from tilestore_reference.dtypes import element_type


@dataclass(frozen=True, eq=False)
class Address:
    """Element `pointer + base` of `memory`. Its methods are the module's functions, from there."""

    memory: np.ndarray
    pointer: int = 0
    base: int = 0
    is_bindless: bool = False

    @property
    def buffer(self) -> Address:
        """The address that `base` counts from."""
        return Address(self.memory, self.pointer)

    @property
    def position(self) -> int:
        """The element of `memory` that `self[0]` is."""
        return self.pointer + self.base

    def offset(self, count: int) -> Address:
        """The address `count` elements on: a bindless one moves its base, any other its pointer."""
        if self.is_bindless:
            return replace(self, base=self.base + operator.index(count))
        return replace(self, pointer=self.pointer + operator.index(count))

    def __getitem__(self, index: int) -> np.generic:
        return cells(self.memory, self._at(index))[0]

    def __setitem__(self, index: int, value: Any) -> None:
        cells(self.memory, self._at(index))[:] = atomics.operand(value, self.memory.dtype)

    def read_packed(self, offset: int, dtype: Any, **options: Any) -> np.ndarray:
        """`read_packed`, with rows that count from this address."""
        return packed.read_packed(self.memory, offset, dtype, base=self.position, **options)

    def write_packed(self, offset: int, words: ArrayLike, dtype: Any, **options: Any) -> None:
        """`write_packed`, with rows that count from this address."""
        packed.write_packed(self.memory, offset, words, dtype, base=self.position, **options)

    def accumulate_packed(self, offset: int, words: ArrayLike, dtype: Any, **options: Any) -> None:
        """`accumulate_packed`, with rows that count from this address."""
        packed.accumulate_packed(self.memory, offset, words, dtype, base=self.position, **options)

    def atomic_add_packed(self, offset: int, words: ArrayLike, dtype: Any, **options: Any) -> None:
        """`atomic_add_packed`, with rows that count from this address."""
        packed.atomic_add_packed(self.memory, offset, words, dtype, base=self.position, **options)

    def fetch_add_packed(
        self, offset: int, words: ArrayLike, dtype: Any, **options: Any
    ) -> np.ndarray:
        """`fetch_add_packed`, with rows that count from this address."""
        return packed.fetch_add_packed(
            self.memory, offset, words, dtype, base=self.position, **options
        )

    def fetch(self, op: atomics.Op, index: int, value: Any, **options: Any) -> np.generic:
        """`atomic` on `self[index]`."""
        return atomics.atomic(self.memory, self._at(index), op, value, **options)

    def fetch_add_pair(
        self, index: int, first: Any, second: Any, **options: Any
    ) -> tuple[np.generic, np.generic]:
        """`atomic_add_pair` on `self[index]` and its neighbour."""
        return atomics.atomic_add_pair(self.memory, self._at(index), first, second, **options)

    def compare_and_swap(self, index: int, expected: Any, desired: Any) -> np.generic:
        """`compare_and_swap` on `self[index]`."""
        return atomics.compare_and_swap(self.memory, self._at(index), expected, desired)

    def _at(self, index: int) -> int:
        return self.position + operator.index(index)


@dataclass(frozen=True)
class Differential:
    """The addresses of some values and of their gradients, which move together."""

    values: Address
    gradients: Address

    def offset(self, count: int) -> Differential:
        """Both addresses, `count` elements on."""
        return Differential(self.values.offset(count), self.gradients.offset(count))


def address(array: Any, start: int = 0) -> Address:
    """Element `start` of a contiguous NumPy array, or of a DLPack tensor on the CPU."""
    if not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__"):
        array = np.from_dlpack(array)
    return Address(elements_of(array)).offset(start)


def raw_address(pointer: int, dtype: Any, within: np.ndarray) -> Address:
    """The `dtype` at the byte address `pointer`, which points into the array `within`."""
    dtype, memory, pointer = element_type(dtype), elements_of(within), operator.index(pointer)
    if pointer % dtype.itemsize:
        raise ValueError(f"pointer is {pointer:#x}; {dtype} needs a multiple of {dtype.itemsize}")
    start, skipped = divmod(pointer - memory.ctypes.data, dtype.itemsize)
    size = max(memory.nbytes - skipped, 0) // dtype.itemsize * dtype.itemsize
    return Address(memory.view(np.uint8)[skipped : skipped + size].view(dtype), start)


def bindless(buffers: Sequence[np.ndarray], handle: int, start: int = 0) -> Address:
    """Element `start` of `buffers[handle]`."""
    if not 0 <= handle < len(buffers):
        raise IndexError(f"handle is {handle}, but the table has {len(buffers)} buffers")
    return Address(elements_of(buffers[handle]), is_bindless=True).offset(start)


def differential(values: Address, gradients: Address) -> Differential:
    """Pair an address of values with the address of their gradients."""
    return Differential(values, gradients)
