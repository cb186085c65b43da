from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilestore as ts
from tests.ops.cases import Layout, in_64_bits, in_table_order, selected_shape
from tilestore import reference
from tilestore.ops import sorting
from tilestore.testing import assert_guards_intact, assert_same_bits, guarded, strategies
from tilestore_reference.dtypes import bfloat16, float8_e4m3fn, float8_e5m2

LAYOUTS = [
    Layout(np.float16, (None, 16)),
    Layout(np.float32, (None, 3), index_dtype=np.int32),
    Layout(np.float64, (None,), index_dtype=np.uint8),
    Layout(np.bool_, (None, 8), index_dtype=np.int16),
    Layout(bfloat16, (None, 37), steps=(2, 1)),
    Layout(np.float32, (None, 133)),
    Layout(np.int32, (3, None, 4)),
    Layout(np.int16, (5, None), index_dtype=np.uint64),
    Layout(np.float32, (2, 7, None), np.float16, steps=(1, -2, 3)),
    Layout(np.float64, (3, None)),
    Layout(np.float32, (2, 3, None, 2), steps=(-1, 2, 3, -2), axes=(2, 0, 3, 1)),
    Layout(np.float32, (None, 8), np.float16),
    Layout(np.float64, (None, 5), float8_e4m3fn),
    Layout(float8_e5m2, (None, 32), bfloat16, misalign=2),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@given(data=st.data())
def test_gather_matches_the_reference(backend, layout, data):
    table, index, out = data.draw(layout.calls())
    options = {"axis": layout.axis, "padding": data.draw(strategies.scalars(out.dtype))}
    expected = reference.gather(table, index, dtype=out.dtype, **options)
    assert backend.call(ts.gather, table, index, out=out, **options) is out
    assert_same_bits(out, expected, payloads=out.dtype == table.dtype)
    assert_guards_intact(out)


@pytest.mark.parametrize(
    ("dtype", "widths"), [("u1", nullcontext), ("f2", nullcontext), ("f2", in_64_bits)]
)
@given(data=st.data())
def test_ragged_rows_at_any_misalignment(backend, dtype, widths, data):
    rows, count = data.draw(st.integers(2, 40)), data.draw(st.integers(2, 100))
    width = 2 * data.draw(st.integers(64, 100)) + 1
    table = data.draw(strategies.placed(strategies.arrays(dtype, (rows, width))))
    index = data.draw(strategies.indices(rows, (count,), invalid=True))
    padding = data.draw(strategies.scalars(dtype))
    with widths():
        result = backend.call(ts.gather, table, index, padding=padding)
    assert_same_bits(result, reference.gather(table, index, padding=padding), payloads=True)


@pytest.mark.parametrize(
    ("dtype", "width", "widths"),
    [
        *(("u1", width, nullcontext) for width in (3, 31, 95)),
        *(("f2", width, nullcontext) for width in (7, 17, 50)),
        *(("f4", width, nullcontext) for width in (2, 6, 32, 75)),
        ("f8", 3, nullcontext),
        ("f2", 19, in_64_bits),
    ],
)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_short_rows_of_any_piece(backend, dtype, width, widths, data):
    rows, count = data.draw(st.integers(1, 40)), data.draw(st.integers(1, 600))
    whole = data.draw(strategies.arrays(dtype, (rows, width + data.draw(st.integers(0, 1)))))
    table = guarded(whole)[:: data.draw(st.sampled_from([1, -1])), :width]
    index = guarded(data.draw(strategies.indices(rows, (count,), invalid=True)), steps=(2,))
    out = guarded(np.zeros((count, width), dtype), data.draw(st.integers(0, 1)))
    padding = data.draw(strategies.scalars(dtype))
    with widths():
        backend.call(ts.gather, table, index, padding=padding, out=out)
    assert_same_bits(out, reference.gather(table, index, padding=padding), payloads=True)
    assert_guards_intact(out)


@pytest.mark.parametrize(("shape", "axis", "readings"), [((64, 7), 0, 1), ((7, 64), 1, 2)])
def test_short_rows_and_lines_share_the_reading_of_an_index(shape, axis, readings):
    table, index = np.ones(shape, np.float16), np.arange(64)
    with ts.simulated() as reports:
        ts.gather(table, index, axis=axis, padding=0)
    loaded = reports[0].total("bytes", space="global", kind="load")
    assert loaded == table.nbytes + readings * index.nbytes


@pytest.mark.parametrize(
    ("layout", "widths"),
    [
        (Layout(np.float16, (None, 16)), nullcontext),
        (Layout(np.float16, (None, 67), index_dtype=np.int16, misalign=1), nullcontext),
        (Layout(np.float32, (None, 5), bfloat16, steps=(2, -1)), in_64_bits),
    ],
    ids=["aligned", "ragged", "converting"],
)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_the_order_of_the_table_gives_the_same_result(backend, layout, widths, data):
    table, index, out = data.draw(layout.calls())
    padding, seed = data.draw(strategies.scalars(out.dtype)), data.draw(strategies.schedules())
    expected = reference.gather(table, index, padding=padding, dtype=out.dtype)
    with in_table_order(), widths():
        backend.call(ts.gather, table, index, padding=padding, out=out, seed=seed)
    assert_same_bits(out, expected, payloads=out.dtype == table.dtype)
    assert_guards_intact(out)


@pytest.mark.parametrize("count", [4095, 4096, 4097, 13_000])
@pytest.mark.parametrize("rows", [0, 1, 255, 256, 70_000])
def test_several_tiles_of_indices_in_the_order_of_the_table(backend, count, rows):
    table = guarded(np.arange(rows * 4, dtype=np.int32).reshape(rows, 4))
    index = guarded(np.random.default_rng(0).integers(-1, rows + 2, count))
    out = guarded(np.zeros((count, 4), np.int32))
    with in_table_order():
        backend.call(ts.gather, table, index, padding=-1, out=out)
    assert_same_bits(out, reference.gather(table, index, padding=-1))
    assert_guards_intact(out)


@pytest.mark.parametrize("spread", ["uniform", "sorted", "zipf"])
def test_only_indices_that_would_miss_the_cache_are_sorted(spread):
    rng, table = np.random.default_rng(0), np.arange(10**5, dtype=np.int32)
    weights = 1 / rng.permutation(table + 1) if spread == "zipf" else np.ones(len(table))
    index = rng.choice(table, 8000, p=weights / weights.sum())
    index = np.sort(index) if spread == "sorted" else index
    with in_table_order(sorting.MOST_REPEATS), ts.simulated() as reports:
        assert_same_bits(ts.gather(table, index, padding=0), index)
    entries = reports[0].total("bytes", space="global", kind="store") // 8
    assert entries == (2**13 if spread == "uniform" else 0)


@settings(max_examples=settings().max_examples * 2)
@given(data=st.data())
def test_any_rank_and_strides(backend, data):
    shapes = st.lists(st.integers(0, 3), max_size=2).map(tuple)
    shape, index_shape = (data.draw(st.integers(1, 3)), *data.draw(shapes)), data.draw(shapes)
    axis = data.draw(st.integers(0, len(shape) - 1))
    arrays = (
        strategies.arrays(np.int64, shape),
        strategies.indices(max(1, shape[axis]), index_shape, invalid=True),
        strategies.arrays(np.int64, selected_shape(shape, axis, index_shape)),
    )
    table, index, out = (data.draw(strategies.placed(each, strided=True)) for each in arrays)
    backend.call(ts.gather, table, index, axis=axis - len(shape), padding=-1, out=out)
    assert_same_bits(out, reference.gather(table, index, axis=axis, padding=-1))
    assert_guards_intact(out)


def test_paddings_that_compare_equal_are_told_apart(backend):
    table, index = guarded(np.ones((2, 16), np.float16)), np.array([5, 5])
    for padding in (0.0, -0.0, 0, np.nan):
        result = backend.call(ts.gather, table, index, padding=padding)
        assert_same_bits(result, np.full((2, 16), padding, np.float16))


@pytest.mark.parametrize("index", [1, np.int32(1), [1], [], [[2, 0], [1, 1]], range(3)], ids=str)
def test_lists_and_scalars_are_indices(backend, index):
    table = guarded(np.arange(48, dtype=np.float16).reshape(3, 16))
    assert_same_bits(backend.call(ts.gather, table, index), table[np.array(index, int)])


@pytest.mark.parametrize(("width", "stores"), [(256, 64), (255, 3 * 64)])
def test_aligned_and_ragged_rows_move_16_bytes_at_a_time(width, stores):
    """A warp's 2-byte stores would take eight for each row."""
    table = guarded(np.ones((64, width), np.float16))
    with ts.simulated() as reports:
        ts.gather(table, np.arange(64), padding=0)
    [report] = reports
    assert report.total("requests", space="global", kind="store") <= stores


def test_no_warp_is_shared_by_two_long_rows():
    """A row of 133 takes four stores from one warp, and one from another."""
    with ts.simulated() as reports:
        ts.gather(np.ones((64, 133), np.float32), np.arange(64), padding=0)
    assert reports[0].total("requests", space="global", kind="store") == 64 * 5
