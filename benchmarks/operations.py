"""Time gather and the scatters beside their peers, and rewrite docs/performance.md.

python -m benchmarks.operations
"""

import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import torch

import tilestore as ts
from benchmarks import operations_report, peers
from benchmarks.timing import copy_bandwidth, describe_machine, replayed, time_gpu
from benchmarks.workloads import Workload, drawn

NARROW = {"count": 2**24}
SHAPES = [("float16", 128, {}), ("float16", 127, {}), ("float16", 50, {})]
SHAPES += [("float16", 8, NARROW), ("float32", 3, NARROW)]
TUNED = [
    Workload(dtype, width, spread, **sizes)
    for dtype, width, sizes in [SHAPES[0], ("float32", 128, {}), *SHAPES[1:]]
    for spread in ("uniform", "zipf")
    if spread == "uniform" or width not in (127, 50)
]
SWEEP = [
    *(Workload("bfloat16", w, "zipf", 2**27 // w, 2**26 // w) for w in (4, 24, 200, 4096)),
    *(Workload("float32", w, "uniform", 2**26 // w, 2**25 // w) for w in (1, 20, 1000)),
    *(Workload("float32", 1, "uniform", 10**7, rows) for rows in (16, 10**4, 10**8)),
    *(Workload("float16", 16, "uniform", 10**6, rows) for rows in (16, 10**4, 10**8 // 4)),
    Workload("float16", 5, "uniform", 78_385, 3_310_816),
    Workload("bfloat16", 2, "distinct", 843_083, 21_011_474),
    Workload("bfloat16", 1, "sorted", 1_808_091, 37_976_169),
    Workload("float32", 87, "uniform", 122_658, 36_766),
    Workload("float32", 513, "uniform", 73_824, 261),
    Workload("float64", 25, "uniform", 847_519, 3_210_246),
    Workload("float64", 30, "uniform", 200_000, 20_000),
    Workload("bfloat16", 6, "sorted", 2_168_258, 183_604),
    *(Workload("float32", 64, "uniform", 400_000, 50_000, relu=relu) for relu in (False, True)),
    *(Workload("float16", 64, "zipf", count, 10**5) for count in (100, 10**4, 10**6)),
    *(Workload("float32", 64, "zipf", count, 10**5) for count in (100, 10**4, 10**6)),
    Workload("float32", 1, "zipf", 10**8, 10**6),
    *(Workload(dtype, 64, "zipf", 10**6, 10**5) for dtype in ("float64", "float8_e4m3fn")),
    *(Workload("float32", 32, s, 10**6, 10**6) for s in ("sorted", "distinct", "equal")),
    *(Workload("float32", 1, spread, 2**20) for spread in ("uniform", "equal")),
    *(Workload(dtype, 768, "text", 2**16, 50_257) for dtype in ("bfloat16", "float32")),
    *(Workload("float32", 64, spread, 2**18, 2**16, axis=1) for spread in ("uniform", "zipf")),
    Workload("float64", 944, "sorted", 2_040, 1_844, axis=1),
    Workload("bfloat16", 66, "sorted", 19_800, 140_736, axis=1),
    Workload("float64", 2, "sorted", 3_252_438, 4_114),
]
DRAWN = drawn(480, seed=41)
OTHERS = [
    Workload("float16", 128),
    Workload("float32", 64, "zipf"),
    Workload("float32", 3, **NARROW),
]
SECTIONS = {
    "scatter_add": [("add", each) for each in TUNED],
    "sweep": [("add", each) for each in SWEEP],
    "drawn": [("add", each) for each in DRAWN],
    "others drawn": [
        *product(("gather", "scatter"), drawn(160, seed=53)),
        *product(["min"], drawn(80, seed=59)),
        *product(["max"], drawn(80, seed=61)),
    ],
    "gather": [
        *(("gather", Workload(dtype, width, **sizes)) for dtype, width, sizes in SHAPES),
        *(("gather", Workload("float16", 128, spread)) for spread in ("zipf", "sorted")),
        ("gather", Workload("float32", 64, "uniform", 2**22, 2**19)),
        ("gather", Workload("bfloat16", 768, "text", 2**16, 50_257)),
        ("gather", Workload("float32", 75, "zipf", 10**6, 10**6)),
        ("gather", Workload("float32", 64, "uniform", 2**18, 2**16, axis=1)),
    ],
    "scatter": [
        *(("scatter", each) for each in OTHERS),
        *(("scatter", Workload("float16", 128, each, 2**18)) for each in ("distinct", "sorted")),
        ("scatter", Workload("float16", 1, "uniform", 296_130, 2_653_319)),
        ("scatter", Workload("float16", 2, "sorted", 2_542_829, 2_642_799)),
    ],
    "extremes": [
        *(("max", each) for each in (*OTHERS[1:], Workload("float32", 3, "zipf", **NARROW))),
        *(("min", each) for each in OTHERS),
        ("max", Workload("float32", 1, "uniform", 2**22, 2**20)),
        ("max", Workload("float32", 87, "uniform", 122_658, 36_766)),
        ("max", Workload("float32", 64, "uniform", 400_000, 50_000)),
        ("min", Workload("float16", 8, **NARROW)),
        ("min", Workload("bfloat16", 3, "zipf", 2**20)),
    ],
}
SLOW_US, BATCH_US, SHORT_US, ROUNDS, TURNS = 3_000, 2_000, 60, 7, 41


def our_call(
    op, table, index, values, axis, checked=False, **options
) -> Callable[[], torch.Tensor]:
    if op == "gather":
        return partial(
            ts.gather, table, index, axis=axis, padding=None if checked else 0, out=values
        )
    function = {"scatter": ts.scatter, "add": ts.scatter_add}.get(op)
    function = function or partial(ts.scatter_reduce, op=op)
    return partial(function, table, index, values, axis=axis, skip_invalid=not checked, **options)


def our_calls(op, *arguments) -> dict[str, Callable[[], torch.Tensor]]:
    """Each way in which we time a call, by its name in the report."""
    ways = {"ours": {}, "checked": {"checked": True}}
    if op == "add":
        ways["deterministic"] = {"deterministic": True}
    return {name: our_call(op, *arguments, **options) for name, options in ways.items()}


def check(op, table, index, values, axis, **options) -> None:
    """Compare our result with PyTorch's in exact, or float64, arithmetic."""
    result = our_call(op, table.clone(), index, values, axis, **options)()
    if op == "gather":
        right = torch.equal(result, table.index_select(axis, index))
    elif op in ("min", "max"):
        right = torch.equal(result, table.index_reduce(axis, index, values, f"a{op}"))
    elif op == "scatter":
        positions = torch.arange(len(index), device="cuda")
        last = index.new_full((table.shape[axis],), -1).scatter_reduce_(0, index, positions, "amax")
        is_kept, written = last.unsqueeze(1 - axis) < 0, values.index_select(axis, last.relu())
        right = torch.equal(result, torch.where(is_kept, table, written))
    else:
        exact = table.double().index_add(axis, index, values.double())
        magnitudes = table.double().abs().index_add_(axis, index, values.double().abs())
        info = torch.finfo(table.dtype)
        error = (result.double() - exact.clamp_(info.min, info.max)).abs_()
        share = 2.0**-12 if table.itemsize < 4 else 64 * info.eps
        right = bool((error <= info.eps * (exact.abs_() + info.tiny) + share * magnitudes).all())
    if not right:
        raise AssertionError(f"{op} is wrong on a table of {table.dtype}, {tuple(table.shape)}")


def time_batches(call: Callable[[], object], repeats: int, launches: int | None = None) -> float:
    """`time_gpu`, by default in batches so long that starting one adds little to a short call."""
    launches = launches or max(10, int(BATCH_US / time_gpu(call, 1)))
    return time_gpu(call, repeats, launches)


def timer(op, table, index, axis) -> Callable[..., float]:
    """`time_batches`. A second min or max finds nothing to do, so there the table is put back."""
    if op not in ("min", "max"):
        return time_batches
    restore, named = partial(table.copy_, table.clone()), index.unique()
    if 20 * len(named) < table.shape[axis]:  # the noise of a whole copy would drown the call
        restore = partial(table.index_copy_, axis, named, table.index_select(axis, named))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        overhead = replayed(restore)()  # not its host time, which a call's kernels may hide
    return lambda call, *counts: time_batches(lambda: (restore(), call()), *counts) - overhead


def time_in_turns(time_call, calls: list[tuple[str, Callable[[], object]]]) -> dict[str, float]:
    """The best time of each name's calls.

    The host has slow spells that can double a short call, so those take turns and keep their least.
    """
    times = [time_call(call, 1, 1) for _, call in calls]
    for i, (_, call) in enumerate(calls):
        times[i] = time_call(call, 3) if times[i] < SLOW_US else times[i]
    short = [i for i, took in enumerate(times) if took < SHORT_US]
    for i in short * ROUNDS:
        times[i] = min(times[i], time_call(calls[i][1], 1, 50))
    best: dict[str, float] = {}
    for (name, _), took in zip(calls, times, strict=True):
        best[name] = min(best.get(name, math.inf), took)
    return best


def stopped_peers(time_call, op, table, index, values, axis) -> dict[int, float]:
    """The places in `peers.calls` of those that were too slow on a prefix, and their times on it.

    Some peers take time quadratic in the duplicates, so each starts on a few updates.
    """
    count, stopped = len(index), {}
    for length in [count >> shift for shift in range(20, 0, -2) if count >> shift >= 1024]:
        prefix = index[:length], values.narrow(axis, 0, length).contiguous()
        for i, (name, call) in enumerate(peers.calls(op, table, *prefix, axis)):
            if (
                i not in stopped
                and "PyTorch" not in name
                and (took := time_call(call, 1, 1)) > SLOW_US
            ):
                stopped[i] = took
    return stopped


def measure(op: str, workload: Workload, bandwidth: float) -> dict:
    """A row of the report. A negative time is a lower bound."""
    table, index, values = workload.arrays()
    arguments = op, table, index, values, workload.axis
    check(*arguments)
    if op == "add":  # before the timing, whose many sums can take a narrow table to infinity
        check(*arguments, deterministic=True)
    ours, theirs = our_calls(*arguments), list(peers.calls(*arguments))
    time_call = timer(op, table, index, workload.axis)
    stopped = stopped_peers(time_call, *arguments)
    running = [peer for i, peer in enumerate(theirs) if i not in stopped]
    times = time_in_turns(time_call, [*ours.items(), *running])
    for i, took in stopped.items():
        name = theirs[i][0]
        times[name] = min(times.get(name, math.inf), -took, key=abs)
    row_bytes, named = workload.width * table.itemsize, len(index.unique())
    moved = {"gather": len(index) + named, "scatter": 2 * named}.get(op, len(index) + 2 * named)
    return {
        "name": f"{op}, " * (op in ("min", "max")) + str(workload),
        "op": op,
        "elements": workload.count * workload.width,
        "narrow": op == "add" and table.itemsize <= 2,
        "ragged": workload.axis == 0 and row_bytes % 16 != 0,
        "floor": (index.nbytes + moved * row_bytes) / bandwidth,
        **{name: times[name] for name in ours},
        "peers": {name: times[name] for name, _ in theirs},
    }


def host_time(calls: list[Callable[[], object]]) -> float:
    """The mean microseconds that these calls keep the CPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in calls:
        call()
    return (time.perf_counter() - start) * 1e6 / len(calls)


def host_times() -> dict[str, float]:
    """The host time of each kind of small call."""
    table, index, values = Workload("float32", 64, count=100, rows=10**5).arrays()
    halves, half_values = table.half(), values.half()
    several = [Workload("float16", 4, count=10**5, rows=10**4).arrays() for _ in range(2)]
    calls = {
        "`ts.gather(padding=0)`": lambda: ts.gather(table, index, padding=0),
        "the same with `out=`": lambda: ts.gather(table, index, padding=0, out=values),
        "`ts.gather`, checked": lambda: ts.gather(table, index),
        "`ts.scatter_add(skip_invalid=True)`, float32": lambda: ts.scatter_add(
            table, index, values, skip_invalid=True
        ),
        "the same, float16": lambda: ts.scatter_add(halves, index, half_values, skip_invalid=True),
        "`ts.scatter(skip_invalid=True)`": lambda: ts.scatter(
            table, index, values, skip_invalid=True
        ),
        "`ts.scatter_add` in three launches, 10^5 indices": our_call("add", *several[0], 0),
        "PyTorch `index_select`": lambda: table.index_select(0, index),
        "PyTorch `index_add_`": lambda: table.index_add_(0, index, values),
        "a Triton launch": next(peers.triton_rows.variants("add", table, index, values, 0)),
    }
    turns = {name: [[call] * 100] * TURNS for name, call in calls.items()}
    alternating = [our_call("add", *arrays, 0) for arrays in several]
    turns["three launches, with other arrays each time"] = [alternating * 50] * TURNS
    narrow, many, rows = Workload("float32", 4, count=20_000, rows=10**5).arrays()
    lengths = random.Random(0).sample(range(10**4, 20_000), 100 * TURNS)
    makers = {
        "`ts.gather`": lambda n: partial(ts.gather, narrow, many[:n], padding=0),
        "`ts.scatter_add`": lambda n: our_call("add", narrow, many[:n], rows[:n], 0),
    }
    for name, make in makers.items():
        new = list(map(make, lengths))
        turns[f"{name}, with a new length each time"] = [new[i::TURNS] for i in range(TURNS)]
    # The calls take turns, so that a slow spell of the machine falls on all alike.
    rounds = [[host_time(each[i]) for each in turns.values()] for i in range(TURNS)]
    return dict(zip(turns, map(statistics.median, zip(*rounds, strict=True)), strict=True))


START_UP = """
import sys, time
start = time.perf_counter()
import tilestore as ts
imported = time.perf_counter() - start
import torch
table = torch.ones(10**5, 64, device="cuda", dtype=getattr(torch, sys.argv[1]))
index, values = torch.arange(100, device="cuda"), table[:100].clone()
torch.cuda.synchronize()
start = time.perf_counter()
ts.scatter_add(table, index, values)
print(imported, time.perf_counter() - start)
"""


def start_up(dtype: str) -> list[float]:
    """The seconds that a new process takes to import tilestore, and then to make its first call."""
    output = subprocess.check_output([sys.executable, "-c", START_UP, dtype])
    return list(map(float, output.split()))


def compile_for(case: tuple[str, Workload]) -> None:
    """Fill the libraries' disk caches, which several processes can do at once."""
    op, workload = case
    small = replace(
        workload, spread="uniform", count=64 + workload.count % 16, rows=64 + workload.rows % 16
    )
    arguments = op, *small.arrays(), small.axis
    for _, call in (*our_calls(*arguments).items(), *peers.calls(*arguments)):
        call()


def main() -> None:
    cases = [case for section in SECTIONS.values() for case in section]
    # Forking is safe, since nothing here has started CUDA yet.
    with multiprocessing.get_context("fork").Pool(min(14, os.cpu_count())) as pool:
        pool.map(compile_for, cases, 1)
    bandwidth = copy_bandwidth()
    results = {"machine": describe_machine("triton"), "bandwidth": bandwidth, "host": host_times()}
    results["start"] = {dtype: start_up(dtype) for dtype in ("float16", "bfloat16")}
    print(results, flush=True)
    for title, section in SECTIONS.items():
        for op, workload in section:
            results.setdefault(title, []).append(measure(op, workload, bandwidth))
            print(title, results[title][-1], flush=True)
    operations_report.write(results)


if __name__ == "__main__":
    main()
