"""When several launches become a graph, and what the driver is then told."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
from cuda.bindings import driver as cu

from tests.runtime.test_launches import KERNEL, LAUNCH
from tilestore.runtime import driver, graphs
from tilestore.runtime.launches import words

GPU = SimpleNamespace(
    overlaps_launches=True, function=lambda _: cu.CUfunction(KERNEL), current=nullcontext
)
CHAIN = [LAUNCH, replace(LAUNCH, arguments=(1, 2, 3, 4, 5), shared_bytes=0)]
GRAPH, FIRST_NODE, SECOND_NODE, EXECUTABLE = range(1, 5)
SLOTS = words([10, 20, 30])


@pytest.fixture
def calls(fake, monkeypatch):
    """The calls on graphs. Those that make something number it from 1."""
    calls, handles = mock.Mock(), itertools.count(1)
    for name in ("Create", "AddKernelNode", "Instantiate"):
        getattr(calls, name).side_effect = lambda *_: (0, next(handles))
        monkeypatch.setattr(cu, f"cuGraph{name}", getattr(calls, name))
    for name in ("AddDependencies", "AddDependencies_v2", "Launch", "Destroy", "ExecDestroy"):
        getattr(calls, name).return_value = (0,)
        monkeypatch.setattr(cu, f"cuGraph{name}", getattr(calls, name), raising=False)
    calls.is_capturing.return_value = False
    monkeypatch.setattr(driver, "is_capturing", calls.is_capturing)
    monkeypatch.setattr(driver, "outside_capture", nullcontext)
    yield calls
    gc.collect()  # while the stand-ins can destroy what they made


def warm(fake, launches=CHAIN, streams=(7,)):
    step = graphs.step_of(GPU, launches, 3)
    for stream in streams * graphs.RUNS_BEFORE_GRAPH:
        step(SLOTS, stream)
    assert len(fake.launches) == len(launches) * len(streams) * graphs.RUNS_BEFORE_GRAPH
    fake.launches.clear()
    return step


def test_a_graph_gets_each_call_s_slots_if_they_are_new(fake, calls):
    step = warm(fake)
    for slots, first_parameters in (SLOTS, [20, 58, 30]), (words([0, 1, 2]), [1, 48, 2]):
        step(slots, 7)
        sizes = KERNEL, None, *LAUNCH.grid, *LAUNCH.block
        assert fake.nodes == {
            (EXECUTABLE, FIRST_NODE): ((*sizes, 777), [-5, *first_parameters, -1]),
            (EXECUTABLE, SECOND_NODE): ((*sizes, 0), [1, 2, 3, 4, 5]),
        }
        fake.nodes.clear()
        step(slots, 7)
        assert not fake.nodes
    assert [tuple(map(int, x.args)) for x in calls.Launch.mock_calls] == [(EXECUTABLE, 7)] * 4
    assert not fake.launches


def test_slots_that_were_only_partly_replaced_are_never_run(fake, calls):
    step = warm(fake)
    step(SLOTS, 7)
    fake.status = iter([0, 1, 0, 0]).__next__
    with pytest.raises(RuntimeError, match="INVALID_VALUE"):
        step(words([0, 1, 2]), 7)
    step(SLOTS, 7)
    assert fake.nodes[EXECUTABLE, FIRST_NODE][1] == [-5, 20, 58, 30, -1]
    assert calls.Launch.call_count == 2


def test_each_stream_has_a_graph_of_its_own(fake, calls):
    step = warm(fake, streams=(7, 8))
    for stream in 7, 8, 9, 7:
        step(SLOTS, stream)
    launched = [tuple(map(int, call.args)) for call in calls.Launch.mock_calls]
    assert launched == [(EXECUTABLE, 7), (2 * EXECUTABLE, 8), (EXECUTABLE, 7)]
    assert [launch.stream for launch in fake.launches] == [9, 9]


def test_each_thread_has_a_graph_of_its_own(fake, calls):
    step = warm(fake)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(step, SLOTS, 7).result()
    assert len(fake.launches) == len(CHAIN)
    assert not calls.Launch.called


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_gpu_that_cannot_overlap_kernels_needs_no_newer_call(fake, calls, monkeypatch, overlaps):
    monkeypatch.setattr(GPU, "overlaps_launches", overlaps)
    warm(fake)(SLOTS, 7)
    after = [call.args[1] for call in calls.AddKernelNode.mock_calls]
    edges = [call.args[1:3] for call in calls.AddDependencies_v2.mock_calls]
    assert after == [[], [] if overlaps else [FIRST_NODE]]
    assert edges == [([FIRST_NODE], [SECOND_NODE])] * overlaps


@pytest.mark.parametrize(("launches", "is_capturing"), [(CHAIN[:1], False), (CHAIN, True)])
def test_one_launch_or_a_capture_takes_no_graph(fake, calls, launches, is_capturing):
    calls.is_capturing.return_value = is_capturing
    warm(fake, launches)(SLOTS, 7)
    assert len(fake.launches) == len(launches)
    assert not calls.Launch.called


def test_a_graph_lasts_as_long_as_its_step(fake, calls):
    step = warm(fake)
    step(SLOTS, 7)
    assert not calls.ExecDestroy.called
    del step
    calls.ExecDestroy.assert_called_once_with(EXECUTABLE)
    calls.Destroy.assert_called_once_with(GRAPH)
