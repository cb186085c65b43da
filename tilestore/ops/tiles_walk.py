"""How the tiling kernels walk their target: in aligned chunks, ordered so both sides coalesce.

A thread's number is a mixed-radix numeral of its coordinates. The radices are arguments, so one
kernel serves every size, tile and step, and narrow arrays leave no threads idle.
"""

import math
from enum import Enum
from typing import NamedTuple

from tilestore.ops.launching import Divisor, Fixed, ceil_div
from tilestore.runtime.plan import Operand
from tilestore_reference.dtypes import PACKED_BYTES, lane_count
from tilestore_reference.geometry import Tiling

_GROUP_BYTES = 512
_PATCH_BRICK = 8, 8


class Axis(NamedTuple):
    """One tile axis. Strides count elements."""

    extent: int  # of the array
    stride: int
    tile: int
    lane_stride: int  # of the array of tiles, within a tile
    step: int
    tiles: int
    index_stride: int  # of the array of tiles, from one tile to the next


_NO_AXIS = Axis(extent=1, stride=0, tile=1, lane_stride=0, step=1, tiles=1, index_stride=0)


class Side(Enum):
    """The array or its tiles."""

    ARRAY, TILES = "array", "tiles"

    @property
    def other(self) -> Side:
        """The side that this is not."""
        return Side.TILES if self is Side.ARRAY else Side.ARRAY

    def line(self, axis: Axis) -> tuple[int, int]:
        """The length and stride of this side's lines along `axis`."""
        return (axis.extent, axis.stride) if self is Side.ARRAY else (axis.tile, axis.lane_stride)

    def spacing(self, axis: Axis) -> float:
        """How far apart neighbours lie along `axis`; infinite if there are none."""
        length, stride = self.line(axis)
        return abs(stride) if length > 1 and stride else math.inf


class Walk(NamedTuple):
    """The constants of a kernel, and then how a thread's number gives its coordinates."""

    lanes: Fixed  # in a chunk, along the last axis
    turns: Fixed  # chunks for each thread, along the axis before it
    covers: Fixed  # overlapping tiles along the last axis that are loaded at once
    dense_source: Fixed | None  # the axis, from the end, along which the source is read in vectors
    transposed: bool  # the source's lines run along the axis before the last
    index_type: str  # 32 bits halve the arithmetic and the registers
    aligned_source: int  # 1 if every access starts a vector
    aligned_target: int
    brick_bits: tuple[int, int]  # neighbouring numbers first fill a brick on the last two axes
    radices: tuple[Divisor, ...]
    steps: tuple[Divisor, ...]
    threads: int

    @property
    def in_patches(self) -> bool:
        """Whether the turns are neighbouring lines, and the lanes of one vector of the source."""
        return self.dense_source == -2


def axes_of(tiling: Tiling, array: Operand, tiles: Operand) -> list[Axis]:
    """At least two axes. A narrow last one that a tile spans is folded into the one before."""
    rank, extents = len(tiling.tile), tiling.permuted(array.shape)
    # A step past the end means nothing more, and one of any size could overflow.
    steps = [min(step, n + -n % 2**16) for step, n in zip(tiling.steps, extents, strict=True)]
    strides = tiling.permuted(array.strides)
    grid = tiles.shape[:rank], tiles.strides[:rank]
    columns = extents, strides, tiling.tile, tiles.strides[rank:], steps, *grid
    axes = [_NO_AXIS] * (2 - rank) + list(map(Axis, *columns, strict=True))
    outer, inner = axes[-2:]
    n = inner.extent
    if (
        inner.tiles == 1
        and inner.tile == n
        and n % lane_count(tiles.dtype)
        and (outer.stride, outer.lane_stride) == (n * inner.stride, n * inner.lane_stride)
    ):
        folded = outer._replace(extent=outer.extent * n, tile=outer.tile * n, step=outer.step * n)
        axes[-2:] = _NO_AXIS, folded._replace(stride=inner.stride, lane_stride=inner.lane_stride)
    return axes


def ordered(axes: list[Axis], target: Side) -> list[Axis]:
    """The target's lines run along the last axis, and the source's along one of the last two."""
    source = target.other
    *others, last = sorted(axes, key=target.spacing, reverse=True)
    nearest = min(reversed(others), key=source.spacing)
    if source.spacing(nearest) < source.spacing(last):
        others.append(others.pop(others.index(nearest)))
    return [*others, last]


