"""The bytes behind an array, and what is known about them."""

from typing import TYPE_CHECKING

import numpy as np

from tilestore.simulator.memory.shadow import Shadow
from tilestore.simulator.memory.sites import Category, Site

if TYPE_CHECKING:
    from tilestore.simulator.memory.races import History

# What a cell of shared or local memory holds. Any larger state is the mark of a bad value.
UNWRITTEN, DEFINED, FREED, IN_FLIGHT = 0, 1, 2, 3


class Storage:
    """Bytes that start at the generic address `start`.

    Shared memory has a copy of `stride` bytes for each block of a batch, and local memory for each
    thread. These two also track the state of each cell.
    """

    def __init__(self, space: str, start: int, data: np.ndarray, stride: int = 0) -> None:
        self.space = space
        self.start = start
        self.data = data
        self.stride = stride
        self.shadow = Shadow(data.size)
        self.categories: set[Category] = set()
        self.histories: dict[Category, History] = {}
        self.guarded = False  # whether any cell was ever freed or in flight
        self.reused = False  # whether any cell ever had a second owner
        self._all_defined = not stride
        self._worth_checking = False
        self._used = slice(None)

    @classmethod
    def private(cls, space: str, start: int, end: int, copies: int) -> Storage:
        """Shared or local memory from `start` to `end`, for `copies` blocks or threads."""
        first = start & -32
        stride = max(32, end - first + 31 & -32)
        storage = cls(space, first, np.zeros(copies * stride, np.uint8), stride)
        storage._used = slice(start - first, end - first)
        return storage

    def rows(self, site: Site, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bytes as rows of one access each, and the row at each of `offsets`."""
        return self.data.view(site.bits).reshape(
            -1, site.count
        ), offsets >> site.width.bit_length() - 1

    def read(self, site: Site, offsets: np.ndarray) -> np.ndarray:
        """The elements at `offsets`, a row for each thread."""
        rows, index = self.rows(site, offsets)
        return rows.take(index, axis=0)

    def write(self, site: Site, offsets: np.ndarray, values: np.ndarray) -> None:
        """Store a row of `values` at each of `offsets`."""
        rows, index = self.rows(site, offsets)
        if site.count == 1:
            rows[:, 0][index] = values[:, 0]
        else:
            rows[index] = values

    def states(self, offsets: np.ndarray, width: int) -> np.ndarray | None:
        """The state of each cell under the accesses, or None if all are `DEFINED`."""
        if self._worth_checking and self.data.size <= 8 * width * offsets.size:
            self._worth_checking = False
            self._all_defined = self._is_all_defined()
        if self._all_defined:
            return None
        cells = self.shadow.cells(offsets, width)
        states = self.shadow["state"].take(cells)
        return None if (states == DEFINED).all() else states

    def set_states(self, offsets: np.ndarray, width: int, states: np.ndarray | int) -> None:
        """Give the accessed cells one state, or one for each thread and element."""
        if isinstance(states, np.ndarray):
            self.shadow.refine(width // states.shape[1])
        elif states == DEFINED and self._all_defined:
            return
        cells = self.shadow.cells(offsets, width)
        if isinstance(states, np.ndarray):
            states = states.repeat(cells.shape[1] // states.shape[1], axis=1)
        self.set_cell_states(cells, states)

    def set_cell_states(self, cells: np.ndarray, states: np.ndarray | int) -> None:
        """Like `set_states`, for cells of the shadow."""
        self.shadow["state"][cells] = states
        self._all_defined = False
        self._worth_checking = cells.size > 1024 and self.data.size <= 1 << 22

    def _is_all_defined(self) -> bool:
        states = self.shadow["state"].reshape(self.data.size // self.stride, -1)
        cell = self.stride // states.shape[1]
        used = states[:, self._used.start // cell : -(-self._used.stop // cell)]
        return bool((used == DEFINED).all())
