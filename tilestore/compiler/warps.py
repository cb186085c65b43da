"""Warp-wide instructions for staged code. All 32 lanes must reach them."""

import numpy as np

from tilestore.compiler.inline_ptx import ptx
from tilestore.compiler.values import Value

WARP = 32
_MASK = np.dtype(np.uint32)
WHOLE_WARP = 2**WARP - 1


def shuffle(value: Value, lane: Value) -> Value:
    """The 32-bit `value` of another lane."""
    return ptx("shfl.sync.idx.b32", value.dtype, value, lane, WARP - 1, WHOLE_WARP, warp=True)


def matching_lanes(value: Value) -> Value:
    """The mask of the lanes that have this 32-bit `value`."""
    return ptx("match.any.sync.b32", _MASK, value, WHOLE_WARP, warp=True)


def sync_warp() -> None:
    """`cuda.syncwarp()`: order the lanes' accesses before this point with those after it."""
    ptx("bar.warp.sync", None, WHOLE_WARP, warp=True)


def popcount(mask: Value) -> Value:
    """How many bits of a uint32 are set."""
    return ptx("popc.b32", _MASK, mask)
