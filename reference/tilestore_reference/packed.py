"""Packed access: 16 bytes, held as four uint32 words, moved to or from neighbouring elements.

Lane e belongs to element `base + offset + e`. Only the first few lanes are live (`live_lanes`);
they must lie inside the buffer, and the other lanes' elements are never touched.
"""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilestore_reference.arithmetic import combine
from tilestore_reference.atomics import atomic_sum
from tilestore_reference.buffers import cells
from tilestore_reference.conversion import convert
from tilestore_reference.dtypes import element_type, lane_count


def live_lanes(
    offset: int, dtype: Any, *, boundary: int | None = None, live: int | None = None
) -> int:
    """How many lanes of a packed `dtype` take part in an access `offset` from its address.

    Rows of `boundary` elements count from the address, and an access stops at its row's end.
    `live` gives the count directly, and is clamped to the lanes that there are.
    """
    count = lane_count(element_type(dtype))
    if boundary is not None:
        boundary = operator.index(boundary)
        if boundary < 1:
            raise ValueError(f"boundary is {boundary}; pass a row length of 1 or more, or None")
        count = min(count, boundary - operator.index(offset) % boundary)
    if live is not None:
        count = min(count, max(operator.index(live), 0))
    return count


def pack(lanes: ArrayLike, dtype: Any) -> np.ndarray:
    """The four words that hold `lanes` as `dtype`. Lanes that are not given are all zero bits."""
    lanes = convert(lanes, dtype)
    full = np.zeros(lane_count(lanes.dtype), lanes.dtype)
    if lanes.ndim != 1 or lanes.size > full.size:
        raise ValueError(f"lanes has shape {lanes.shape}; pass up to {full.size} for {full.dtype}")
    full[: lanes.size] = lanes
    return full.view(np.uint32)


def unpack(words: ArrayLike, dtype: Any) -> np.ndarray:
    """The lanes of `dtype` that four uint32 `words` hold, lowest bits first."""
    words = np.asarray(words)
    if words.shape != (4,) or words.dtype.kind not in "iu" or any(words != words.astype(np.uint32)):
        raise ValueError(f"words is {words}; pass four integers from 0 to 2**32 - 1, as pack gives")
    return words.astype(np.uint32).view(element_type(dtype))


def read_packed(
    buffer: np.ndarray,
    offset: int,
    dtype: Any,
    *,
    base: int = 0,
    boundary: int | None = None,
    live: int | None = None,
) -> np.ndarray:
    """The live elements, converted to `dtype` and packed. The other lanes are all zero bits."""
    return pack(_live_cells(buffer, offset, dtype, base, boundary, live), dtype)


def write_packed(
    buffer: np.ndarray,
    offset: int,
    words: ArrayLike,
    dtype: Any,
    *,
    base: int = 0,
    boundary: int | None = None,
    live: int | None = None,
) -> None:
    """Store each live lane, converted to the buffer's type."""
    target = _live_cells(buffer, offset, dtype, base, boundary, live)
    target[:] = convert(unpack(words, dtype)[: target.size], target.dtype)


def accumulate_packed(
    buffer: np.ndarray,
    offset: int,
    words: ArrayLike,
    dtype: Any,
    *,
    base: int = 0,
    boundary: int | None = None,
    live: int | None = None,
) -> None:
    """Convert each live lane to the buffer's type, then add it in that type."""
    target = _live_cells(buffer, offset, dtype, base, boundary, live)
    target[:] = combine("add", target, unpack(words, dtype)[: target.size])


def atomic_add_packed(
    buffer: np.ndarray,
    offset: int,
    words: ArrayLike,
    dtype: Any,
    *,
    base: int = 0,
    boundary: int | None = None,
    live: int | None = None,
    method: str = "native",
    space: str = "global",
) -> None:
    """As `accumulate_packed`, with one atomic add per live lane.

    `space` is the memory that `buffer` stands for, "global" or "shared". A "native" float32 add on
    global memory flushes subnormals to zero; `method="cas"` keeps them.
    """
    target = _live_cells(buffer, offset, dtype, base, boundary, live)
    target[:] = atomic_sum(target, unpack(words, dtype)[: target.size], method, space)


def fetch_add_packed(
    buffer: np.ndarray,
    offset: int,
    words: ArrayLike,
    dtype: Any,
    *,
    method: str = "native",
    space: str = "global",
    **lanes: Any,
) -> np.ndarray:
    """`atomic_add_packed`, returning what `read_packed` would have given before it."""
    old = read_packed(buffer, offset, dtype, **lanes)
    atomic_add_packed(buffer, offset, words, dtype, method=method, space=space, **lanes)
    return old


def _live_cells(
    buffer: np.ndarray, offset: int, dtype: Any, base: int, boundary: int | None, live: int | None
) -> np.ndarray:
    start = operator.index(base) + operator.index(offset)
    return cells(buffer, start, live_lanes(offset, dtype, boundary=boundary, live=live))
