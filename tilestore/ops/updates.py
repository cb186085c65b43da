"""A scatter's arguments, as every strategy takes them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tilestore.ops.indices import Indices
from tilestore.ops.rows import Cut, Rows, Section
from tilestore_reference.dtypes import float32, float64, is_float


@dataclass(frozen=True)
class Updates:
    """Row i of `values` is meant for the row of `table` that index i names, in every slab.

    `op` combines it with that row. If that is None, it takes the row's place.
    """

    indices: Indices
    section: Section
    table: Rows
    values: Rows
    op: str | None

    @property
    def count(self) -> int:
        """How many updates there are."""
        return self.indices.length

    @property
    def rows(self) -> int:
        """How many rows the table has."""
        return self.indices.rows

    @cached_property
    def widest_cut(self) -> Cut:
        """The widest pieces that both the table and the values allow."""
        return self.section.widest_cut(self.table, self.values)

    @cached_property
    def accumulator(self) -> np.dtype:
        """The type in which a row's updates are reduced, away from the table."""
        table, values = self.table.start.dtype, self.values.start.dtype
        if not is_float(table):
            return table
        return float64 if float64 in (table, values) else float32

    @property
    def form(self) -> tuple[Any, ...]:
        """All but lengths that the kernels of any strategy depend on."""
        width, arrays = self.section.width, (self.table, self.values)
        layouts = [(x.start.dtype, x.lanes(width), type(x.column_stride)) for x in arrays]
        return width, len(self.section.slabs), self.indices.start.dtype, *layouts

    @cached_property
    def bundled(self) -> Updates:
        """The same call with any lines in fours, which share an index and an atomic.

        That is for sums in rows of our own, where the four are neighbours.
        """
        if not self.section.has_lines:
            return self
        section, table, values = self.section.bundled(), self.table.bundled(), self.values.bundled()
        return replace(self, section=section, table=table, values=values)

    def shortened(self, most: int) -> Updates:
        """The same call with at most so many updates and rows. It needs the same kernels."""
        lengths = {"length": min(self.count, most), "rows": min(self.rows, most)}
        return replace(self, indices=self.indices._replace(**lengths))
