"""Numba arrays as staged code sees them, and arrays whose shape is part of their type."""

import itertools
import math
import operator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.datamodel.models import ArrayModel
from numba.cuda.extending import lower_cast, register_model
from numba.cuda.typing import templates

from tilestore.compiler.emitter import builder, emitter
from tilestore.compiler.numba_types import numba_type, numpy_dtype
from tilestore.compiler.pointers import BYTE, SPACES, Pointer
from tilestore.compiler.values import Integer, Value, cast


class FixedArray(types.Array):
    """An ordinary C-contiguous array to Numba; staged code also learns its shape and memory."""

    def __init__(self, dtype: Any, shape: tuple[int, ...], space: str, alignment: int) -> None:
        self.fixed_shape, self.space, self.alignment = shape, space, alignment
        super().__init__(dtype, len(shape), "C", name=f"{space} array({dtype}, {shape})")

    @property
    def key(self) -> tuple[Any, ...]:
        return (*super().key, self.fixed_shape, self.space, self.alignment)

    def unify(self, context: Any, other: Any) -> Any:
        """A variable that holds either of two arrays keeps their shape, if they have the same."""
        if isinstance(other, FixedArray) and self.key[:-1] == other.key[:-1]:
            return self if self.alignment < other.alignment else other
        return super().unify(context, other)


register_model(FixedArray)(ArrayModel)


@lower_cast(FixedArray, types.Array)
def _forget_shape(context: Any, builder: Any, source: Any, target: Any, array: Any) -> Any:
    return array


@templates.infer_global(operator.getitem)
class _KeepShape(templates.AbstractTemplate):
    """`stages[i]` has a fixed shape too, so that it can be a tile. Numba lowers it as usual."""

    metadata: ClassVar = {"target": "cuda"}  # which puts it ahead of Numba's own rule

    def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        array, index = args
        if (
            not (isinstance(array, FixedArray) and isinstance(index, types.Integer))
            or array.ndim < 2
        ):
            return None
        shape = array.fixed_shape[1:]
        alignment = math.gcd(array.alignment, math.prod(shape) * numpy_dtype(array.dtype).itemsize)
        part = FixedArray(array.dtype, shape, array.space, alignment)
        return part(array, types.intp if index.signed else types.uintp)


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    """A kernel's array. Extents and byte strides are ints where its type fixes them."""

    pointer: Pointer
    dtype: np.dtype
    shape: tuple[Integer, ...]
    strides: tuple[Integer, ...]
    layout: str = "C"  # "C", "F", or "A" for any strides
    writable: bool = True
    space: str | None = None  # "shared" or "local", if the shape is fixed
    alignment: int = 1  # the address is known to be a multiple of this many bytes

    @classmethod
    def fixed(
        cls, pointer: Pointer, dtype: np.dtype, shape: tuple[int, ...], space: str, alignment: int
    ) -> Array:
        """A C-contiguous array of a constant shape over existing memory."""
        strides = tuple(dtype.itemsize * math.prod(shape[k + 1 :]) for k in range(len(shape)))
        return cls(pointer, dtype, shape, strides, space=space, alignment=alignment)

    @classmethod
    def from_numba(cls, array_type: Any, llvm: ir.Value) -> Array:
        """Take Numba's array structure apart."""
        context, emit = emitter().context, builder()
        parts = context.make_array(array_type)(context, emit, llvm)
        pointer, dtype = Pointer.to(parts.data), numpy_dtype(array_type.dtype)
        if isinstance(array_type, FixedArray):
            known = array_type.fixed_shape, array_type.space, array_type.alignment
            return cls.fixed(pointer, dtype, *known)
        shape, strides = (
            tuple(Value(each, np.dtype(np.int64)) for each in cgutils.unpack_tuple(emit, field))
            for field in (parts.shape, parts.strides)
        )
        return cls(pointer, dtype, shape, strides, array_type.layout, array_type.mutable)

    def to_numba(self) -> tuple[Any, ir.Value]:
        """Numba's type and structure for this array."""
        context, emit, element = emitter().context, builder(), numba_type(self.dtype)
        if self.space is None:
            array_type = types.Array(element, len(self.shape), self.layout, not self.writable)
        else:
            array_type = FixedArray(element, self.shape, self.space, self.alignment)  # type: ignore[arg-type]
        parts = context.make_array(array_type)(context, emit)
        context.populate_array(
            parts,
            data=emit.bitcast(self.pointer.llvm, parts.data.type),
            shape=[cast(extent, np.int64).llvm for extent in self.shape],
            strides=[cast(stride, np.int64).llvm for stride in self.strides],
            itemsize=cast(self.dtype.itemsize, np.int64).llvm,
            meminfo=None,
        )
        return array_type, parts._getvalue()

    @property
    def byte_count(self) -> Any:
        """The size of all the elements: an int if the shape is fixed."""
        return math.prod(self.shape, start=self.dtype.itemsize)

    def __repr__(self) -> str:
        return f"a {len(self.shape)}-D {self.dtype} array"


_allocations = itertools.count()


def allocate(space: str, byte_count: int, alignment: int) -> Pointer:
    """New "shared" or "local" memory, distinct for each place in a kernel that asks."""
    block = ir.ArrayType(BYTE, byte_count)
    if space == "local":
        memory = cgutils.alloca_once(builder(), block)
    else:
        name = f"tilestore_shared_{next(_allocations)}"
        memory = ir.GlobalVariable(builder().module, block, name, SPACES["shared"])
        memory.initializer = ir.Constant(block, ir.Undefined)
    memory.align = alignment
    return Pointer.to(memory)


def renamed(pointer: Pointer, remark: str) -> Pointer:
    """A copy of a shared pointer that NVVM cannot see through. `$0` in `remark` is its register."""
    shared = pointer.in_space("shared").llvm
    signature = ir.FunctionType(shared.type, [shared.type])
    text = f"mov.b64 $0, $1; // {remark}"
    copy = builder().asm(signature, text, "=l,l,~{memory}", [shared], side_effect=True)
    return Pointer.to(copy)
