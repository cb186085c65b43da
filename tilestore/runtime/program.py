"""A plan made ready for one GPU, so that running it costs little more than its launches."""

from array import array
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tilestore.runtime import driver
from tilestore.runtime.driver import checked
from tilestore.runtime.libraries.base import Layout, Library
from tilestore.runtime.plan import Fill, Inspect, Launch, Plan, Pointer, aligned_size, signed

Step = Callable[[list[int], int], None]  # takes the address of each slot, and the stream


class Program:
    """A plan's kernels, loaded, with their parameters laid out."""

    def __init__(
        self, plan: Plan, gpu: driver.Gpu, layouts: Sequence[Layout | None], uploads: Sequence[int]
    ) -> None:
        self.gpu, self.uploads = gpu, uploads
        self.libraries = {
            slot: layout.library
            for slot, layout in enumerate(layouts)
            if layout and slot not in uploads
        }
        self.library: Library = self.libraries[0]
        self.self_ordering = self.library.frees_in_stream_order and all(
            library is self.library for library in self.libraries.values()
        )
        self.new_slots = [0] * (len(plan.operands) - len(layouts))
        self.scratch_offsets, self.scratch_bytes = {}, 0
        for operand in (*plan.temporaries, *(plan.operands[slot] for slot in uploads)):
            assert operand is not None
            self.scratch_offsets[operand.pointer.slot] = self.scratch_bytes
            self.scratch_bytes += aligned_size(operand)
        self.make_result, self.make_scratch = None, None
        if result := plan.result:
            self.result_slot = result.pointer.slot
            self.make_result = self.library.allocator(gpu.ordinal, result.shape, result.dtype)
        if self.scratch_bytes and self.library.lends_scratch:
            self.make_scratch = self.library.allocator(
                gpu.ordinal, (self.scratch_bytes,), np.dtype("u1")
            )
        self.waits = plan.waits()
        self.steps: list[Step] = [partial(self._arm, wait) for wait in self.waits]
        self.steps += [self._prepare(step, last) for last, step in pairwise([None, *plan.steps])]
        if (identity := plan.identity()) not in gpu.with_alternatives:
            for launch in plan.launches():
                gpu.function(launch)
            gpu.with_alternatives.add(identity)

    def run(self, arrays: Sequence[Any], addresses: list[int], written: int, stream: Any) -> Any:
        """Queue the plan, and return its new array if it makes one."""
        if int(cu.cuCtxGetCurrent()[1]) != self.gpu.context:
            with self.gpu.current():
                return self.run(arrays, addresses, written, stream)
        if stream is None and self.self_ordering:
            return self._queue(arrays, addresses, self.library.stream(arrays[0], self.gpu.ordinal))

        device = self.gpu.ordinal
        own = {
            slot: library.stream(arrays[slot], device) for slot, library in self.libraries.items()
        }
        chosen = own.get(written, own[0]) if stream is None else stream_handle(stream)
        # Work in a graph runs when the graph does, on arrays that the caller must keep.
        eager = not driver.is_capturing(chosen)
        others = set(own.values()) - {chosen} if eager else set()
        for other in others:
            driver.order(other, chosen)
        with nullcontext() if chosen == own[0] else self.library.using(chosen, device):
            result = self._queue(arrays, addresses, chosen)
        if stream is None:
            for other in others:
                driver.order(chosen, other)
        if eager:
            self.gpu.keep_until_done(chosen, [arrays, addresses, result])
        return None if result is None else self.library.publish(result, chosen)

    def _queue(self, arrays: Sequence[Any], addresses: list[int], stream: int) -> Any:
        if self.waits and driver.is_capturing(stream):
            raise RuntimeError(
                "checking the indices waits for the GPU, which a CUDA graph cannot do; "
                f"pass {self.waits[0].alternative}"
            )
        slots, result = addresses + self.new_slots, None
        if self.make_result:
            slots[self.result_slot], result = self.make_result(arrays[0], stream)
        if not self.scratch_bytes:
            for step in self.steps:
                step(slots, stream)
            return result

        start, owner = self._scratch(arrays[0], stream)
        try:
            for slot, offset in self.scratch_offsets.items():
                slots[slot] = start + offset
            for slot in self.uploads:
                driver.upload(slots[slot], arrays[slot], stream)
            for step in self.steps:
                step(slots, stream)
        finally:
            if owner is None:
                checked(cu.cuMemFreeAsync(start, stream))
        return result

    def _scratch(self, like: Any, stream: int) -> tuple[int, Any]:
        """The address of the scratch, and its owner unless it is from our own pool."""
        size = self.scratch_bytes
        try:
            if self.make_scratch:
                return self.make_scratch(like, stream)
            return int(checked(cu.cuMemAllocFromPoolAsync(size, self.gpu.pool, stream))), None
        except MemoryError as error:
            raise MemoryError(
                f"this call needs {size:,} bytes of scratch, which GPU {self.gpu.ordinal} does not "
                "have free; nothing was changed, so free some or split the call in parts"
            ) from error

    def _prepare(self, step: Any, before: Any) -> Step:
        match step:
            case Launch():
                early = self.gpu.overlaps_launches and isinstance(before, Launch)
                return _launcher(step, self.gpu.function(step), early)
            case Fill(Pointer(slot, offset), count, word):
                return lambda slots, stream: checked(
                    cu.cuMemsetD32Async(slots[slot] + offset, word, count, stream)
                )
            case Inspect():
                return partial(self._inspect, step)
        raise TypeError(step)

    def _arm(self, step: Inspect, slots: list[int], stream: int) -> None:
        slots[step.alarm.slot] = self.gpu.borrow_alarm()

    def _inspect(self, step: Inspect, slots: list[int], stream: int) -> None:
        if value := self.gpu.return_alarm(slots[step.alarm.slot], stream):
            raise step.error(
                value, lambda at, dtype: driver.download(slots[at.slot] + at.offset, dtype, stream)
            )


def _launcher(launch: Launch, function: Any, early: bool) -> Step:
    """Launch through one buffer: the driver's list of options, a size, and the parameters.

    An `early` kernel is set up while the one before it still runs.
    """
    words = launch.words()
    options = [
        cu.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT,
        0,
        cu.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
        0,
    ]
    header = [*options, cu.CU_LAUNCH_PARAM_END_AS_INT, 8 * len(words)]
    buffer = array("q", header + [0 if type(w) is Pointer else signed(w) for w in words])
    start = buffer.buffer_info()[0]
    buffer[1], buffer[3] = start + 8 * len(header), start + 8 * (len(header) - 1)
    patches = [
        (i, w.slot, w.offset) for i, w in enumerate(words, len(header)) if type(w) is Pointer
    ]
    config, launch_kernel = cu.CUlaunchConfig(), cu.cuLaunchKernelEx
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes = launch.shared_bytes
    if early:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [attribute], 1
    configured_stream = 0
    lock = Lock()  # other threads run the same plan, and the driver call lets them

    def step(slots: list[int], stream: int) -> None:
        nonlocal configured_stream
        with lock:
            if stream != configured_stream:
                config.hStream = configured_stream = stream
            for i, slot, offset in patches:
                buffer[i] = slots[slot] + offset
            answer = launch_kernel(config, function, 0, start)
        if answer[0]:
            checked(answer)

    return step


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
