"""Running a plan's kernels on the simulator, over NumPy arrays."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilestore.runtime.lengths import Shape, true_shape
from tilestore.runtime.plan import Inspect, Launch, Plan, Pointer
from tilestore_reference.dtypes import element_type

_UNWRITTEN = 0xCB  # far from zero in every type, so that counting on fresh memory fails here too


def run_simulated(
    context: Any, plan: Plan, arguments: Sequence[Any], true_shapes: Sequence[Shape]
) -> np.ndarray | None:
    """Run `plan` in a `simulated` context, and return its new array if it makes one."""
    arrays = [*arguments]
    for new in filter(None, plan.operands[len(arguments) :]):
        shape = true_shape(new.shape, true_shapes) if new is plan.result else new.shape
        arrays.append(_allocate(shape, element_type(new.dtype)))
    buffers = [array for array in arrays if array is not None]
    slots = [0 if array is None else array.ctypes.data for array in arrays]
    slots += map(math.prod, true_shapes)

    def read(at: Pointer, dtype: np.dtype) -> Any:
        return np.frombuffer(ctypes.string_at(slots[at.slot] + at.offset, dtype.itemsize), dtype)[0]

    for wait in plan.waits():
        arrays[wait.alarm.slot][0] = 0
    for step in plan.steps:
        match step:
            case Launch(kernel, grid, block, shared_bytes=shared_bytes):
                simulated = context.simulate(kernel.build(), buffers=buffers)
                simulated[grid, block, 0, shared_bytes](*step.resolve(slots))
            case Inspect(alarm, error) if value := int(arrays[alarm.slot][0]):
                raise error(value, read, true_shapes)
    return None if plan.result is None else arrays[plan.result.pointer.slot]


def _allocate(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array aligned as a GPU would align it, with unowned bytes on both sides."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.full(size + 512, _UNWRITTEN, np.uint8)
    start = 256 - memory.ctypes.data % 256
    return memory[start : start + size].view(dtype).reshape(shape)
