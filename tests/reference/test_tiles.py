"""The reference's whole-array tiling and layouts, held to its views."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilestore_reference as reference
from tests.peak_memory import peak_bytes
from tilestore.testing import assert_same_bits, strategies
from tilestore.testing.views import shapes, tilings
from tilestore_reference.atomic_rules import REDUCTIONS
from tilestore_reference.dtypes import ELEMENTS


@given(tilings(), st.data())
def test_to_tiles_loads_every_tile(tiling, data):
    array = data.draw(strategies.arrays(st.sampled_from(ELEMENTS), shapes(tiling, tiles=2)))
    view = reference.strided_view(array, padding=1, **vars(tiling))
    tiles = reference.to_tiles(array, padding=1, **vars(tiling))
    assert tiles.shape == view.index_space + tiling.tile
    for index in np.ndindex(view.index_space):
        assert_same_bits(tiles[index], view.load(index), payloads=True)


@given(tilings(), st.data())
def test_tiles_round_trip(tiling, data):
    array = data.draw(strategies.arrays(st.sampled_from(ELEMENTS), shapes(tiling)))
    tiles = reference.to_tiles(array, tiling.tile, dim_map=tiling.dim_map, padding=1)
    back = reference.from_tiles(tiles, array.shape, dim_map=tiling.dim_map)
    assert_same_bits(back, array, payloads=True)


@given(tilings(), st.data())
def test_from_tiles_stores_every_tile_and_clears_the_gaps(tiling, data):
    tiling = replace(tiling, steps=tuple(map(max, tiling.steps, tiling.tile, strict=True)))
    shape = data.draw(shapes(tiling, tiles=2))
    tiles = data.draw(strategies.arrays(np.int32, tiling.index_space(shape) + tiling.tile))
    expected, out = np.zeros(shape, np.int32), np.ones(shape, np.int32)
    for index in np.ndindex(tiling.index_space(shape)):
        reference.strided_view(expected, **vars(tiling)).store(index, tiles[index])
    reference.from_tiles(tiles, shape, steps=tiling.steps, dim_map=tiling.dim_map, out=out)
    assert_same_bits(out, expected)


@given(tilings(), st.sampled_from(REDUCTIONS), st.data())
def test_from_tiles_combines_only_the_tiles_that_cover_an_element(tiling, op, data):
    shape = data.draw(shapes(tiling, tiles=2))
    tiles = data.draw(strategies.arrays(np.int32, tiling.index_space(shape) + tiling.tile))
    identity = {"min": 2**31 - 1, "max": -(2**31), "and": -1}.get(op, 0)
    totals, covers = np.full(shape, identity, np.int32), np.zeros(shape, np.int32)
    for index in np.ndindex(tiling.index_space(shape)):
        reference.strided_view(totals, **vars(tiling)).reduce(op, index, tiles[index])
        reference.strided_view(covers, **vars(tiling)).store(index, np.ones_like(tiles[index]))
    result = reference.from_tiles(tiles, shape, steps=tiling.steps, dim_map=tiling.dim_map, op=op)
    assert_same_bits(result, totals * covers)


def test_overlap_add_of_a_large_array_counts_every_window():
    array = np.arange(300 * 200).reshape(300, 200)
    windows = reference.to_tiles(array, (3, 3), steps=(1, 1))
    covers = np.outer(*(np.minimum(np.arange(extent) + 1, 3) for extent in array.shape))
    total = reference.from_tiles(windows, array.shape, steps=(1, 1), op="add")
    assert_same_bits(total, array * covers)


@given(st.integers(1, 50), st.integers(1, 50))
def test_the_layouts_are_a_flat_matrix_and_its_flat_16x16_tiles(rows, columns):
    matrix = np.arange(1, 1 + rows * columns).reshape(rows, columns)
    optimal, (r, c) = reference.to_tiles(matrix, (16, 16)).ravel(), np.indices(matrix.shape)
    assert_same_bits(matrix.ravel()[reference.linear_index(r, c, columns)], matrix)
    assert_same_bits(optimal[reference.optimal_index(r, c, columns)], matrix)
    assert optimal.size == reference.optimal_size(rows, columns)
    assert np.count_nonzero(optimal) == matrix.size


@pytest.mark.parametrize("index", [reference.linear_index, reference.optimal_index])
def test_offsets_outgrow_the_type_of_a_row_number(index):
    assert index(np.int32(2**20), np.uint8(0), np.int32(2**20)) == 2**40


def test_layouts_take_lists():
    assert reference.linear_index([1, 2], [3, 4], 10).tolist() == [13, 24]
    assert reference.optimal_index([0, 17], (1, 2), 20).tolist() == [1, 530]


@pytest.mark.parametrize("step", [6, 2**63, 2**70])
def test_a_step_may_be_of_any_size(step):
    tiles = reference.to_tiles(np.arange(1, 7), 2, steps=step)
    assert reference.from_tiles(tiles, 6, steps=step, op="add").tolist() == [1, 2, 0, 0, 0, 0]


def test_only_the_ragged_edges_are_copied_twice():
    array = np.ones((999, 1001), np.float32)
    tiles, cutting = peak_bytes(reference.to_tiles, array, (16, 16))
    _, assembling = peak_bytes(reference.from_tiles, tiles, array.shape)
    assert max(cutting, assembling) < 1.1 * tiles.nbytes


def test_a_few_tiles_of_a_large_array_need_little_memory():
    array = np.broadcast_to(np.arange(4000), (4000, 4000))
    tiles, peak = peak_bytes(reference.to_tiles, array, (2, 2), steps=(1000, 1333), padding=-1)
    assert tiles[3, 3].tolist() == [[3999, -1]] * 2
    assert peak < array.nbytes / 100
