"""Whole-array operations inside other libraries' programs: types, streams, threads and graphs."""

import gc
import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda

import tilestore as ts
from tilestore.runtime import driver
from tilestore_reference.dtypes import bfloat16, float8_e4m3fn

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

TABLE, INDEX = np.arange(64.0).reshape(4, 16) % 16 // 2 + np.arange(4)[:, None], np.array([3, 0, 3])


def tensors(dtype=torch.float32):
    return torch.tensor(TABLE, device="cuda").to(dtype), torch.tensor(INDEX, device="cuda")


def stall():
    """Keep the current stream busy for about a tenth of a second."""
    torch.cuda._sleep(200_000_000)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int16"])
def test_pytorch(dtype):
    table, index = tensors(getattr(torch, dtype))
    result = ts.gather(table, index)
    assert (type(result), result.dtype, result.device) == (torch.Tensor, table.dtype, table.device)
    assert result.float().tolist() == TABLE[INDEX].tolist()
    assert ts.scatter(table, index, 1) is table
    assert table.float()[:, 0].tolist() == [1, 1, 2, 1]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_cupy(dtype):
    cupy = pytest.importorskip("cupy")
    table, index = cupy.asarray(TABLE.astype(dtype)), cupy.asarray(INDEX)
    ts.gather(table, index)
    for stream in (None, cupy.cuda.Stream(non_blocking=True)):
        result = ts.gather(table[::-1], index, padding=0, stream=stream)
        cupy.cuda.Device().synchronize()
        assert type(result) is cupy.ndarray
        assert (result.get() == TABLE[::-1][INDEX]).all()
    assert ts.scatter_add(table, index, 1) is table
    assert table.get()[:, 0].tolist() == [1, 1, 2, 5]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, float8_e4m3fn])
def test_jax(dtype):
    jax = pytest.importorskip("jax")
    table, index = jax.numpy.asarray(TABLE.astype(dtype)), jax.numpy.asarray(INDEX)
    ts.gather(table, index, padding=0)
    stall()
    result = ts.gather(table, index, padding=0)
    assert isinstance(result, jax.Array)
    assert (result.dtype, result.device) == (table.dtype, table.device)
    assert (np.asarray(result.astype("float32")) == TABLE[INDEX]).all()
    with pytest.raises(ValueError, match="table is read-only"):
        ts.scatter_add(table, index, 1)


def test_numba_results_stay_on_their_stream():
    stream = cuda.stream()
    table, index = (cuda.to_device(array, stream=stream) for array in (TABLE, INDEX))
    result = ts.gather(table, index, padding=0)
    assert result.stream is stream
    host = result.copy_to_host(stream=stream)
    stream.synchronize()
    assert (host == TABLE[INDEX]).all()


def test_host_and_gpu_arrays_do_not_mix():
    table, index = tensors()
    with pytest.raises(
        ValueError, match=r"table is on GPU 0, but index is on the host.*move index"
    ):
        ts.gather(table, INDEX)
    with pytest.raises(ValueError, match="table is on the host, but index is on GPU 0"):
        ts.gather(table.cpu(), index)


def test_a_tensor_from_a_side_stream_is_used_at_once_with_no_wait():
    table, index = tensors(torch.bfloat16)
    ts.gather(table + 1, index, padding=0)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        ts.gather(table + 1, index, padding=0)
        stall()
        result = ts.gather(table + 2, index, padding=0)
    assert not side.query()
    side.synchronize()
    assert result.tolist() == (TABLE + 2)[INDEX].tolist()


def test_a_given_stream_waits_for_the_inputs_and_holds_them_until_done():
    (table, index), stream = tensors(), torch.cuda.Stream()
    ts.gather(table + 1, index, padding=0, stream=stream)
    stall()
    late = table + 2
    result, alive = ts.gather(late, index, padding=0, stream=stream), weakref.ref(late)
    del late
    gc.collect()
    assert alive() is not None or stream.query()
    stream.synchronize()
    assert result.tolist() == (TABLE + 2)[INDEX].tolist()
    for _ in range(1000):
        if alive() is not None:
            time.sleep(0.01)
    assert alive() is None


def test_arrays_of_two_libraries_are_ordered_both_ways():
    cupy = pytest.importorskip("cupy")
    table, index = tensors()
    out = cupy.zeros((3, 16), np.float32)
    ts.gather(table, index, out=out)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        stall()
        ts.gather(table.add_(1), index, out=out, padding=0)
        table.zero_()
        assert (out.get() == (TABLE + 1)[INDEX]).all()


@pytest.mark.parametrize("library", ["torch", "numba"])
def test_threads_with_their_own_streams_share_nothing(library):
    def work(seed):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            index = torch.arange(40_000, device="cuda") % 2000  # enough to need scratch
            values = torch.full((40_000, 64), seed, dtype=torch.float16, device="cuda")
            arrays = table, *_ = values.new_zeros(2000, 64), index, values
            if library == "numba":
                stream.synchronize()
                arrays = [cuda.as_cuda_array(array) for array in arrays]
            for _ in range(10):
                ts.scatter_add(*arrays, skip_invalid=True, stream=stream)
            return bool((table == 200 * seed).all())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 9)))


def test_a_bad_index_raises_only_in_its_own_call():
    def work(position):
        with torch.cuda.stream(torch.cuda.Stream()):
            table, good = torch.ones(4, device="cuda"), torch.zeros(10**6, dtype=int, device="cuda")
            bad = good.clone()
            bad[position:] = 4
            for _ in range(20):
                with pytest.raises(IndexError, match=rf"index\[{position}\] is 4"):
                    ts.gather(table, bad)
                assert ts.gather(table, good).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [0, 1, 5000, 999_999]))


@pytest.mark.parametrize("count", [4, 2**16], ids=["one launch", "with scratch"])
def test_a_graph_replays_on_new_contents(count):
    table, _ = tensors(torch.float16)
    index, term = torch.arange(count, device="cuda") % 4, 4 / count

    def step():
        return ts.gather(ts.scatter_add(table, index, term, skip_invalid=True), index, padding=0)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = step()
    table.zero_()
    index.fill_(1)
    graph.replay()
    graph.replay()
    assert (result == 8).all()


def test_a_graph_cannot_wait_for_the_index_check():
    table, index = tensors()
    ts.gather(table, index)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        table.add_(1)
        with pytest.raises(RuntimeError, match="CUDA graph cannot do; pass padding="):
            ts.gather(table, index)


@pytest.mark.parametrize("operation", [ts.scatter, ts.scatter_add])
@pytest.mark.parametrize(("dtype", "width"), [("float16", 8), ("float32", 64)])
def test_a_new_length_loads_no_new_kernel(operation, dtype, width):
    def loaded_after(rows, count):
        table = torch.zeros(rows, width, dtype=getattr(torch, dtype), device="cuda")
        operation(table, torch.zeros(count, dtype=int, device="cuda"), table.new_ones(count, width))
        return len(driver.gpu(0)._functions)

    lengths = [(5, 7), (1, 1), (3, 10**5), (10**6, 300), (10**6, 10**6)]
    assert len({loaded_after(*pair) for pair in lengths}) == 1
