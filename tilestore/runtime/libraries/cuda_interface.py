"""Arrays with the CUDA Array Interface: Numba's, CuPy's and others'."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tilestore.runtime import driver
from tilestore.runtime.lengths import Shape
from tilestore.runtime.libraries.base import Allocator, Library, View, layout_of
from tilestore_reference.dtypes import element_type


class Numba(Library):
    """Numba's device arrays. Arrays of unknown libraries get Numba's as their results."""

    def view(self, array: Any) -> View:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ValueError("an array has a mask, which kernels would ignore; fill it first")
        address, read_only = interface["data"]
        dtype = getattr(array, "dtype", None)  # the interface cannot spell bfloat16 or float8
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        device = driver.device_of(address) if address else None
        shape, strides = interface["shape"], interface.get("strides")
        if hasattr(array, "__cuda_ndarray__"):
            strides = array.strides  # Numba's interface calls a broadcast array contiguous
        return address, layout_of(self, device, address, dtype, shape, strides, not read_only)

    def stream(self, array: Any, device: int) -> int:
        stream = array.__cuda_array_interface__.get("stream")
        return 0 if stream in (None, 1) else stream

    def allocator(self, device: int, dtype: np.dtype) -> Allocator:
        from numba import cuda

        dtype = element_type(dtype)

        def allocate(like: Any, shape: Shape, stream: int) -> tuple[int, Any]:
            if stream and stream == self.stream(like, device) and hasattr(like, "stream"):
                bound = like.stream  # the object itself, so that the result keeps the stream alive
            else:
                bound = cuda.external_stream(stream) if stream else 0
            array = cuda.device_array(shape, dtype, stream=bound)
            return array.__cuda_array_interface__["data"][0], array

        return allocate


class CuPy(Numba):
    """CuPy's arrays."""

    frees_in_stream_order = True

    def stream(self, array: Any, device: int) -> int:
        import cupy

        return cupy.cuda.get_current_stream(device).ptr

    def using(self, stream: int, device: int) -> AbstractContextManager[Any]:
        import cupy

        return cupy.cuda.Stream.from_external(_Handle(stream))

    def allocator(self, device: int, dtype: np.dtype) -> Allocator:
        import cupy

        dtype = element_type(dtype)

        def allocate(like: Any, shape: Shape, stream: int) -> tuple[int, Any]:
            array = cupy.empty(shape, dtype)
            return array.data.ptr, array

        return allocate


class _Handle(int):
    """A raw stream that speaks the CUDA stream protocol."""

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)
