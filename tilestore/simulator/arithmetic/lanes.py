"""Helpers that work alike on arrays and on the NumPy scalars that stand for immediates."""

from collections.abc import Callable

import numpy as np

from .forms import Lanes


def unsigned(x: Lanes) -> Lanes:
    """The same bits as unsigned integers."""
    return x.view(f"u{x.itemsize}")


def signed(x: Lanes) -> Lanes:
    """The same bits as signed integers."""
    return x.view(f"i{x.itemsize}")


def patch(result: Lanes, rare: Lanes, compute: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    """`result`, with its `rare` lanes computed again. An array is changed in place."""
    if not np.count_nonzero(rare):
        return result
    result = np.asarray(result)
    rare = np.broadcast_to(rare, result.shape)
    result[rare] = compute(*(np.broadcast_to(x, result.shape)[rare] for x in operands))
    return result


def split(x: Lanes) -> tuple[Lanes, Lanes]:
    """The low and high halves of unsigned integers."""
    half = f"u{x.itemsize // 2}"
    return x.astype(half), (x >> 4 * x.itemsize).astype(half)


def join(low: Lanes, high: Lanes) -> Lanes:
    """The inverse of `split`."""
    whole = f"u{low.itemsize * 2}"
    return low.astype(whole) | high.astype(whole) << 8 * low.itemsize


def on_halves(apply: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Apply a function to both halves of packed pairs."""
    return lambda *pairs: join(*map(apply, *map(split, pairs), strict=True))
