import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilestore as ts
from tests.ops.cases import (
    STRATEGIES,
    Layout,
    forcing,
    in_64_bits,
    on_processors,
    replanning,
    selected_shape,
)
from tilestore import reference
from tilestore.ops import by_atomics, by_grouping, scattering
from tilestore.ops.launching import Divisor
from tilestore.testing import assert_guards_intact, assert_same_bits, guarded, strategies
from tilestore_reference.dtypes import bfloat16, float8_e4m3fn, float_info, is_float

STRIDED = {"steps": (-1, 2, 3), "axes": (2, 0, 1)}
OVERWRITES = [
    Layout(np.float16, (None, 16)),
    Layout(np.bool_, (None, 131), index_dtype=np.int32),
    Layout(np.float32, (2, None, 3), np.float64, **STRIDED),
]
REDUCTIONS = [
    ("add", Layout(np.float16, (None, 8))),
    ("add", Layout(bfloat16, (None, 19), np.float32, np.int32)),
    ("add", Layout(np.float16, (2, None, 3), **STRIDED)),
    ("add", Layout(np.float16, (None, 6))),
    ("add", Layout(bfloat16, (6, None))),
    ("add", Layout(np.float32, (2, 3, None), steps=(2, 1, -1))),
    ("add", Layout(np.float32, (None, 8))),
    ("add", Layout(np.float32, (None, 3))),
    ("add", Layout(np.float32, (None, 131))),
    ("add", Layout(np.float64, (3, None))),
    ("add", Layout(np.int32, (None,))),
    ("add", Layout(np.int32, (None, 36))),
    ("min", Layout(np.float16, (None, 8))),
    ("max", Layout(np.float16, (None, 37))),
    ("max", Layout(bfloat16, (None, 2), np.float32)),
    ("min", Layout(bfloat16, (5, None))),
    ("min", Layout(np.float16, (None, 8), np.float64)),
    ("max", Layout(np.float32, (None, 3), misalign=1)),
    ("min", Layout(np.float32, (None, 8))),
    ("max", Layout(np.float32, (None, 44))),
    ("min", Layout(np.float64, (None, 2))),
    ("min", Layout(np.float64, (None, 35), steps=(1, -2))),
    ("max", Layout(np.uint64, (None, 2))),
    ("and", Layout(np.int64, (None, 3))),
]
WITHOUT_ATOMICS = [
    ("add", Layout(float8_e4m3fn, (None, 16))),
    ("min", Layout(np.int16, (None, 2))),
    ("or", Layout(np.bool_, (None, 3))),
    ("xor", Layout(np.uint8, (None, 4))),
]
ONE_BLOCK = by_grouping.Shares(parts=1, strips=Divisor.of(1), threads=Divisor.of(1))
fewer_examples = settings(max_examples=settings().max_examples // 3)
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def check(backend, name, table, index, values, *op, seed=0, **options):
    expected = getattr(reference, name)(table.copy(), index, values, *op, **options)
    assert backend.call(getattr(ts, name), table, index, values, *op, seed=seed, **options) is table
    assert_same_bits(table, expected, payloads=name == "scatter" and table.dtype != np.float32)
    assert_guards_intact(table)


def check_reduction(backend, op, layout, data):
    values = "small" if op == "add" and is_float(np.dtype(layout.dtype)) else "awkward"
    call, seed = data.draw(layout.calls(values)), data.draw(strategies.schedules())
    check(backend, "scatter_reduce", *call, op, axis=layout.axis, skip_invalid=True, seed=seed)


@every_strategy
@pytest.mark.parametrize("layout", OVERWRITES, ids=str)
@fewer_examples
@given(data=st.data())
def test_the_last_duplicate_wins_whole(backend, strategy, layout, data):
    call, seed = data.draw(layout.calls()), data.draw(strategies.schedules())
    with forcing(strategy):
        check(backend, "scatter", *call, axis=layout.axis, skip_invalid=True, seed=seed)


@every_strategy
@pytest.mark.parametrize(("op", "layout"), REDUCTIONS, ids=str)
@fewer_examples
@given(data=st.data())
def test_every_duplicate_counts(backend, strategy, op, layout, data):
    with forcing(strategy):
        check_reduction(backend, op, layout, data)


@every_strategy
@fewer_examples
@given(data=st.data())
def test_the_kernels_for_huge_sizes(backend, strategy, data):
    layout = Layout(np.float16, (2, None, 8))
    with forcing(strategy), in_64_bits():
        check_reduction(backend, "add", layout, data)
        check(backend, "scatter", *data.draw(layout.calls()), axis=1, skip_invalid=True)


@pytest.mark.parametrize("width", [1, 2])
@fewer_examples
@given(data=st.data())
def test_16_bit_cells_are_swapped_through_elected_stand_ins(backend, width, data):
    only_swaps = scattering, "_with_atomics", lambda _: {"atomics": by_atomics.reduce}
    with forcing("stand-ins"), replanning(only_swaps):
        check_reduction(backend, "max", Layout(np.float16, (None, width)), data)


@pytest.mark.parametrize("strategy", ["grouping", "mirror"])
@pytest.mark.parametrize("shape", [(None, 19), (None, 75), (11, None)], ids=str)
@fewer_examples
@given(data=st.data())
def test_blocks_share_out_rows_and_columns(backend, strategy, shape, data):
    layout = Layout(np.float16, shape)
    with forcing(strategy), on_processors(11):
        check_reduction(backend, "add", layout, data)
        check(backend, "scatter", *data.draw(layout.calls()), axis=layout.axis, skip_invalid=True)


@pytest.mark.parametrize("lines", [2, 5, 9])
@pytest.mark.parametrize("rows", [3, 1000])
def test_the_mirrors_of_many_lines_share_a_processor(backend, lines, rows):
    rng = np.random.default_rng(0)
    index, values = rng.integers(-1, rows + 1, 1500), rng.integers(0, 99, (lines, 1500), "i4")
    with forcing("mirror"), on_processors(1):
        table = guarded(np.ones((lines, rows), "i4"))
        check(backend, "scatter_add", table, index, values, axis=1, skip_invalid=True)


@pytest.mark.parametrize(("op", "layout"), WITHOUT_ATOMICS, ids=str)
@fewer_examples
@given(data=st.data())
def test_types_that_have_no_atomics(backend, op, layout, data):
    check_reduction(backend, op, layout, data)


@pytest.mark.parametrize("strategy", ["stand-ins", "radix", "grouping"])
@pytest.mark.parametrize("rows", [1, 255, 256, 70_000])
@settings(max_examples=settings().max_examples // 10)
@given(data=st.data())
def test_many_tiles_passes_and_levels(backend, strategy, rows, data):
    count = data.draw(st.integers(9_000, 12_000))
    index = data.draw(strategies.indices(rows, (count,), invalid=True))
    values = np.random.default_rng(count).integers(0, 2**20, count, np.int32)
    with forcing(strategy):
        check(
            backend, "scatter_add", guarded(np.ones(rows, "i4")), index, values, skip_invalid=True
        )


@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
def test_rows_that_overflow_a_block_wait_for_later_rounds(backend, name):
    rng = np.random.default_rng(0)
    index = rng.permutation(np.r_[np.arange(-1, 12_001), rng.zipf(1.3, 20_766) % 12_000])
    table, values = guarded(np.ones((12_000, 2), "i4")), rng.integers(0, 99, (2**15, 2), "i4")
    with forcing("grouping"), replanning((by_grouping, "shares_of", lambda *_: ONE_BLOCK)):
        check(backend, name, table, index, values, skip_invalid=True)


@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
@pytest.mark.parametrize("rows", [1, 300, 70_000])
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_many_blocks_claim_the_same_rows_and_slots(backend, name, rows, data):
    count, seed = data.draw(st.integers(2_000, 4_000)), data.draw(strategies.schedules())
    index = data.draw(strategies.indices(rows, (count,), invalid=True))
    values = np.random.default_rng(count).integers(-9, 9, (count, 2)).astype(np.float16)
    table = guarded(np.ones((rows, 2), np.float16))
    with forcing("claiming"):
        check(backend, name, table, index, values, skip_invalid=True, seed=seed)


@pytest.mark.parametrize("strategy", ["stand-ins", "bands", "mirror"])
@pytest.mark.parametrize("shape", [(3000,), (3000, 3), (3000, 20), (3000, 67), (3, 3000)], ids=str)
def test_stretches_of_sorted_duplicates_among_spread_indices(backend, strategy, shape):
    rng, axis = np.random.default_rng(0), shape.index(3000)
    index = rng.integers(-1, 3001, 20_001)
    index[4_000:17_000].sort()
    values = rng.integers(0, 99, selected_shape(shape, axis, index.shape), "i4")
    with forcing(strategy):
        table = guarded(np.ones(shape, "i4"))
        check(backend, "scatter_add", table, index, values, axis=axis, skip_invalid=True)


@pytest.mark.parametrize(("strategy", "stages"), [("atomics", 1), ("mirror", 2)])
def test_a_thread_sends_neighbouring_sorted_duplicates_as_one(strategy, stages):
    table, index = np.zeros(1024, np.int32), np.arange(4096) // 4
    with forcing(strategy), ts.simulated() as reports:
        ts.scatter_add(table, index, 1, skip_invalid=True)
    assert reports[0].total("bytes", kind="atomic") == stages * table.nbytes


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("width", [8, 128])
@pytest.mark.parametrize("lowest", [1, 0], ids=["dense", "half zeros"])
def test_atomics_fill_their_sectors(dtype, width, lowest):
    table = np.ones((64, width), dtype)
    values = (np.arange(table.size) % 2 + lowest).astype(dtype).reshape(table.shape)
    with forcing("atomics"), ts.simulated() as reports:
        ts.scatter_add(table, np.arange(64), values, skip_invalid=True)
    assert reports[0].total("sectors", kind="atomic") == table.nbytes / 32


def test_four_lines_along_the_last_axis_share_an_atomic():
    table, index = np.zeros((8, 1000), np.float16), np.arange(0, 1000, 10)
    with forcing("atomics"), ts.simulated() as reports:
        ts.scatter_add(table, index, np.ones((8, 100), np.float16), axis=1, skip_invalid=True)
    assert 2 * 100 <= reports[1].total("sectors", kind="atomic") < 3 * 100


def test_a_mirror_of_wide_rows_spreads_over_the_banks():
    table, index = np.zeros((48, 128), np.int32), np.arange(4096) * 7 % 48
    with forcing("mirror"), ts.simulated() as reports:
        ts.scatter_add(table, index, np.ones((4096, 128), np.int32), skip_invalid=True)
    assert reports[0].total("requests", space="shared", kind="atomic") > 0
    assert reports[0].total("conflicts", space="shared", kind="atomic") == 0


def test_brief_sorted_runs_elect_no_stand_ins_but_a_popular_row_does():
    def sent(index, space="global"):
        with forcing("stand-ins"), ts.simulated() as reports:
            ts.scatter_add(np.zeros(2**13, np.int32), index, 1, skip_invalid=True)
        return reports[0].total("bytes", kind="atomic", space=space) // 4

    positions = np.arange(2**14)
    assert sent(positions // 16) == len(positions) / 4  # a thread's four go as one
    assert sent(positions // 512) == len(positions) / 128  # and so do a warp's
    assert sent(positions // 512, "shared") == 0
    assert sent(positions * 0) < len(positions) / 256
    assert sent(np.where(positions % 3, 0, positions // 3)) < len(positions) * 0.35


@pytest.mark.parametrize("strategy", ["atomics", "stand-ins", "mirror"])
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (np.float16, (700, 8)),
        (np.float32, (700, 3)),
        (np.float64, (3, 700)),
        (bfloat16, (700, 17)),
        (np.int64, (700, 7)),
    ],
    ids=str,
)
def test_warps_merge_long_runs_however_they_end(backend, strategy, dtype, shape):
    rng, axis = np.random.default_rng(0), shape.index(700)
    rows = rng.choice([-1, 0, 1, 2, 350, 699], 40)  # so a row can come back within a warp
    index = np.repeat(rows, rng.choice([3, 17, 130, 900], 40))
    values = rng.integers(-3, 4, selected_shape(shape, axis, index.shape)).astype(dtype)
    with forcing(strategy):
        table = guarded(np.ones(shape, dtype))
        check(backend, "scatter_add", table, index, values, axis=axis, skip_invalid=True)


def test_bands_count_each_update_once_where_only_some_are_sorted(backend):
    index = np.random.default_rng(0).integers(-1, 2**20 + 1, 40_000)
    index[10_000:30_000] = np.arange(340_000, 360_000)  # across the edge of a band
    table, values = guarded(np.ones(2**20, "i4")), np.arange(len(index), dtype="i4")
    with forcing("bands"):
        check(backend, "scatter_add", table, index, values, skip_invalid=True)


def test_sorted_indices_are_read_once_however_many_bands_there_are():
    table, index = np.zeros(300_000, np.int32), np.arange(69_632)
    with forcing("bands"), ts.simulated() as reports:
        ts.scatter_add(table, index, 1, skip_invalid=True)
    first, *others = (report.total("bytes", kind="load") for report in reports)
    assert len(others) == 2
    assert max(others) < first / 8


@given(data=st.data())
def test_any_rank_strides_and_broadcast(backend, data):
    shapes = st.lists(st.integers(0, 3), max_size=2).map(tuple)
    shape, index_shape = (data.draw(st.integers(1, 3)), *data.draw(shapes)), data.draw(shapes)
    axis = data.draw(st.integers(0, len(shape) - 1))
    full = selected_shape(shape, axis, index_shape)
    given_shape = tuple(data.draw(st.sampled_from([n, n, 1])) for n in full)
    arrays = (
        strategies.arrays(np.int64, shape),
        strategies.indices(max(1, shape[axis]), index_shape, invalid=True),
        strategies.arrays(np.int64, given_shape[data.draw(st.integers(0, 1)) :]),
    )
    call = [data.draw(strategies.placed(each, strided=True)) for each in arrays]
    with forcing("atomics"):
        check(backend, "scatter_add", *call, axis=axis, skip_invalid=True)


@every_strategy
@pytest.mark.parametrize(
    ("dtype", "width"),
    [(np.float16, 8), (bfloat16, 8), (np.float32, 8), (np.float32, 3), (np.float32, 67)],
)
@fewer_examples
@given(data=st.data())
def test_one_update_a_row_is_an_ieee_add(backend, strategy, dtype, width, data):
    """Infinities, NaN, both zeros and subnormals, which the native float32 atomic would flush."""
    table, values = (data.draw(strategies.arrays(dtype, (rows, width))) for rows in (400, 300))
    index, table = np.random.default_rng(0).permutation(400)[:300], guarded(table)
    unnamed = np.delete(table, index, 0)
    with forcing(strategy):
        check(backend, "scatter_add", table, index, guarded(values), skip_invalid=True)
    assert_same_bits(np.delete(table, index, 0), unnamed, payloads=True)


@pytest.mark.parametrize("strategy", ["atomics", "stand-ins", "mirror", "claiming"])
@pytest.mark.parametrize(
    ("dtype", "width"), [(bfloat16, 8), (np.float32, 1), (np.float32, 8), (np.float32, 67)]
)
def test_many_zeros_flush_no_subnormal_sum(backend, strategy, dtype, width):
    rng, tiniest = np.random.default_rng(0), float_info(np.dtype(dtype)).smallest_subnormal
    table, values = (rng.choice([0, -0.0, 0, 1, -1], (n, width)) for n in (9, 600))
    table, values = (guarded((each * float(tiniest)).astype(dtype)) for each in (table, values))
    with forcing(strategy):
        check(backend, "scatter_add", table, rng.integers(9, size=600), values)


@every_strategy
@pytest.mark.parametrize(("op", "old"), [("min", 2), ("max", 0)])
def test_a_min_or_max_rounds_a_float64_once(backend, strategy, op, old):
    table = guarded(np.full((2, 4), old, np.float16))
    with forcing(strategy):
        values = np.full((2, 4), 1 + 2.0**-11 + 2.0**-40)  # a tie, once it is a float32
        backend.call(ts.scatter_reduce, table, np.arange(2), values, op)
    assert (table == 1 + 2.0**-10).all()


@pytest.mark.parametrize("strategy", ["atomics", "stand-ins", "mirror", "claiming"])
@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_every_three_special_floats_in_one_cell(backend, strategy, op, dtype):
    tiniest = float(float_info(np.dtype(dtype)).smallest_subnormal)
    special = np.array([0, tiniest, 1, np.inf, np.nan]).astype(dtype)
    old, *updates = (grid.ravel() for grid in np.meshgrid(*[[*special, *-special]] * 3))
    index = np.tile(np.arange(len(old)), 2)
    with forcing(strategy):
        check(backend, "scatter_reduce", guarded(old), index, np.concatenate(updates), op)


@pytest.mark.parametrize(
    ("strategy", "rows", "width"),
    [(name, 3, 1) for name in ("atomics", "bands", "stand-ins", "mirror", "radix", "claiming")]
    + [("stand-ins", 3, 5), ("mirror", 3, 5), ("grouping", 1, 5)],
)
def test_a_float32_running_sum_would_be_too_coarse(backend, strategy, rows, width):
    """In each row a large term hides 25,000 tiny ones from a float32 sum, and then cancels."""
    index = np.arange(25_000 * rows) % rows
    values = np.full((len(index), width), 2.0**-14, np.float16)
    values[:rows] = 1024
    table, exact = np.full((rows, width), -1024, np.float16), 24_999 * 2.0**-14
    with forcing(strategy):
        backend.call(ts.scatter_add, table, index, values, skip_invalid=True)
    assert (abs(table.ravel().astype(float) - exact) <= 2.0**-10 + 2.0**-12 * (2048 + exact)).all()


@pytest.mark.parametrize("count", [3_000, 160_000])
def test_a_mirror_with_one_copy_is_accurate_whether_or_not_it_spills(backend, count):
    """Other rows break up the popular one's runs, so that its terms reach the mirror one by one."""
    rng = np.random.default_rng(0)
    index = np.where(rng.random(count) < 0.5, 7, rng.integers(6000, size=count))
    values = np.full((2, count), 2.0**-15, np.float16)
    index[0], values[:, 0] = 7, 1024
    table, exact = np.full((2, 6000), -1024, np.float16), (np.sum(index == 7) - 1) * 2.0**-15
    with forcing("mirror"):
        backend.call(ts.scatter_add, table, index, values, axis=1, skip_invalid=True)
    assert (abs(table[:, 7].astype(float) - exact) <= 2.0**-9 + 2.0**-12 * (2048 + exact)).all()


@pytest.mark.parametrize("deterministic", [False, True])
def test_12500_hundredths_make_125(backend, deterministic):
    table = np.zeros((3, 1), np.float16)
    backend.call(ts.scatter_add, table, np.ones(12_500, int), 0.01, deterministic=deterministic)
    assert table.ravel().tolist() == [0, 125, 0]


def test_deterministic_sums_depend_on_neither_schedule_nor_alignment(backend):
    rng = np.random.default_rng(0)
    index, values = rng.zipf(1.5, 1500) % 9, guarded(rng.standard_normal((1500, 8), np.float32))
    tables = [guarded(np.zeros((9, 8), np.float32), misalign) for misalign in (0, 0, 1)]
    for seed, table in enumerate(tables):
        backend.call(ts.scatter_add, table, index, values, deterministic=True, seed=seed)
        assert_same_bits(table, tables[0])
    exact = reference.scatter_add(np.zeros((9, 8)), index, values)
    np.testing.assert_allclose(tables[0], exact, atol=1e-4)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
@pytest.mark.parametrize("strategy", ["stand-ins", "mirror", "radix", "grouping", "claiming"])
def test_older_targets(backend, arch, strategy):
    table, index = np.zeros((3, 8), bfloat16), np.arange(600) % 3
    with forcing(strategy):
        backend.call(ts.scatter_add, table, index, np.ones((600, 8), bfloat16), arch=arch)
    assert (table == 200).all()
