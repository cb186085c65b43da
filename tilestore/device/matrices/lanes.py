"""How a warp's lanes share a matrix, and the exchanges among them.

Tensor cores see a matrix as 8x8 blocks. The four lanes of quad q hold row q of every block, two
neighbours each, so a block of 16-bit elements is one register in each lane.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from tilestore.compiler.inline_ptx import ptx, special_register
from tilestore.compiler.values import Value, select
from tilestore.compiler.warps import WHOLE_WARP
from tilestore.device.words import WORD, regroup, unsigned

BLOCK = 8

type Corner = tuple[int, int]
# This lane's share of a matrix: its registers of each block, by the block's corner.
type Blocks = dict[Corner, list[Value]]


def corners(shape: Sequence[int], step: Sequence[int] = (BLOCK, BLOCK)) -> list[Corner]:
    """Where each piece of size `step` starts, in reading order."""
    return list(product(range(0, shape[0], step[0]), range(0, shape[1], step[1])))


def tile_blocks(row: int, column: int) -> list[Corner]:
    """The four blocks of a 16x16 tile, in the order in which `mma` takes those of `a`."""
    return [(row + down, column + right) for right in (0, BLOCK) for down in (0, BLOCK)]


def lane_number() -> Value:
    """This thread's place in its warp."""
    return special_register("laneid").astype(np.int64) & 31


def pair_position() -> tuple[Value, Value]:
    """The row and first column of this lane's pair within a block."""
    lane = lane_number()
    return lane >> 2, (lane & 3) * 2


def transpose(blocks: Blocks) -> Blocks:
    """This lane's share of the transposed matrix."""
    return {(column, row): _transpose_block(block) for (row, column), block in blocks.items()}


def _transpose_block(registers: list[Value]) -> list[Value]:
    if len(registers) == 1:
        return [ptx("movmatrix.sync.aligned.m8n8.trans.b16", WORD, registers[0], warp=True)]
    # The instruction moves 16-bit elements, so float32 goes a half at a time.
    halves = regroup(registers, unsigned(2))
    for i in (0, 1):
        halves[i::2] = regroup(_transpose_block(regroup(halves[i::2], WORD)), unsigned(2))
    return regroup(halves, registers[0].dtype)


def exchange_in_quads(words: Sequence[Value]) -> list[Value]:
    """Swap word j of each quad's lane i with word i of its lane j.

    It turns a pair from each of four blocks into a whole row of one block, and back.
    """
    words = list(words)
    for bit in (1, 2):
        upper = lane_number() & bit != 0
        for low in (i for i in range(4) if not i & bit):
            first, second = words[low], words[low | bit]
            sent = select(upper, first, second)
            got = ptx("shfl.sync.bfly.b32", WORD, sent, bit, 31, WHOLE_WARP, warp=True)
            words[low], words[low | bit] = select(upper, got, first), select(upper, second, got)
    return words
