"""Ordinary Numba kernels against what an H100 gave for the same arguments."""

import cuda.bindings
import numpy as np
import pytest

from tests.simulator.fidelity.closeness import assert_close
from tests.simulator.fidelity.corpus import CASES
from tests.simulator.fidelity.recording import observe, recorded
from tilestore.testing import assert_same_bits
from tilestore.testing.backends import Simulator


def skip_if_compiled_differently(name):
    """The recording is of what CUDA 13 compiles."""
    changed_in_13 = "float32_inverse_trigonometry", "float64_logarithms_and_powers"
    if cuda.bindings.__version__.startswith("12.") and name in changed_in_13:
        pytest.skip("CUDA 12's libdevice gives other last bits")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(4))
def test_the_simulator_gives_the_recorded_results(name, seed):
    skip_if_compiled_differently(name)
    case = CASES[name]
    arguments, lines = observe(case, Simulator(), seed)
    assert lines == recorded("printed.json").get(name, [])
    for position, (actual, expected) in enumerate(zip(arguments, case.arguments(), strict=False)):
        if not isinstance(actual, np.ndarray):
            continue
        if (changed := recorded("corpus.npz").get(f"{name} {position}")) is None:
            assert actual.tobytes() == expected.tobytes(), "the GPU left this argument alone"
            continue
        expected = changed.view(actual.dtype).reshape(actual.shape)
        if case.ulps:
            assert_close(actual, expected, case.ulps, case.absolute)
        elif actual.dtype.kind in "cmM" or actual.dtype.names:
            assert_same_bits(np.frombuffer(actual.tobytes(), np.uint8), changed)
        else:
            assert_same_bits(actual, expected, payloads=actual.dtype != np.float64)


def test_every_kernel_left_a_trace_on_the_gpu():
    traces = {key.split()[0] for key in recorded("corpus.npz")} | set(recorded("printed.json"))
    assert traces == set(CASES)
