"""A call on PyTorch tensors like those of an earlier one skips reading their attributes."""

import gc
import itertools
import operator
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import tilestore as ts
from tilestore.ops.loosening import loosen
from tilestore.runtime.launches import launcher, record_of
from tilestore.runtime.lengths import Length
from tilestore.runtime.libraries import library_of
from tilestore.runtime.libraries.base import Layout, Pool
from tilestore.runtime.operation import _views
from tilestore.runtime.plan import Kernel, Launch, Pointer
from tilestore_reference.dtypes import ELEMENT_NAMES

torch = pytest.importorskip("torch")


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


CHANGES = {
    "shape": lambda x: x.view(2, 8),
    "rank": lambda x: x.view(4, 4, 1),
    "strides": lambda x: x.T,
    "dtype": lambda x: x.view(torch.int32),
    "alignment": lambda x: x.new_ones(17)[1:].view(4, 4),
    "absence": lambda x: None,
}
UNUSUAL = {
    "negation": lambda x: torch._neg_view(x),
    "integer negation": lambda x: torch._neg_view(x.long()),
    "gradients": lambda x: x.clone().requires_grad_(),
    "device": lambda x: x.to("meta"),
    "type": lambda x: x.tolist(),
    "subclass": lambda x: x.as_subclass(type("Other", (torch.Tensor,), {})),
    "nested": lambda x: torch.nested.nested_tensor([x[:1], x[1:]]),
    "sparse": lambda x: x.to_sparse(),
    "memory": freed,
    "axes": lambda x: x.view(*[1] * 16, 16),
}


@pytest.fixture
def shortcut(fake):
    """Makes shortcuts for CPU tensors, whose programs have these attributes."""
    from torch.utils.dlpack import DLDeviceType

    from tilestore.runtime.libraries.pytorch_shortcut import shortcut

    def make(step=None, indexes=False, scratch=(), pool=None, **attributes):
        def program(arrays, options):
            likeness = object()
            offsets = dict(enumerate(scratch))
            room = {"scratch_offsets": offsets, "scratch_bytes": 1000 * len(offsets), "pool": pool}
            plan = SimpleNamespace(result=attributes.get("new_result"))
            usual = {
                "run": lambda *arguments: ("run", *arguments),
                "queue": lambda arrays, addresses, shapes, stream: (likeness, addresses, shapes),
                "gpu": SimpleNamespace(context=1, ordinal=3),
                "library": library_of(torch.Tensor),
                "loaded": SimpleNamespace(sole_step=step, plan=plan, **room),
                "written": 0,
            }
            return SimpleNamespace(**usual | attributes)

        kind = {"loosen": indexes and loosen, "options": ("axis",), "run_any": lambda *_: None}
        operation = SimpleNamespace(recent={}, program=program, **kind)
        return shortcut(operation, DLDeviceType.kDLCPU, lambda device: 2**40 + device)

    return make


@pytest.fixture
def glance(shortcut):
    """Gives a token of the call's likeness and its addresses, or None if it is declined."""
    run = shortcut()
    return lambda arrays, options=(0, 0.5): run(arrays, options, None)


def launching(shortcut, pool=None, **attributes):
    """A shortcut for a table, an index and an array, with one launch that takes the last slot."""
    scratch = (0, 256) if pool else ()
    last = 2 + len(scratch) + ("new_result" in attributes)
    arguments = Pointer(0), Pointer(last, 4), 7, Length.above(9, -1), Length.above(9, -2)
    gpu = SimpleNamespace(overlaps_launches=False, function=lambda _: 5)
    record = record_of(gpu, [Launch(Kernel(""), (1, 1, 1), (1, 1, 1), arguments)], last + 3)
    return shortcut(launcher(record), True, scratch, pool, written=2, **attributes)


def indexing(rows=11, shape=(3, 4), row=(2,)):
    return (
        torch.zeros((rows, *row)),
        torch.zeros(shape, dtype=torch.int64),
        torch.zeros(shape + row),
    )


def test_a_call_that_only_launches_is_made_whole(fake, shortcut):
    run = launching(shortcut)
    for rows, count in (1001, 2001), (1002, 2002):
        source, _, target = tensors = indexing(rows, (count,))
        assert run(tensors, (0,), None) is target
        assert (source._version, target._version) == (0, 1)
        parameters = [source.data_ptr(), target.data_ptr() + 4, 7, count, rows]
        assert [(x.stream, x.parameters) for x in fake.launches] == [(2**40 + 3, parameters)]
        fake.launches.clear()

    fake.status = lambda: 1
    with pytest.raises(RuntimeError, match="INVALID_VALUE"):
        run(tensors, (0,), None)
    assert target._version == 1


def test_a_new_result_is_filled_and_returned(fake, shortcut):
    result, tensors = object(), (*indexing()[:2], None)
    new_result = mock.Mock(side_effect=[(2**41, result), (2**41, result), MemoryError])
    run = launching(shortcut, new_result=new_result)
    assert run(tensors, (0,), None) is result
    assert new_result.call_args.args[1:] == (((11,), (3, 4)), 2**40 + 3)
    assert fake.launches[0].parameters[1:] == [2**41 + 4, 7, 12, 11]
    fake.status = lambda: 1
    for error in (RuntimeError, MemoryError):
        with pytest.raises(error):
            run(tensors, (0,), None)
    assert len(fake.launches) == 2


