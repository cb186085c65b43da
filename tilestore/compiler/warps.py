"""Warp-wide instructions for staged code. All the lanes that one is `among` must reach it."""

import numpy as np
from llvmlite import ir

from tilestore.compiler.emitter import builder, call_intrinsic
from tilestore.compiler.inline_ptx import ptx
from tilestore.compiler.values import Integer, Value, constant

WARP = 32
_MASK = np.dtype(np.uint32)
WHOLE_WARP = 2**WARP - 1
_ANY = 1  # a kind of vote


def active_lanes() -> Value:
    """The mask of the lanes that happen to be here together, which need not be all."""
    return ptx("activemask.b32", _MASK, warp=True)


def shuffle(value: Value, lane: Value, among: Integer = WHOLE_WARP) -> Value:
    """The 32-bit `value` of another lane."""
    return ptx("shfl.sync.idx.b32", value.dtype, value, lane, WARP - 1, among, warp=True)


def any_in_warp(condition: Value) -> Value:
    """Whether `condition` holds in any lane."""
    arguments = constant(WHOLE_WARP, _MASK).llvm, constant(_ANY, _MASK).llvm, condition.llvm
    answers = ir.LiteralStructType([arguments[0].type, condition.llvm.type])
    vote = call_intrinsic("llvm.nvvm.vote.sync", answers, *arguments)
    return Value(builder().extract_value(vote, 1), condition.dtype)


def matching_lanes(value: Value, among: Integer = WHOLE_WARP) -> Value:
    """The mask of the lanes that have this `value`, of 32 or 64 bits."""
    return ptx(f"match.any.sync.b{8 * value.dtype.itemsize}", _MASK, value, among, warp=True)


def sync_warp() -> None:
    """`cuda.syncwarp()`: order the lanes' accesses before this point with those after it."""
    ptx("bar.warp.sync", None, WHOLE_WARP, warp=True)


def popcount(mask: Value) -> Value:
    """How many bits of a uint32 are set."""
    return ptx("popc.b32", _MASK, mask)
