"""Launching the gather of rows that are a few narrow pieces."""

from typing import Any, NamedTuple

import numpy as np

from tilestore.ops.indices import Indices
from tilestore.ops.launching import THREADS, Fixed, ceil_div, launch
from tilestore.ops.rows import Rows, Section
from tilestore.runtime.plan import Plan
from tilestore_reference.dtypes import PACKED_BYTES
from tilestore_reference.matrix_rules import WARP

RECIPROCAL_BITS = 20  # which divide exactly, for so few pieces
_MOST_PIECES = 96  # which leaves a warp eight rows
_MOST_TURNS = 24


class Batch(NamedTuple):
    """The `rows` that a warp copies in so many `turns`, and the `pieces` in each of them."""

    turns: Fixed
    rows: Any
    pieces: Any
    reciprocal: Any


def suits(section: Section, source: Rows, target: Rows) -> bool:
    """Whether the rows are short, and are copied as they are into a contiguous result."""
    size, lanes = target.start.dtype.itemsize, section.widest_cut(source, target).lanes
    is_plain = source.start.dtype == target.start.dtype and not section.slabs
    is_dense = source.column_stride == target.column_stride == size
    is_short = lanes * size < PACKED_BYTES and 1 < section.width // lanes <= _MOST_PIECES
    has_no_gaps = target.row_stride in (section.width * size, 0)  # a single row has no stride
    return is_plain and is_dense and is_short and has_no_gaps


def gather(
    plan: Plan, section: Section, source: Rows, target: Rows, indices: Indices, padding: Any
) -> None:
    """Give each warp a power of two of the rows, so that few sectors are split between two."""
    lanes = section.widest_cut(source, target).lanes
    pieces = section.width // lanes
    rows = min(WARP, 1 << (_MOST_TURNS * WARP // pieces).bit_length() - 1)
    sizes = map(np.int32, (rows, pieces, ceil_div(1 << RECIPROCAL_BITS, pieces)))
    batch = Batch(Fixed(ceil_div(rows * pieces, WARP)), *sizes)
    blocks = ceil_div(indices.length, rows * THREADS // WARP)
    pair = source.as_bits(lanes), target.as_bits(lanes)
    launch(plan, "short_rows.gather_short", blocks, batch, *pair, indices, padding)
