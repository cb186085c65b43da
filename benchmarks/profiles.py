"""What bounds the calls that miss their aim, by Nsight Compute: `python -m benchmarks.profiles`."""

import csv
import re
import subprocess
import sys
from itertools import groupby

import torch

from benchmarks.operations import NARROW, our_call
from benchmarks.timing import markdown_table
from benchmarks.workloads import Workload

CASES = [
    ("add", Workload("float16", 128)),
    ("add", Workload("float16", 50)),
    ("add", Workload("float16", 8, **NARROW)),
    ("add", Workload("float16", 16, "uniform", 10**6, 10**4)),
    ("add", Workload("float16", 5, "uniform", 78_385, 3_310_816)),
    ("add", Workload("float16", 16, "uniform", 10**6, 25 * 10**6)),
    ("add", Workload("float32", 87, "uniform", 122_658, 36_766)),
    *(("add", Workload("float32", 64, "uniform", 400_000, 50_000, relu=r)) for r in (False, True)),
    ("add", Workload("float32", 1, "uniform", 10**7, 10**8)),
    ("add", Workload("bfloat16", 1, "sorted", 1_808_091, 37_976_169)),
    ("add", Workload("bfloat16", 66, "sorted", 19_800, 140_736, axis=1)),
    ("max", Workload("float32", 1, "uniform", 2**22, 2**20)),
    ("max", Workload("float32", 87, "uniform", 122_658, 36_766)),
    ("gather", Workload("float16", 128)),
    ("gather", Workload("float16", 127)),
    ("gather", Workload("float16", 50)),
    ("gather", Workload("float32", 3, **NARROW)),
    ("gather", Workload("float32", 75, "zipf", 10**6, 10**6)),
    ("scatter", Workload("float16", 128, "distinct", 2**18)),
    ("scatter", Workload("float16", 2, "sorted", 2_542_829, 2_642_799)),
    ("scatter", Workload("bfloat16", 22, "uniform", 275_029, 2_532_360)),
    ("scatter", Workload("float16", 1, "uniform", 296_130, 2_653_319)),
]
TIME = "gpu__time_duration.sum"
SHARES = {
    "memory": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "L2 cache": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
    "instructions": "sm__inst_issued.avg.pct_of_peak_sustained_elapsed",
}


def run_cases() -> None:
    for op, workload in CASES:
        table, index, values = workload.arrays()
        call, before = our_call(op, table, index, values, workload.axis), table.clone()
        call()
        if op == "max":  # a second one would find nothing to do
            table.copy_(before)
        with torch.cuda.profiler.profile():
            call()
            torch.cuda._sleep(1)  # its kernel marks the end of the case


def main() -> None:
    command = ["ncu", "--csv", "--page=raw", "--print-units=base", "--profile-from-start=off"]
    command += ["--clock-control=none", "--cache-control=none"]
    command += [f"--metrics={TIME},{','.join(SHARES.values())}"]
    command += [sys.executable, "-m", "benchmarks.profiles", "--cases"]
    lines = subprocess.check_output(command, text=True).splitlines()
    _units, *kernels = csv.DictReader(line for line in lines if line.startswith('"'))
    parts = groupby(kernels, lambda kernel: "spin_kernel" in kernel["Kernel Name"])
    calls = [list(part) for is_mark, part in parts if not is_mark]

    def microseconds(kernel: dict) -> float:
        return float(kernel[TIME].replace(",", "")) / 1000

    rows = []
    for (op, workload), call in zip(CASES, calls, strict=True):
        longest = max(call, key=microseconds)
        name, time = re.search(r"(\w+)\[", longest["Kernel Name"])[1], microseconds(longest)
        shares = (f"{float(longest[metric]):.0f}%" for metric in SHARES.values())
        rest = sum(map(microseconds, call)) - time
        rows.append((f"{op}, {workload}", f"`{name}`", f"{time:.0f}", *shares, f"{rest:.0f}"))
    print(markdown_table(("call", "longest kernel", "us", *SHARES, "other kernels, us"), rows))


if __name__ == "__main__":
    run_cases() if "--cases" in sys.argv else main()
