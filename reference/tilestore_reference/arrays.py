"""Gather and scatter on whole NumPy arrays."""

import math
from typing import Any

import numpy as np

from tilestore_reference import array_rules as rules
from tilestore_reference.arithmetic import UFUNCS as UFUNCS
from tilestore_reference.conversion import as_type, scalar_of
from tilestore_reference.dtypes import bits_type, float64, is_float

_BLOCK = 1 << 16  # items per NumPy call, so that its passes over them stay in cache
_ODD_ROWS = set(range(16)) - {1, 2, 4, 8}  # bytes; numpy.put is quicker on a large table of these
_CELLS_PER_SORTED = 16  # that can be widened and rounded in the time of sorting one index
_LONG_ROW = 1 << 20  # bytes; such a row moves quickly as it is, and no item may reach 2 GiB


def gather(
    table: Any,
    index: Any,
    *,
    axis: int = 0,
    padding: Any = None,
    dtype: Any = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The slices of `table` that `index` names along `axis`, shaped as by `numpy.take`.

    An index outside the axis raises IndexError, or reads `padding` if that is given.

    >>> gather(np.arange(6).reshape(3, 2), [2, -1], padding=9).tolist()
    [[4, 5], [9, 9]]
    """
    table, index = np.asarray(table), rules.as_index(index)
    axis, shape = rules.check_indexing(table, index, axis)
    if out is not None:
        rules.check_destination("out", out, table=table, index=index)
    dtype = rules.check_result(table.dtype, shape, dtype, out)
    fill = None if padding is None else scalar_of(padding, dtype, "padding")
    invalid = _invalid(index, table.shape[axis], "padding=" if fill is None else None)

    if table.shape[axis] == 0:
        taken = np.empty(shape, dtype)
    elif table.flags.c_contiguous and table.flags.aligned:
        direct = out if dtype == table.dtype else None
        mode: Any = "wrap" if invalid is None else "clip"  # "wrap" is quickest, on valid ones
        taken = np.take(table, index.astype(np.intp, copy=False), axis, out=direct, mode=mode)
    else:  # numpy.take would first copy the whole table
        safe = index if invalid is None else np.where(invalid, 0, index)
        taken = table[_along(axis, safe.reshape(-1))].reshape(shape)
    taken = as_type(np.asarray(taken), dtype)
    if invalid is not None:
        taken[_along(axis, invalid)] = fill
    if out is not None and taken is not out:
        out[...] = taken
    return taken if out is None else out


def scatter(
    table: np.ndarray, index: Any, values: Any, *, axis: int = 0, skip_invalid: bool = False
) -> np.ndarray:
    """Write `values` to the slices of `table` that `index` names. The last duplicate wins.

    >>> scatter(np.zeros(3, int), [2, 0, 2], [7, 8, 9]).tolist()
    [8, 0, 9]
    """
    rows, index, values = _updates(table, index, values, axis, skip_invalid)
    values = as_type(values, table.dtype)
    is_dense = rows.flags.c_contiguous and values.flags.c_contiguous
    if is_dense and values.size and rows.ndim > 1:
        lines = opaque_rows(rows.reshape(len(rows), -1), values.reshape(len(values), -1))
        rows, values = (line[:, 0] if line.shape[1] == 1 else line for line in lines)
    if rows.itemsize in _ODD_ROWS:  # as no element is, so these are whole opaque rows
        rows.put(index.astype(np.intp, copy=False), values, mode="clip")  # skips a second check
    else:
        for start in range(0, len(index), _BLOCK):
            rows[index[start : start + _BLOCK]] = values[start : start + _BLOCK]
    return table


def scatter_add(
    table: np.ndarray,
    index: Any,
    values: Any,
    *,
    axis: int = 0,
    skip_invalid: bool = False,
    deterministic: bool = False,
) -> np.ndarray:
    """Add `values` to the slices of `table` that `index` names, always deterministically.

    >>> scatter_add(np.zeros(2, np.float16), np.zeros(12_500, int), 0.01).tolist()
    [125.0, 0.0]
    """
    return scatter_reduce(table, index, values, "add", axis=axis, skip_invalid=skip_invalid)


def scatter_reduce(
    table: np.ndarray,
    index: Any,
    values: Any,
    op: str,
    *,
    axis: int = 0,
    skip_invalid: bool = False,
) -> np.ndarray:
    """Combine `values` into the slices of `table` that `index` names.

    `op` is "add", "min", "max", "and", "or" or "xor". Floats are reduced in float64 and rounded
    once. Their min and max propagate NaN and order -0 below +0.

    >>> scatter_reduce(np.array([5, 5]), [0, 0, 1], [3, 4, 6], "min").tolist()
    [3, 5]
    """
    rows, index, values = _updates(table, index, values, axis, skip_invalid)
    rules.check_reduction(op, table.dtype)
    wide = _reducing_type(op, table.dtype, is_sparse=len(rows) > len(index))
    if wide == table.dtype and rows.flags.c_contiguous:
        _reduce_at(op, rows, index, values)
        return table

    named: Any = slice(None)
    unnamed_cells = (len(rows) - 4 * len(index)) * math.prod(rows.shape[1:])
    if unnamed_cells > _CELLS_PER_SORTED * len(index) or table.itemsize == 1:
        named, index = np.unique(index, return_inverse=True)
    before = rows[named]
    with np.errstate(all="ignore"):
        totals = before.astype(wide, order="C")
    _reduce_at(op, totals, index, values)
    after = as_type(totals, table.dtype)
    # Only a NaN can change on its way through float64, and a NaN stays NaN under every op.
    if wide != table.dtype and np.isnan(totals.max(initial=0)):
        np.copyto(after, before, where=before != before)
    rows[named] = after
    return table


def opaque_rows(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """The arrays with their last axis as one item, if they can be. NumPy moves that much faster."""
    size = arrays[0].shape[-1] * arrays[0].itemsize
    if size > _LONG_ROW or any(array.strides[-1] != array.itemsize for array in arrays):
        return arrays
    return tuple(array.view((np.void, size)) for array in arrays)


def _reducing_type(op: str, dtype: np.dtype, is_sparse: bool) -> np.dtype:
    """A min or max is exact in any type, but one of 16 bits is so slow that widening may pay."""
    is_exact = op != "add" and dtype.itemsize >= (2 if is_sparse else 4)
    return float64 if is_float(dtype) and not is_exact else dtype


def _reduce_at(op: str, totals: np.ndarray, index: np.ndarray, values: np.ndarray) -> None:
    """Reduce into contiguous `totals`, cell by cell: ufunc.at is fast only in one dimension."""
    width, flat = math.prod(totals.shape[1:]), totals.reshape(-1)
    columns, step = np.arange(width), max(1, _BLOCK // max(1, width))
    orders_zeros = op in ("min", "max") and is_float(totals.dtype)
    for start in range(0, len(index), step):
        cells = index[start : start + step].astype(np.intp, copy=False)
        if width != 1:
            cells = (cells[:, None] * width + columns).reshape(-1)
        with np.errstate(all="ignore"):
            block = as_type(values[start : start + step], totals.dtype).reshape(-1)
            if orders_zeros and _has_zero(block):
                _reduce_with_zeros(op, flat, cells, block)
            else:
                UFUNCS[op].at(flat, cells, block)


def _has_zero(numbers: np.ndarray) -> bool:
    """Each zero is the least integer of one kind, and NumPy compares narrow floats slowly."""
    unsigned, signed = (numbers.view(f"{kind}{numbers.itemsize}") for kind in "ui")
    return unsigned.min(initial=1) == 0 or signed.min(initial=0) == np.iinfo(signed.dtype).min


def _reduce_with_zeros(op: str, flat: np.ndarray, cells: np.ndarray, block: np.ndarray) -> None:
    """A float min or max that orders the two zeros, which NumPy's leave to chance."""
    winner = flat.dtype.type(-0.0 if op == "min" else 0.0)
    bits = bits_type(flat.dtype)
    offered = (block.view(bits) == winner.view(bits)) | (
        flat[cells].view(bits) == winner.view(bits)
    )
    UFUNCS[op].at(flat, cells, block)
    flat[cells[offered & (flat[cells] == 0)]] = winner


def _updates(
    table: np.ndarray, index: Any, values: Any, axis: int, skip_invalid: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The table with its indexed axis first, the valid indices in a line, and a row for each."""
    rules.check_destination("table", table)
    index = rules.as_index(index)
    axis, shape = rules.check_indexing(table, index, axis)
    values = rules.as_values(values, table.dtype)
    rules.check_values(values, table.dtype, shape)
    rules.check_apart("table", table, index=index, values=values)
    invalid = _invalid(index, table.shape[axis], None if skip_invalid else "skip_invalid=True")

    if values.shape != shape:  # a broadcast is read-only, and numpy.put copies what is
        values = np.broadcast_to(values, shape)
    values = values.reshape(*table.shape[:axis], index.size, *table.shape[axis + 1 :])
    order = (axis, *(other for other in range(table.ndim) if other != axis))
    rows, index, values = np.asarray(table).transpose(order), index.ravel(), values.transpose(order)
    if invalid is not None:
        valid = ~invalid.ravel()
        index, values = index[valid], values[valid]
    return rows, index, values


def _invalid(index: np.ndarray, rows: int, refusal: str | None) -> np.ndarray | None:
    """A mask of the indices outside `rows`, or None if all are inside.

    `refusal`, if given, makes them an error, and names the option that would allow them.
    """
    # Seen as unsigned, a negative index is a large one, so that one pass finds both kinds.
    unsigned = index.view(index.dtype.str.replace("i", "u"))
    if index.size == 0 or unsigned.max() < min(rows, np.iinfo(index.dtype).max + 1):
        return None
    invalid = np.asarray((index < 0) | (index >= rows))
    if refusal is not None:
        position = int(invalid.argmax())
        raise rules.bad_index(int(index.flat[position]), position, index.shape, rows, refusal)
    return invalid


def _along(axis: int, selection: np.ndarray) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, selection)
