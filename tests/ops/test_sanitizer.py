"""Every kernel under compute-sanitizer, which runs this file as a script."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import tilestore as ts
from tests.ops.cases import STRATEGIES, forcing, in_table_order
from tilestore import reference
from tilestore.testing import assert_same_bits


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_no_faults(tool):
    command = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--error-exitcode=1",
        sys.executable,
        __file__,
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    assert "all agree" in run.stdout


def compare(name, *arrays, **options):
    result = getattr(ts, name)(*map(cuda.to_device, arrays), **options).copy_to_host()
    assert_same_bits(result, getattr(reference, name)(*arrays, **options))


def run_every_kernel():
    rng = np.random.default_rng(0)
    for dtype, width in [(np.float16, 67), (np.float32, 4), (np.float32, 3), (np.float32, 67)]:
        for strategy in STRATEGIES:
            count, rows = {"comparing": 300, "searching": 200}.get(strategy, 5000), 131
            table, values = (rng.integers(-2, 3, (n, width)).astype(dtype) for n in (rows, count))
            index = rng.zipf(1.3, count) % (rows + 2) - 1
            with forcing(strategy):
                compare("scatter_add", table, index, values, skip_invalid=True)
                compare("scatter", table, index, values, skip_invalid=True)
                compare("scatter_reduce", table, index, values, op="max", skip_invalid=True)
                compare("scatter", table, index[:99], values[:99], skip_invalid=True)
                if width == 4:
                    ascending, large = np.sort(rng.integers(0, 9999, count)), table.repeat(70, 0)
                    compare("scatter", large, ascending, values, skip_invalid=True)
                if width == 3:
                    transposed = table.T.copy(), index, values.T.copy()
                    compare("scatter_add", *transposed, axis=1, skip_invalid=True)
        compare("gather", table, index % rows)
        compare("gather", table.T.copy(), index, axis=1, padding=1)
        with in_table_order():
            compare("gather", table, index, padding=1)
    with forcing("atomics"):  # wider 16-bit rows never swap
        table, values = (each[:, :2].astype(np.float16) for each in (table, values))
        compare("scatter_reduce", table, index, values, op="min", skip_invalid=True)
    print("all agree")


if __name__ == "__main__":
    run_every_kernel()