def test_scratch_is_given_back_whatever_happens(fake, shortcut):
    pool, tensors = Pool(mock.Mock(return_value=2**41), mock.Mock(), MemoryError), indexing()
    pool.give_back.return_value = None
    run = launching(shortcut, pool)
    assert run(tensors, (0,), None) is tensors[2]
    assert fake.launches[0].parameters[1:] == [2**41 + 256 + 4, 7, 12, 11]
    fake.status = lambda: 1
    with pytest.raises(RuntimeError, match="INVALID_VALUE"):
        run(tensors, (0,), None)
    assert pool.take.mock_calls == [mock.call(2000, 2**40 + 3)] * 2
    assert pool.give_back.mock_calls == [mock.call(2**41, 2**40 + 3)] * 2

    fake.status, pool.give_back.side_effect = lambda: 0, ZeroDivisionError
    with pytest.raises(ZeroDivisionError):
        run(tensors, (0,), None)


def test_a_lack_of_scratch_is_left_to_the_program_to_explain(fake, shortcut):
    pool = Pool(mock.Mock(side_effect=[MemoryError, KeyboardInterrupt]), mock.Mock(), MemoryError)
    run, tensors = launching(shortcut, pool), indexing()
    assert run(tensors, (0,), None)[1] == [tensor.data_ptr() for tensor in tensors]
    with pytest.raises(KeyboardInterrupt):
        run(tensors, (0,), None)
    assert not fake.launches
    assert not pool.give_back.called


@pytest.mark.parametrize(("context", "stream"), [(0, None), (2, None), (1, 0)])
def test_another_context_or_a_named_stream_is_left_to_the_program(fake, shortcut, context, stream):
    fake.context, tensors = context, indexing()
    given = tensors, [tensor.data_ptr() for tensor in tensors], ((11,), (3, 4)), stream
    assert launching(shortcut)(tensors, (0,), stream) == ("run", *given)
    assert not fake.launches


def test_calls_are_alike_if_their_lengths_have_the_same_bounds(shortcut):
    run = shortcut(indexes=True)

    def likeness(*sizes, axis=0, count=3):
        return run((*indexing(*sizes)[:count], None)[:3], (axis,), None)[0]

    assert likeness(1001, (2001,)) == likeness(1002, (2002,))
    assert likeness(9, (3, 667), (2, 5)) == likeness(9, (2, 1001), (2, 5))
    assert likeness(9, (2001,), count=2) == likeness(9, (2002,), count=2)
    assert likeness(9, (2001,), axis=1) != likeness(9, (2002,), axis=1)
    assert len({likeness(9, (count,)) for count in range(1024, 2048)}) == 33


@pytest.mark.parametrize("huge", [0, 1], ids=["table", "index"])
def test_lengths_too_large_for_a_bound_are_told_apart(shortcut, huge):
    run, tensors = shortcut(indexes=True), [torch.empty(9, dtype=torch.uint8) for _ in range(2)]
    untouched, likenesses = torch.empty(2**30 + 2, dtype=torch.uint8), set()
    for length in (2**30 + 1, 2**30 + 2):
        tensors[huge] = untouched[:length]
        likenesses.add(run((*tensors, None), (0,), None)[0])
    assert len(likenesses) == 2


def test_calls_are_alike_only_if_they_share_a_plan(shortcut):
    run, plans, sizes = shortcut(indexes=True), {}, (1, 2, 65, 66, 67)
    shapes = [(), *itertools.product(sizes), (1, 65), (2, 33), (33, 2)]
    forms = [lambda x: x, lambda x: torch.zeros(*x.shape, 2, dtype=x.dtype)[..., 0]]
    for rows, shape, row, axis, spaced in itertools.product(
        sizes, shapes, shapes, (0, 1), range(4)
    ):
        table, index, values = (
            forms[i == spaced](x) for i, x in enumerate(indexing(rows, shape, row))
        )
        others = values, None, torch.zeros(row), torch.zeros(row + shape), torch.zeros(66, *row)
        for tensors in [(table, index, other) for other in others]:
            likeness, _, true_shapes = run(tensors, (axis,), None)
            layouts = [view and Layout(*view) for view in _views(tensors)[1]]
            loose, expected = loosen(layouts, axis, broadcasts=True)
            assert expected in (true_shapes, ())
            plan = [each and (each.shape, spanning_strides(each)) for each in loose], len(expected)
            assert plans.setdefault(likeness, plan) == plan


def spanning_strides(layout):
    return [stride for n, stride in zip(layout.shape, layout.strides, strict=True) if n > 1]


