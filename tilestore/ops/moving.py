"""Launching the kernels that copy rows."""

from typing import Any

import numpy as np

from tilestore.ops.launching import THREADS, Divisor, Fixed, ceil_div, launch
from tilestore.ops.rows import Cut, Rows, Section, as_rows, flattened
from tilestore.runtime.plan import Operand, Plan
from tilestore_reference.conversion import scalar_of
from tilestore_reference.dtypes import PACKED_BYTES

EDGE_PIECES = 2  # how many narrow accesses a thread makes at the ends of a ragged row
_RAGGED_FROM = 128  # bytes; shorter rows are mostly ends


def move(
    plan: Plan, kernel: str, section: Section, items: int, source: Rows, target: Rows, *route: Any
) -> None:
    """Launch one of the kernels that move a row for each of `items`."""
    size, cut = source.start.dtype.itemsize, section.widest_cut(source, target)
    ragged = False
    if source.start.dtype == target.start.dtype:
        source, target = source.as_bits(), target.as_bits()
        contiguous = source.column_stride == target.column_stride == size
        # Pieces of four bytes or more reach the memory's speed as they are.
        ragged = contiguous and cut.lanes * size < 4 and section.width * size >= _RAGGED_FROM
    if ragged:
        cut = _ragged_cut(cut, size)
    turns = min(2, cut.threads.value) if ragged or cut.lanes * size == PACKED_BYTES else 4
    work = section.work(cut, items, Fixed(turns), 8 * THREADS)
    launch(plan, f"move.{kernel}", work.blocks(), work, ragged, source, target, *route)


def copy(plan: Plan, source: Operand, target: Operand) -> None:
    """Copy between arrays of one shape and type."""
    axis = int(np.argmax(source.shape))
    section, *pair = as_rows(source, target, axis)
    move(plan, "copy_rows", section, source.shape[axis], *pair)


def padding_pattern(padding: Any, dtype: np.dtype) -> np.uint64:
    """Eight bytes of elements that hold `padding`."""
    if type(padding) is int and padding == 0:  # the usual one, which needs no ml_dtypes
        return np.uint64(0)
    element = scalar_of(padding, dtype, "padding").tobytes()
    return np.frombuffer(element * (8 // dtype.itemsize), np.uint64)[0]


def flattened_source(plan: Plan, array: Operand, first: int, count: int) -> Operand:
    """`flattened`, by way of a contiguous copy if need be."""
    if (view := flattened(array, first, count)) is None:
        dense = plan.scratch(array.shape, array.dtype)
        copy(plan, array, dense)
        return flattened_source(plan, dense, first, count)
    return view


def _ragged_cut(cut: Cut, size: int) -> Cut:
    """Enough threads for the 16-byte middle of a row and for its ends, at any misalignment."""
    row_bytes, piece_bytes = cut.width * size, cut.lanes * size
    most, fewest = (
        (row_bytes - lead) // PACKED_BYTES - 1 for lead in (0, PACKED_BYTES - piece_bytes)
    )
    edge_pieces = (row_bytes - fewest * PACKED_BYTES) // piece_bytes
    threads = Divisor.of(max(most, ceil_div(edge_pieces, EDGE_PIECES)))
    return cut._replace(threads=threads, pieces=Fixed(1), apart=Fixed(1))
