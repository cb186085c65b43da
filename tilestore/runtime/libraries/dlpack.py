"""JAX's arrays, and those of any other library with DLPack and an array namespace."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestore.runtime.lengths import Shape
from tilestore.runtime.libraries.base import HOST, Allocator, Layout, Library, View
from tilestore.runtime.plan import dense_strides
from tilestore_reference.dtypes import element_type

_CUDA_DEVICE_TYPES = (2, 13)  # device and managed memory
_DEFAULT_STREAM = 1  # as DLPack spells it
_TYPE_CODES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_TYPE_CODES |= {10: "float8_e4m3fn", 12: "float8_e5m2"}


class DLTensor(ctypes.Structure):
    """An array's description, with which an unversioned capsule begins."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


# The address in a capsule of some name.
opened = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Borrowed(int):
    """An array's address. It holds a capsule, unconsumed, which keeps that memory alive."""

    capsule: Any
    tensor: DLTensor

    @classmethod
    def of(cls, array: Any, stream: int) -> _Borrowed:
        """Borrow `array`, ready for work in `stream`."""
        capsule = array.__dlpack__(stream=stream or _DEFAULT_STREAM)
        tensor = DLTensor.from_address(opened(capsule, b"dltensor"))
        address = cls(tensor.data + tensor.byte_offset)
        address.capsule, address.tensor = capsule, tensor
        return address


class DLPack(Library):
    """Arrays that have no stream of their own, and so are taken as ready for the default one."""

    def view(self, array: Any) -> View:
        if not hasattr(array, "__dlpack_device__"):
            raise TypeError(
                f"a {type(array).__name__} has no memory to work on, as under jax.jit or jax.grad; "
                "make this call outside the traced function"
            )
        if array.__dlpack_device__()[0] not in _CUDA_DEVICE_TYPES:
            return 0, (self, HOST)
        address = _Borrowed.of(array, 0)
        tensor = address.tensor
        name = _TYPE_CODES.get(tensor.code, f"DLPack type {tensor.code}").format(tensor.bits)
        shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
        strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else dense_strides(shape)
        # JAX cannot mark a capsule read-only. Its arrays are known by their functional updates.
        writable = not hasattr(array, "at")
        dtype = element_type(name, "an array's dtype")
        return address, Layout(self, tensor.device, dtype, shape, strides, address % 16, writable)

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)

    def from_numpy(self, result: np.ndarray, like: Any) -> Any:
        if not hasattr(like, "__array_namespace__"):
            return result
        return _of_type(
            like.__array_namespace__().asarray(result, device=like.device), result.dtype
        )

    def allocator(self, device: int, dtype: np.dtype) -> Allocator:
        def allocate(like: Any, shape: Shape, stream: int) -> tuple[int, Any]:
            if not hasattr(like, "__array_namespace__"):
                raise TypeError(f"a {type(like).__name__} has no array namespace; pass out=")
            namespace = like.__array_namespace__()
            array = namespace.empty(shape, dtype=getattr(namespace, str(dtype)), device=like.device)
            return _Borrowed.of(_of_type(array, dtype), stream), array

        return allocate

    def publish(self, result: Any, stream: int) -> Any:
        return result.__array_namespace__().from_dlpack(_Pending(result, stream))


@dataclass
class _Pending:
    """An array that `stream` is still filling. Importing it makes its library wait for that."""

    array: Any
    stream: int

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        from tilestore.runtime import driver

        driver.order(self.stream, stream or 0)
        return self.array.__dlpack__(stream=stream, **options)


def _of_type(array: Any, dtype: np.dtype) -> Any:
    """Refuse a result that its library narrowed, as JAX does unless told to keep 64 bits."""
    if not str(array.dtype).endswith(str(dtype)):
        raise TypeError(
            f"the result is {dtype}, but its library made {array.dtype}; enable its 64-bit types"
        )
    return array
