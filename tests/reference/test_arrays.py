"""The whole-array reference against one update at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilestore_reference as reference
from tests.ops.cases import reductions_of, selected_shape
from tilestore.testing import assert_same_bits, strategies
from tilestore_reference.arrays import opaque_rows
from tilestore_reference.dtypes import ELEMENTS, bfloat16, float8_e4m3fn, float8_e5m2, is_float


@st.composite
def calls(draw, dtype, values="awkward"):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 30]), min_size=1, max_size=3))
    axis = draw(st.integers(0, len(shape) - 1))
    index_shape = draw(st.lists(st.integers(0, 3), max_size=2).map(tuple))
    index_type = st.sampled_from([np.int8, np.uint16, np.int32, np.int64, np.uint64])
    index = draw(strategies.indices(shape[axis], index_shape, dtype=index_type, invalid=True))
    table = strategies.arrays(dtype, tuple(shape), values=values)
    updates = strategies.arrays(dtype, selected_shape(shape, axis, index_shape), values=values)
    table, updates = (draw(strategies.placed(each, strided=True)) for each in (table, updates))
    return table, index, updates, axis


def valid_pairs(table, index, axis):
    """Where each valid index points in the table, and where it stands in the values."""
    before = (slice(None),) * axis
    for position in np.ndindex(index.shape):
        if 0 <= int(index[position]) < table.shape[axis]:
            yield (*before, int(index[position])), (*before, *position)


@given(st.sampled_from(ELEMENTS).flatmap(calls))
def test_gather_reads_each_row_or_the_padding(call):
    table, index, like, axis = call
    expected = np.ones(like.shape, like.dtype)
    for row, position in valid_pairs(table, index, axis):
        expected[position] = table[row]
    assert_same_bits(reference.gather(table, index, axis=axis, padding=1), expected, payloads=True)


@given(st.sampled_from(ELEMENTS).flatmap(calls))
def test_scatter_writes_in_order(call):
    table, index, values, axis = call
    expected = table.copy()
    for row, position in valid_pairs(table, index, axis):
        expected[row] = values[position]
    assert reference.scatter(table, index, values, axis=axis, skip_invalid=True) is table
    assert_same_bits(table, expected, payloads=True)


@pytest.mark.parametrize("index_type", ["i1", "u1", "i2", "u4", "i8", "u8", ">i8"])
@pytest.mark.parametrize("row", [(), (3,), (40,)], ids=str)
def test_dense_arrays_take_any_index_type(index_type, row):
    index, values = np.array([2, 0, 2], index_type), np.add.outer([7, 8, 9], np.zeros(row, int))
    table = reference.scatter(np.zeros((3, *row), np.int32), index, values.astype(np.int32))
    assert (table.T == [8, 0, 9]).all()
    assert (reference.gather(table, index).T == [9, 8, 9]).all()


@pytest.mark.parametrize("dtype", [d for d in ELEMENTS if d not in (float8_e4m3fn, float8_e5m2)])
@given(data=st.data())
def test_scatter_reduce_combines_every_update(dtype, data):
    op = data.draw(st.sampled_from(reductions_of(dtype)))
    exact = op == "add" and is_float(dtype)
    table, index, values, axis = data.draw(calls(dtype, "small" if exact else "awkward"))
    expected = table.copy()
    for row, position in valid_pairs(table, index, axis):
        expected[row] = reference.combine(op, expected[row], values[position])
    reference.scatter_reduce(table, index, values, op, axis=axis, skip_invalid=True)
    assert_same_bits(table, expected)


@pytest.mark.parametrize(("op", "winner"), [("min", -0.0), ("max", 0.0)])
@pytest.mark.parametrize("zeros", [(0.0, -0.0, 0.0), (-0.0, 0.0, -0.0), (0.0, -0.0, -0.0)])
@pytest.mark.parametrize("dtype", [np.float64, np.float16, bfloat16])
@pytest.mark.parametrize("rows", [1, 100])
def test_the_two_zeros_are_ordered(op, winner, zeros, dtype, rows):
    table = np.full(rows, zeros[0], dtype)
    reference.scatter_reduce(table, [0, 0], np.array(zeros[1:]), op)
    assert_same_bits(table[:1], np.array([winner], dtype))


@pytest.mark.parametrize(
    ("dtype", "count", "term", "total"),
    [(np.float16, 10**6, 0.01, 10_000), (bfloat16, 4096, 1, 4096), (float8_e4m3fn, 500, 1, 448)],
)
def test_narrow_sums_round_once(dtype, count, term, total):
    assert reference.scatter_add(np.zeros(1, dtype), np.zeros(count, int), term)[0] == total


@pytest.mark.parametrize("op", ["add", "max"])
@pytest.mark.parametrize(("rows", "count"), [(2, 1), (2, 5), (100, 1)])
def test_rows_that_no_index_names_keep_their_bits(op, rows, count):
    bits = np.full(rows, 0x7D01, np.uint16)  # a signalling NaN
    reference.scatter_reduce(bits.view(np.float16), [0] * count, 1, op)
    assert (bits[1:] == 0x7D01).all()


@pytest.mark.parametrize("dtype", ELEMENTS, ids=str)
@given(st.lists(st.floats(), max_size=3) | st.lists(st.integers(-300, 2**70), max_size=3))
def test_a_list_of_values_follows_the_rule_for_scalars(dtype, values):
    table, index = np.zeros(len(values), dtype), range(len(values))
    try:
        expected = np.array([reference.scalar_of(value, dtype) for value in values], dtype)
    except ValueError:
        with pytest.raises(ValueError, match="a value is"):
            reference.scatter(table, index, values)
    else:
        assert_same_bits(reference.scatter(table, index, values), expected)


@pytest.mark.parametrize("row", [(), (2,), (3,)])
def test_the_last_of_many_updates_wins(row):
    positions = np.arange(200_000, dtype=np.int32)
    values = np.add.outer(positions, np.zeros(row, np.int32))
    table = reference.scatter(np.zeros((90_000, *row), np.int32), positions % 90_000, values)
    assert_same_bits(table, np.concatenate([values[180_000:], values[110_000:180_000]]))


def test_rows_too_long_to_be_one_item():
    table, values = np.zeros((2, 2**20 + 1), np.uint8), np.ones((1, 2**20 + 1), np.uint8)
    assert reference.scatter(table, [1], values).sum(axis=1).tolist() == [0, 2**20 + 1]
    huge = np.empty(2**31, np.uint8)  # untouched pages cost nothing
    assert opaque_rows(huge)[0].shape == huge.shape


@pytest.mark.parametrize("spelling", ["f5", "f4,,", ("f4", -1)], ids=str)
def test_a_dtype_that_numpy_cannot_read_gets_our_error(spelling):
    with pytest.raises(TypeError, match="is not an element type"):
        reference.gather(np.zeros(2), [0], dtype=spelling)
