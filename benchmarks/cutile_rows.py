"""cuTile kernels for gather, scatter and scatter-add. It has no atomic min or max of floats."""

from collections.abc import Callable, Iterator
from functools import partial

import cuda.tile as ct
import torch

OPS = {"gather": 0, "scatter": (SCATTER := 1), "add": (ADD := 2)}


@ct.kernel
def _rows(
    table, index, values, OP: ct.Constant[int], ROWS: ct.Constant[int], COLUMNS: ct.Constant[int]
):
    at = ct.bid(0), ct.bid(1)
    items = at[0] * ROWS + ct.arange(ROWS, dtype=ct.int32)
    rows = ct.gather(index, items, padding_value=-1).astype(ct.int32)[:, None]
    columns = (at[1] * COLUMNS + ct.arange(COLUMNS, dtype=ct.int32))[None, :]
    if OP == ADD:
        tile = ct.load(values, at, (ROWS, COLUMNS))
        ct.atomic_add(table, (rows, columns), tile, memory_order=ct.MemoryOrder.RELAXED)
    elif OP == SCATTER:
        ct.scatter(table, (rows, columns), ct.load(values, at, (ROWS, COLUMNS)))
    else:
        ct.store(values, at, ct.gather(table, (rows, columns)))


def variants(
    op: str, table: torch.Tensor, index: torch.Tensor, values: torch.Tensor, axis: int
) -> Iterator[Callable[[], object]]:
    """Launches with two tile sizes. A gather writes to `values`."""
    table, values = table.movedim(axis, 0), values.movedim(axis, 0)
    count, width = values.shape
    for size in (512, 2048):
        columns = 1 if axis else min(1 << (width - 1).bit_length(), size)
        grid = ct.cdiv(count, size // columns), ct.cdiv(width, columns)
        arguments = table, index, values, OPS[op], size // columns, columns
        yield partial(ct.launch, torch.cuda.current_stream(), grid, _rows, arguments)
