"""Several launches that keep coming become a CUDA graph, which takes the host far less time."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import lru_cache
from threading import get_ident
from typing import Any

from cuda.bindings import driver as cu

from tilestore.runtime import driver
from tilestore.runtime.driver import checked
from tilestore.runtime.launches import MOST_PARAMETERS, Step, launcher, record_of, updater
from tilestore.runtime.plan import Launch

RUNS_BEFORE_GRAPH = 16  # which lose about the time that making one takes
_MOST_GRAPHS = 16  # of one step

# The parameters of a node until its first run.
_ZERO = ctypes.c_int64()
_BLANKS = (ctypes.c_void_p * MOST_PARAMETERS)(*[ctypes.addressof(_ZERO)] * MOST_PARAMETERS)


def step_of(gpu: driver.Gpu, launches: Sequence[Launch], slot_count: int) -> Step:
    """The step that queues these launches in order.

    Each stream has a graph of its own, since a run of one waits for all its earlier runs. So does
    each thread, which therefore needs no lock.
    """
    record = record_of(gpu, launches, slot_count)
    one_by_one = launcher(record)
    if len(launches) == 1:
        return one_by_one

    @lru_cache(_MOST_GRAPHS)
    def graph_for(stream: int, thread: int) -> _Graph:
        return _Graph(gpu, launches, record, stream)

    def step(slots: bytes, stream: int) -> None:
        graph = graph_for(stream, get_ident())
        graph.calls += 1
        if graph.calls <= RUNS_BEFORE_GRAPH or driver.is_capturing(graph.stream):
            one_by_one(slots, stream)
        else:
            graph.launch(slots)

    return step


class _Graph:
    """A chain of kernels in one stream. The driver hears of it only when it is first launched."""

    def __init__(
        self, gpu: driver.Gpu, launches: Sequence[Launch], record: bytes, stream: int
    ) -> None:
        self.gpu, self.launches, self.record = gpu, launches, record
        self.stream, self.calls = cu.CUstream(stream), 0
        self.executable: Any = None
        self.slots: bytes | None = None  # as it has them now

    def launch(self, slots: bytes) -> None:
        """Queue the kernels. New slots do not affect the runs that are queued already."""
        if slots != self.slots:
            self.slots = None
            if self.executable is None:
                self._build()
            self.update(slots)
            self.slots = slots
        checked(cu.cuGraphLaunch(self.executable, self.stream))

    def _build(self) -> None:
        """By hand, since a capture would make other threads' waits fail."""
        with driver.outside_capture():
            graph = checked(cu.cuGraphCreate(0))
            self._own(cu.cuGraphDestroy, graph)
            nodes: list[Any] = []
            for launch in self.launches:
                after = [] if self.gpu.overlaps_launches else nodes[-1:]
                nodes.append(_add_node(graph, self.gpu, launch, after))
            if self.gpu.overlaps_launches:
                _chain_overlapping(graph, nodes)
            executable = checked(cu.cuGraphInstantiate(graph, 0))
            self._own(cu.cuGraphExecDestroy, executable)
        self.update = updater(self.record, int(executable), list(map(int, nodes)))
        self.executable = executable

    def _own(self, destroy: Any, handle: Any) -> None:
        weakref.finalize(self, _destroy, self.gpu, destroy, handle).atexit = False


def _add_node(graph: Any, gpu: driver.Gpu, launch: Launch, after: list[Any]) -> Any:
    settings = cu.CUDA_KERNEL_NODE_PARAMS()
    settings.func, settings.kernelParams = gpu.function(launch), ctypes.addressof(_BLANKS)
    settings.gridDimX, settings.gridDimY, settings.gridDimZ = launch.grid
    settings.blockDimX, settings.blockDimY, settings.blockDimZ = launch.block
    settings.sharedMemBytes = launch.shared_bytes
    return checked(cu.cuGraphAddKernelNode(graph, after, len(after), settings))


def _chain_overlapping(graph: Any, nodes: list[Any]) -> None:
    """Have each kernel set up while the one before it still runs."""
    edge, count = cu.CUgraphEdgeData(), len(nodes) - 1
    edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    edge.type = cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    add = getattr(cu, "cuGraphAddDependencies_v2", cu.cuGraphAddDependencies)  # CUDA 12's name
    checked(add(graph, nodes[:-1], nodes[1:], [edge] * count, count))


def _destroy(gpu: driver.Gpu, destroy: Any, handle: Any) -> None:
    with gpu.current(), driver.outside_capture():
        checked(destroy(handle))
