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
from tilestore.ops.sortedness import Verdicts, new_verdicts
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
    verdicts: Verdicts


class Blanks(NamedTuple):
    """`size` float32 sums for each update, to be cleared `lanes` at a time if it has duplicates."""

    start: Any
    stride: Any  # in bytes
    size: Any
    lanes: Fixed
    word: Any


def overwrite(plan: Plan, updates: Updates) -> None:
    """Have each owner copy the last update of its row."""
    claims, _ = _new_claims(plan, updates)
    _claim(plan, updates, claims, None)
    arrays = updates.values, updates.table, updates.indices, claims
    move(plan, "copy_claimed", updates.section, updates.count, *arrays)


def reduce_in_float32(plan: Plan, updates: Updates) -> None:
    """Reduce each owner's duplicates in float32, and have it apply them with its own update."""
    updates = updates.bundled
    section, padded, count = updates.section, updates.section.padded, updates.count
    claims, spills = _new_claims(plan, updates, *spill_arrays(updates, count))
    dense = plan.scratch((count, *padded.slabs, padded.width), float32)
    rows = Rows.of(dense, padded.size, 1, dense.strides[1:-1])
    lanes, word = Fixed(min(4, padded.width)), np.int32(empty_word(updates.op))
    blanks = Blanks(dense, rows.row_stride, padded.size, lanes, word)
    _claim(plan, updates, claims, blanks)
    links = claims.links
    owners = Indices(links, links.dtype.itemsize, count, count)  # in which an owner's is invalid
    sums = sum_into(plan, updates, owners, rows, spills)
    work = rounding_work(section, updates.widest_cut, count)
    arrays = updates.indices, links, updates.values, sums, updates.table
    launch(plan, "claims.apply_claimed", work.blocks(), work, updates.op, *arrays)


def _new_claims(plan: Plan, updates: Updates, *more: Any) -> tuple[Claims, list[Operand]]:
    """No claims yet, and `more` arrays of UNSET. An int32 slot allows 2^30 updates."""
    bits = (updates.count * (4 if updates.count <= _ROOMY_UP_TO else 2) - 1).bit_length()
    arrays = [((size,), np.int32) for size in (1 << bits, updates.count)]
    verdicts = new_verdicts(plan, updates.indices)
    slots, links, *rest = filled(plan, UNSET, *arrays, *more, judging=(updates.indices, verdicts))
    return Claims(slots, bits, links, verdicts), rest


def _claim(plan: Plan, updates: Updates, claims: Claims, blanks: Blanks | None) -> None:
    arguments = updates.indices, claims, blanks
    launch(plan, "claims.claim_rows", ceil_div(updates.count, BLOCK), *arguments, bounds=(BLOCK, 1))
