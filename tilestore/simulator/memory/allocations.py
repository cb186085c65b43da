"""The arrays and variables that an address can fall in."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from tilestore.simulator.memory.storage import Storage


class Label(NamedTuple):
    """A shared or local array as the user declared it. `padded` records have unused bytes."""

    name: str
    itemsize: int = 1
    shape: tuple[int, ...] = ()
    padded: bool = False

    @property
    def size(self) -> int:
        """Its bytes."""
        return self.itemsize * math.prod(self.shape)


@dataclass(eq=False)
class Allocation:
    """An array as the user knows it. `origin` is the generic address of its first element."""

    name: str
    space: str
    origin: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writeable: bool = True
    start: int = field(init=False)
    end: int = field(init=False)
    skew: int = 0  # how far its buffer starts from a sector boundary, which on a GPU it would not
    packed_at: int = 0  # of a shared array, within its block
    padded: bool = False  # Copying a record copies its padding, so nothing counts as unwritten.
    storage: Storage | None = None  # Shared and local arrays have one in each batch instead.

    def __post_init__(self) -> None:
        self.start = self.end = self.origin
        if math.prod(self.shape):
            self.end += self.itemsize
            for extent, stride in zip(self.shape, self.strides, strict=True):
                if stride < 0:
                    self.start += (extent - 1) * stride
                else:
                    self.end += (extent - 1) * stride

    @classmethod
    def of_array(cls, name: str, array: np.ndarray) -> Allocation:
        """A NumPy array, at its own address."""
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        origin = array.ctypes.data
        skew = (origin if owner is array else owner.ctypes.data) & 16
        return cls(
            name,
            "global",
            origin,
            array.itemsize,
            array.shape,
            array.strides,
            array.flags.writeable,
            skew=skew,
        )

    @classmethod
    def of_label(cls, label: Label, space: str, origin: int, size: int) -> Allocation:
        """`size` contiguous bytes, shaped as `label` says if they fit it."""
        itemsize, shape = label.itemsize, label.shape
        if label.size != size:
            itemsize = 1 if size % itemsize else itemsize
            shape = (size // itemsize,)
        strides = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        writeable = space != "const"
        return cls(
            label.name, space, origin, itemsize, shape, strides, writeable, padded=label.padded
        )

    @cached_property
    def gaps(self) -> tuple[list[int], list[int]]:
        """For each axis that leaves gaps, widest first: its stride and the bytes used within it."""
        strides, spans, span = [], [], self.itemsize
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride:
                if stride > span:
                    strides.append(stride)
                    spans.append(span)
                elif strides and stride % strides[-1]:
                    return [], []  # Interleaved axes: only the ends can be checked.
                span += (extent - 1) * stride
        return strides[::-1], spans[::-1]

    def holds(self, address: np.ndarray, width: int) -> np.ndarray:
        """Which of the accesses of `width` bytes lie wholly within elements of the array."""
        inside = (address >= self.start) & (address <= self.end - width)
        offset = address - self.start
        for stride, span in zip(*self.gaps, strict=True):
            offset = offset % stride
            inside &= offset <= span - width
        return inside

    def element(self, address: int) -> tuple[int, ...]:
        """The index of the element at `address`, out of range if the address is."""
        index, offset = [0] * len(self.shape), address - self.start
        for axis in sorted(range(len(index)), key=lambda axis: -abs(self.strides[axis])):
            stride = self.strides[axis] if math.prod(self.shape) else self.itemsize
            if stride:
                steps, offset = divmod(offset, abs(stride))
                index[axis] = steps if stride > 0 else self.shape[axis] - 1 - steps
        return tuple(index)

    def describe(self, address: int) -> str:
        """The element at `address`, as the user would write it."""
        index = ", ".join(map(str, self.element(address)))
        return f"{self.name}[{index}]" if index else self.name
