"""Atomics, one thread's call at a time. Each returns the old value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilestore_reference.arithmetic import combine, flush_subnormals
from tilestore_reference.atomic_rules import METHODS, REDUCTIONS, check_atomic, check_choice
from tilestore_reference.buffers import cells
from tilestore_reference.conversion import convert, scalar_of
from tilestore_reference.dtypes import float32, is_float

type Op = str | Callable[[Any, Any], Any]
SPACES = ("global", "shared")


def atomic(
    buffer: np.ndarray,
    index: int,
    op: Op,
    value: Any,
    *,
    method: str = "native",
    space: str = "global",
) -> np.generic:
    """Combine `value` into one element and return what it held.

    `op` is a reduction, "exchange" or a function `f(old, value)`. `method` and `space`, the memory
    that `buffer` stands for, matter only to a float32 add: see `atomic_sum`.
    """
    cell = cells(buffer, index)
    old = cell[0]
    check_op(op, cell.dtype)
    _check_route(method, space)
    if op == "add":
        cell[:] = atomic_sum(cell, operand(value, cell.dtype), method, space)
    else:
        cell[:] = updated(op, old, value)
    return old


def atomic_add_pair(
    buffer: np.ndarray,
    index: int,
    first: Any,
    second: Any,
    *,
    method: str = "native",
    space: str = "global",
) -> tuple[np.generic, np.generic]:
    """Add to the elements at `index` and `index + 1`, each atomically; return what they held."""
    pair = cells(buffer, index, 2)
    old = pair[0], pair[1]
    values = np.array([operand(first, pair.dtype), operand(second, pair.dtype)])
    pair[:] = atomic_sum(pair, values, method, space)
    return old


def compare_and_swap(buffer: np.ndarray, index: int, expected: Any, desired: Any) -> np.generic:
    """Store `desired` if the element has the bits of `expected`, and return what it held.

    Bits, not values: a NaN matches itself, and +0 does not match -0.
    """
    cell = cells(buffer, index)
    old = cell[0]
    check_atomic("compare_and_swap", cell.dtype)
    expected, desired = operand(expected, cell.dtype), operand(desired, cell.dtype)
    if same_bits(old, expected):
        cell[:] = desired
    return old


def atomic_sum(old: np.ndarray, values: Any, method: str, space: str) -> np.ndarray:
    """What atomic adds of `values` leave in cells that held `old`.

    The native float32 add on global memory flushes subnormal inputs and results to zero. Every
    other add keeps them.
    """
    check_atomic("add", old.dtype)
    _check_route(method, space)
    values = convert(values, old.dtype)
    if (old.dtype, method, space) == (float32, "native", "global"):
        return flush_subnormals(combine("add", flush_subnormals(old), flush_subnormals(values)))
    return combine("add", old, values)


def updated(op: Op, old: np.generic, value: Any) -> np.generic:
    """What `op` makes of a cell that held `old`. A function sees narrower floats as float32."""
    if not callable(op):
        return combine(op, old, operand(value, old.dtype)).flat[0]
    return operand(op(_widened(old), _widened(value)), old.dtype)


def _widened(number: Any) -> Any:
    dtype = np.asarray(number).dtype
    return convert(number, float32).flat[0] if is_float(dtype) and dtype.itemsize < 4 else number


def operand(value: Any, dtype: np.dtype) -> np.generic:
    """A scalar as a kernel would store it: a float that overflows becomes infinite."""
    if is_float(dtype) and is_float(np.asarray(value).dtype) and np.ndim(value) == 0:
        return convert(value, dtype).flat[0]
    return scalar_of(value, dtype)


def same_bits(a: np.generic, b: np.generic) -> bool:
    """Whether two scalars of one type have the same bit pattern."""
    return np.asarray(a).tobytes() == np.asarray(b).tobytes()


def check_op(op: Op, dtype: np.dtype) -> None:
    """Refuse an `op` that is no atomic on `dtype`."""
    if callable(op):
        check_atomic("update", dtype)
    else:
        check_choice("op", op, (*REDUCTIONS, "exchange"))
        check_atomic(op, dtype)


def _check_route(method: str, space: str) -> None:
    check_choice("method", method, METHODS)
    check_choice("space", space, SPACES)
