"""The ways to make an address: from an array, a raw pointer, a bindless handle or a pair."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tilestore.compiler.arrays import Array
from tilestore.compiler.inline_ptx import ptx
from tilestore.compiler.marshal import DeviceObject
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.staging import device_function
from tilestore.compiler.values import Integer, Value, integer, select
from tilestore.device.addresses import Address
from tilestore_reference.dtypes import element_type


@device_function
def address(array: Array, start: Integer = 0) -> Address:
    """The address of element `start`, counted row by row, of a C-contiguous array.

    The array may be in global, shared or local memory, or be a PyTorch, CuPy or other DLPack tensor
    that was passed to the kernel.
    """
    if not isinstance(array, Array):
        raise TypeError(f"array is {array!r}; pass an array, or use raw_address for a pointer")
    if array.layout == "F" and len(array.shape) > 1:
        raise ValueError(f"{array} is in Fortran order, but an address needs C order; pass its .T")
    if array.layout == "A":
        raise ValueError(
            f"{array} is not contiguous as far as Numba can tell, which an address needs; pass a "
            "contiguous array, and slice it as x[i] or x[i:j], or give address a start"
        )
    dtype = element_type(array.dtype, "the array's dtype")
    return Address(array.pointer, dtype, array.writable).offset(start)


@device_function
def raw_address(pointer: Integer | Pointer, dtype: Any) -> Address:
    """The address of the `dtype` at a device pointer into global memory, given as an integer."""
    if isinstance(pointer, Value) and pointer.dtype.itemsize < 8:
        raise TypeError(
            f"pointer is {pointer}, but an address has 64 bits; pass an int64 or uint64"
        )
    if not isinstance(pointer, Pointer):
        pointer = _global_pointer(integer(pointer, "pointer", np.uint64))
    return Address(pointer, element_type(dtype))


@dataclass(frozen=True, eq=False, repr=False)
class BindlessAddress(Address):
    """An address that remembers its index in the buffer that a handle chose."""

    writable: bool = field()
    _index: Value

    @property
    def base(self) -> Value:
        """This position's index in `buffer`."""
        return self._index

    def offset(self, count: Integer) -> Self:
        """The address `count` elements on. `buffer` stays and `base` moves."""
        return replace(super().offset(count), _index=self._index + integer(count, "offset"))


@device_function
def bindless(table: Array, handle: Integer, start: Integer = 0) -> BindlessAddress:
    """The address of element `start` of buffer number `handle` in a `tilestore.buffer_table`.

    An invalid handle gives a null address, so using it faults instead of reaching other data.
    """
    fields = table.dtype.names if isinstance(table, Array) else None
    if fields is None or fields[1:] != ("size",):
        raise TypeError(f"table is {table!r}; make it on the host with tilestore.buffer_table")
    handle = integer(handle, "handle")
    [first] = (table.pointer + handle * table.strides[0]).load(np.dtype(np.uint64))
    first = select((handle >= 0) & (handle < table.shape[0]), first, 0)
    dtype = element_type(fields[0])
    return BindlessAddress(_global_pointer(first), dtype, True, integer(0, "base")).offset(start)


@dataclass(frozen=True, eq=False)
class Differential(DeviceObject):
    """The addresses of some `values` and of their `gradients`, which move together."""

    values: Address
    gradients: Address

    def offset(self, count: Integer) -> Differential:
        """Both addresses, `count` elements on."""
        return Differential(self.values.offset(count), self.gradients.offset(count))


@device_function
def differential(values: Address | Array, gradients: Address | Array) -> Differential:
    """Pair two addresses, or two arrays from their first elements. Their types may differ."""
    return Differential(*(x if isinstance(x, Address) else address(x) for x in (values, gradients)))


def _global_pointer(address: Value) -> Pointer:
    # CUDA 13.0's optimiser never finishes if it can see that a pointer is "loaded, or else null"
    # and the kernel then chooses among offsets of it. The mov hides that, and costs no instruction.
    return Pointer.to_global(ptx("mov.b64", address.dtype, address))
