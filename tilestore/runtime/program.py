"""Running a loaded plan, for little more than its launches cost."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from tilestore.runtime import driver
from tilestore.runtime.launches import words
from tilestore.runtime.lengths import Shape, true_shape
from tilestore.runtime.loading import LoadedPlan
from tilestore.runtime.plan import Inspect, Pointer

type Shapes = tuple[Shape, ...]  # what the plan's `Length`s stand for in one call, if it has any


class Program:
    """Runs a plan on the arrays of any call that shares it, and changes the one `written`."""

    def __init__(self, loaded: LoadedPlan, written: int, array_count: int) -> None:
        plan, gpu = loaded.plan, loaded.gpu
        self.loaded, self.gpu, self.library, self.written = loaded, gpu, loaded.library, written
        self.new_slots = [0] * (len(plan.operands) - array_count)
        if result := plan.result:
            self._shape = result.shape
            self._allocate = self.library.allocator(gpu.ordinal, result.dtype)

    def new_result(self, arrays: Sequence[Any], shapes: Shapes, stream: int) -> tuple[int, Any]:
        """The address of a new array for the plan to fill, and that array."""
        return self._allocate(arrays[0], true_shape(self._shape, shapes), stream)

    def run(self, arrays: Sequence[Any], addresses: list[int], shapes: Shapes, stream: Any) -> Any:
        """Queue the plan, and return its new array or else the one that it changes."""
        if not self.gpu.is_current():
            with self.gpu.current():
                return self.run(arrays, addresses, shapes, stream)
        if stream is None and self.loaded.self_ordering:
            stream = self.library.stream(arrays[0], self.gpu.ordinal)
            result = self.queue(arrays, addresses, shapes, stream)
        else:
            result = self._queue_in_order(arrays, addresses, shapes, stream)
        if result is None:
            result = arrays[self.written]
            self.loaded.libraries[self.written].mark_changed((result,))
        return result

    def _queue_in_order(
        self, arrays: Sequence[Any], addresses: list[int], shapes: Shapes, stream: Any
    ) -> Any:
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
            result = self.queue(arrays, addresses, shapes, chosen)
        if stream is None:
            for other in others:
                driver.order(chosen, other)
        if eager:
            self.gpu.keep_until_done(chosen, [arrays, addresses, result])
        return None if result is None else self.library.publish(result, chosen)

    def queue(
        self, arrays: Sequence[Any], addresses: list[int], shapes: Shapes, stream: int
    ) -> Any:
        """Put the steps in a stream of the current device, and return the new array if any."""
        loaded = self.loaded
        if loaded.waits and driver.is_capturing(stream):
            raise RuntimeError(
                "checking the indices waits for the GPU, which a CUDA graph cannot do; "
                f"pass {loaded.waits[0].alternative}"
            )
        slots, result = [*addresses, *self.new_slots, *map(math.prod, shapes)], None
        if planned := loaded.plan.result:
            slots[planned.pointer.slot], result = self.new_result(arrays, shapes, stream)
        if not loaded.scratch_bytes:
            self._take_steps(slots, shapes, stream)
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
            self._take_steps(slots, shapes, stream)
        finally:
            loaded.pool.give_back(start, stream)
        return result

    def _take_steps(self, slots: list[int], shapes: Shapes, stream: int) -> None:
        for wait in self.loaded.waits:
            slots[wait.alarm.slot] = self.gpu.borrow_alarm()
        packed = words(slots)
        for step in self.loaded.steps:
            if not isinstance(step, Inspect):
                step(packed, stream)
            elif value := self.gpu.return_alarm(slots[step.alarm.slot], stream):
                raise step.error(value, partial(_read, slots, stream), shapes)


def _read(slots: list[int], stream: int, at: Pointer, dtype: np.dtype) -> Any:
    return driver.download(slots[at.slot] + at.offset, dtype, stream)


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
