"""A plan loaded on one GPU: all that the calls which share it have in common."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import cast

from tilestore.runtime import driver
from tilestore.runtime.graphs import step_of
from tilestore.runtime.launches import Step
from tilestore.runtime.libraries.base import Layout, Library, Pool
from tilestore.runtime.plan import Inspect, Launch, Plan, aligned_size


class LoadedPlan:
    """A plan's kernels with their parameters laid out, and the layout of its scratch."""

    def __init__(
        self,
        plan: Plan,
        gpu: driver.Gpu,
        layouts: Sequence[Layout | None],
        uploads: Sequence[int],
        open_lengths: int,
    ) -> None:
        self.plan, self.gpu, self.uploads, self.waits = plan, gpu, uploads, plan.waits()
        self.libraries = {
            slot: layout.library
            for slot, layout in enumerate(layouts)
            if layout and slot not in uploads
        }
        self.library: Library = self.libraries[0]
        self.self_ordering = self.library.frees_in_stream_order and all(
            library is self.library for library in self.libraries.values()
        )
        self.scratch_offsets, self.scratch_bytes = {}, 0
        for operand in (*plan.temporaries, *(plan.operands[slot] for slot in uploads)):
            assert operand is not None
            self.scratch_offsets[operand.pointer.slot] = self.scratch_bytes
            self.scratch_bytes += aligned_size(operand)
        self.pool = self.library.pool(gpu.ordinal) or Pool(gpu.take, gpu.give_back, MemoryError)
        slot_count = len(plan.operands) + open_lengths
        self.steps: list[Step | Inspect] = []
        for kind, steps in groupby(plan.steps, type):
            if kind is Launch:
                self.steps.append(step_of(gpu, cast(list[Launch], list(steps)), slot_count))
            else:
                self.steps += cast(Iterable[Inspect], steps)
        only_launches = not (self.waits or uploads or (plan.result and self.scratch_bytes))
        self.sole_step = self.steps[0] if self.steps and only_launches else None
        if (identity := plan.identity()) not in gpu.with_alternatives:
            for launch in plan.launches():
                gpu.function(launch)
            gpu.with_alternatives.add(identity)
