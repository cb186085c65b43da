"""An index array as kernels see it, and the check that all of it is in range."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilestore.ops.launching import THREADS, ceil_div, launch
from tilestore.ops.moving import flattened_source
from tilestore.runtime.lengths import Shape, true_shape
from tilestore.runtime.plan import Inspect, Operand, Plan, Reader
from tilestore_reference.array_rules import as_index, as_values, bad_index

CHECKED_PER_BLOCK = 4 * THREADS


class Indices(NamedTuple):
    """`length` indices in a line, `stride` bytes apart. Those from 0 to `rows` - 1 are valid."""

    start: Any
    stride: Any
    length: Any
    rows: Any


def indices_of(plan: Plan, index: Operand, rows: int, refusal: str | None) -> Indices:
    """`index` in a line. `refusal`, if given, makes invalid ones an error that suggests it."""
    line = flattened_source(plan, index, 0, len(index.shape))
    indices = Indices(line, line.strides[0] * line.dtype.itemsize, line.shape[0], rows)
    if refusal is None:
        return indices

    def error(from_end: int, read: Reader, true_shapes: Sequence[Shape]) -> Exception:
        shape, [limit] = (true_shape(each, true_shapes) for each in (index.shape, (rows,)))
        position = math.prod(shape) - from_end
        value = read(line.pointer + position * indices.stride, line.dtype)
        return bad_index(int(value), position, shape, limit, refusal)

    alarm = plan.alarm()
    blocks = min(ceil_div(indices.length, CHECKED_PER_BLOCK), 8 * plan.machine.processors)
    launch(plan, "indices.find_invalid", blocks, indices, alarm)
    plan.steps.append(Inspect(alarm.pointer, error, refusal))
    return indices


def literal(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """The array meant by a list or scalar given as `index` or `values` for a table of `dtype`."""
    return as_index(value) if name == "index" else as_values(value, dtype)
