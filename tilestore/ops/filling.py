"""Scratch memory that starts out filled."""

from typing import Any

import numpy as np

from tilestore.ops.indices import Indices
from tilestore.ops.launching import THREADS, ceil_div, launch
from tilestore.ops.sortedness import Verdicts
from tilestore.runtime.plan import Operand, Plan, Pointer, aligned_size, dense_strides
from tilestore_reference.dtypes import PACKED_BYTES

VECTORS_PER_BLOCK = 4 * THREADS


def filled(
    plan: Plan,
    word: int,
    *arrays: tuple[tuple[int, ...], Any],
    judging: tuple[Indices, Verdicts] | None = None,
) -> list[Operand]:
    """Scratch arrays, each given as (shape, dtype), with every int32 of them set to `word`.

    Unlike a memset, a kernel can overlap the launches around it, and do some `judging` meanwhile.
    """
    block, size, operands = Pointer(len(plan.operands)), 0, []
    for shape, dtype in arrays:
        operands.append(Operand(block + size, np.dtype(dtype), shape, dense_strides(shape)))
        size += aligned_size(operands[-1])
    words, vectors = plan.scratch((size // 4,), np.int32), size // PACKED_BYTES
    blocks = max(ceil_div(vectors, VECTORS_PER_BLOCK), judging[1].judges if judging else 0)
    launch(plan, "fill.fill_words", blocks, words, np.int64(vectors), np.int32(word), judging)
    return operands
