"""What the driver is given for a launch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as cu

from tilestore.runtime import launches
from tilestore.runtime.lengths import Length
from tilestore.runtime.plan import Kernel, Launch, Pointer

ARGUMENTS = -5, (Pointer(1), Pointer(0, 48)), Length.above(1000, -1), np.uint64(2**64 - 1)
LAUNCH = Launch(Kernel("module:factory"), (2**31 - 1, 2, 3), (4, 5, 6), ARGUMENTS, 777)
KERNEL = 0x7F00_0000_1234


def launcher(*given, overlaps=True):
    gpu = SimpleNamespace(overlaps_launches=overlaps, function=lambda _: cu.CUfunction(KERNEL))
    step = launches.launcher(launches.record_of(gpu, given or [LAUNCH], 3))
    return lambda slots, stream: step(launches.words(slots), stream)


@pytest.mark.parametrize("overlaps", [False, True])
def test_the_driver_gets_the_launch_with_its_gaps_filled(fake, overlaps):
    step = launcher(overlaps=overlaps)
    assert step([2**47, 2**40 + 16, 999], 2**46) is None
    step([np.int64(64), 0, 990], np.int64(0))
    first, second = fake.launches
    assert first.call == second.call == (KERNEL, None, 2**31 - 1, 2, 3, 4, 5, 6, 777)
    assert (first.stream, first.parameters) == (2**46, [-5, 2**40 + 16, 2**47 + 48, 999, -1])
    assert (second.stream, second.parameters) == (0, [-5, 0, 112, 990, -1])
    overlap = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    assert first.attributes == [overlap] * overlaps


def test_launches_go_in_order_until_the_driver_reports_an_error(fake):
    fake.status = iter([0, 0, int(cu.CUresult.CUDA_ERROR_INVALID_HANDLE), 0]).__next__
    chain = [replace(LAUNCH, arguments=(i,) * (5 + i)) for i in range(4)]
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_HANDLE"):
        launcher(*chain)([0, 0, 0], 0)
    assert [launch.parameters for launch in fake.launches] == [[i] * 5 for i in range(3)]


def test_a_stream_that_is_no_address_launches_nothing(fake):
    with pytest.raises(OverflowError):
        launcher()([0, 0, 0], 2**64)
    assert not fake.launches


def test_too_many_parameters_are_refused(fake):
    with pytest.raises(ValueError, match="513"):
        launcher(Launch(LAUNCH.kernel, LAUNCH.grid, LAUNCH.block, (1,) * 513))


def test_threads_in_the_driver_at_once_keep_their_own_parameters(fake):
    step, everyone = launcher(), threading.Barrier(4, timeout=60)
    fake.status = lambda: everyone.wait() * 0
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: step([0, i, i], i), range(4)))
    seen = sorted((launch.stream, launch.parameters) for launch in fake.launches)
    assert seen == [(i, [-5, i, 48, i, -1]) for i in range(4)]
