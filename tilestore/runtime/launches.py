"""Handing a plan's launches to the driver: one at a time, or together as a CUDA graph."""

import struct
import weakref
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from typing import Any

from cuda.bindings import driver as cu

from tilestore.runtime import driver
from tilestore.runtime.driver import checked
from tilestore.runtime.plan import Launch, is_gap, signed

type Step = Callable[[list[int], int], None]  # takes what is in each slot, and the stream

_RUNS_BEFORE_GRAPH = 8  # since making one costs as much as several runs


def launcher(gpu: driver.Gpu, launches: Sequence[Launch], slot_count: int) -> Step:
    """The step that queues these launches in order.

    A graph takes the host a third as long, so several launches become one if they keep coming in
    one stream. It serves no other, which would have to wait for its earlier runs.
    """
    singles = [_single(gpu, launch, slot_count) for launch in launches]
    if len(singles) == 1:
        return singles[0]
    lock, usual_stream, runs, graph = Lock(), 0, 0, None

    def step(slots: list[int], stream: int) -> None:
        nonlocal usual_stream, runs, graph
        with lock:
            if stream != usual_stream:
                usual_stream, runs, graph = stream, 0, None
            runs += 1
            if runs > _RUNS_BEFORE_GRAPH and not driver.is_capturing(stream):
                graph = graph or _Graph(gpu, launches, slot_count)
                graph.launch(slots, stream)
                return
        for single in singles:
            single(slots, stream)

    return step


def _single(gpu: driver.Gpu, launch: Launch, slot_count: int) -> Step:
    function, launch_kernel = gpu.function(launch), cu.cuLaunchKernelEx
    parameters = _Parameters(launch, slot_count)
    config = _shaped(cu.CUlaunchConfig(), launch)
    if gpu.overlaps_launches:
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
            parameters.fill(slots)
            answer = launch_kernel(config, function, parameters.address, 0)
        if answer[0]:
            checked(answer)

    return step


class _Graph:
    """A chain of kernels. It is built by hand, since a capture would fail other threads' waits."""

    def __init__(self, gpu: driver.Gpu, launches: Sequence[Launch], slot_count: int) -> None:
        self.slots: list[int] = []  # as it has them now
        self.nodes = []
        handles: list[Any] = []
        weakref.finalize(self, _destroy, gpu, handles).atexit = False
        with driver.outside_capture():
            handles.append(graph := checked(cu.cuGraphCreate(0)))
            chain: list[Any] = []
            for launch in launches:
                settings = _shaped(cu.CUDA_KERNEL_NODE_PARAMS(), launch)
                parameters = _Parameters(launch, slot_count)
                settings.func, settings.kernelParams = gpu.function(launch), parameters.address
                after = [] if gpu.overlaps_launches else chain[-1:]
                chain.append(checked(cu.cuGraphAddKernelNode(graph, after, len(after), settings)))
                self.nodes.append((chain[-1], settings, parameters))
            if gpu.overlaps_launches:
                _overlap(graph, chain)
            self.executable = checked(cu.cuGraphInstantiate(graph, 0))
            handles.append(self.executable)

    def launch(self, slots: list[int], stream: int) -> None:
        """Queue the kernels. New slots do not affect the runs that are queued already."""
        if slots != self.slots:
            self.slots = []
            for node, settings, parameters in self.nodes:
                parameters.fill(slots)
                checked(cu.cuGraphExecKernelNodeSetParams(self.executable, node, settings))
            self.slots = list(map(int, slots))  # a borrowed address would keep its array alive
        checked(cu.cuGraphLaunch(self.executable, stream))


def _overlap(graph: Any, chain: list[Any]) -> None:
    """Let each kernel be set up while the one before it still runs."""
    edge = cu.CUgraphEdgeData()
    edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    edge.type = cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    add = getattr(cu, "cuGraphAddDependencies_v2", cu.cuGraphAddDependencies)  # CUDA 12's name
    checked(add(graph, chain[:-1], chain[1:], [edge] * len(chain[1:]), len(chain[1:])))


def _destroy(gpu: driver.Gpu, handles: list[Any]) -> None:
    with gpu.current(), driver.outside_capture():
        for destroy, handle in zip(
            (cu.cuGraphDestroy, cu.cuGraphExecDestroy), handles, strict=False
        ):
            checked(destroy(handle))


class _Parameters:
    """A launch's parameters as the driver takes them: at `address`, a pointer to each.

    Most gaps point into a copy of the slots, so that one native call can `fill` them all.
    """

    def __init__(self, launch: Launch, slot_count: int) -> None:
        self.words = array("q", [0] * slot_count)
        places, self.shifted = [], []
        for word in launch.words():
            if is_gap(word) and not word.offset:
                places.append(word.slot % slot_count)
                continue
            places.append(len(self.words))
            self.words.append(0 if is_gap(word) else signed(word))
            if is_gap(word):
                self.shifted.append((places[-1], word.slot, word.offset))
        self.pointers = array("Q", [self.words.buffer_info()[0] + 8 * i for i in places])
        self.address = self.pointers.buffer_info()[0]
        self._copy = partial(struct.Struct(f"{slot_count}q").pack_into, self.words, 0)

    def fill(self, slots: list[int]) -> None:
        """Set the gaps for one run."""
        self._copy(*slots)
        for place, slot, offset in self.shifted:
            self.words[place] = slots[slot] + offset


def _shaped(settings: Any, launch: Launch) -> Any:
    settings.gridDimX, settings.gridDimY, settings.gridDimZ = launch.grid
    settings.blockDimX, settings.blockDimY, settings.blockDimZ = launch.block
    settings.sharedMemBytes = launch.shared_bytes
    return settings
