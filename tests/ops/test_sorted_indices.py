"""Scatters skip their search for duplicates if the indices are sorted, and only then."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilestore as ts
from tests.ops.cases import forcing, replanning
from tests.ops.test_scattering import check, fewer_examples
from tilestore.ops import sortedness
from tilestore.ops.sortedness import TILE
from tilestore.testing import guarded

COUNT, ROWS = 2 * TILE + 5, 2**16  # which the radix sort takes in three passes
each_strategy = pytest.mark.parametrize("strategy", ["atomics", "claiming", "radix"])


def global_atomics(reports):
    return sum(report.total("requests", space="global", kind="atomic") for report in reports)


def arrays(index, rows=ROWS):
    values = np.arange(2 * len(index)).reshape(-1, 2) % 251
    return guarded(np.zeros((rows, 2), np.float16)), index, values.astype(np.float16)


@each_strategy
@fewer_examples
@given(
    steps=st.lists(st.sampled_from([0, 1, 30]), min_size=1, max_size=7),
    count=st.sampled_from([1, 2, 33, 513, 1100]),
    rows=st.sampled_from([200, 5000, ROWS]),
)
def test_sorted_indices_that_may_pass_the_last_row(backend, strategy, steps, count, rows):
    index = np.resize(steps, count).cumsum()
    table, _, values = arrays(index, rows)
    with forcing(strategy):
        check(backend, "scatter", table, index, values, skip_invalid=True)
        check(backend, "scatter_add", table, index, values % 2, skip_invalid=True)


@each_strategy
@pytest.mark.parametrize("position", [2, 32, TILE - 1, TILE, 2 * TILE, COUNT - 1])
def test_one_index_out_of_order_is_noticed(backend, strategy, position):
    index = np.arange(COUNT)
    index[position] -= 2
    two_judges = sortedness, "ceil_div", lambda *_: 2  # so the first takes two tiles
    with forcing(strategy), replanning(two_judges):
        check(backend, "scatter", *arrays(index))


@each_strategy
def test_invalid_indices_between_duplicates_are_out_of_order(backend, strategy):
    index = np.array([4, *[-1] * 600, 4, 5])
    with forcing(strategy):
        check(backend, "scatter", *arrays(index), skip_invalid=True)
        check(backend, "scatter_add", *arrays(index), skip_invalid=True)


@each_strategy
@pytest.mark.parametrize("step", [1, -1])
def test_a_scatter_sends_no_atomics_if_its_indices_are_sorted(strategy, step):
    with forcing(strategy), ts.simulated() as reports:
        ts.scatter(*arrays(np.arange(COUNT)[::step] // 2))
    assert (global_atomics(reports) == 0) == (step == 1)


@pytest.mark.parametrize("step", [1, -1])
def test_a_sum_claims_no_distinct_rows_if_they_are_sorted(step):
    with forcing("claiming"), ts.simulated() as reports:
        ts.scatter_add(*arrays(np.arange(COUNT)[::step]))
    assert (global_atomics(reports) == 0) == (step == 1)
