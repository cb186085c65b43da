"""Float conversion: one rounding, to nearest with ties to even."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilestore_reference.dtypes import (
    check_convertible,
    element_type,
    float64,
    float_info,
    is_float,
)


def convert(values: ArrayLike, dtype: Any) -> np.ndarray:
    """A new array of `values` as `dtype`, each rounded once, to nearest with ties to even.

    Subnormals, -0 and NaN survive. Overflow gives infinity, except that the 8-bit types saturate
    (infinities too), as the hardware does. When the type does not change, every bit is kept.
    """
    values, dtype = np.asarray(values), element_type(dtype)
    check_convertible(values.dtype, dtype)
    if values.dtype == dtype:
        return values.copy()
    with np.errstate(all="ignore"):
        exact = values.astype(float64, copy=False)
        if dtype.itemsize == 1:
            largest = float(float_info(dtype).max)
            exact = np.clip(exact, -largest, largest)
        return np.asarray(exact).astype(dtype, copy=False)


def as_type(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`convert`, or the array itself if it has that type already."""
    return array if array.dtype == dtype else convert(array, dtype)


def scalar_of(value: Any, dtype: Any, name: str = "value") -> np.generic:
    """The number `value` as a scalar of `dtype`; `name` is what an error calls it.

    A float type rounds it once and refuses one that overflows. An integer type or bool refuses
    any value that it cannot hold exactly.
    """
    dtype = element_type(dtype)
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        if value.dtype == dtype:
            return np.asarray(value).flat[0]
        number = value.item()
    else:
        number = value
    if not isinstance(number, numbers.Real):
        raise TypeError(f"{name} is {value!r}, which is not a real number; pass one such as 0")
    return (_float_scalar if is_float(dtype) else _integer_scalar)(number, dtype, name)


def _float_scalar(number: Any, dtype: np.dtype, name: str) -> np.generic:
    largest = float(float_info(dtype).max)
    fix = f"use a value from {-largest:g} to {largest:g}, or a wider type"
    infinite = abs(number) == math.inf
    if infinite and dtype == "float8_e4m3fn":
        raise ValueError(f"{name} is {number}, but {dtype} has no infinity; {fix}")
    with np.errstate(all="ignore"):
        rounded = np.array(_as_float64(number, dtype)).astype(dtype).flat[0]
        if not np.isfinite(rounded) and not infinite and number == number:
            raise ValueError(f"{name} is {number}, which overflows {dtype}; {fix}")
    return rounded


def _as_float64(number: Any, dtype: np.dtype) -> float:
    """A float64 that rounds to `dtype` as `number` itself does, even for an integer past 2^53."""
    try:
        nearest = float(number)
    except OverflowError:
        return math.inf
    inexact = math.isfinite(nearest) and nearest != number
    if inexact and dtype != float64 and np.float64(nearest).view(np.uint64) % 2 == 0:
        # Rounding to odd keeps the first rounding from making a tie for the second.
        return math.nextafter(nearest, math.inf if number > nearest else -math.inf)
    return nearest


def _integer_scalar(number: Any, dtype: np.dtype, name: str) -> np.generic:
    low, high = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= number <= high or number != int(number):
        raise ValueError(
            f"{name} is {number}, which {dtype} cannot hold; "
            f"use a whole number from {low} to {high}"
        )
    return dtype.type(int(number))
