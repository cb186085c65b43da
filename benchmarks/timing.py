"""How every GPU benchmark here measures and reports."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version

import torch

SLOW_CALL_US = 20_000


def time_gpu(call: Callable[[], object], repeats: int = 5, launches: int = 10) -> float:
    """Microseconds a call on PyTorch's current stream: the median of `repeats` timed batches.

    A call that takes over 20 ms is timed once, after its warm-up.
    """

    def batch(count: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(count):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / count

    batch(1)
    if (once := batch(1)) > SLOW_CALL_US:
        return once
    return statistics.median(batch(launches) for _ in range(repeats))


def replayed(call: Callable[[], object], repeats: int = 4) -> Callable[[], float]:
    """A function that gives the microseconds of `call`, captured in a graph.

    The current stream must not be the default one.
    """
    call(), call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(repeats):
            call()
    return lambda: time_gpu(graph.replay, launches=3) / repeats


def copy_bandwidth() -> float:
    """Bytes read and written per microsecond by a 1 GiB device copy."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / time_gpu(lambda: target.copy_(source))


def describe_machine(*packages: str) -> str:
    """The card, and the versions of our dependencies and of `packages`."""
    names = ("numba", "numba-cuda", "torch", *packages)
    versions = ", ".join(f"{name} {version(name)}" for name in names)
    return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, {versions}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table ready to paste into the docs."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
