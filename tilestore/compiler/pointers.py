"""Untyped pointers, and plain loads and stores through them.

A pointer stays an LLVM pointer and moves by GEP, so that NVVM can tell which memory it is in and
emit `ld.global` or `ld.shared` in place of a generic access.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from tilestore.compiler.emitter import builder, call_intrinsic
from tilestore.compiler.values import Integer, Value, boolean, cast, llvm_type

BYTE = ir.IntType(8)
SPACES = {"generic": 0, "global": 1, "shared": 3}


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of a byte in global, shared or local memory."""

    llvm: ir.Value

    @classmethod
    def to(cls, llvm: ir.Value) -> Pointer:
        """An LLVM pointer of any type and address space as a generic byte pointer."""
        as_bytes = builder().bitcast(llvm, BYTE.as_pointer(llvm.type.addrspace))
        return cls(as_bytes).in_space("generic")

    @classmethod
    def to_global(cls, address: Value) -> Pointer:
        """The global memory at an integer address."""
        return cls.to(builder().inttoptr(address.llvm, BYTE.as_pointer(SPACES["global"])))

    def __add__(self, byte_count: Integer) -> Pointer:
        return Pointer(builder().gep(self.llvm, [cast(byte_count, np.int64).llvm]))

    @property
    def address(self) -> Value:
        """The address as a uint64."""
        return Value(builder().ptrtoint(self.llvm, ir.IntType(64)), np.dtype(np.uint64))

    def is_in(self, space: str) -> Value:
        """Whether this is "global" or "shared" memory. It folds when NVVM can tell."""
        return Value(
            call_intrinsic(f"llvm.nvvm.isspacep.{space}", ir.IntType(1), self.llvm), boolean
        )

    def in_space(self, space: str) -> Pointer:
        """This pointer as an operand for an instruction that names its state space."""
        if self.llvm.type.addrspace == SPACES[space]:
            return self
        return Pointer(builder().addrspacecast(self.llvm, BYTE.as_pointer(SPACES[space])))

    def load(self, dtype: np.dtype, count: int = 1) -> list[Value]:
        """Read `count` neighbours in one instruction; the address is a multiple of their size."""
        emit = builder()
        vector = emit.load(self._typed(dtype, count), align=count * dtype.itemsize)
        if count == 1:
            return [Value(vector, dtype)]
        return [Value(emit.extract_element(vector, _lane(i)), dtype) for i in range(count)]

    def store(self, values: Sequence[Value]) -> None:
        """Write neighbours in one instruction; the address is a multiple of their size."""
        emit, dtype, count = builder(), values[0].dtype, len(values)
        target = self._typed(dtype, count)
        vector = values[0].llvm
        if count > 1:
            vector = ir.Constant(ir.VectorType(llvm_type(dtype), count), ir.Undefined)
            for i, value in enumerate(values):
                vector = emit.insert_element(vector, value.llvm, _lane(i))
        emit.store(vector, target, align=count * dtype.itemsize)

    def _typed(self, dtype: np.dtype, count: int) -> ir.Value:
        pointee = llvm_type(dtype) if count == 1 else ir.VectorType(llvm_type(dtype), count)
        return builder().bitcast(self.llvm, pointee.as_pointer(self.llvm.type.addrspace))


def _lane(index: int) -> ir.Constant:
    return ir.Constant(ir.IntType(32), index)
