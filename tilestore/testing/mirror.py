"""A copy on the GPU of the host memory behind some arguments, laid out the same way."""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

import tilestore as ts
from tilestore_reference.dtypes import bits_type

_DEVICE_ALIGNMENT = 256


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of an array's first element, wherever the kernel runs."""

    array: np.ndarray


def arrays_in(arguments: Iterable[Any]) -> list[np.ndarray]:
    """Every array that a kernel can reach through `arguments`."""
    found = []
    for argument in arguments:
        if isinstance(argument, Pointer):
            found.append(argument.array)
        elif hasattr(argument, "buffers"):
            found += argument.buffers
        elif isinstance(argument, np.ndarray):
            found.append(argument)
        elif isinstance(argument, tuple):
            found += arrays_in(argument)
    return found


class Mirror:
    """Copies memory to the GPU, and back at the end of a `with` block, even after an error."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._regions = [_Region(*span) for span in _spans(arrays_in(arguments))]
        self._moved: list[tuple[np.ndarray, Any]] = []

    def __enter__(self) -> Mirror:
        return self

    def __exit__(self, *error: object) -> None:
        for region in self._regions:
            region.copy_back()

    def on_device(self, argument: Any) -> Any:
        """What stands for `argument` on the GPU."""
        from numba import cuda

        if isinstance(argument, Pointer):
            return np.uint64(self._address(argument.array))
        if hasattr(argument, "buffers"):
            return ts.buffer_table([self.on_device(buffer) for buffer in argument.buffers])
        if isinstance(argument, tuple) and arrays_in(argument):
            return tuple(map(self.on_device, argument))
        if not isinstance(argument, np.ndarray):
            return argument
        interface = {
            "version": 3,
            "shape": argument.shape,
            "strides": None if argument.flags.c_contiguous else argument.strides,
            "typestr": argument.dtype,  # no string names bfloat16 or the 8-bit floats
            "data": (self._address(argument), False),
        }
        array = cuda.from_cuda_array_interface(interface, owner=self._regions)
        self._moved.append((argument, array))
        return array

    def on_host(self, result: Any) -> Any:
        """The NumPy array that `result` stands for, or else a copy of it."""
        for host, device in self._moved:
            if result is device:
                return host
        if not hasattr(result, "copy_to_host"):
            return result
        return result.view(bits_type(result.dtype)).copy_to_host().view(result.dtype)

    def _address(self, array: np.ndarray) -> int:
        if array.size == 0:
            return 0
        start = array.ctypes.data
        region = next(region for region in self._regions if region.low <= start < region.high)
        return region.address + start - region.low


class _Region:
    """Host bytes from `low` to `high`, on the GPU at an address that is aligned the same way."""

    def __init__(self, low: int, high: int) -> None:
        from numba import cuda

        self.low, self.high, self._lead = low, high, low % _DEVICE_ALIGNMENT
        self._host = np.frombuffer((ctypes.c_uint8 * (high - low)).from_address(low), np.uint8)
        self._device = cuda.to_device(np.concatenate([np.zeros(self._lead, np.uint8), self._host]))
        self.address = self._device.__cuda_array_interface__["data"][0] + self._lead

    def copy_back(self) -> None:
        after = self._device.copy_to_host()[self._lead :]
        # Memory that was only read may be mapped read-only.
        np.copyto(self._host, after, where=after != self._host)


def _spans(arrays: list[np.ndarray]) -> list[tuple[int, int]]:
    """The address ranges of the arrays' allocations, with those that overlap merged."""
    spans: list[tuple[int, int]] = []
    for low, high in sorted(byte_bounds(_allocation(array)) for array in arrays if array.size):
        if spans and low < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(high, spans[-1][1]))
        else:
            spans.append((low, high))
    return spans


def _allocation(array: np.ndarray) -> np.ndarray:
    owner: Any = array
    while (owner := getattr(owner, "base", None)) is not None:
        if isinstance(owner, np.ndarray):
            array = owner
    return array
