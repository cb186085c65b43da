"""The packed value: 16 bytes in four registers, seen as lanes of one type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tilestore.compiler.arrays import Array
from tilestore.compiler.control import branch
from tilestore.compiler.marshal import DeviceObject
from tilestore.compiler.staging import device_function
from tilestore.compiler.values import Integer, Scalar, Value, constant, integer, select
from tilestore.device import memory
from tilestore.device.arithmetic import combine_all, map_lanes
from tilestore.device.conversion import arithmetic_type, as_value, convert, convert_all, widen
from tilestore.device.runs import Run
from tilestore.device.words import WORD, regroup, shift_down
from tilestore_reference.dtypes import element_type, is_float, lane_count


def _operator(op: str) -> tuple[Callable[..., Packed], Callable[..., Packed]]:
    """A lane-wise operator and its reflection."""

    def apply(packed: Packed, other: Any, reflected: bool = False) -> Packed:
        operands = widen(packed._elements), packed._operand(other)
        results = combine_all(op, *operands[:: -1 if reflected else 1])
        return Packed._of(convert_all(results, packed.dtype))

    return apply, lambda packed, other: apply(packed, other, reflected=True)


@dataclass(frozen=True, eq=False, repr=False)
class Packed(DeviceObject):
    """`16 // dtype.itemsize` lanes, held as the four uint32 `words` of their little-endian bytes.

    It is immutable. Lanes of float16, bfloat16 and the 8-bit floats read exactly, as float32.
    `+`, `-`, `*` and `/` work lane by lane with a packed value of the same type or with a scalar,
    and round each result to `dtype`.
    """

    words: tuple[Value, ...]
    dtype: np.dtype

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div")

    def __neg__(self) -> Packed:
        return self * -1

    def __len__(self) -> int:
        return lane_count(self.dtype)

    def __getitem__(self, lane: Integer) -> Value:
        words = shift_down(self.words, self._lane(lane) * self.dtype.itemsize)
        return widen(regroup(words[:2], self.dtype)[:1])[0]

    def __setitem__(self, lane: Integer, value: Scalar) -> None:
        raise TypeError("a packed value is immutable; write p = p.replace(lane, value)")

    def __repr__(self) -> str:
        return f"a packed value of {self.dtype}"

    @property
    def lanes(self) -> tuple[Value, ...]:
        """All the lanes, as a tuple."""
        return tuple(widen(self._elements))

    def replace(self, lane: Integer, value: Scalar) -> Packed:
        """A copy with one lane set to `value`."""
        chosen, new = self._lane(lane), convert(value, self.dtype)
        return Packed._of([select(chosen == i, new, old) for i, old in enumerate(self._elements)])

    def map(self, function: Callable[..., Any], *others: Any) -> Packed:
        """`function(lane, *lanes_of_others)` for each lane. Others are packed values or scalars."""
        if not callable(function):
            raise TypeError(f"function is {function!r}; pass a @cuda.jit function or a lambda")
        operands = (
            self._same_type(x)._elements if isinstance(x, Packed) else [as_value(x)] * len(self)
            for x in others
        )
        return Packed._of(map_lanes(function, self._elements, *operands))

    def shifted(self, following: Packed, lanes: Integer) -> Packed:
        """The value that starts `lanes` lanes (0 to `len`) into this one and runs into `following`.

        It turns two aligned reads into a misaligned one, if the extra bytes are yours to read.
        """
        words = (*self.words, *self._same_type(following).words)
        distance = integer(lanes, "lanes", WORD) * self.dtype.itemsize
        return Packed(tuple(shift_down(words, distance)[:4]), self.dtype)

    @classmethod
    def _of(cls, elements: Sequence[Value]) -> Packed:
        return cls(tuple(regroup(elements, WORD)), elements[0].dtype)

    @property
    def _elements(self) -> list[Value]:
        return regroup(self.words, self.dtype)

    def _lane(self, lane: Integer) -> Value:
        if isinstance(lane, int) and not -len(self) <= lane < len(self):
            raise IndexError(f"lane is {lane}, but {self} has lanes 0 to {len(self) - 1}")
        return integer(lane, "lane", WORD) % len(self)

    def _operand(self, other: Any) -> list[Value]:
        if isinstance(other, Packed):
            return widen(self._same_type(other)._elements)
        if is_float(as_value(other).dtype) and not is_float(self.dtype):
            raise TypeError(f"cannot combine {self} with {other!r}; use an integer")
        return [convert(other, arithmetic_type(self.dtype))] * len(self)

    def _same_type(self, other: Any) -> Packed:
        if not isinstance(other, Packed) or other.dtype != self.dtype:
            raise TypeError(f"cannot combine {self} with {other!r}; read or pack both as one type")
        return other


@device_function
def pack(lanes: Any, dtype: Any) -> Packed:
    """A packed value of `dtype` from a tuple or 1-D array of numbers. Missing lanes are zero."""
    dtype = element_type(dtype)
    count = lane_count(dtype)
    if isinstance(lanes, Array) and len(lanes.shape) == 1:
        lanes = [_element_or_zero(lanes, i) for i in range(count)]
    if not isinstance(lanes, tuple | list) or not 0 < len(lanes) <= count:
        raise ValueError(f"lanes is {lanes!r}; pass a 1-D array or a tuple of 1 to {count} numbers")
    values = [as_value(lane) for lane in lanes]
    if len({value.dtype for value in values}) > 1:
        values = [convert(value, dtype) for value in values]
    return Packed._of([*convert_all(values, dtype), *[constant(0, dtype)] * (count - len(values))])


@device_function
def pack_words(words: Sequence[Integer], dtype: Any) -> Packed:
    """A packed value of `dtype` with the bits of a tuple of four 32-bit words."""
    if not isinstance(words, tuple | list) or len(words) != 4:
        raise ValueError(f"words is {words!r}; pass a tuple of four integers")
    return Packed(tuple(integer(word, "a word", WORD) for word in words), element_type(dtype))


@device_function
def splat(value: Scalar, dtype: Any) -> Packed:
    """A packed value of `dtype` with `value` in every lane."""
    element = convert(value, dtype)
    return Packed._of([element] * lane_count(element.dtype))


def _element_or_zero(array: Array, index: int) -> Value:
    cell = Run(array.pointer + array.strides[0] * index, array.dtype)
    zero = partial(constant, 0, array.dtype)
    return branch(index < array.shape[0], lambda: memory.load(cell)[0], zero)
