"""`to_tiles` and `from_tiles`: their real kernels against the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilestore as ts
import tilestore_reference as reference
from tests.data.worked_tiles import CASES
from tilestore.ops.tiles import _FROM_TILES, _TO_TILES
from tilestore.runtime.operation import _host_layout
from tilestore.runtime.plan import Machine
from tilestore.testing import (
    Gpu,
    assert_guards_intact,
    assert_same_bits,
    awkward_values,
    guarded,
    strategies,
)
from tilestore.testing.views import shapes, tilings
from tilestore_reference.dtypes import bfloat16, float8_e4m3fn
from tilestore_reference.geometry import Tiling

FEW = settings(max_examples=max(1, settings().max_examples // 5))


@st.composite
def wide_tilings(draw):
    """Tiles wide enough for 16-byte chunks, so that few kernels serve them all."""
    tile = tuple(draw(st.sampled_from([16, 32, 33, 47])) for _ in range(2))
    steps = tuple(draw(st.sampled_from([extent, 8, 13, extent + 3])) for extent in tile)
    return Tiling(tile, steps, tuple(draw(st.permutations(range(2)))))


def check_cut(backend, array, tiling, out=None, **options):
    expected = reference.to_tiles(array, padding=1, **vars(tiling), **options)
    actual = backend.call(ts.to_tiles, array, padding=1, out=out, **vars(tiling), **options)
    assert_same_bits(actual, expected, payloads=array.dtype == expected.dtype)


def check_assembly(backend, tiles, shape, tiling, out=None, **options):
    options |= {"steps": tiling.steps, "dim_map": tiling.dim_map}
    expected = reference.from_tiles(tiles, shape, **options)
    assert_same_bits(backend.call(ts.from_tiles, tiles, shape, out=out, **options), expected)


def tiled(tiling, shape):
    return tiling.index_space(shape) + tiling.tile


def test_worked_cases(backend):
    for case in CASES:
        tiles = backend.call(ts.to_tiles, case.array, case.tile, **case.options)
        assert tiles.shape == case.index_space + case.tile
        assert tiles[case.index].tolist() == case.result


@pytest.mark.parametrize(("source", "target"), [(np.float16, np.float16), (np.float32, bfloat16)])
@given(tiling=wide_tilings(), data=st.data())
def test_wide_tiles_at_any_alignment(backend, source, target, tiling, data):
    def placed(dtype, shape):
        return data.draw(strategies.placed(strategies.arrays(dtype, shape)))

    shape = data.draw(shapes(tiling, tiles=2))
    out = placed(target, tiled(tiling, shape))
    check_cut(backend, placed(source, shape), tiling, out, dtype=target)
    assert_guards_intact(out)

    apart = Tiling(
        tiling.tile, tuple(map(max, tiling.tile, tiling.steps, strict=True)), tiling.dim_map
    )
    out = placed(target, shape)
    check_assembly(backend, placed(source, tiled(apart, shape)), shape, apart, out, dtype=target)
    assert_guards_intact(out)


@pytest.mark.parametrize("rank", [2, 6])
@FEW
@given(data=st.data())
def test_any_tiling_and_strides(backend, rank, data):
    tiling = data.draw(tilings(rank, size=25))
    shape = data.draw(shapes(tiling, tiles=2))
    array, tiles = (
        data.draw(strategies.placed(strategies.arrays(np.int64, each), strided=True))
        for each in (shape, tiled(tiling, shape))
    )
    check_assembly(backend, tiles, shape, tiling, array, op="xor")
    check_cut(backend, array, tiling, tiles)
    assert_guards_intact(array)
    assert_guards_intact(tiles)


@pytest.mark.parametrize(
    ("op", "dtype", "values"),
    [
        ("add", np.float16, "small"),
        ("min", np.float32, "awkward"),
        ("max", float8_e4m3fn, "awkward"),
        ("and", np.bool_, "awkward"),
        ("min", np.int16, "awkward"),
    ],
)
@FEW
@given(tiling=wide_tilings(), data=st.data())
def test_overlapping_tiles_combine(backend, op, dtype, values, tiling, data):
    tiling = Tiling(tiling.tile, tiling.steps, (0, 1))
    shape = tuple(extent + 20 for extent in data.draw(shapes(tiling, tiles=1)))
    tiles = data.draw(strategies.arrays(dtype, tiled(tiling, shape), values=values))
    check_assembly(backend, tiles, shape, tiling, op=op)


@pytest.mark.parametrize("dim_map", [(0, 1), (1, 0)])
@pytest.mark.parametrize("steps", [(16, 16), (8, 8), (5, 24)])
def test_aligned_arrays_with_interior_and_edge_tiles(backend, steps, dim_map):
    tiling, shape = Tiling((16, 16), steps, dim_map), (88, 136)
    check_cut(backend, awkward_values(np.float16, shape), tiling)
    tiles = np.random.default_rng(0).integers(-9, 9, tiled(tiling, shape)).astype(np.float16)
    check_assembly(backend, tiles, shape, tiling, op=None if steps == tiling.tile else "add")


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 140, 72), (3, 139, 73)])
def test_transposes_move_vectors_on_both_sides(backend, dtype, shape):
    tiling, array = (
        Tiling.of(3, (2, 32, 64), None, (0, 2, 1)),
        guarded(awkward_values(dtype, shape)),
    )
    check_cut(backend, array, tiling)
    tiles = guarded(reference.to_tiles(array, **vars(tiling)))
    check_assembly(backend, tiles, shape, tiling)
    with ts.simulated() as reports:
        ts.from_tiles(ts.to_tiles(array, **vars(tiling)), shape, dim_map=tiling.dim_map)
    assert all(max(row.widths) >= 4 * min(4, array.itemsize) for r in reports for row in r.rows)


def test_aligned_tiles_that_end_inside_a_vector_add_nothing_beyond_it(backend):
    tiles = guarded(np.ones((2, 8, 4, 40), np.float32))[..., :33]
    check_assembly(backend, tiles, (8, 64), Tiling.of(2, (4, 33), (4, 8)), op="add")


def test_overlap_add_keeps_minus_zero_and_leaves_gaps_plus_zero(backend):
    tiles = np.full((3, 2, 16, 16), -0.0, np.float16)
    result = backend.call(ts.from_tiles, tiles, (20, 30), steps=(8, 19), op="add")
    assert np.signbit(result).tolist() == [[x % 19 < 16 for x in range(30)]] * 20


def test_overlap_add_does_not_stall_in_half_precision(backend):
    tiles = np.ones((24, 1, 24, 16), np.float16)
    tiles[0] = 2048
    result = backend.call(ts.from_tiles, tiles, (24, 16), steps=(1, 16), op="add")
    assert result[22].tolist() == [2070] * 16


@pytest.mark.gpu
def test_overlap_add_of_very_many_tiles_is_as_accurate_as_scatter_add():
    tiles = np.full((2**14, 2**14), 2**-14, np.float16)
    tiles[0] = 1024  # a float32 sum of this drops every later term
    assert Gpu().call(ts.from_tiles, tiles, 2**14, steps=1, op="add")[-1] == 1025


def test_image_patches_move_in_wide_accesses_though_pixels_are_narrow():
    image = guarded(awkward_values(np.uint8, (40, 48, 3)))
    with ts.simulated() as reports:
        patches = ts.to_tiles(image, (16, 16, 3))
        assert_same_bits(ts.from_tiles(patches, image.shape), image)
    assert_same_bits(patches, reference.to_tiles(image, (16, 16, 3)))
    assert {width for report in reports for row in report.rows for width in row.widths} == {16}


def test_ragged_rows_are_written_in_nearly_whole_sectors():
    array = awkward_values(np.float16, (32, 509))
    with ts.simulated() as reports:
        ts.from_tiles(ts.to_tiles(array, (16, 16)), array.shape)
    for report in reports:
        assert report.total("sectors", kind="store") * 32 < 1.35 * array.nbytes


def test_a_broadcast_array_can_be_cut(backend):
    array = np.broadcast_to(awkward_values(np.float16, 40), (20, 40))
    check_cut(backend, array, Tiling.of(2, (16, 16)))


def test_empty_arrays_give_empty_results(backend):
    tiles = backend.call(ts.to_tiles, np.zeros((0, 5), np.float32), (2, 2))
    assert tiles.shape == (0, 3, 2, 2)
    assert backend.call(ts.from_tiles, tiles, (0, 5)).shape == (0, 5)


def test_a_new_size_or_a_like_tile_needs_no_new_kernel():
    def kernels_of(operation, array, *options):
        plan = operation.plan([_host_layout(array), None], options, Machine(1, 0))
        return {step.kernel for step in plan.steps}

    cutting, assembling = set(), set()
    for shape in [(2, 2), (16, 16), (17, 4), (64, 64), (100, 509), (4096, 8191)]:
        for tile, steps in [((16, 16), None), ((64, 32), (70, 40))]:
            tiles = np.empty(tiled(Tiling.of(2, tile, steps), shape), np.float16)
            cutting |= kernels_of(
                _TO_TILES, np.empty(shape, np.float16), tile, steps, None, 0, None
            )
            assembling |= kernels_of(_FROM_TILES, tiles, shape, steps, None, None, None)
    for shape, padding in [((16, 16), -np.inf), ((2**15, 2**15 + 9), 2)]:
        array = np.empty(shape, np.float16)  # untouched pages cost nothing
        cutting |= kernels_of(_TO_TILES, array, (16, 16), None, None, padding, None)
    assert len(cutting) == len(assembling) == 1
    wide = [(np.empty((4, 4)), (4, 4), None, None, padding, None) for padding in (0, -1)]
    assert kernels_of(_TO_TILES, *wide[0]) == kernels_of(_TO_TILES, *wide[1])


def test_offsets_past_two_to_the_31():
    array = np.zeros((3, 2**30 + 8), np.uint8)[:, :20]  # untouched pages cost nothing
    array[2] = np.arange(20)
    with ts.simulated():
        tiles = ts.to_tiles(array, (2, 16))
        assert_same_bits(tiles, reference.to_tiles(array, (2, 16)))
        assert ts.from_tiles(tiles + 1, array.shape, out=array)[2].tolist() == list(range(1, 21))


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements():
    torch = pytest.importorskip("torch")
    array = torch.randint(256, (2**16 + 1, 2**15), dtype=torch.uint8, device="cuda")
    tiles = ts.to_tiles(array, (16, 16))
    assert torch.equal(tiles[-1, -1, 0], array[-1, -16:])
    assert torch.equal(ts.from_tiles(tiles, array.shape), array)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.zeros((2, 4)), (8,)), {"steps": 2}, r"has index space \(2,\), but .* has \(4,\)"),
        ((np.zeros((4, 4)), (8,)), {"steps": 2}, "op is None, but tiles of .* overlap"),
        ((np.zeros((4, 4)), (4, 4)), {}, "needs 4 axes"),
        ((np.zeros((2, 4)), (-8,)), {}, r"shape is \(-8,\)"),
        ((np.zeros((2, 4)), 8), {"op": "xor"}, "needs integers"),
        ((np.zeros((2, 4)), 8), {"dtype": np.int32}, "only float types convert"),
        ((np.zeros((2, 4)), 8), {"out": np.zeros(7)}, "out has shape"),
    ],
)
def test_bad_assemblies_get_the_reference_error(backend, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message) as expected:
        reference.from_tiles(*arguments, **options)
    with pytest.raises(expected.type) as actual:
        backend.call(ts.from_tiles, *arguments, **options)
    assert str(actual.value) == str(expected.value)


def test_an_output_that_overlaps_the_input_is_refused(backend):
    array = np.arange(16.0)
    with pytest.raises(ValueError, match="out overlaps array"):
        backend.call(ts.to_tiles, array, 4, out=array.reshape(4, 4))
