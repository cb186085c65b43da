"""What is known about a memory instruction before it runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilestore.simulator.errors import SourceLine
from tilestore.simulator.ptx.model import Operand


class Category(NamedTuple):
    """All that the race rules ask of an access. A scope makes it atomic or volatile."""

    writes: bool
    scope: str | None

    def conflicts(self, other: Category, space: str) -> bool:
        """Whether unordered accesses of the two categories to one cell can be a race."""
        if space == "local" or not (self.writes or other.writes):
            return False
        if self.scope and other.scope:
            return space != "shared" and "block" in (self.scope, other.scope)
        return True


@dataclass(eq=False)
class Site:
    """One load, store or atomic in the program."""

    line: SourceLine
    kind: str  # "load", "store" or "atomic"
    space: str | None  # None for a generic address
    itemsize: int
    count: int = 1
    scope: str | None = None  # "block" or "device" if it is atomic or volatile
    acquires: bool = False
    releases: bool = False
    observes: bool = True  # whether the thread gets to use what was there
    counted: bool = True  # whether it appears in the report
    speculative: bool = False  # whether a later step says which threads really wanted the value
    base: Operand = None

    @cached_property
    def width(self) -> int:
        """Bytes for each thread."""
        return self.itemsize * self.count

    @cached_property
    def bits(self) -> np.dtype:
        """The unsigned type of one element."""
        return np.dtype(f"u{self.itemsize}")

    @cached_property
    def category(self) -> Category:
        """Its category in the race rules."""
        return Category(self.kind != "load", self.scope)

    @property
    def action(self) -> str:
        """Its name in a message."""
        return {"load": "read", "store": "write", "atomic": "atomic update"}[self.kind]
