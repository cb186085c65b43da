"""Fill scratch memory."""

from tilestore import device as td
from tilestore.compiler.control import when
from tilestore.compiler.values import Value
from tilestore.ops.filling import VECTORS_PER_BLOCK
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.sortedness import judge
from tilestore.ops.kernels.tasks import block_start, thread, write_piece
from tilestore.ops.launching import THREADS
from tilestore.ops.sortedness import Verdicts
from tilestore_reference.dtypes import lane_count


def fill_words(
    words: td.Address, vectors: Value, word: Value, judging: tuple[Indices, Verdicts] | None
) -> None:
    """Set every word of so many 16-byte vectors."""
    first, lanes = block_start(VECTORS_PER_BLOCK, vectors) + thread(), lane_count(word.dtype)
    for vector in (first + i for i in range(0, VECTORS_PER_BLOCK, THREADS)):
        with when(vector < vectors):
            write_piece(words.offset(vector * lanes), [word] * lanes)
    if judging:
        judge(*judging)