def test_a_program_that_makes_no_array_has_changed_one(shortcut):
    tensor = torch.zeros(4)
    assert shortcut(queue=lambda *_: None)((tensor,), (), None) is tensor
    assert tensor._version == 1
    with pytest.raises(ZeroDivisionError):
        shortcut(queue=lambda *_: 1 / 0)((tensor,), (), None)


@pytest.mark.parametrize("name", CHANGES)
def test_tensors_are_alike_only_if_all_but_their_place_is_the_same(glance, name):
    first, second, change = torch.zeros(4, 4), torch.zeros(8, 4)[4:], CHANGES[name]
    likeness, addresses, _ = glance((first, second, None))
    assert addresses == [first.data_ptr(), second.data_ptr(), 0]
    assert glance((torch.ones(4, 4), torch.ones(4, 4), None))[0] == likeness
    others = glance((change(first), second, None)), glance((first, change(second), None))
    assert (others[0] is None) == (name == "absence")
    assert len({likeness, others[0] and others[0][0], others[1][0]}) == 3


@pytest.mark.filterwarnings("ignore:.*(experimental|deprecated)")
def test_no_two_dtypes_are_alike(glance):
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    seen = {dtype: glance((torch.zeros(16).view(dtype)[:1],)) for dtype in dtypes}
    likenesses = [found[0] for found in seen.values() if found]
    assert len(set(likenesses)) == len(likenesses)
    assert all(seen[getattr(torch, name)] for name in ELEMENT_NAMES)


def test_an_interrupt_is_never_lost(glance):
    class Interrupting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, *_):
            raise KeyboardInterrupt

        __reduce__ = __torch_function__

    tensors = (torch.ones(1),)
    with pytest.raises(KeyboardInterrupt), Interrupting():
        glance(tensors)
    with pytest.raises(KeyboardInterrupt):
        glance(tensors, (Interrupting(),))


def test_a_tensor_without_memory_is_refused():
    with pytest.raises(ValueError, match=r"shape \(4, 4\) has no memory"):
        ts.gather(freed(torch.ones(4, 4)), [0])


def test_options_are_alike_only_if_their_types_and_bits_are(glance):
    def likenesses():
        numbers = [0, False, 0.0, -0.0, np.int64(0), np.float64(0), float("nan"), 2**70, 2**70 + 1]
        others = [None, "min", "max", (1, 2), (1.0, 2), [1, 2], np.zeros(2), torch.float16]
        return {glance((torch.ones(1),), (1, option))[0] for option in numbers + others}

    assert len(likenesses()) == 17
    assert likenesses() == likenesses()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_tensors_are_left_to_the_slow_way(glance, name):
    plain, unusual = torch.zeros(4, 4), UNUSUAL[name](torch.zeros(4, 4))
    assert glance((plain, unusual)) is None
    assert glance((unusual, plain)) is None


def test_gradients_matter_only_while_they_are_recorded(glance):
    weight, plain = torch.nn.Parameter(torch.zeros(4)), torch.zeros(4)
    with torch.no_grad():
        assert glance((weight,))[0] == glance((plain,))[0]
    assert glance((weight,)) is None
    with torch.autograd.forward_ad.dual_level():
        assert glance((plain,)) is None


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "int64"])
def test_tensors_whose_ranges_meet_are_left_to_the_slow_way(glance, dtype):
    line = torch.zeros(40, dtype=getattr(torch, dtype))
    spaced = line[10:].as_strided((2, 3), (2, 5))  # whose last element is line[22]
    declined = [i for i in range(40) if glance((line[i : i + 1], None, spaced)) is None]
    assert declined == list(range(10, 23))
    assert declined == [i for i in range(40) if glance((spaced, line[i : i + 1])) is None]


def test_a_shortcut_keeps_nothing(fake, shortcut):
    *tensors, sparse = *indexing(1000, (300,)), torch.zeros(4).to_sparse()
    pool = Pool(operator.add, lambda *_: None, MemoryError)
    runs = shortcut(), shortcut(indexes=True, queue=lambda *_: None)
    allocating = launching(shortcut, new_result=lambda *_: (2**41, tensors[0]))
    runs += launching(shortcut), launching(shortcut, pool), allocating

    def in_every_way():
        calls = tuple(tensors), (*tensors[:2], sparse)
        for _, run, call, stream in itertools.product(range(200), runs, calls, (None, 2**40)):
            run(call, ([0],), stream)
        fake.launches.clear()
        gc.collect()  # the stand-in driver leaves cycles

    in_every_way()
    counts, blocks = list(map(sys.getrefcount, tensors)), sys.getallocatedblocks()
    in_every_way()
    assert list(map(sys.getrefcount, tensors)) == counts
    assert sys.getallocatedblocks() < blocks + 100


def arrays():
    table = torch.arange(16.0, device="cuda").view(4, 4)
    return table, torch.tensor([3, 0, 3, 1], device="cuda"), table + 100


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["strides", "alignment", "type"])
def test_calls_that_differ_in_one_way_take_turns(name):
    table, index, values = arrays()
    for turn in range(6):
        given = (CHANGES | UNUSUAL)[name](values) if turn % 2 else values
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
