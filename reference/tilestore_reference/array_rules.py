"""Argument rules of the whole-array operations, shared by the reference and the kernels.

They look only at shapes, strides and types, so they serve arrays on any device.
"""

import operator
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from tilestore_reference.atomic_rules import REDUCTIONS, check_choice
from tilestore_reference.conversion import scalar_of
from tilestore_reference.dtypes import check_convertible, checked_type, element_type, is_float


class Shaped(Protocol):
    """What the rules need to know of an array."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...


def check_unmasked(name: str, array: Any) -> None:
    """Refuse an array with masked elements, whose hidden values would count as real ones."""
    if hasattr(array, "mask") and isinstance(array, np.ma.MaskedArray) and array.mask.any():
        raise ValueError(
            f"{name} has masked elements, and the mask would be ignored; "
            f"pass {name}.filled(value), or {name}.data for the values beneath it"
        )


def as_index(index: Any) -> np.ndarray:
    """`index` as an array. An empty list counts as integers, and so does a mix of their types."""
    array = np.asarray(index)
    if array.dtype.kind == "f" and not hasattr(index, "dtype"):
        numbers = np.array(index, dtype=object)
        if all(isinstance(number, Integral) for number in numbers.flat):
            with suppress(OverflowError):
                return numbers.astype(np.int64)
    return array


def as_values(values: Any, dtype: np.dtype) -> np.ndarray:
    """`values` as an array. Scalars and lists take the type `dtype`, if it can hold them."""
    if hasattr(values, "dtype") and not isinstance(values, np.generic):
        return np.asarray(values)
    numbers = np.array(values, dtype=object)
    kinds = set(map(type, numbers.flat))
    # A long list is cast at once. What might be refused or rounded twice goes number by number.
    with np.errstate(all="ignore"), suppress(OverflowError):
        if kinds == {float} and is_float(dtype):
            if np.isfinite(cast := numbers.astype(np.float64).astype(dtype)).all():
                return cast
        elif kinds == {int} and (numbers == (cast := numbers.astype(np.int64).astype(dtype))).all():
            return cast
    scalars = [scalar_of(number, dtype, "a value") for number in numbers.flat]
    return np.array(scalars, dtype).reshape(numbers.shape)


def check_indexing(table: Shaped, index: Shaped, axis: Any) -> tuple[int, tuple[int, ...]]:
    """The axis, counted from the front, and the shape that `index` selects along it."""
    checked_type(table.dtype, "the table's dtype")
    if index.dtype.kind not in "iu":
        fix = "pass a mask's nonzero positions" if index.dtype == np.bool_ else "cast it to int64"
        raise TypeError(f"index has dtype {index.dtype}; indices are integers, so {fix}")
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis is {axis!r}; pass one integer")
    axis, rank = operator.index(axis), len(table.shape)
    if not -rank <= axis < rank:
        fix = f"use {-rank} to {rank - 1}" if rank else "reshape it to have one"
        raise np.exceptions.AxisError(f"axis is {axis}, but the table has {rank} axes; {fix}")
    axis %= rank
    return axis, (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])


def check_result(source: np.dtype, shape: tuple[int, ...], dtype: Any, out: Any) -> np.dtype:
    """The type of a result made from `source` elements, given the caller's `dtype` and `out`."""
    result = source if dtype is None else element_type(dtype)
    if out is not None:
        if tuple(out.shape) != shape:
            raise ValueError(f"out has shape {tuple(out.shape)}; it must be the result's, {shape}")
        if dtype is not None and out.dtype != result:
            raise TypeError(f"out has dtype {out.dtype}, but dtype is {result}; drop one of them")
        result = checked_type(out.dtype, "out's dtype")
    check_convertible(source, result, "elements")
    return result


def check_values(values: Shaped, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """Refuse `values` that do not broadcast to `shape` or convert to `dtype`."""
    check_convertible(checked_type(values.dtype, "the values' dtype"), dtype)
    extents = zip(reversed(values.shape), reversed(shape), strict=False)
    if len(values.shape) > len(shape) or any(got not in (1, wanted) for got, wanted in extents):
        raise ValueError(
            f"values has shape {values.shape}; it must broadcast to {shape}, the table's shape "
            "with the index's shape in place of the axis"
        )


def check_reduction(op: Any, dtype: np.dtype) -> None:
    """Refuse a reduction that means nothing for `dtype`."""
    check_choice("op", op, REDUCTIONS)
    bitwise = op in ("and", "or", "xor")
    if bitwise and is_float(dtype):
        raise TypeError(f"op is {op!r}, which needs integers, not {dtype}; use add, min or max")
    if not bitwise and dtype == np.bool_:
        raise TypeError(f"op is {op!r}, which needs numbers, not bool; use and, or or xor")


def check_writable(
    name: str, writable: bool, shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> None:
    """Refuse a destination that is read-only or whose elements share memory. Strides are bytes."""
    if not writable:
        raise ValueError(f"{name} is read-only, but is changed in place; pass a writable copy")
    reach = itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < reach and 0 not in shape:
            raise ValueError(
                f"{name} has shape {tuple(shape)} and byte strides {tuple(strides)}, so its "
                "elements overlap, but it is changed in place; pass a contiguous copy"
            )
        reach += stride * (extent - 1)


def check_apart(name: str, destination: np.ndarray, **sources: np.ndarray) -> None:
    """Refuse a destination that shares memory with a source. No element is read."""
    for other, source in sources.items():
        try:
            shared = np.shares_memory(destination, source, max_work=10_000)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            shared = True
        if shared:
            raise ValueError(
                f"{name} overlaps {other} in memory, and would change while that is being read; "
                f"pass a copy of {other}"
            )


def check_destination(name: str, destination: Any, **sources: np.ndarray) -> None:
    """Refuse anything but a NumPy array that can be changed while `sources` are read."""
    if not isinstance(destination, np.ndarray):
        raise TypeError(
            f"{name} is a {type(destination).__name__}, but is changed in place; pass an array"
        )
    layout = destination.shape, destination.strides, destination.itemsize
    check_writable(name, destination.flags.writeable, *layout)
    check_apart(name, destination, **sources)


def bad_index(value: int, position: int, shape: Sequence[int], rows: int, fix: str) -> IndexError:
    """The error for `value`, found at flat `position` in an index of `shape`."""
    where = ", ".join(str(i) for i in np.unravel_index(position, shape)) or "()"
    return IndexError(
        f"index[{where}] is {value}, outside 0 <= i < {rows} (negative indices do not wrap); "
        f"correct it, or pass {fix}"
    )
