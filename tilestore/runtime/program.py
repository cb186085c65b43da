"""A loaded plan fitted to a call's shapes, so that running it costs little but its launches."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from tilestore.runtime import driver
from tilestore.runtime.launches import Step
from tilestore.runtime.lengths import Shape, true_shape
from tilestore.runtime.libraries.base import Layout
from tilestore.runtime.loading import LoadedPlan
from tilestore.runtime.overlaps import Overlaps
from tilestore.runtime.plan import Inspect, Operand, Pointer


class Program:
    """Runs a plan on arrays of these `names` and `layouts`, of which it changes the `written`."""

    def __init__(
        self,
        loaded: LoadedPlan,
        names: Sequence[str],
        written: int,
        layouts: Sequence[Layout | None],
        true_shapes: Sequence[Shape],
    ) -> None:
        plan, gpu = loaded.plan, loaded.gpu
        self.loaded, self.gpu, self.library, self.written = loaded, gpu, loaded.library, written
        self.names, self.layouts = names, layouts
        self.new_slots = [0] * (len(plan.operands) - len(layouts))
        self.new_slots += map(math.prod, true_shapes)
        self.make_result = None
        if result := plan.result:
            self.result_slot, shape = result.pointer.slot, true_shape(result.shape, true_shapes)
            self.make_result = self.library.allocator(gpu.ordinal, shape, result.dtype)
        self.steps: list[Step] = [partial(_arm, gpu, wait) for wait in loaded.waits]
        for step in loaded.steps:
            self.steps.append(step if callable(step) else partial(_inspect, gpu, step, true_shapes))

    @cached_property
    def overlaps(self) -> Overlaps:
        """The check that a call needs unless its arrays are known to lie apart."""
        planned, slots = self.loaded.plan.operands, self.loaded.libraries
        arrays = {slot: _as_given(planned[slot], self.layouts[slot]) for slot in slots}
        return Overlaps(self.names, arrays, self.written)

    def run(self, arrays: Sequence[Any], addresses: list[int], stream: Any) -> Any:
        """Queue the plan, and return its new array or else the one that it changes."""
        if not self.gpu.is_current():
            with self.gpu.current():
                return self.run(arrays, addresses, stream)
        if stream is None and self.loaded.self_ordering:
            stream = self.library.stream(arrays[0], self.gpu.ordinal)
            result = self.queue(arrays, addresses, stream)
        else:
            result = self._queue_in_order(arrays, addresses, stream)
        if result is None:
            result = arrays[self.written]
            self.loaded.libraries[self.written].mark_changed((result,))
        return result

    def _queue_in_order(self, arrays: Sequence[Any], addresses: list[int], stream: Any) -> Any:
        """Order the work among the streams of all the arrays, and keep those until it is done."""
        device, libraries = self.gpu.ordinal, self.loaded.libraries
        own = {slot: library.stream(arrays[slot], device) for slot, library in libraries.items()}
        chosen = own.get(self.written, own[0]) if stream is None else stream_handle(stream)
        # Work in a graph runs when the graph does, on arrays that the caller must keep.
        eager = not driver.is_capturing(chosen)
        others = set(own.values()) - {chosen} if eager else set()
        for other in others:
            driver.order(other, chosen)
        with nullcontext() if chosen == own[0] else self.library.using(chosen, device):
            result = self.queue(arrays, addresses, chosen)
        if stream is None:
            for other in others:
                driver.order(chosen, other)
        if eager:
            self.gpu.keep_until_done(chosen, [arrays, addresses, result])
        return None if result is None else self.library.publish(result, chosen)

    def queue(self, arrays: Sequence[Any], addresses: list[int], stream: int) -> Any:
        """Put the steps in a stream of the current device, and return the new array if any."""
        loaded = self.loaded
        if loaded.waits and driver.is_capturing(stream):
            raise RuntimeError(
                "checking the indices waits for the GPU, which a CUDA graph cannot do; "
                f"pass {loaded.waits[0].alternative}"
            )
        slots, result = addresses + self.new_slots, None
        if self.make_result:
            slots[self.result_slot], result = self.make_result(arrays[0], stream)
        if not loaded.scratch_bytes:
            for step in self.steps:
                step(slots, stream)
            return result

        try:
            start = loaded.pool.take(loaded.scratch_bytes, stream)
        except loaded.pool.exhausted as error:
            raise MemoryError(
                f"this call needs {loaded.scratch_bytes:,} bytes of scratch, which GPU "
                f"{self.gpu.ordinal} does not have free; nothing was changed, so free some or "
                "split the call in parts"
            ) from error
        try:
            for slot, offset in loaded.scratch_offsets.items():
                slots[slot] = start + offset
            for slot in loaded.uploads:
                driver.upload(slots[slot], arrays[slot], stream)
            for step in self.steps:
                step(slots, stream)
        finally:
            loaded.pool.give_back(start, stream)
        return result


def _as_given(planned: Any, layout: Any) -> Operand:
    return Operand(planned.pointer, planned.dtype, tuple(layout.shape), layout.strides)


def _arm(gpu: driver.Gpu, step: Inspect, slots: list[int], stream: int) -> None:
    slots[step.alarm.slot] = gpu.borrow_alarm()


def _inspect(
    gpu: driver.Gpu, step: Inspect, true_shapes: Sequence[Shape], slots: list[int], stream: int
) -> None:
    def read(at: Pointer, dtype: np.dtype) -> Any:
        return driver.download(slots[at.slot] + at.offset, dtype, stream)

    if value := gpu.return_alarm(slots[step.alarm.slot], stream):
        raise step.error(value, read, true_shapes)


def stream_handle(stream: Any) -> int:
    """The raw handle of a PyTorch, CuPy, Numba or cuda.core stream, or of a handle."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", stream)
    if type(handle) is not int or handle < 0:
        raise TypeError(
            f"stream is {stream!r}; pass a PyTorch, CuPy or Numba stream, or its integer handle"
        )
    return handle
