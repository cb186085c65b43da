"""Several launches that keep coming in one stream become a graph, which must change nothing."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from cuda.bindings import driver as cu

import tilestore as ts
from tests.ops.cases import forcing
from tilestore.runtime import driver
from tilestore.runtime.graphs import RUNS_BEFORE_GRAPH

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

COUNT, ROWS, CALLS = 40_000, 2000, RUNS_BEFORE_GRAPH + 4


@pytest.fixture(params=["stand-ins", "claiming", "radix"])
def graph_launches(request):
    with forcing(request.param), mock.patch.object(cu, "cuGraphLaunch", wraps=cu.cuGraphLaunch):
        yield cu.cuGraphLaunch


def arrays(term):
    values = torch.full((COUNT, 8), term, dtype=torch.float16, device="cuda")
    return values.new_zeros(ROWS, 8), torch.randperm(COUNT, device="cuda") % ROWS, values


def holds(call, times):
    table, _, values = call
    return bool((table == times * COUNT // ROWS * values[0]).all())


def test_queued_calls_keep_their_own_arrays_and_none_waits(graph_launches):
    calls = [arrays(term) for term in range(1, 7)]
    for _ in range(CALLS):
        ts.scatter_add(*arrays(0), skip_invalid=True)
    graph_launches.reset_mock()
    torch.cuda._sleep(1_000_000_000)
    for call in calls * 2 + calls[-1:] * 2:
        ts.scatter_add(*call, skip_invalid=True)
    assert not torch.cuda.current_stream().query()
    assert graph_launches.call_count == 14
    assert all(holds(call, 2) for call in calls[:-1])
    assert holds(calls[-1], 4)


def test_a_bad_index_is_still_found_before_anything_changes(graph_launches):
    table, index, values = call = arrays(1)
    for _ in range(CALLS):
        ts.scatter_add(*call)
    with pytest.raises(IndexError, match=f"is {ROWS}"):
        ts.scatter_add(table, index + 1, values)
    assert graph_launches.called
    assert holds(call, CALLS)


def test_one_stream_never_waits_for_the_calls_of_another(graph_launches):
    first, second = arrays(1), arrays(2)
    slow, quick = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    for cycles in (0, 1_000_000_000):  # the first round allocates, which may wait
        for stream, call in ((slow, first), (quick, second)):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(cycles * (stream is slow))
                for _ in range(CALLS):
                    ts.scatter_add(*call, skip_invalid=True)
    quick.synchronize()
    assert not slow.query()
    slow.synchronize()
    assert graph_launches.called
    assert holds(first, 2 * CALLS)
    assert holds(second, 2 * CALLS)


@pytest.mark.parametrize("in_same_stream", [False, True])
def test_the_caller_can_still_capture_them(graph_launches, in_same_stream):
    call, stream, graph = arrays(1), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(CALLS):
            ts.scatter_add(*call, skip_invalid=True)
    assert graph_launches.called
    with torch.cuda.graph(graph, stream=stream if in_same_stream else None):
        for _ in range(CALLS):
            ts.scatter_add(*call, skip_invalid=True)
    graph.replay()
    graph.replay()
    assert holds(call, 3 * CALLS)


def test_kernels_that_do_not_overlap_still_run_in_order(graph_launches, monkeypatch):
    monkeypatch.setattr(driver.gpu(torch.cuda.current_device()), "overlaps_launches", False)
    call = arrays(1)
    for _ in range(CALLS):
        ts.scatter_add(*call, skip_invalid=True)
    assert graph_launches.called
    assert holds(call, CALLS)


def test_threads_that_share_a_stream_keep_their_own_arrays(graph_launches):
    calls = [arrays(term) for term in (1, 2, -1, -2)]

    def repeat(call):
        for _ in range(CALLS):
            ts.scatter_add(*call, skip_invalid=True)

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(repeat, calls))
    assert graph_launches.called
    assert all(holds(call, CALLS) for call in calls)
