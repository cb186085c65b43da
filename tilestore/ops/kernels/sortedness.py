"""Give and read the verdicts on whether indices are sorted. Whole blocks must do either."""

from functools import reduce
from operator import or_

from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.inline_ptx import any_in_block, ptx
from tilestore.compiler.values import Value, cast
from tilestore.compiler.warps import WARP, any_in_warp
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import row_at
from tilestore.ops.kernels.tasks import block, block_start, read_words, thread
from tilestore.ops.launching import THREADS
from tilestore.ops.sortedness import MOST_JUDGES, TILE, Verdicts
from tilestore_reference.dtypes import PACKED_BYTES


def judge(indices: Indices, verdicts: Verdicts) -> None:
    """The first blocks share out the indices, unless a few spaced samples settle it."""

    def falls(first: Value, second: Value) -> Value:
        earlier, later = (row_at(indices, i, i < indices.length) for i in (first, second))
        return earlier > later

    judges, gap, lane = verdicts.judges, indices.length // (WARP + 1), thread() & WARP - 1
    with when(block() < judges):
        found = Variable(any_in_warp(falls(lane * gap, (lane + 1) * gap)))
        with when(~found.value):
            first = block_start(TILE, indices.length) + thread()
            with counting(first, indices.length, judges * TILE) as start:
                positions = [start + i for i in range(0, TILE, THREADS)]
                found.value |= reduce(or_, (falls(i, i + 1) for i in positions))
        verdict = any_in_block(found.value).astype(verdicts.start.dtype)
        with counting(block() + thread() * judges, MOST_JUDGES, THREADS * judges) as byte:
            verdicts.start[byte] = verdict


def are_sorted(verdicts: Verdicts) -> Value:
    """Whether the indices were judged, and found sorted."""

    def all_agree() -> Value:
        ours = verdicts.start.offset((thread() & WARP - 1) * PACKED_BYTES)
        return ~any_in_warp(reduce(or_, read_words(ours, PACKED_BYTES)) != 0)

    return branch(verdicts.judges != 0, all_agree, lambda: cast(False, bool))


def exit_if_sorted(verdicts: Verdicts) -> None:
    """End a kernel that sorted indices do not need."""
    with when(are_sorted(verdicts)):
        ptx("exit", None)
