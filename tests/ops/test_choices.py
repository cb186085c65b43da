"""Which kernels gather and the scatters plan, at sizes that are too large to simulate."""

import re
from itertools import product

import numpy as np
import pytest

from tilestore.ops.gathering import _GATHER
from tilestore.ops.rows import pitch
from tilestore.ops.scattering import _SCATTER, _SCATTER_ADD, _SCATTER_REDUCE
from tilestore.runtime.libraries.base import Layout
from tilestore.runtime.plan import Machine, dense_strides
from tilestore_reference.targets import shared_limit

each_operation = pytest.mark.parametrize(
    "operation",
    [_GATHER, _SCATTER, _SCATTER_ADD, _SCATTER_REDUCE],
    ids=lambda each: each.reference.__name__,
)


def planned(operation, dtype, width, count, rows, axis=0):
    table, values = ((width, length) if axis else (length, width) for length in (rows, count))
    arrays = [(dtype, table), (np.int64, (count,)), (dtype, values)]
    layouts = [
        Layout(None, 0, kind, shape, dense_strides(shape), 0, True) for kind, shape in arrays
    ]
    chosen = {"axis": axis, "skip_invalid": True, "padding": 0, "op": "max"}
    options = tuple(map(chosen.get, operation.options))
    loose, _ = operation._loosened(layouts, options)
    return operation.plan(loose, options, Machine(132, shared_limit(90)))


def steps_of(plan):
    return " ".join(step.kernel.constants[0].split(".")[1] for step in plan.steps)


@pytest.mark.parametrize(
    ("dtype", "width", "count", "rows", "steps"),
    [
        (np.float16, 64, 100, 10**7, "reduce_groups"),
        (np.float16, 64, 10**4, 10**7, "reduce_groups"),
        (np.float16, 8, 2**24, 2**20, "fill_words accumulate round_sums"),
        (np.float16, 5, 80_000, 10**7, "fill_words claim_rows accumulate apply_claimed"),
        (np.float32, 64, 100, 10**7, "accumulate"),
        (np.float32, 3, 2**24, 2**20, "fill_words accumulate round_sums"),
        (np.float32, 3, 2**20, 2**20, "accumulate"),
        (np.float32, 1, 2**26, 2**25, "(accumulate ?){4,6}"),
        (np.float32, 1, 2**20, 2**25, "accumulate"),
        (np.float32, 513, 73_824, 261, "fill_words .* reduce_runs"),
        (
            np.float16,
            128,
            2**21,
            2**20,
            "fill_words (count_digits place_by_digit )+(reduce_runs ?)+",
        ),
    ],
)
def test_the_way_follows_from_the_shapes(dtype, width, count, rows, steps):
    assert re.fullmatch(steps, steps_of(planned(_SCATTER_ADD, dtype, width, count, rows)))


@pytest.mark.parametrize(("count", "rows", "steps"), [(2**18, 2**16, 3), (2**12, 2**16, 1)])
def test_float32_lines_share_atomics_if_that_repays_a_copy(count, rows, steps):
    assert len(planned(_SCATTER_ADD, np.float32, 64, count, rows, axis=1).steps) == steps


@pytest.mark.parametrize(
    ("width", "count", "rows", "steps"),
    [
        (47, 1_411, 440_847, "reduce_groups"),
        (12, 204_341, 6_957_531, "fill_words claim_rows accumulate apply_claimed"),
        (8, 2**24, 2**20, "fill_words accumulate round_sums"),
        (1, 322_696, 4_390_950, "accumulate"),
        (2, 2_894_750, 15_026_407, "accumulate"),  # in one band
    ],
)
def test_a_16_bit_max_swaps_only_where_rows_are_tiny_and_spread(width, count, rows, steps):
    assert steps_of(planned(_SCATTER_REDUCE, np.float16, width, count, rows)) == steps


@pytest.mark.parametrize(("width", "count", "rows"), [(3, 17_468, 15_715), (930, 7_864, 177)])
def test_a_scatter_of_some_thousand_rows_takes_one_launch(width, count, rows):
    assert steps_of(planned(_SCATTER, np.float16, width, count, rows)) == "reduce_groups"


