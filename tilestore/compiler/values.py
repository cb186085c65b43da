"""Run-time scalars, as staged code sees them: operating on one emits an instruction.

Unlike Numba's, these operations never widen by themselves: int32 * int32 is int32, and a Python
number takes the type of the other operand.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tilestore.compiler.emitter import builder
from tilestore_reference.dtypes import bits_type, float32, float64, is_float

boolean = np.dtype(np.bool_)
_NATIVE_FLOATS: dict[np.dtype, ir.Type] = {float32: ir.FloatType(), float64: ir.DoubleType()}


def llvm_type(dtype: np.dtype) -> ir.Type:
    """How a register holds `dtype`. Floats of 16 and 8 bits travel as integers."""
    if dtype in _NATIVE_FLOATS:
        return _NATIVE_FLOATS[dtype]
    return ir.IntType(1 if dtype == boolean else 8 * dtype.itemsize)


def _operator(**instructions: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    """An operator and its reflection, given the instruction for each NumPy kind."""

    def apply(left: Scalar, right: Scalar) -> Any:
        if not isinstance(right, Scalar):
            return NotImplemented  # a packed value or a matrix has its own reflected operator
        a, b = _alike(left, right)
        emit = getattr(builder(), _by_kind(a.dtype, instructions))
        return Value(emit(a.llvm, b.llvm), a.dtype)

    return apply, lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Callable[..., Any]:
    ordering = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    instructions = {"i": "icmp_signed", "u": "icmp_unsigned", "b": "icmp_unsigned", "f": ordering}

    def compare(left: Scalar, right: Scalar) -> Value:
        a, b = _alike(left, right)
        emit = getattr(builder(), _by_kind(a.dtype, instructions))
        return Value(emit(symbol, a.llvm, b.llvm), boolean)

    return compare


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A scalar that is known only when the kernel runs."""

    llvm: ir.Value
    dtype: np.dtype

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to our operators

    __add__, __radd__ = _operator(i="add", u="add", f="fadd")
    __sub__, __rsub__ = _operator(i="sub", u="sub", f="fsub")
    __mul__, __rmul__ = _operator(i="mul", u="mul", f="fmul")
    __truediv__, __rtruediv__ = _operator(f="fdiv")
    __and__, __rand__ = _operator(i="and_", u="and_", b="and_")
    __or__, __ror__ = _operator(i="or_", u="or_", b="or_")
    __xor__, __rxor__ = _operator(i="xor", u="xor", b="xor")
    __lshift__, __rlshift__ = _operator(i="shl", u="shl")
    __rshift__, __rrshift__ = _operator(i="ashr", u="lshr")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")

    def __divmod__(self, divisor: Integer) -> tuple[Value, Value]:
        """Floored, as in Python. The divisor must be positive."""
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            return self >> divisor.bit_length() - 1, self & divisor - 1
        quotient, remainder = _quotient(self, divisor), _remainder(self, divisor)
        overshot = remainder < 0
        return select(overshot, quotient - 1, quotient), select(
            overshot, remainder + divisor, remainder
        )

    def __floordiv__(self, divisor: Integer) -> Value:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: Integer) -> Value:
        return divmod(self, divisor)[1]

    def __rfloordiv__(self, dividend: int) -> Value:
        return constant(dividend, self.dtype) // self

    def __rmod__(self, dividend: int) -> Value:
        return constant(dividend, self.dtype) % self

    def __neg__(self) -> Value:
        return -0.0 - self if is_float(self.dtype) else 0 - self

    def __invert__(self) -> Value:
        return Value(builder().not_(self.llvm), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has no truth while compiling; use when, branch or select")

    def __repr__(self) -> str:
        return f"a run-time {self.dtype}"

    def astype(self, dtype: DTypeLike) -> Value:
        """A C cast among integers, bool, float32 and float64."""
        source, target = self.dtype, np.dtype(dtype)
        if source == target:
            return self
        if target == boolean:
            return self != 0
        if is_float(source):
            resize = "fpext" if target.itemsize > source.itemsize else "fptrunc"
            instruction = _by_kind(target, {"i": "fptosi", "u": "fptoui", "f": resize})
        elif is_float(target):
            instruction = "sitofp" if source.kind == "i" else "uitofp"
        elif target.itemsize < source.itemsize:
            instruction = "trunc"
        else:
            instruction = "sext" if source.kind == "i" else "zext"
        for each in (source, target):
            _by_kind(each, dict.fromkeys("biuf", ""))
        return Value(getattr(builder(), instruction)(self.llvm, llvm_type(target)), target)

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits as another type of the same size."""
        target = np.dtype(dtype)
        if target.itemsize != self.dtype.itemsize:
            raise TypeError(
                f"cannot view {self.dtype} as {target}: their sizes must be equal; "
                f"cast with np.{bits_type(target)} first"
            )
        if boolean in (self.dtype, target):
            return self.astype(target)
        return Value(builder().bitcast(self.llvm, llvm_type(target)), target)

    @property
    def bits(self) -> Value:
        """The same bits as an unsigned integer."""
        return self.view(bits_type(self.dtype))


Scalar = Value | int | float | np.generic
type Integer = Value | int
type Condition = Value | bool

_quotient, _ = _operator(i="sdiv", u="udiv")
_remainder, _ = _operator(i="srem", u="urem")


def _by_kind(dtype: np.dtype, choices: dict[str, str]) -> str:
    if dtype.kind not in choices or (is_float(dtype) and dtype not in _NATIVE_FLOATS):
        raise TypeError(f"this operation does not exist for {dtype}; convert the value first")
    return choices[dtype.kind]


def _alike(left: Scalar, right: Scalar) -> tuple[Value, Value]:
    """Both operands in one type: the wider, if they are both integers or both floats."""
    dtypes = [x.dtype for x in (left, right) if isinstance(x, Value | np.generic)]
    dtype = np.result_type(*(dtypes or (left, right)))
    mixed = any(is_float(each) != is_float(dtype) for each in dtypes)
    if mixed or (not is_float(dtype) and any(isinstance(x, float) for x in (left, right))):
        raise TypeError(f"cannot combine {left!r} with {right!r}; cast one with astype")
    return cast(left, dtype), cast(right, dtype)


def constant(number: Any, dtype: DTypeLike) -> Value:
    """A Python or NumPy number as a Value. Integers wrap, as a run-time cast does."""
    dtype = np.dtype(dtype)
    if dtype == boolean:
        pattern = int(bool(number))
    elif is_float(dtype):
        pattern = int(np.asarray(number, dtype).view(bits_type(dtype)))
    else:
        pattern = int(number) % 256**dtype.itemsize
    if dtype in _NATIVE_FLOATS:
        return constant(pattern, bits_type(dtype)).view(dtype)
    return Value(ir.Constant(llvm_type(dtype), pattern), dtype)


def cast(scalar: Scalar, dtype: DTypeLike) -> Value:
    """A Value or a number as a Value of `dtype`, by the rules of `Value.astype`."""
    return scalar.astype(dtype) if isinstance(scalar, Value) else constant(scalar, dtype)


def integer(scalar: Any, name: str, dtype: DTypeLike = np.int64) -> Value:
    """A caller's integer argument of any width, as a Value of `dtype`."""
    if not (scalar.dtype.kind in "iu" if isinstance(scalar, Value) else isinstance(scalar, int)):
        raise TypeError(f"{name} is {scalar!r}, but must be an integer; cast it with int()")
    return cast(scalar, dtype)


def select(condition: Condition, if_true: Scalar, if_false: Scalar) -> Value:
    """`if_true if condition else if_false`, without a branch."""
    a, b = _alike(if_true, if_false)
    return Value(builder().select(cast(condition, boolean).llvm, a.llvm, b.llvm), a.dtype)


def every(conditions: Iterable[Condition]) -> Condition:
    """Whether all of `conditions` hold, as a Python bool if that is known while compiling."""
    open_ones = [condition for condition in conditions if condition is not True]
    return all(each is not False for each in open_ones) and reduce(and_, open_ones, True)


def minimum(a: Any, b: Any) -> Value:
    """The smaller of two integers."""
    return select(a < b, a, b)


def maximum(a: Any, b: Any) -> Value:
    """The larger of two integers."""
    return select(a > b, a, b)
