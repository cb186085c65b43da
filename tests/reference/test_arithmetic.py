import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.reference.exact import rounded
from tilestore.testing import assert_same_bits, awkward_values
from tilestore_reference import combine, convert
from tilestore_reference.dtypes import FLOATS, INTEGERS, float64

PYTHON_OPS = {
    "add": operator.add,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "exchange": lambda old, value: value,
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_sums_round_once(dtype):
    a, b = awkward_values(dtype, (2, 2000))
    expected = [
        rounded(Fraction(x) + Fraction(y) or x + y if math.isfinite(x + y) else x + y, dtype)
        for x, y in zip(convert(a, float64).tolist(), convert(b, float64).tolist(), strict=True)
    ]
    assert_same_bits(convert(combine("add", a, b), float64), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_min_and_max_follow_one_total_order_and_propagate_nan(dtype):
    ascending = convert([-np.inf, -2, -(2.0**-9), -0.0, 0.0, 2.0**-9, 2, np.inf, np.nan], dtype)
    i, j = np.indices((9, 9))
    assert_same_bits(combine("max", ascending[i], ascending[j]), ascending[np.maximum(i, j)])
    lower = np.where(np.maximum(i, j) == 8, 8, np.minimum(i, j))
    assert_same_bits(combine("min", ascending[i], ascending[j]), ascending[lower])


@pytest.mark.parametrize("op", PYTHON_OPS)
def test_integers_match_python_and_wrap(op):
    for dtype in INTEGERS:
        a, b = awkward_values(dtype, (2, 200))
        low, span = np.iinfo(dtype).min, 256**dtype.itemsize
        exact = map(PYTHON_OPS[op], a.tolist(), b.tolist(), strict=True)
        assert_same_bits(
            combine(op, a, b), np.array([(x - low) % span + low for x in exact], dtype)
        )


def test_bad_ops_are_refused():
    with pytest.raises(TypeError, match="'xor', which needs integers, not float64"):
        combine("xor", 1.0, 2.0)
    with pytest.raises(ValueError, match="op is 'mul'; use one of 'add'"):
        combine("mul", 1.0, 2.0)
