"""Other libraries' gathers and scatters, each at its best. None checks its indices."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks import triton_rows

Call = Callable[[], object]

# The peers that sum a narrow table in float32, as tilestore does. The first is deterministic.
SORTED, WIDENED = "PyTorch sorted", "Triton in float32"


def calls(
    op: str, table: torch.Tensor, index: torch.Tensor, values: torch.Tensor, axis: int
) -> Iterator[tuple[str, Call]]:
    """Each peer's name with each of its ways to make this call. A gather writes to `values`."""
    arrays = table, index, values
    lacks_atomic = op in ("min", "max") and table.itemsize == 2  # in Triton and CuPy
    if op != "add" or table.itemsize > 1:
        yield "PyTorch", _pytorch(op, *arrays, axis)
    if (op != "add" or table.itemsize > 1) and not lacks_atomic:
        yield from (("Triton", call) for call in triton_rows.variants(op, *arrays, axis))
    if op == "add" and table.itemsize <= 2:
        sums = torch.empty_like(table, dtype=torch.float32)
        for add in triton_rows.variants(op, sums, index, values, axis):
            yield WIDENED, lambda add=add: (sums.copy_(table), add(), table.copy_(sums))
    if op == "add" and axis == 0 and table.itemsize > 1:
        backward = partial(torch.ops.aten.embedding_dense_backward, values, index, len(table))
        yield SORTED, lambda: table.add_(backward(-1, False))
    in_cupy = table.dtype in (torch.float16, torch.float32, torch.float64)
    if find_spec("cupy") and axis == 0 and in_cupy and not lacks_atomic:
        yield "CuPy", _cupy(op, *arrays)
    if find_spec("cuda.tile") and op not in ("min", "max") and table.itemsize > 1:
        from benchmarks import cutile_rows

        yield from (("cuTile", call) for call in cutile_rows.variants(op, *arrays, axis))


def _pytorch(
    op: str, table: torch.Tensor, index: torch.Tensor, values: torch.Tensor, axis: int
) -> Call:
    return {
        "gather": partial(torch.index_select, table, axis, index, out=values),
        "scatter": partial(table.index_copy_, axis, index, values),
        "add": partial(table.index_add_, axis, index, values),
        "min": partial(table.index_reduce_, axis, index, values, "amin"),
        "max": partial(table.index_reduce_, axis, index, values, "amax"),
    }[op]


def _cupy(op: str, *tensors: torch.Tensor) -> Call:
    import cupy

    table, index, values = map(cupy.asarray, tensors)
    return {
        "gather": partial(cupy.take, table, index, 0, out=values),
        "scatter": partial(table.__setitem__, index, values),
        "add": partial(cupy.add.at, table, index, values),
        "min": partial(cupy.minimum.at, table, index, values),
        "max": partial(cupy.maximum.at, table, index, values),
    }[op]
