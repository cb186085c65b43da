"""What each reduction computes from an old value and a new one."""

import numpy as np
from numpy.typing import ArrayLike

from tilestore_reference.atomic_rules import REDUCTIONS, check_choice
from tilestore_reference.conversion import convert
from tilestore_reference.dtypes import float64, is_float

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def combine(op: str, old: ArrayLike, value: ArrayLike) -> np.ndarray:
    """What the reduction or "exchange" `op` leaves in cells that held `old`, element by element.

    `value` is first converted to the type of `old`. Integer sums wrap and float sums round once.
    Float min and max propagate NaN and order -0 below +0.
    """
    check_choice("op", op, (*REDUCTIONS, "exchange"))
    old = np.asarray(old)
    old, value = np.broadcast_arrays(old, convert(value, old.dtype))
    if op == "exchange":
        return value.copy()
    if not is_float(old.dtype):
        return np.asarray(UFUNCS[op](old, value))
    a, b = convert(old, float64), convert(value, float64)
    with np.errstate(all="ignore"):
        if op == "add":
            # float64 has over twice the digits of the narrower types, so its own rounding of a
            # sum never changes theirs.
            return convert(a + b, old.dtype)
        if op in ("min", "max"):
            below = (a < b) | ((a == b) & np.signbit(a))
            keeps_old = np.isnan(a) | (~np.isnan(b) & (below == (op == "min")))
            return np.where(keeps_old, old, value)
    raise TypeError(f"op is {op!r}, which needs integers, not {old.dtype}; use add, min or max")


def neutral(op: str, dtype: np.dtype) -> float:
    """The number that leaves any other of `dtype` as it is under `op`."""
    if is_float(dtype):
        return {"add": -0.0, "min": np.inf, "max": -np.inf}.get(op, 0)
    return {"min": np.iinfo(dtype).max, "max": np.iinfo(dtype).min, "and": -1}.get(op, 0)


def flush_subnormals(values: ArrayLike) -> np.ndarray:
    """float32 `values` with each subnormal replaced by the zero of its sign."""
    values = np.asarray(values)
    tiny = np.abs(values) < np.finfo(np.float32).smallest_normal
    return np.where(tiny, np.copysign(np.float32(0), values), values)
