"""A call on PyTorch tensors like those of an earlier one skips reading their attributes."""

import pytest

import tilestore as ts
from tilestore.runtime.libraries import library_of

torch = pytest.importorskip("torch")

CHANGES = {
    "shape": lambda x: x.view(2, 8),
    "strides": lambda x: x.T,
    "dtype": lambda x: x.view(torch.int32),
    "alignment": lambda x: x.new_ones(17)[1:].view(4, 4),
    "negation": lambda x: torch._neg_view(x),
    "gradients": lambda x: x.clone().requires_grad_(),
    "device": lambda x: x.to("meta"),
    "type": lambda x: x.tolist(),
}


@pytest.mark.parametrize("name", sorted(set(CHANGES) - {"alignment", "type"}))
def test_tensors_are_recognised_only_if_all_else_is_the_same(name):
    are_alike = library_of(torch.Tensor).recogniser((torch.ones(4, 4), torch.ones(4, 4)))
    first, second = torch.zeros(4, 4), torch.zeros(4, 4)
    assert are_alike(first, second)
    assert not are_alike(CHANGES[name](first), second)
    assert not are_alike(first, CHANGES[name](second))


def arrays():
    table = torch.arange(16.0, device="cuda").view(4, 4)
    return table, torch.tensor([3, 0, 3, 1], device="cuda"), table + 100


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["strides", "alignment", "type"])
def test_calls_that_differ_in_one_way_take_turns(name):
    table, index, values = arrays()
    for turn in range(6):
        given = CHANGES[name](values) if turn % 2 else values
        expected = table.index_add(0, index, torch.as_tensor(given, device="cuda"))
        assert torch.equal(ts.scatter_add(table, index, given, skip_invalid=True), expected)
        out = torch.empty_like(table) if turn % 3 else None
        assert torch.equal(
            ts.gather(table, index, axis=turn % 2, out=out), table.index_select(turn % 2, index)
        )


@pytest.mark.gpu
def test_options_that_compare_equal_are_told_apart():
    table, index, _ = arrays()
    for padding in (0, -0.0, 0.0, 0, -0.0):
        assert str(ts.gather(table, index + 4, padding=padding)[0, 0].item()) == str(float(padding))
    ts.gather(table, index, axis=1)
    with pytest.raises(TypeError, match="axis"):
        ts.gather(table, index, axis=True)


@pytest.mark.gpu
def test_a_repeated_call_is_checked_as_the_first_was():
    table, index, values = arrays()
    weight = table.clone().requires_grad_()
    for _ in range(2):
        ts.scatter_add(table, index, values)
        with torch.no_grad():
            ts.gather(weight, index)
    assert table._version == 2
    with pytest.raises(ValueError, match="overlap"):
        ts.scatter_add(table, index, table.view(4, 4))
    with pytest.raises(IndexError, match="is 4"):
        ts.scatter_add(table, index + 1, values)
    with pytest.raises(RuntimeError, match="requires gradients"):
        ts.gather(weight, index)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="requires gradients"):
        ts.scatter_add(table, index, forward_ad.make_dual(values, values))
    with pytest.raises(RuntimeError, match="Nested"):
        ts.scatter_add(table, index, torch.nested.nested_tensor([values[:2], values[2:]]))
