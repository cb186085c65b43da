"""Scatters in which one update claims each row, and acts for all the others that name it.

A claim is an atomic on a hash table, so time and scratch follow the updates, however large the
table. It pays where most rows are named once, since only the duplicates need more than that.
"""

from typing import Any, NamedTuple

import numpy as np

from tilestore.ops.filling import filled
from tilestore.ops.indices import Indices
from tilestore.ops.launching import THREADS, Fixed, ceil_div, launch
from tilestore.ops.moving import move
from tilestore.ops.rows import Rows
from tilestore.ops.summing import UNSET, empty_word, rounding_work, spill_arrays, sum_into
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference.dtypes import float32

BLOCK = 2 * THREADS
_ROOMY_UP_TO = 2**19  # updates; for more, a hash table that stays in the cache beats short probes


class Claims(NamedTuple):
    """A hash table of `2 ** bits` slots for the positions of owners, and a link for each update.

    A duplicate's link is the position of its owner. An owner's is negative: UNSET if it is alone,
    and otherwise `UNSET + 1 + last`, where `last` is the position of its row's last update.
    """

    slots: Any
    bits: Any
    links: Any


class Blanks(NamedTuple):
    """`size` float32 sums for each update, to be cleared `lanes` at a time if it has duplicates."""

    start: Any
    stride: Any  # in bytes
    size: Any
    lanes: Fixed
    word: Any


def overwrite(plan: Plan, updates: Updates) -> None:
    """Have each owner copy the last update of its row."""
    slots, links = filled(plan, UNSET, *_arrays(updates))
    _claim(plan, updates, slots, links, None)
    pair = updates.values, updates.table
    move(plan, "copy_claimed", updates.section, updates.count, *pair, updates.indices, links)


def reduce_in_float32(plan: Plan, updates: Updates) -> None:
    """Reduce each owner's duplicates in float32, and have it apply them with its own update."""
    updates = updates.bundled
    section, padded, count = updates.section, updates.section.padded, updates.count
    slots, links, *spills = filled(plan, UNSET, *_arrays(updates), *spill_arrays(updates, count))
    dense = plan.scratch((count, *padded.slabs, padded.width), float32)
    rows = Rows.of(dense, padded.size, 1, dense.strides[1:-1])
    lanes, word = Fixed(min(4, padded.width)), np.int32(empty_word(updates.op))
    blanks = Blanks(dense, rows.row_stride, padded.size, lanes, word)
    _claim(plan, updates, slots, links, blanks)
    owners = Indices(links, links.dtype.itemsize, count, count)  # in which an owner's is invalid
    sums = sum_into(plan, updates, owners, rows, spills)
    work = rounding_work(section, updates.widest_cut, count)
    arrays = updates.indices, links, updates.values, sums, updates.table
    launch(plan, "claims.apply_claimed", work.blocks(), work, updates.op, *arrays)


def _arrays(updates: Updates) -> list[tuple[tuple[int], Any]]:
    """The slots and the links. A slot holds an int32, so there can be at most 2^30 updates."""
    fewest = updates.count * (4 if updates.count <= _ROOMY_UP_TO else 2)
    slots = 1 << (fewest - 1).bit_length()
    return [((size,), np.int32) for size in (slots, updates.count)]


def _claim(
    plan: Plan, updates: Updates, slots: Operand, links: Operand, blanks: Blanks | None
) -> None:
    arguments = updates.indices, Claims(slots, slots.size.bit_length() - 1, links), blanks
    launch(plan, "claims.claim_rows", ceil_div(updates.count, BLOCK), *arguments, bounds=(BLOCK, 1))
