import numpy as np
import pytest

from examples import machine
from examples.mlp import Network, network
from examples.mlp.__main__ import fit

# Between them, they have the layers 3 to 5, 11 to 18, 23 to 9, 35 to 3 and 17 to 64.
RAGGED = [((35, 3, 5, 17, 64), "optimal"), ((11, 18, 23, 9), "linear")]


@pytest.fixture(autouse=True)
def run_on(backend, monkeypatch):
    monkeypatch.setattr(machine, "ON_GPU", backend.name == "gpu")


def by_numpy(layers, x, targets, rounded):
    """The outputs and each layer's gradients, in float64 but for what `rounded` does."""
    layers = [(rounded(weights), bias) for weights, bias in layers]
    entering = [rounded(x)]
    for weights, bias in layers:
        outputs = entering[-1] @ weights.T + bias
        entering.append(rounded(np.maximum(outputs, 0)))
    error, gradients = rounded(outputs - targets), []
    for (weights, _), x in zip(layers[::-1], entering[-2::-1], strict=True):
        gradients.insert(0, (error.T @ x, error.sum(axis=0)))
        error = rounded(error @ weights * (x > 0))
    return outputs, gradients


def to_half(values):
    return values.astype(np.float16).astype(np.float64)


def distance(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def check(sizes, layout, samples):
    rng, model = np.random.default_rng(1), Network(sizes, layout)
    x = rng.normal(size=(samples, sizes[0])).astype(np.float16)
    targets = rng.normal(size=(samples, sizes[-1])).astype(np.float32)
    outputs = machine.to_device(np.full_like(targets, np.nan))
    model.forward(machine.to_device(x), outputs)
    model.backward(machine.to_device(x), machine.to_device(targets))
    layers, gradients = list(model.layers(model.values)), list(model.layers(model.gradients))
    # Rounding where the kernels do leaves only the order of sums. Not rounding at all also flips
    # a few ReLUs whose input is nearly zero.
    for rounded, tolerance in ((to_half, 5e-4), (np.float64, 2e-2)):
        wanted_outputs, wanted = by_numpy(layers, x, targets, rounded)
        assert distance(machine.to_host(outputs), rounded(wanted_outputs)) < tolerance
        for got, expected in zip(gradients, wanted, strict=True):
            assert max(map(distance, got, expected, strict=True)) < tolerance
    in_layers = sum(np.count_nonzero(part) for layer in gradients for part in layer)
    assert np.count_nonzero(machine.to_host(model.gradients)) == in_layers
    return model


@pytest.mark.parametrize(("sizes", "layout"), RAGGED, ids=str)
def test_ragged_layers_match_a_float64_backward_pass(sizes, layout):
    check(sizes, layout, 50_001 if machine.ON_GPU else 301)


def test_a_tape_in_global_memory_gives_the_same_gradients(monkeypatch):
    monkeypatch.setattr(machine, "shared_limit", lambda: 20_000)
    monkeypatch.setattr(network, "TAPE_ROWS", 128)
    assert check(*RAGGED[1], 301).tape is not None


@pytest.mark.parametrize("sizes", [(64,) * 5, (128, 100, 128, 3), (17, 64)], ids=str)
def test_full_size_networks(sizes):
    if not machine.ON_GPU and max(sizes) <= 64:
        pytest.skip("slow to compile, and the ragged networks take the same paths")
    check(sizes, "optimal", 20_000 if machine.ON_GPU else 301)


def test_the_image_is_learned():
    if machine.ON_GPU:
        assert fit(512, 64, 3000) > 30
    else:
        assert fit(16, 16, 15) > fit(16, 16, 0) + 10


def test_bad_sizes_and_shapes_are_refused():
    with pytest.raises(ValueError, match="each from 1 to 128"):
        Network((3, 129))
    with pytest.raises(ValueError, match="too much for shared memory"):
        Network((128,) * 9)
    with pytest.raises(ValueError, match=r"need \(\(4, 3\), \(4, 5\)\)"):
        Network((3, 5)).forward(np.zeros((4, 3)), np.zeros((4, 4)))
