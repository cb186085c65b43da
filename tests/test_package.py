"""Importing the package, with and without numba-cuda, and its demo."""

import ast
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import tilestore as ts
from tilestore import __main__ as demo

# A None in sys.modules makes an import fail as if the package were not installed.
WITHOUT_NUMBA = "import sys; sys.modules.update(numba=None, numba_cuda=None, cuda=None)\n"


def python(code):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


def test_import_loads_nothing_heavy():
    loaded = python(
        "import sys, tilestore; tilestore.scatter_add; print(*sys.modules)"
    ).stdout.split()
    assert "tilestore.ops" in loaded
    assert not {"numba", "llvmlite", "torch", "cuda.bindings", "cuda.core"} & set(loaded)


def test_ml_dtypes_loads_only_for_its_own_types():
    code = """
import sys, numpy as np, tilestore as ts
table = ts.scatter_add(np.zeros(2, np.float16), [1], 0.5)
print(ts.gather(table, [1, 7], padding=2), "ml_dtypes" in sys.modules)
print(ts.gather(table, [1], dtype="bfloat16").dtype)
"""
    assert python(code).stdout == "[0.5 2. ] False\nbfloat16\n"


def test_planning_for_a_gpu_needs_no_ml_dtypes():
    code = """
import sys
from tilestore.ops import gathering, scattering, tiles
from tilestore.runtime.libraries.base import Layout
from tilestore.runtime.plan import Machine

def array(dtype, shape=(9, 64), strides=(64, 1)):
    return Layout(None, 0, f"torch.{dtype}", shape, strides, 0, True)

half, single, index = array("bfloat16"), array("float32"), array("int64", (9,), (1,))
options = {"axis": 0, "padding": 0, "op": "max", "tile": (2, 2), "shape": 576}
calls = [(tiles._TO_TILES, half, None), (tiles._FROM_TILES, half, None)]
for operation in (gathering._GATHER, scattering._SCATTER, scattering._SCATTER_REDUCE):
    calls += [(operation, table, index, other) for table, other in ((half, half), (single, half))]
for operation, *arrays in calls:
    plan = operation.plan(arrays, tuple(map(options.get, operation.options)), Machine(132, 1 << 17))
    print(len(list(plan.launches())) > 0, "ml_dtypes" in sys.modules)
"""
    assert python(code).stdout == "True False\n" * 8


def test_type_checkers_see_the_same_names_as_python():
    stub = ast.parse(Path(ts.__file__).with_suffix(".pyi").read_text()).body
    imported = {
        alias.asname: getattr(import_module(node.module), alias.name)
        for node in stub
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert imported == {name: getattr(ts, name) for name in dir(ts) if name != "reference"}


def test_numpy_arrays_work_without_numba():
    code = "import numpy as np, tilestore as ts; print(ts.gather(np.arange(5) * 10, [3, 1]))"
    assert python(WITHOUT_NUMBA + code).stdout == "[30 10]\n"


def test_the_rest_says_what_is_missing_without_numba():
    for code in (
        "from tilestore import device",
        "import tilestore; tilestore.simulate(print)",
        "import runpy; runpy.run_module('tilestore', run_name='__main__')",
    ):
        result = python(WITHOUT_NUMBA + code)
        assert result.returncode != 0
        assert "need numba-cuda, which is not installed" in result.stderr


def test_demo_agrees_with_the_reference(capsys):
    assert demo.main() == 0
    assert capsys.readouterr().out.count("the same bits as the NumPy reference") == 2


def test_demo_fails_on_a_mismatch(monkeypatch, capsys):
    monkeypatch.setattr(ts.reference, "gather", lambda table, index: np.flip(table[index]))
    assert demo.main() == 1
    assert "ELEMENTS DIFFER" in capsys.readouterr().out
