"""Launch a staged function as a kernel.

Its arguments are trees of named tuples. In the kernel an Operand is an address, and a Length or a
Python or NumPy integer is a run-time value. It is specialised for any other leaf, as a constant.

Python integers are int32 while all of them are below 2^30, and otherwise int64. Kernels compute
in whichever they get, which halves their instructions at ordinary sizes.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tilestore.runtime.lengths import OPEN_BELOW, Length
from tilestore.runtime.plan import Kernel, Operand, Plan, map_leaves

THREADS = 256
BLOCKS_PER_PROCESSOR = 4  # which leaves each thread 64 registers
LARGE_BLOCK = BLOCKS_PER_PROCESSOR * THREADS  # threads, which have a multiprocessor to themselves
WIDE = OPEN_BELOW  # arguments from here on are int64


class Fixed(int):
    """An integer that is a constant of the kernel."""


@dataclass(frozen=True, eq=False)
class Parameter:
    """Where a run-time argument goes: a value of `dtype`, or the address of one.

    A `dtype` of None is the kernel's own integer type.
    """

    dtype: np.dtype | None
    is_address: bool = False


_parameter = cache(Parameter)
_INTEGER = Parameter(None)


class Divisor(NamedTuple):
    """A positive integer, with what lets kernels divide by it exactly, by multiplying."""

    value: Any
    reciprocal: Any  # the largest integer below 2^(63 + shift) / value
    shift: Any

    @classmethod
    def of(cls, value: int) -> Divisor:
        shift = (value - 1).bit_length()
        return cls(value, np.uint64(ceil_div(2 ** (63 + shift), value) - 1), shift)


def launch(
    plan: Plan,
    name: str,
    blocks: int,
    *arguments: Any,
    bounds: tuple[int, int] = (THREADS, 1),
    threads: int | None = None,
    integer: str | None = None,
    shared_bytes: int = 0,
) -> None:
    """Add a launch of "module.function" in `kernels`. `bounds` is (threads, blocks per SM).

    `threads` gives the blocks fewer than that bound, with no need for another kernel.
    A caller that knows all that its kernel computes can choose the type of `integer` itself.
    """
    words: list[Any] = []

    def cut_out(leaf: Any) -> Any:
        if type(leaf) in (int, Length):
            words.append(leaf)
            return _INTEGER
        if type(leaf) is Operand:
            words.append(leaf.pointer)
            return _parameter(leaf.dtype, True)
        if isinstance(leaf, np.integer):
            words.append(leaf)
            return _parameter(leaf.dtype)
        return leaf

    template = map_leaves(cut_out, arguments)
    # A Length is below WIDE, or else `loosen` would have left it a plain integer.
    is_wide = max([abs(word) for word in words if type(word) is int], default=0) >= WIDE
    integer = integer or ("int64" if is_wide else "int32")
    kernel = Kernel("tilestore.ops.kernels:build", (name, bounds, integer, template))
    plan.launch(kernel, blocks, threads or bounds[0], tuple(words), shared_bytes=shared_bytes)


def ceil_div(numerator: int, denominator: int) -> int:
    """The quotient, rounded up."""
    return -(-numerator // denominator)
