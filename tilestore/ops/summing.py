"""Reducing updates in float32 rows of our own, for a 16-bit table.

That makes a sum accurate, and gives a min or max atomics that need no reply. All are called sums.
"""

from typing import Any, NamedTuple

import numpy as np

from tilestore.ops.accumulating import Accumulation, Spills
from tilestore.ops.indices import Indices
from tilestore.ops.launching import THREADS, Fixed, ceil_div
from tilestore.ops.rows import Cut, Rows, Section, Work, dense_rows
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference.arithmetic import neutral
from tilestore_reference.dtypes import float16, float32, float64

SPILL_BITS = 8  # one update in each 256 spills
_BUNDLE = 16  # the most sums that narrow rows put under one owner of spills
# As an int32 this is no owner, and as a float32 it is -0, the sum of nothing. Two make a float64
# that is zero once rounded to float32, so one fill serves all three.
UNSET = -(2**31)


class Sums(NamedTuple):
    """float32 rows of our own, and where they spill."""

    rows: Rows
    spills: Spills | None


def empty_word(op: str | None) -> int:
    """The bits of a sum that no update has reached."""
    assert op is not None
    return int(np.float32(neutral(op, float32)).view(np.int32))


def spill_arrays(updates: Updates, rows: int) -> list[tuple[tuple[int, ...], Any]]:
    """The shapes and types of the `Spills` of so many rows of sums, if they need any.

    A float32 sum of over 4,096 terms may be too coarse for a 16-bit table. For those, one update in
    256, chosen by a hash of its position, moves its row's sum so far into float64: a run that long
    has odds of e^-16.
    """
    if updates.table.start.dtype == float32 or updates.op != "add":
        return []
    groups, shift = ceil_div(updates.count, 1 << SPILL_BITS), _bundle_shift(updates.section)
    owners = (ceil_div(rows, 1 << shift),)
    return [(updates.section.padded.shape(groups << shift), float64), (owners, np.int32)]


def sum_into(
    plan: Plan, updates: Updates, indices: Indices, rows: Rows, spills: list[Operand]
) -> Sums:
    """Combine each update into the padded float32 row that `indices` has for it."""
    shift = _bundle_shift(updates.section)
    sums = Sums(rows, Spills(dense_rows(spills[0]), spills[1], shift) if spills else None)
    assert updates.op is not None
    subnormals = updates.op == "add" and updates.table.start.dtype != float16
    arguments = indices, updates.section, updates.values, rows, updates.op, subnormals
    Accumulation(*arguments, is_padded=True, spills=sums.spills).add_to(plan)
    return sums


def rounding_work(section: Section, cut: Cut, rows: int) -> Work:
    """Teams that add so many rows of sums to the table, with four elements or more to a thread."""
    return section.work(cut, rows, Fixed(max(1, 4 // cut.held)), THREADS)


def _bundle_shift(section: Section) -> int:
    """Narrow rows share an owner, or those would take as much memory as the sums."""
    return max(1, _BUNDLE // section.padded.size).bit_length() - 1
