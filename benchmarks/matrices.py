"""The matrix product and the fused perceptron beside Numba, cuBLAS, Triton and PyTorch.

Every call is replayed from a CUDA graph, so no figure includes Python. Compiling takes most of the
time, so each case prepares in a process of its own; when all are ready, they are timed in turn.
"""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from numba import cuda

from benchmarks import matrices_peers as peers
from benchmarks.timing import describe_machine, markdown_table, replayed
from examples.matmul import prepare
from examples.mlp import Network

PRODUCTS = [(4096, 4096, 4096), (1024, 1024, 1024), (3000, 5000, 2040), (2047, 2049, 2051)]
FORWARD = [(64, 2**22), (16, 2**22), (32, 2**22), (128, 2**22), (64, 2**14), (64, 2**10)]
TRAINING = [(width, min(samples, 2**20)) for width, samples in FORWARD]


def numba_stream():
    return cuda.external_stream(torch.cuda.current_stream().cuda_stream)


def for_numba(*tensors):
    """Numba's own arrays, which a launch does not synchronise with."""
    return [cuda.as_cuda_array(tensor, sync=False) for tensor in tensors]


def checked(call, result, expected, tolerance=2e-3):
    result.fill_(torch.nan)
    call()
    assert (result.float() - expected.float()).norm() < tolerance * expected.float().norm()
    return call


def product_calls(rows, columns, depth):
    a, b = (torch.randn(shape).half().cuda() for shape in ((rows, depth), (depth, columns)))
    c, wide = a @ b, [a.float(), b.float(), a.float() @ b.float()]
    expected, plain = wide[2].clone(), []
    for side in (16, 32):
        grid = -(-columns // side), -(-rows // side)
        launch = peers.numba_product(side)[grid, (side, side), numba_stream()]
        plain.append(checked(partial(launch, *for_numba(*wide)), wide[2], expected))
    return {
        "ours": [checked(prepare(*for_numba(a, b, c), numba_stream()), c, expected)],
        "Numba float32": plain,
        "cuBLAS": [partial(torch.mm, a, b, out=c)],
    }


def networks(width, samples):
    """Our network, PyTorch's with the same weights, and random inputs and targets."""
    ours = Network((width,) * 5, stream=numba_stream())
    x, y = torch.randn(2, samples, width, device="cuda", dtype=torch.float16)
    return ours, peers.torch_model(ours.layers(ours.values)), x, y


def forward_calls(width, samples):
    ours, model, x, y = networks(width, samples)
    expected = model.requires_grad_(False)(x)
    return {
        "ours": [checked(partial(ours.forward, *for_numba(x, y)), y, expected)],
        "Triton, fused": [checked(c, y, expected) for c in peers.triton_forwards(model, x, y)],
        "PyTorch": [partial(model, x)],
    }


def training_calls(width, samples, mode="default"):
    ours, model, x, y = networks(width, samples)
    return {
        "ours": [partial(ours.train, *for_numba(x, y), 1e-4)],
        "torch.compile": [peers.torch_training(model, x, y, mode)],
        "PyTorch eager": [peers.torch_training(model, x, y, "eager")],
    }


def measure(make_calls, case, all_ready, turn):
    """The best time of each contender, in microseconds."""
    warnings.filterwarnings("ignore", "Grid size")
    torch.cuda.set_stream(torch.cuda.Stream())
    try:
        calls = make_calls(*case)
        timers = {name: list(map(replayed, variants)) for name, variants in calls.items()}
        torch.cuda.synchronize()
    finally:
        all_ready.wait()
    with turn:
        return {name: min(timer() for timer in each) for name, each in timers.items()}


def show(title, results):
    rows = []
    for case, future in results.items():
        times = future.result()
        ours = times.pop("ours")
        others = (f"{time:.1f} ({time / ours:.2f}x)" for time in times.values())
        rows.append((", ".join(map(str, case)), f"{ours:.1f}", *others))
    print(f"\n{markdown_table((title, 'ours, us', *times), rows)}", flush=True)


def main():
    tables = {
        "product: M, N, K": (product_calls, PRODUCTS),
        "forward: width, samples": (forward_calls, FORWARD),
        "training step: width, samples": (training_calls, TRAINING),
        # Autotuning takes a minute, so only the main case has it.
        "training step, autotuned": (
            training_calls,
            [(*TRAINING[0], "max-autotune-no-cudagraphs")],
        ),
    }
    count = sum(len(cases) for _, cases in tables.values())
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton", "numba.cuda"])
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        shared = manager.Barrier(count), manager.Lock()
        results = {
            title: {case: pool.submit(measure, make_calls, case, *shared) for case in cases}
            for title, (make_calls, cases) in tables.items()
        }
        print(describe_machine("triton"))
        for title, futures in results.items():
            show(title, futures)


if __name__ == "__main__":
    main()