def walk_of(axes: list[Axis], side: Side, source: Operand, target: Operand, combines: bool) -> Walk:
    """The walk that fills `target`, which is on `side`."""
    (*others, partner, last), other = axes, side.other
    transposed = other.spacing(partner) < other.spacing(last)
    lanes = _lanes(last, side, source, target)
    height = _patch_height(partner, side, lanes * max(source.dtype.itemsize, target.dtype.itemsize))
    in_patches = transposed and other.line(partner)[1] == 1 and not combines and height > 1
    if in_patches:
        lanes, turns, covers = min(lanes, 8), height, 1  # each lane costs a row's address
        dense: Fixed | None = Fixed(-2)
        aligned_source = _starts_vectors([*others, last, partner], other, source, turns)
    else:
        turns, covers = _in_flight(lanes * source.dtype.itemsize, combines)
        dense = Fixed(-1) if other.line(last)[1] == 1 else None
        aligned_source = dense is None or _starts_vectors(axes, other, source, lanes)

    chunks = ceil_div(side.line(last)[0], lanes)
    if side is Side.ARRAY:
        counts = [chunks, ceil_div(partner.extent, turns), *(a.extent for a in reversed(others))]
    else:
        lines = ceil_div(partner.tile, turns) if in_patches else partner.tile
        swept = partner.tiles if in_patches else ceil_div(partner.tiles, turns)
        step_bytes = partner.step * source.dtype.itemsize
        tiles = _grouped(swept, last.tiles, step_bytes) if transposed else [last.tiles, swept]
        counts = [chunks, lines, *(a.tile for a in reversed(others)), *tiles]
        counts += [axis.tiles for axis in reversed(others)]
    chunk_bytes = lanes * target.dtype.itemsize
    brick = _PATCH_BRICK if in_patches else _brick(side, transposed, combines, chunk_bytes)
    bits = _fitted_bits(counts[0], brick[0]), _fitted_bits(counts[1], brick[1])
    counts[:2] = (ceil_div(counts[k], 2 ** bits[k]) for k in range(2))
    threads = math.prod(counts) << sum(bits)
    return Walk(
        lanes=Fixed(lanes),
        turns=Fixed(turns),
        covers=Fixed(covers),
        dense_source=dense,
        transposed=transposed,
        index_type=_index_type(axes, threads, source, target),
        # Combining takes every row of an aligned tile to be whole.
        aligned_source=int(aligned_source and not (combines and last.tile % lanes)),
        aligned_target=int(_is_aligned(axes, side, target, lanes)),
        brick_bits=bits,
        radices=tuple(map(Divisor.of, counts)),
        steps=tuple(Divisor.of(axis.step) for axis in axes),
        threads=threads,
    )


def _lanes(axis: Axis, side: Side, source: Operand, target: Operand) -> int:
    """A vector of the target, or less where the tiles would cut most vectors in two."""
    length, stride = side.line(axis)
    if stride != 1 and length > 1:
        return 1
    widest = min(lane_count(target.dtype), 2 * lane_count(source.dtype))
    lanes = widest if axis.tile >= 4 * widest else math.gcd(axis.tile, widest)
    return math.gcd(lanes, axis.step) if side is Side.ARRAY else lanes


def _patch_height(partner: Axis, side: Side, chunk_bytes: int) -> int:
    """The lines in a patch. No tile may start among those of the array."""
    height = 4 if chunk_bytes <= PACKED_BYTES else 2
    if side is Side.TILES:
        return height
    # Reading more of a long tile at once makes up for the extra requests of a ragged array.
    return math.gcd(height * (2 if partner.tile >= 32 else 1), partner.step)


def _grouped(along: int, across: int, step_bytes: int) -> list[int]:
    """The radices that go a few tiles `along` the source's lines, and then all the way `across`.

    Going all the way along either side's lines would crowd the other's accesses in few channels.
    """
    groups = ceil_div(along, ceil_div(_GROUP_BYTES, step_bytes))
    return [ceil_div(along, groups), across, groups]


def _in_flight(chunk_bytes: int, combines: bool) -> tuple[int, int]:
    """The turns and covers that keep enough loads in flight."""
    if combines:
        return 1, max(1, min(4, 16 // chunk_bytes))
    return max(2, min(8, 32 // chunk_bytes)), 1


def _starts_vectors(axes: list[Axis], side: Side, operand: Operand, lanes: int) -> bool:
    """Whether every tile's lines along the last axis start a vector on this side."""
    return _is_aligned(axes, side, operand, lanes) and axes[-1].step % lanes == 0


def _is_aligned(axes: list[Axis], side: Side, operand: Operand, lanes: int) -> bool:
    """Whether all of a side's lines along the last axis start a vector of up to `lanes`."""
    lines = [side.line(axis) for axis in axes[:-1]]
    if side is Side.TILES:
        lines += [(axis.tiles, axis.index_stride) for axis in axes]
    alignment = operand.alignment(*(stride for length, stride in lines if length > 1))
    return alignment >= min(lanes * operand.dtype.itemsize, PACKED_BYTES)


def _index_type(axes: list[Axis], threads: int, *operands: Operand) -> str:
    """The narrowest type for every number, coordinate and offset, with room for overhang."""
    sizes = [threads, *(axis.extent + 2 * axis.tile + 8 * axis.step for axis in axes)]
    for operand in operands:
        low, high = operand.reach()
        overhang = 16 * max(abs(axes[-1].stride), abs(axes[-1].lane_stride))
        sizes.append((high - low) // operand.dtype.itemsize + overhang)
    return "int32" if max(sizes) < 2**31 - 1024 else "int64"


def _brick(side: Side, transposed: bool, combines: bool, chunk_bytes: int) -> tuple[int, int]:
    """How many chunks by how many lines neighbouring threads take, so that reads coalesce too."""
    if transposed:
        return 4, 32
    if side is Side.TILES:
        return 1, 1
    if combines and chunk_bytes < PACKED_BYTES:
        return 32, 8  # the lines of a block share the sectors of their narrow tiles
    width = min(32, 64 // chunk_bytes)
    return width, 32 // width


def _fitted_bits(count: int, most: int) -> int:
    """The log of the largest power of two, up to `most`, whose multiples nearly meet `count`."""
    return max(bit for bit in range(most.bit_length()) if -count % 2**bit <= count / 8)
