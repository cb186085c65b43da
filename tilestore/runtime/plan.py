"""A whole-array operation written down as steps, before any memory is involved.

A planner sees only shapes, strides, types and alignments, so its plan is made once and then run
many times, on a GPU or on the simulator. Addresses in a plan are therefore symbolic.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from tilestore.runtime.lengths import Length, Shape
from tilestore_reference.dtypes import PACKED_BYTES, deferred_type


@dataclass(frozen=True)
class Pointer:
    """An address: `offset` bytes past the first element of one of a plan's arrays."""

    slot: int
    offset: int = 0

    def __add__(self, offset: int) -> Pointer:
        return Pointer(self.slot, self.offset + offset)


@dataclass(frozen=True)
class Operand:
    """An array as a planner sees it. Strides count elements; `misalignment` is address % 16."""

    pointer: Pointer
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int = 0

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def alignment(self, *counts: int) -> int:
        """The largest power of two, up to 16 bytes, dividing the address and `counts` elements."""
        return math.gcd(PACKED_BYTES, self.misalignment, *(n * self.dtype.itemsize for n in counts))

    def reach(self) -> tuple[int, int]:
        """The half-open range of bytes, counted from `pointer`, that holds every element."""
        if 0 in self.shape:
            return 0, 0
        low, high = 0, 1
        for extent, stride in zip(self.shape, self.strides, strict=True):
            span = (extent - 1) * stride
            low, high = (low + span, high) if span < 0 else (low, high + span)
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    def broadcast_to(self, shape: tuple[int, ...]) -> Operand:
        """The same elements, repeated to fill `shape`."""
        kept = (s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *kept))


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides, in elements, of a C-contiguous array."""
    strides: Shape = ()
    size = 1
    for extent in reversed(shape):
        strides, size = (size, *strides), size * extent
    return strides


@dataclass(frozen=True)
class Kernel:
    """A kernel by name, so that a cached one can be launched without importing Numba.

    `factory` is "module:function". That function takes `constants`, whose repr must tell them
    apart, and returns a `@cuda.jit` kernel. From sm_90 on, that kernel may start before the one
    ahead of it has finished, so it must begin with `griddepcontrol.wait`.
    """

    factory: str
    constants: tuple[Any, ...] = ()

    @cache  # noqa: B019 (kernels live as long as the process)
    def build(self) -> Any:
        """The `@cuda.jit` kernel."""
        module, function = self.factory.split(":")
        return getattr(import_module(module), function)(*self.constants)


@dataclass(frozen=True)
class Launch:
    """Run a kernel. Its arguments are integers, lengths, pointers and (named) tuples of these."""

    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Any, ...]
    shared_bytes: int = 0  # of dynamic shared memory

    def words(self) -> list[Any]:
        """The arguments in the order of the kernel's 64-bit parameters."""
        return leaves(self.arguments)

    def signature(self) -> tuple[Any, ...]:
        """The arguments with every leaf zero: what is left decides their Numba types."""
        return map_leaves(lambda _: 0, self.arguments)

    def resolve(self, slots: Sequence[int]) -> tuple[Any, ...]:
        """The arguments as the kernel sees them: every leaf a signed 64-bit integer."""
        return map_leaves(
            lambda leaf: slots[leaf.slot] + leaf.offset if is_gap(leaf) else signed(leaf),
            self.arguments,
        )


def is_gap(word: Any) -> bool:
    """Whether only a run knows this argument, from the address or length in one of its slots."""
    return type(word) in (Pointer, Length)


type Reader = Callable[[Pointer, np.dtype], Any]


@dataclass(frozen=True)
class Inspect:
    """Wait for the earlier steps. If they set the `alarm`, raise the `error` for its value."""

    alarm: Pointer
    error: Callable[[int, Reader, Sequence[Shape]], Exception]  # also takes the true shapes
    alternative: str  # the option that avoids the wait


class Machine(NamedTuple):
    """What a planner knows of the GPU: its multiprocessors, and a block's most shared memory."""

    processors: int
    shared_bytes: int


