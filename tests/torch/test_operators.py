"""The PyTorch operators: their results, gradients, registration and compilation."""

import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")
tt = pytest.importorskip("tilestore.torch")
ops, forward_ad = torch.ops.tilestore, torch.autograd.forward_ad


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], autouse=True)
def device(request):
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)  # gradcheck wants the same bits from two passes
    yield request.param
    torch.use_deterministic_algorithms(False)


def leaf(device, *shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


def cases(device):
    """Functions of float tensors, with those tensors."""
    index = torch.tensor([[2, 0, 2], [1, 2, 4]], device=device)
    stray = torch.tensor([1, -1, 1, 9], device=device)
    windows = {"steps": (2, 2), "dim_map": (1, 0)}
    return {
        "gather": (lambda t: tt.gather(t, index), [(5, 3)]),
        "padded gather": (lambda t: tt.gather(t, stray, axis=-1, padding=7.0), [(2, 3)]),
        "scatter_add": (lambda t, v: tt.scatter_add(t, index, v), [(5, 3), (2, 3, 3)]),
        "skipping, broadcast": (
            lambda t, v: tt.scatter_add(t, stray, v, axis=1, skip_invalid=True),
            [(2, 3), (4,)],
        ),
        "to_tiles": (lambda a: tt.to_tiles(a, (3, 2), padding=1.0, **windows), [(3, 5)]),
        "from_tiles": (lambda t: tt.from_tiles(t, (3, 5)), [(2, 2, 2, 3)]),
        "overlap-add": (lambda t: tt.from_tiles(t, (3, 5), op="add", **windows), [(3, 2, 3, 2)]),
        "overlap-max": (lambda t: tt.from_tiles(t, (3, 5), op="max", **windows), [(3, 2, 3, 2)]),
    }


@pytest.mark.parametrize("name", cases("cpu"))
def test_first_and_second_derivatives(device, name):
    function, shapes = cases(device)[name]
    inputs = [leaf(device, *shape) for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_opcheck(device):
    table, index = leaf(device, 5, 3), torch.tensor([4, 0, 4, 1], device=device)
    for operator, arguments in (
        (ops.gather, (table, index, 0, None, torch.float32)),
        (ops.gather, (table.T, index, -1, 0.5, None)),
        (ops.scatter_add, (table, index, leaf(device, 4, 3), 0, False, True)),
        (ops.gather_backward, (leaf(device, 4, 3), index, 0, (5, 3), torch.float64)),
        (ops.embedding, (table, index, 1)),
        (ops.to_tiles, (table, (2, 2), (1, 2), (1, 0), 0, None)),
        (ops.from_tiles, (leaf(device, 3, 2, 2, 2), (3, 3), (1, 2), (0, 1), "add", None)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_model_compiles_to_one_graph_with_the_same_gradients(device, dynamic):
    layer = tt.Embedding(7, 6, padding_idx=3, device=device, dtype=torch.float64)

    def loss(index):
        tiles = tt.to_tiles(layer(index), (len(index) - 3, 4), steps=(1, 4))
        rows = tt.from_tiles(tiles.sin(), (len(index), 6), steps=(1, 4), op="add")
        return tt.gather(tt.scatter_add(layer.weight, index, rows), index).square().sum()

    compiled = torch.compile(loss, fullgraph=True, dynamic=dynamic)
    index = torch.tensor([3, 1, 1, 6, 0], device=device)
    actual, expected = (torch.autograd.grad(f(index), layer.weight) for f in (compiled, loss))
    torch.testing.assert_close(actual, expected)


def test_results_match_pytorchs_own_and_inputs_are_kept(device):
    table, values = leaf(device, 6, 5), leaf(device, 4, 5)
    index, before = torch.tensor([5, 0, 5, 2], device=device), table.detach().clone()
    assert torch.equal(tt.gather(table, index), table[index])
    torch.testing.assert_close(
        tt.scatter_add(table, index, values), table.index_add(0, index, values)
    )
    assert torch.equal(tt.to_tiles(table, (2, 5)), table.reshape(3, 1, 2, 5))
    assert torch.equal(table, before)


def test_ties_share_the_gradient(device):
    tiles = torch.ones(3, 2, device=device, requires_grad=True)
    tt.from_tiles(tiles, 3, steps=1, op="max").sum().backward()
    assert tiles.grad.tolist() == [[1, 0.5], [0.5, 0.5], [0.5, 0]]


@pytest.mark.parametrize(
    ("options", "count"),
    [(options, count) for options in ({}, {"padding_idx": -2}) for count in (30, 9000)]
    + [({"max_norm": 1.0}, 30), ({"scale_grad_by_freq": True}, 30), ({"sparse": True}, 30)],
    ids=str,
)
@pytest.mark.parametrize("index_type", [torch.int32, torch.int64], ids=str)
def test_embedding_stands_in_for_pytorchs(device, options, index_type, count):
    theirs = torch.nn.Embedding(9, 5, device=device, **options)
    ours = pickle.loads(pickle.dumps(tt.Embedding(9, 5, device=device, **options)))
    ours.load_state_dict(theirs.state_dict())
    index = torch.randint(9, (4, count), device=device, dtype=index_type).T
    gradient = torch.randint(-4, 5, (count, 4, 5), device=device).float()
    results = [layer(index) for layer in (ours, theirs)]
    torch.autograd.backward(results, [gradient, gradient])
    assert torch.equal(*results)
    torch.testing.assert_close(ours.weight.grad.to_dense(), theirs.weight.grad.to_dense())


def test_a_half_precision_embedding_counts_past_2048(device):
    layer = tt.Embedding(2, 3, device=device, dtype=torch.float16)
    layer(torch.zeros(6000, dtype=torch.int64, device=device)).sum().backward()
    assert layer.weight.grad.tolist() == [[6000] * 3, [0] * 3]


def test_an_index_out_of_range_is_an_error(device):
    with pytest.raises(IndexError, match="is 9"):
        tt.gather(leaf(device, 4, 2), torch.tensor([0, 9], device=device))
    # On a GPU this would be PyTorch's device-side assertion, which ends the process's use of it.
    for count in (1, 2**15):
        with pytest.raises(IndexError):
            tt.Embedding(4, 2)(torch.tensor([0, 9] * count))


def test_forward_mode_is_right_or_refused_but_never_zero(device):
    ones, index = torch.ones(3, 2, device=device), torch.tensor([0, 0], device=device)
    for function in (
        lambda x: tt.gather(x, index),
        lambda x: tt.scatter_add(ones, index, x[:2]),
        lambda x: tt.to_tiles(x, (2, 2)),
        lambda x: tt.from_tiles(x, 6),
    ):
        with pytest.raises(NotImplementedError, match="reverse-mode"):
            torch.func.jvp(function, (ones,), (ones,))
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="reverse-mode"):
            function(forward_ad.make_dual(ones, ones))

    def lookup(weight):
        return torch.func.functional_call(tt.Embedding(3, 2), {"weight": weight}, index)

    assert torch.equal(torch.func.jvp(lookup, (ones,), (ones,))[1], ones[:2])


def test_arguments_are_taken_as_tilestore_takes_them(device):
    table = torch.zeros(3, device=device)
    assert tt.scatter_add(table, [2, 2], 1.5).tolist() == [0, 0, 3]
    padded = tt.gather(table, np.array([0, 7]), padding=np.float32(1), dtype="float16")
    assert (padded.tolist(), padded.dtype) == ([0, 1], torch.float16)
    assert tt.gather(table, []).shape == (0,)
    assert tt.scatter_add(table, np.arange(3)[::-1], [1, 2, 3]).tolist() == [3, 2, 1]
    for dtype, values, message in (
        (torch.int32, 1.5, "cannot hold"),
        (torch.float16, 70_000.0, "overflows"),
        (torch.float32, np.ma.array([1.0], mask=True), "masked"),
    ):
        with pytest.raises(ValueError, match=message):
            tt.scatter_add(table.to(dtype), [1], values)


def test_tracers_and_meta_tensors_see_the_operator(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    table, index = torch.ones(3, 2, device=device), torch.tensor([2], device=device)
    assert "tilestore.gather" in make_fx(lambda t, i: tt.gather(t, i))(table, index).code
    assert tt.gather(table.to("meta"), index.to("meta")).shape == (1, 2)


def test_a_result_may_be_changed_in_place(device):
    layer = tt.Embedding(3, 2, device=device)
    layer(torch.tensor([2, 2], device=device)).mul_(3).sum().backward()
    tt.to_tiles(layer.weight, (2, 2)).add_(1).sum().backward()
    assert layer.weight.grad[:, 0].tolist() == [1, 1, 7]
