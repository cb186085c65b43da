"""Moves in which the array's rows run down the tile's columns.

A thread transposes a patch in its registers, so that both sides see whole vectors. Neighbouring
threads go a short way along the tile's rows and then along the array's, which coalesces them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from tilestore.compiler.control import when
from tilestore.compiler.values import Condition, Integer, Value, select
from tilestore.compiler.warps import WARP
from tilestore.device.conversion import convert_all
from tilestore.device.tiles.moves import Move
from tilestore.device.tiles.rows import Row, read_rows
from tilestore.device.tiles.spreading import Digit, moved, single_lanes, spread
from tilestore.device.words import WORD, regroup
from tilestore_reference.dtypes import lane_count

_BANK_BYTES = 128  # shared memory serves accesses together if they differ modulo this
_COALESCED_BYTES = 64


class Patches(NamedTuple):
    """How threads share a tile, in patches of `height` rows by `width` lanes.

    The patches that shared memory serves at a time lie `down` deep. Rows that are `period` apart
    start in the same bank, so those patches must be at different rows of a period at every moment.
    """

    height: int
    width: int
    down: int
    period: int

    @property
    def avoid_conflicts(self) -> bool:
        """Whether `twist` can space the rows evenly through a period."""
        return self.down == 1 or self.down <= self.period <= self.down * self.height

    def twist(self, top: Value) -> Integer:
        """The patch that starts at row `top` takes its rows in the order `i ^ twist`."""
        spacing, span = self.period // self.down, min(self.height, self.period)
        return top // max(self.height, self.period) * spacing % span if spacing < span else 0


@dataclass(frozen=True)
class Transposition(Move):
    """A move whose windows have different axes."""

    def _is_regular(self, count: int) -> Condition:
        return self.array.is_regular(self.shape, count)

    @property
    def _widest(self) -> int:
        return self._fitted(lane_count(self.array.dtype))

    @cached_property
    def _width(self) -> int:
        """The lanes in an aligned vector of the tile. Few enough to keep a patch in registers."""
        most = min(lane_count(self.tile.dtype), 8 if self.array.regular else 4)
        widths = (n for n in (8, 4, 2, 1) if n <= most)
        return next(n for n in widths if self.tile.is_regular(self.shape, n) is True)

    def _in_pieces(self, count: int) -> None:
        down, across = self.array.axis, self.tile.axis
        patches, digits = self._arrangement(count)
        with (
            spread([*digits, *single_lanes(self.shape, down, across)]) as corner,
            when((corner[down] < self.shape[down]) & (corner[across] < self.shape[across])),
        ):
            corners = [moved(corner, across, i) for i in range(patches.width)]
            rows = [self.array.row(each, down, count) for each in corners]
            (self._load_patch if self.inward else self._store_patch)(patches, corner, rows)

    def _arrangement(self, height: int) -> tuple[Patches, list[Digit]]:
        """Of the ways without bank conflicts, the one that wastes least in threads and sectors."""
        down, across, width = self.array.axis, self.tile.axis, self._width
        size, reach = self.tile.dtype.itemsize, self.shape[down]
        served = min(WARP, _BANK_BYTES // (width * size))
        period = _BANK_BYTES // math.gcd(_BANK_BYTES, self.tile.strides[down] * size)  # type: ignore[arg-type]
        choices = []
        for run in (served >> i for i in range(served.bit_length())):
            patches = Patches(height, width, served // run, period)
            digits = [
                Digit(across, run, width),
                Digit(down, -(-reach // (height * patches.down)) * patches.down, height),
                Digit(across, -(-self.shape[across] // (run * width)), run * width),
            ]
            segment = min(WARP // run * height, reach) * self.array.dtype.itemsize
            cost = math.prod(digit.places for digit in digits) / min(segment, _COALESCED_BYTES)
            if patches.avoid_conflicts:
                choices.append((cost, patches, digits))
        return min(choices, key=lambda choice: choice[0])[1:]

    def _load_patch(self, patches: Patches, corner: list[Value], rows: list[Row]) -> None:
        patch = read_rows(rows, self.tile.dtype, self.padding, self.load)
        twist, targets = self._tile_rows(patches, corner)
        for row, lanes in zip(targets, _twisted(transposed(patch), twist), strict=True):
            with when(row.present):
                row.write(lanes)

    def _store_patch(self, patches: Patches, corner: list[Value], rows: list[Row]) -> None:
        def patch_at(corner: list[Value]) -> list[list[Value]]:
            twist, sources = self._tile_rows(patches, corner)
            patch = _twisted([row.read(row.dtype) for row in sources], twist)
            return [convert_all(lanes, self.array.dtype) for lanes in transposed(patch)]

        # The vector in which a misaligned row starts begins in the patch above.
        own = above = patch_at(corner)
        if not self.array.regular and patches.height > 1:
            above = patch_at(moved(corner, self.array.axis, -patches.height))
        for row, before, lanes in zip(rows, above, own, strict=True):
            row.write_share(before.copy, lanes, self.store)

    def _tile_rows(self, patches: Patches, corner: list[Value]) -> tuple[Integer, list[Row]]:
        """A patch's twist, and its rows of the tile in that order."""
        down, tile = self.array.axis, self.tile.assume_regular()
        twist, rows = patches.twist(corner[down]), []
        for i in range(patches.height):
            lanes = moved(corner, down, i ^ twist)
            present = self.array.regular or lanes[down].bits < self.shape[down]
            rows.append(replace(tile.row(lanes, tile.axis, patches.width), present=present))
        return twist, rows


def transposed(patch: Sequence[list[Value]]) -> list[list[Value]]:
    """The columns of a patch."""
    return list(map(list, zip(*patch, strict=True)))


def _twisted(patch: list[list[Value]], twist: Integer) -> list[list[Value]]:
    """Row `i ^ twist` in place of each row i, by one layer of selects for each bit."""
    if isinstance(twist, int):
        return patch
    rows = [regroup(lanes, WORD) for lanes in patch]
    for bit in (1 << k for k in range(len(rows).bit_length() - 1)):
        swap = partial(select, twist & bit != 0)
        rows = [list(map(swap, rows[i ^ bit], words, strict=True)) for i, words in enumerate(rows)]
    return [regroup(words, patch[0][0].dtype)[: len(patch[0])] for words in rows]