type Planner = Callable[[Plan], object]


@dataclass
class Plan:
    """The steps of one operation, and the arrays that they use: arguments first, by slot."""

    machine: Machine
    operands: list[Operand | None]
    steps: list[Launch | Inspect] = field(default_factory=list)
    result: Operand | None = None
    temporaries: list[Operand] = field(default_factory=list)
    alternatives: list[Planner] = field(default_factory=list)
    family: Hashable = None  # all that decides the alternatives' kernels, beside the plan's own

    def output(self, shape: tuple[int, ...], dtype: np.dtype) -> Operand:
        """The new contiguous array that the operation returns."""
        self.result = self._allocate(shape, dtype)
        return self.result

    def scratch(self, shape: tuple[int, ...], dtype: Any) -> Operand:
        """A contiguous array, with undefined contents, that lasts until the last step."""
        self.temporaries.append(self._allocate(shape, dtype))
        return self.temporaries[-1]

    def alarm(self) -> Operand:
        """An int64 for an `Inspect`, zero at first. It is in host memory, so it needs no copy."""
        return self._allocate((1,), np.int64)

    def launch(
        self, kernel: Kernel, grid: Any, block: Any, *arguments: Any, shared_bytes: int = 0
    ) -> None:
        """Run `kernel`, unless the grid is empty. `grid` and `block` are integers or tuples."""
        grid, block = ((*(x if isinstance(x, tuple) else (x,)), 1, 1)[:3] for x in (grid, block))
        if grid[0] >= 2**31:
            raise ValueError(f"this call needs {grid[0]} blocks, past 2^31 - 1; split it in parts")
        if 0 not in grid:
            self.steps.append(Launch(kernel, grid, block, arguments, shared_bytes))

    def also_load(self, planner: Planner) -> None:
        """Have the kernels of a road not taken loaded, so that no other length compiles them."""
        self.alternatives.append(planner)

    def either(self, condition: bool, if_true: Planner, if_false: Planner) -> None:
        """Take one of two roads, and `also_load` the other."""
        chosen, other = (if_true, if_false) if condition else (if_false, if_true)
        chosen(self)
        self.also_load(other)

    def waits(self) -> list[Inspect]:
        """The steps that wait for the GPU."""
        return [step for step in self.steps if isinstance(step, Inspect)]

    def identity(self) -> Hashable:
        """What plans have in common if their `launches` have the same kernels. It is quicker."""
        return self.family, *(step.kernel for step in self.steps if isinstance(step, Launch))

    def launches(self) -> Iterator[Launch]:
        """The launches of this plan and then, planned only now, those of its alternatives."""
        yield from (step for step in self.steps if isinstance(step, Launch))
        for planner in self.alternatives:
            other = Plan(self.machine, list(self.operands))
            planner(other)
            yield from other.launches()

    def _allocate(self, shape: tuple[int, ...], spelling: Any) -> Operand:
        dtype = deferred_type(spelling)
        operand = Operand(Pointer(len(self.operands)), dtype, shape, dense_strides(shape))
        self.operands.append(operand)
        return operand


def aligned_size(array: Operand) -> int:
    """The bytes to set aside for a contiguous array, so that the next one is aligned too."""
    return -(-max(1, array.size * array.dtype.itemsize) // 256) * 256


def signed(word: Any) -> int:
    """The low 64 bits of an integer, as a signed number."""
    return (int(word) + 2**63) % 2**64 - 2**63


def leaves(tree: tuple[Any, ...]) -> list[Any]:
    """The leaves of a tree of tuples, in order."""
    return [
        leaf for part in tree for leaf in (leaves(part) if isinstance(part, tuple) else (part,))
    ]


def map_leaves(function: Callable[[Any], Any], tree: tuple[Any, ...]) -> Any:
    """A tree of (named) tuples like `tree`, with `function` applied to each leaf in order."""
    parts = [map_leaves(function, x) if isinstance(x, tuple) else function(x) for x in tree]
    return tuple.__new__(type(tree), parts)
