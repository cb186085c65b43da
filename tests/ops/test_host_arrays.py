"""NumPy arrays as files and other libraries hand them over, on the reference and the simulator."""

from contextlib import nullcontext

import numpy as np
import pytest

import tilestore as ts
from tests.peak_memory import peak_bytes


@pytest.fixture(params=["reference", "simulator"])
def anywhere(request):
    with ts.simulated() if request.param == "simulator" else nullcontext():
        yield


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def in_packed_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("field", array.dtype)])
    records["field"] = array
    return records["field"]


def with_an_empty_mask(array):
    return np.ma.array(array, mask=False)


def arguments():
    table = np.arange(20, dtype=np.float32).reshape(5, 4)
    return {"table": table, "index": np.array([0, 3]), "values": np.ones((2, 4), np.float32)}


@pytest.mark.parametrize("form", [swapped, in_packed_records, with_an_empty_mask])
def test_any_form_gives_the_same_result(anywhere, form):
    table, index, values = map(form, arguments().values())
    expected = ts.reference.scatter_add(**arguments())
    assert ts.scatter_add(table, index, values) is table
    assert table.tolist() == expected.tolist()
    assert ts.gather(table, index).tolist() == expected[[0, 3]].tolist()
    assert ts.gather(table, index, out=values) is values
    assert values.tolist() == expected[[0, 3]].tolist()
    assert ts.to_tiles(table, (5, 4))[0, 0].tolist() == expected.tolist()


@pytest.mark.parametrize("form", [swapped, in_packed_records])
def test_a_copy_hides_no_bad_input(anywhere, form):
    table = form(arguments()["table"])
    with pytest.raises(ValueError, match="table overlaps values"):
        ts.scatter(table, [0, 3], table[1:3])
    with pytest.raises(IndexError, match="is 5"):
        ts.scatter(table, [0, 5], 1)
    table.flags.writeable = False
    with pytest.raises(ValueError, match="table is read-only"):
        ts.scatter(table, [0, 3], 1)
    assert table.tolist() == arguments()["table"].tolist()


@pytest.mark.parametrize("name", ["table", "index", "values"])
def test_masked_elements_are_refused(anywhere, name):
    given = arguments()
    table, given[name] = given["table"], np.ma.array(given[name])
    given[name][0] = np.ma.masked
    with pytest.raises(ValueError, match=f"{name} has masked elements.*{name}.filled"):
        ts.scatter_add(**given)
    assert table.tolist() == arguments()["table"].tolist()
    with pytest.raises(ValueError, match="array has masked elements"):
        ts.to_tiles(given[name], given[name].shape)


def test_a_list_may_mix_integer_types(anywhere):
    table = arguments()["table"]
    assert ts.gather(table, [np.uint64(3), 0]).tolist() == table[[3, 0]].tolist()
    with pytest.raises(TypeError, match="index has dtype float64"):
        ts.gather(table, [3.0, 0])


def test_a_few_rows_of_an_unaligned_table_take_little_memory():
    table = np.zeros(2**24 + 1, np.uint8)[1:].view(np.float32).reshape(-1, 4)
    table[9] = 7
    rows, peak = peak_bytes(ts.gather, table, [9])
    assert rows.tolist() == [[7, 7, 7, 7]]
    assert peak < table.nbytes // 16
