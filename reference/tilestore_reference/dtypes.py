"""The element types, and the rules for mixing them.

Under NumPy 2.4, importing ml_dtypes takes half a second or more, so it waits until one of its types
is asked for. Rules that load with the package list types by name, which a dtype compares equal to.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

_ML_NAMES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
FLOAT_NAMES = ("float64", "float32", "float16", *_ML_NAMES)
INTEGER_NAMES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
ELEMENT_NAMES = (*FLOAT_NAMES, *INTEGER_NAMES, "bool")

float64, float32, float16 = map(np.dtype, FLOAT_NAMES[:3])
INTEGERS = tuple(map(np.dtype, INTEGER_NAMES))

PACKED_BYTES = 16

_UNKNOWN_SPELLING = TypeError, ValueError, SyntaxError  # NumPy raises each for some


def __getattr__(name: str) -> Any:
    """`bfloat16`, `float8_e4m3fn`, `float8_e5m2`, and the tuples `FLOATS` and `ELEMENTS`."""
    if names := {"FLOATS": FLOAT_NAMES, "ELEMENTS": ELEMENT_NAMES}.get(name):
        return tuple(map(_named, names))
    if name in _ML_NAMES:
        return _named(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@dataclass(frozen=True, eq=False)
class Deferred:
    """As much of an ml_dtypes type as the rules need. `element_type` gives the real one."""

    name: str
    itemsize: int
    kind = "V"

    def __eq__(self, other: object) -> bool:
        return str(other) == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


_DEFERRED = {name: Deferred(name, 2 if name == "bfloat16" else 1) for name in _ML_NAMES}


def deferred_type(spelling: Any, name: str = "dtype") -> Any:
    """`element_type`, for a caller that will compute nothing in it, such as a GPU's planner."""
    return _DEFERRED.get(str(spelling).removeprefix("torch.")) or element_type(spelling, name)


def checked_type(dtype: np.dtype, name: str) -> np.dtype:
    """`element_type` of an array's dtype, which stays deferred if it is."""
    return dtype if isinstance(dtype, Deferred) else element_type(dtype, name)


def element_type(spelling: Any, name: str = "dtype") -> np.dtype:
    """The element type meant by a NumPy, PyTorch, Numba or string spelling of it."""
    try:
        dtype = np.dtype(spelling)
    except _UNKNOWN_SPELLING:
        try:
            dtype = _named(str(spelling).removeprefix("torch.").removeprefix("__nv_"))
        except _UNKNOWN_SPELLING:
            dtype = np.dtype(object)
    if spelling is None or dtype not in ELEMENT_NAMES:
        choices = ", ".join(ELEMENT_NAMES)
        raise TypeError(f"{name} is {spelling}, which is not an element type; use one of {choices}")
    return _named(ELEMENT_NAMES[ELEMENT_NAMES.index(dtype)])


def _named(name: str) -> np.dtype:
    return np.dtype(getattr(import_module("ml_dtypes"), name) if name in _ML_NAMES else name)


def is_float(dtype: np.dtype) -> bool:
    """Whether `dtype` is one of the six float types (NumPy's `kind` misses three of them)."""
    return isinstance(dtype, Deferred) or np.dtype(dtype) in FLOAT_NAMES


def float_info(dtype: np.dtype) -> np.finfo:
    """The limits of a float type."""
    return import_module("ml_dtypes" if dtype in _ML_NAMES else "numpy").finfo(dtype)


def bits_type(dtype: np.dtype) -> np.dtype:
    """The unsigned integer type as wide as `dtype`."""
    return np.dtype(f"u{dtype.itemsize}")


def lane_count(dtype: np.dtype) -> int:
    """How many elements of `dtype` one packed value holds."""
    return PACKED_BYTES // dtype.itemsize


def check_convertible(source: np.dtype, target: np.dtype, name: str = "values") -> None:
    """Refuse any implicit conversion but float to float."""
    if source != target and not (is_float(source) and is_float(target)):
        raise TypeError(
            f"{name} of type {source} cannot become {target}: only float types convert "
            f"implicitly; cast to {target} first"
        )
