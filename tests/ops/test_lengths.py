"""A plan is made for bounds on the lengths, and its kernels must keep to the true ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilestore as ts
from tests.ops.cases import STRATEGIES, forcing, replanning
from tilestore import reference
from tilestore.runtime import lengths, operation
from tilestore.runtime.lengths import Length, bound_class
from tilestore.testing import assert_guards_intact, assert_same_bits, guarded


def loosest():
    """Bounds of up to twice the length, which leave whole blocks with nothing to do."""
    return replanning((lengths, "_KEPT_BITS", 1))


@given(length=st.integers(0, 2**30 - 1), power=st.integers(0, 30))
def test_a_bound_is_close_and_on_the_same_side_of_each_power_of_two(length, power):
    for each in (length, 2**power - 1, 2**power, 2**power + 1):
        bound = Length.above(each, -1)
        assert each <= bound <= each + each / 32
        assert np.sign(bound - 2**power) == np.sign(each - 2**power)


def test_lengths_are_of_one_class_just_if_they_have_one_bound():
    near = (2**power + i * 2**power // 64 for power in range(6, 30) for i in range(64))
    every = [*range(5000), *(length + i for length in near for i in (-1, 0, 1))]
    pairs = {(Length.above(each, -1), bound_class(np.int64(each))) for each in every}
    bounds, classes = map(set, zip(*pairs, strict=True))
    assert len(pairs) == len(bounds) == len(classes)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
@pytest.mark.parametrize(("dtype", "width"), [(np.float16, 8), (np.float32, 3), (np.float32, 131)])
@pytest.mark.parametrize(("rows", "count"), [(33, 129), (257, 65), (5, 2049)])
def test_scatters_keep_to_the_true_lengths(backend, strategy, name, dtype, width, rows, count):
    rng = np.random.default_rng(0)
    table, values = (guarded(rng.integers(-2, 3, (n, width)).astype(dtype)) for n in (rows, count))
    index = guarded(rng.integers(-1, rows + 2, count))
    expected = getattr(reference, name)(table.copy(), index, values, skip_invalid=True)
    with forcing(strategy), loosest():
        backend.call(getattr(ts, name), table, index, values, skip_invalid=True)
    assert_same_bits(table, expected)
    assert_guards_intact(table)


@pytest.mark.parametrize("shape", [(), (129,), (3, 1, 43)], ids=str)
@pytest.mark.parametrize("width", [8, 127])
def test_gather_keeps_to_the_true_lengths(backend, shape, width):
    table = guarded(np.arange(33 * width, dtype=np.int16).reshape(33, width))
    index = guarded(np.random.default_rng(0).integers(0, 40, shape))
    expected = reference.gather(table, index, padding=-1)
    out = guarded(np.zeros_like(expected))
    with loosest():
        assert_same_bits(backend.call(ts.gather, table, index, padding=-1), expected)
        backend.call(ts.gather, table, index, padding=-1, out=out)
    assert_same_bits(out, expected)
    assert_guards_intact(out)


def test_errors_name_the_true_shapes(backend):
    table, index = np.zeros((33, 4), np.float32), np.zeros((3, 43), int)
    index[2, 1] = 33
    with pytest.raises(IndexError, match=r"index\[2, 1\] is 33, outside 0 <= i < 33"):
        backend.call(ts.gather, table, index)
    with pytest.raises(ValueError, match=r"\(3, 44, 4\).*\(3, 43, 4\)"):
        backend.call(ts.scatter, table, index, np.zeros((3, 44, 4), np.float32))
    with pytest.raises(ValueError, match=r"\(129, 4\).*\(3, 43, 4\)"):
        backend.call(ts.gather, table, index, out=np.zeros((129, 4), np.float32))


@pytest.mark.parametrize("count", [33, 65, 129, 257, 1025, 2049])
def test_deterministic_bits_do_not_depend_on_the_bounds(backend, count):
    rng = np.random.default_rng(0)
    index, values = rng.zipf(2.5, count) % 33, rng.standard_normal((count, 8), np.float32)
    loose, exact = np.zeros((2, 33, 8), np.float32)
    with loosest():
        backend.call(ts.scatter_add, loose, index, values, deterministic=True)
    with replanning((lengths, "_KEPT_BITS", 64)):
        backend.call(ts.scatter_add, exact, index, values, deterministic=True)
    assert_same_bits(loose, exact)


@pytest.mark.gpu
@pytest.mark.parametrize("strategy", ["atomics", "claiming", "radix"])
def test_nearby_lengths_share_a_plan_on_a_gpu(strategy):
    torch = pytest.importorskip("torch")
    counts = range(2049, 2100)
    index = torch.arange(counts[-1], device="cuda") % 7
    # Each table ends where its values begin, so that their bounds overlap.
    blocks = [torch.ones(2 * count, 8, dtype=torch.float16, device="cuda") for count in counts]
    with forcing(strategy):
        for count, block in zip(counts, blocks, strict=True):
            ts.scatter_add(block[:count], index[:count], block[count:], skip_invalid=True)
        assert operation._load.cache_info().misses == 1
    for count, block in zip(counts, blocks, strict=True):
        assert (block == 1 + torch.bincount(index[:count], minlength=2 * count)[:, None]).all()


@pytest.mark.gpu
@pytest.mark.parametrize("checked", [False, True])
def test_a_shared_plan_gives_each_call_its_own_shape_and_error(checked):
    torch = pytest.importorskip("torch")
    options = {} if checked else {"padding": 0}
    for rows, shape in (1001, (3, 667)), (1002, (2, 1001)), (1003, (2003, 1)), (1001, (3, 667)):
        table = torch.rand(rows, 3, device="cuda")
        index = torch.randint(rows, shape, device="cuda")
        assert torch.equal(ts.gather(table, index, **options), table[index])
        index[1, 0] = rows
        if checked:
            with pytest.raises(IndexError, match=rf"\[1, 0\] is {rows}, outside 0 <= i < {rows}"):
                ts.gather(table, index)
        else:
            assert not ts.gather(table, index, padding=0)[1, 0].any()
