"""Reading indices and sorted entries, and finding an invalid index."""

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.inline_ptx import any_in_block, barrier, special_register
from tilestore.compiler.values import Condition, Value, cast, constant, minimum, select
from tilestore.device.words import regroup
from tilestore.ops.indices import CHECKED_PER_BLOCK, Indices
from tilestore.ops.kernels.tasks import block_start, read_words, stepped, thread
from tilestore.ops.launching import THREADS
from tilestore.ops.sorting import Entries

GOLDEN = np.uint32(0x9E3779B1)  # 2^32 over the golden ratio


def row_at(
    indices: Indices, position: Value, exists: Condition = True, once: bool = False
) -> Value:
    """The index at a position, or `indices.rows` if it is invalid or does not exist."""
    address = stepped(indices.start, position, indices.stride)

    def load() -> Value:
        return regroup(read_words(address, 1, once), address.dtype)[0]

    index = branch(exists, load, lambda: constant(0, address.dtype)).astype(np.int64)
    # Seen as unsigned, a negative index is too large.
    valid = (index.bits < indices.rows.bits) & exists
    return select(valid, index.astype(indices.rows.dtype), indices.rows)


def mixed(number: Value) -> Value:
    """A uint32 in which each high bit depends on all the low 32 of `number`."""
    product = number.astype(np.uint32) * GOLDEN
    return (product ^ product >> 15) * GOLDEN


def entry_at(entries: Entries, position: Value) -> Value:
    """The entry at a position. One past the end reads the last entry."""
    return entries.start[minimum(position, entries.length - 1)]


def make_entry(entries: Entries, row: Value, position: Value) -> Value:
    """The entry for an update."""
    return row.bits.astype(np.uint64) << cast(entries.shift, np.uint64) | position.bits


def row_of(entries: Entries, entry: Value) -> Value:
    """The row of the table that an entry names."""
    return (entry >> cast(entries.shift, entry.dtype)).astype(entries.rows.dtype)


def position_of(entries: Entries, entry: Value) -> Value:
    """The row of the values that an entry names."""
    return (entry & (1 << cast(entries.shift, entry.dtype)) - 1).astype(entries.length.dtype)


def find_invalid(indices: Indices, alarm: td.Address) -> None:
    """Raise `alarm[0]` to the distance from the first invalid index to the end."""
    first = block_start(CHECKED_PER_BLOCK, indices.length) + thread()
    found = Variable(indices.length)
    with counting(first, indices.length, special_register("nctaid.x") * CHECKED_PER_BLOCK) as start:
        for position in [start + i for i in range(0, CHECKED_PER_BLOCK, THREADS)]:
            row = row_at(indices, position, position < indices.length)
            found.value = select(row < indices.rows, found.value, minimum(found.value, position))

    # The alarm is across the bus, so a block rings it only once.
    farthest = td.address(td.shared(1, found.value.dtype))
    with when(thread() == 0):
        farthest[0] = 0
    with when(any_in_block(found.value < indices.length)):
        farthest.atomic_max(0, indices.length - found.value, scope="block")
        barrier()
        with when(thread() == 0):
            alarm.atomic_max(0, farthest[0].astype(alarm.dtype))