def test_lines_of_any_length_load_the_same_gathers():
    sizes = product((1, 100, 10**7), (100, 30_000, 10**6, 10**7))
    plans = [planned(_GATHER, np.float16, 6, *size, axis=1) for size in sizes]
    assert len({plan.steps[0].kernel for plan in plans}) == 2
    assert len({frozenset(launch.kernel for launch in plan.launches()) for plan in plans}) == 1


@pytest.mark.parametrize(("count", "bundled"), [(100_000, True), (3_000_000, False)])
def test_16_bit_lines_are_bundled_unless_one_would_stay_in_the_cache(count, bundled):
    short, long = (planned(_GATHER, np.float16, 20, count, rows, axis=1) for rows in (99, 70_000))
    assert (long.steps[0].kernel == short.steps[0].kernel) == bundled


def test_a_float_max_pays_for_reading_first():
    sizes = np.float32, 87, 771_366, 25_712
    assert steps_of(planned(_SCATTER_ADD, *sizes)) == "accumulate"
    assert steps_of(planned(_SCATTER_REDUCE, *sizes)).endswith("reduce_runs")


@pytest.mark.parametrize(
    ("width", "count", "rows", "ordered"),
    [
        (128, 2**21, 2**20, True),
        (128, 2**16, 2**20, False),  # few rows are read twice
        (128, 2**21, 2**16, False),  # the table stays in the cache
        (8, 2**26, 2**24, False),  # the rows are too short
        (2**21, 64, 8, False),  # the indices are too few
        (144, 2**21, 2**20, False),  # neighbours in the result share cache lines
    ],
)
def test_a_gather_sorts_only_where_the_cache_gains(width, count, rows, ordered):
    steps = "order_roughly gather_in_order" if ordered else "gather_rows"
    assert steps_of(planned(_GATHER, np.float16, width, count, rows)) == steps


@each_operation
@pytest.mark.parametrize(
    ("dtype", "width"), [("f2", 2), ("f2", 8), ("f2", 128), ("f4", 3), ("i4", 1), ("i1", 28)]
)
def test_every_length_loads_the_same_kernels(operation, dtype, width):
    sizes = [(count, rows) for count in (1, 2, 300, 9000, 10**7) for rows in (1, 10**4, 2**25)]
    plans = (planned(operation, dtype, width, *size) for size in sizes)
    assert len({frozenset(launch.kernel for launch in plan.launches()) for plan in plans}) == 1


@pytest.mark.parametrize(("count", "rows", "steps"), [(2, 4, 1), (16, 16, 3), (300, 100, 3)])
def test_many_short_lines_need_neither_a_block_each_nor_new_kernels(count, rows, steps):
    plans = [planned(_SCATTER_ADD, "f4", lines, count, rows, axis=1) for lines in (2, 2**20)]
    few, many = ({launch.kernel for launch in plan.launches()} for plan in plans)
    assert few == many
    assert len(plans[1].steps) == steps
    assert all(step.grid[0] * step.block[0] <= 2**20 * count for step in plans[1].steps)


@pytest.mark.parametrize("operation", [_SCATTER, _SCATTER_ADD], ids=["scatter", "scatter_add"])
@pytest.mark.parametrize("width", [1, 5, 64, 1000])
@pytest.mark.parametrize("count", [100, 40_000, 10**6, 10**7])
def test_scratch_follows_the_updates_to_a_huge_table(operation, width, count):
    plan = planned(operation, np.float16, width, count, 2**31)
    size = sum(array.size * array.dtype.itemsize for array in plan.temporaries)
    assert size <= count * (41 + 4.04 * pitch(width)) + 3e6


def test_a_gather_of_huge_rows_loads_no_sort():
    assert len(list(planned(_GATHER, np.float32, 2**30, 1, 2).launches())) == 1


def test_too_many_updates_to_sort_are_refused():
    with pytest.raises(ValueError, match="too many to sort"):
        planned(_SCATTER, np.int8, 1, 2**32, 2**37)


@each_operation
def test_plans_of_one_identity_load_the_same_kernels(operation):
    """A GPU loads the alternatives of only the first."""
    loaded = {}
    dtypes = np.float16, np.int16, np.float32, np.int32
    for case in product(dtypes, (1, 3, 4, 64, 128), (100, 257, 10**6), (100, 10**6)):
        plan = planned(operation, *case)
        kernels = {launch.kernel for launch in plan.launches()}
        assert loaded.setdefault(plan.identity(), kernels) == kernels, case
