"""Arithmetic in an element's own type: one rounding, never fused or flushed."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilestore.compiler.inline_ptx import ptx
from tilestore.compiler.staging import device_function
from tilestore.compiler.values import Scalar, Value, constant, maximum, minimum, select
from tilestore.device.conversion import as_value, convert, convert_all, ptx_type, widen
from tilestore_reference.atomic_rules import REDUCTIONS, check_choice
from tilestore_reference.dtypes import is_float

type Combiner = str | Callable[..., Any]

_ON_INTEGERS: dict[str, Callable[[Value, Value], Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": minimum,
    "max": maximum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


@device_function
def combine(op: str, a: Scalar, b: Scalar) -> Value:
    """What the atomic `op` would make of a cell holding `a` and the value `b`, in `a`'s type.

    `op` is "add", "min", "max", "and", "or" or "xor". Float min and max propagate NaN and order
    -0 below +0. An integer `a` takes the type of a float `b`.
    """
    check_choice("op", op, REDUCTIONS)
    first, second = as_value(a).dtype, as_value(b).dtype
    dtype = second if is_float(second) and not is_float(first) else first
    return combine_all(op, [convert(a, dtype)], [convert(b, dtype)])[0]


def combine_all(op: Combiner, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    """Apply `op` lane by lane. The result has the type of `left`."""
    dtype = left[0].dtype
    if callable(op):
        return map_lanes(op, left, right)
    if op == "exchange":
        return list(right)
    if not is_float(dtype) and op in _ON_INTEGERS:
        return list(map(_ON_INTEGERS[op], left, right, strict=True))
    if is_float(dtype) and op in ("min", "max"):
        return [_float_extreme(op, a, b) for a, b in zip(left, right, strict=True)]
    if is_float(dtype) and op in ("add", "sub", "mul", "div"):
        # float32 has over twice the digits of a narrower float, so rounding twice is harmless.
        return map_lanes(
            lambda a, b: ptx(f"{op}.rn.{ptx_type(a.dtype)}", a.dtype, a, b), left, right
        )
    raise TypeError(f"{op!r} is not defined on {dtype}; convert the values first")


def map_lanes(function: Callable[..., Any], *operands: Sequence[Value]) -> list[Value]:
    """Call `function` on ordinary numbers, lane by lane, and round to the first operand's type."""
    results = [as_value(function(*lanes)) for lanes in zip(*map(widen, operands), strict=True)]
    return convert_all(results, operands[0][0].dtype)


def _float_extreme(op: str, a: Value, b: Value) -> Value:
    """Compare bits, since the float instructions drop NaNs and may flush subnormals."""
    signed = np.dtype(f"i{a.dtype.itemsize}")
    magnitude = int(np.iinfo(signed).max)
    # float8_e4m3fn has no infinity: only its last code is NaN.
    infinity = minimum(constant(math.inf, a.dtype).view(signed), magnitude - 1)

    def is_nan(x: Value) -> Value:
        return x.view(signed) & magnitude > infinity

    def rank(x: Value) -> Value:
        bits = x.view(signed)
        return select(bits < 0, bits ^ magnitude, bits)

    b_wins = rank(b) < rank(a) if op == "min" else rank(b) > rank(a)
    return select(~is_nan(a) & (is_nan(b) | b_wins), b, a)
