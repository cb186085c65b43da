"""Copy a row whose source and target are misaligned, each in its own way, 16 bytes at a time.

Each aligned 16 bytes in the middle of the target row is cut from two aligned reads with a funnel
shift. What is left at the two ends goes in narrow pieces, so no byte outside the row is touched.
"""

from functools import partial

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import branch, when
from tilestore.compiler.values import Value, constant, select
from tilestore.device.words import WORD, regroup, unsigned, zero_words
from tilestore.ops.kernels.tasks import Task, read_words, write_piece
from tilestore.ops.moving import EDGE_PIECES
from tilestore_reference.dtypes import PACKED_BYTES


class RaggedCopy:
    """One thread's share of a row. Making it issues the loads, and `finish` the stores."""

    def __init__(self, task: Task, source: td.Address, target: td.Address, valid: Value) -> None:
        self.target, self.valid = td.raw_address(target.pointer, np.uint8), valid
        self.piece = unsigned(task.cut.lanes * source.dtype.itemsize)
        row_bytes = task.cut.width * source.dtype.itemsize
        source = td.raw_address(source.pointer, np.uint8)

        lead = -source.misalignment().astype(row_bytes.dtype) & PACKED_BYTES - 1
        self.skew = (-self.target.misalignment().astype(lead.dtype) - lead) & PACKED_BYTES - 1
        middle_bytes = ((row_bytes - lead) & -PACKED_BYTES) - PACKED_BYTES
        at = task.place * PACKED_BYTES
        self.middle = lead + self.skew + at, at < middle_bytes
        self.words = branch(
            valid & self.middle[1],
            partial(read_words, source.offset((lead + at).bits), 2 * PACKED_BYTES),
            partial(zero_words, 2 * PACKED_BYTES),
        )

        self.edges = []
        for turn in range(EDGE_PIECES):
            at = (task.place + turn * task.cut.threads.value) * self.piece.itemsize
            at = select(at < lead + self.skew, at, at + middle_bytes)
            load = partial(read_words, source.offset(at.bits), self.piece.itemsize)
            [word] = branch(valid & (at < row_bytes), load, lambda: [constant(0, WORD)])
            self.edges.append((at, at < row_bytes, word))

    def finish(self, padding: Value | None) -> None:
        """Store what was loaded, or `padding` (eight bytes of it) if the row is not valid."""

        def or_padding(word: Value, half: int = 0) -> Value:
            if padding is None:
                return word
            return select(self.valid, word, regroup([padding], WORD)[half])

        first, second = (td.pack_words(self.words[i : i + 4], np.uint8) for i in (0, 4))
        words = [or_padding(x, i % 2) for i, x in enumerate(first.shifted(second, self.skew).words)]
        edges = [(at, exists, [or_padding(x).astype(self.piece)]) for at, exists, x in self.edges]
        for at, exists, parts in [(*self.middle, words), *edges]:
            with when(exists):
                cell = td.raw_address(self.target.offset(at.bits).pointer, parts[0].dtype)
                write_piece(cell, parts, once=padding is not None)
