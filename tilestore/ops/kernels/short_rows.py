"""Gather rows of a few narrow pieces, where the work on an index would outweigh the copy."""

from functools import partial

from tilestore.compiler.control import branch, when
from tilestore.compiler.values import Value, maximum, minimum
from tilestore.compiler.warps import WARP, shuffle
from tilestore.device.words import WORD, regroup
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import row_at
from tilestore.ops.kernels.tasks import block_start, read_words, stepped, thread, write_piece
from tilestore.ops.launching import THREADS
from tilestore.ops.rows import Rows
from tilestore.ops.short_rows import RECIPROCAL_BITS, Batch


def gather_short(
    batch: Batch, source: Rows, target: Rows, indices: Indices, padding: Value
) -> None:
    """A warp reads a batch of indices, one to a lane, and then goes along those rows' pieces.

    Each piece is one element, and the target is contiguous.
    """
    lane, dtype = thread() & WARP - 1, target.start.dtype
    first = (block_start(THREADS // WARP, indices.length) + (thread() >> 5)) * batch.rows
    count = minimum(maximum(indices.length - first, 0), batch.rows)
    ours = regroup([row_at(indices, first + lane, lane < count, once=True)], WORD)

    def load(place: Value) -> list[Value]:
        item = place * batch.reciprocal >> RECIPROCAL_BITS
        column = (place - item * batch.pieces).bits
        [row] = regroup([shuffle(word, item) for word in ours], indices.rows.dtype)
        piece = stepped(source.start, row, source.row_stride).offset(column)
        filler = regroup([padding], WORD)[: max(1, dtype.itemsize // WORD.itemsize)]
        return branch(row < indices.rows, partial(read_words, piece, 1), lambda: filler)

    offsets = range(0, batch.turns * WARP, WARP)
    loads = [load(lane + offset) for offset in offsets]
    start = stepped(target.start, first, target.row_stride).offset(lane)
    for offset, words in zip(offsets, loads, strict=True):
        with when(lane + offset < count * batch.pieces):
            write_piece(start.offset(offset), regroup(words, dtype)[:1], once=True)
