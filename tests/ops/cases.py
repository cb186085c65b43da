"""Calls for the whole-array properties, and a way to send small ones down each road."""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from tilestore.ops import (
    accumulating,
    by_grouping,
    by_searching,
    costs,
    gathering,
    launching,
    scattering,
    short_rows,
    sortedness,
    sorting,
    tiles,
)
from tilestore.runtime import operation
from tilestore.runtime.plan import Machine
from tilestore.testing import guarded, strategies
from tilestore_reference.dtypes import is_float

WAYS = dict.fromkeys(("atomics", "bands", "stand-ins", "mirror"), "atomics")
WAYS |= {"comparing": "sorting", "radix": "sorting"}
WAYS |= {way: way for way in ("grouping", "claiming", "searching")}
STRATEGIES = tuple(WAYS)
OPERATIONS = [
    each
    for module in (gathering, scattering, tiles)
    for each in vars(module).values()
    if isinstance(each, operation.Operation)
]


@contextmanager
def replanning(*patches):
    """Plan calls with some (module, name, value) replaced."""
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        clears = [plans.cache_clear for plans in (operation._load, operation._prepare)]
        for clear in clears + [each.recent.clear for each in OPERATIONS]:
            stack.callback(clear)
            clear()
        yield


def in_64_bits():
    """Use the kernels for sizes past 2^30."""
    return replanning((launching, "WIDE", 0))


def on_processors(count):
    """Plan the simulator's launches as for a GPU with so many multiprocessors."""
    return replanning((operation, "Machine", lambda processors, **rest: Machine(count, **rest)))


def in_table_order(most_repeats=2**20):
    """Make a gather of any size sort its indices first, unless they are in order or too skewed."""
    checks = "_suits_any_order", "_ordering_pays"
    passing = ((gathering, check, lambda *_: True) for check in checks)
    return replanning(
        *passing, (short_rows, "suits", lambda *_: False), (sorting, "MOST_REPEATS", most_repeats)
    )


def forcing(strategy):
    """Make the scatters use one strategy, whatever their size, as far as it can serve them."""

    def choose(plan, updates, ways, cost_of):
        way = WAYS[strategy]
        if way == "atomics" and "sums" in ways and (way not in ways or strategy == "stand-ins"):
            way = "sums"
        if updates.op == "add":
            ways = ways | {"searching": by_searching.add}  # otherwise for deterministic sums only
        if way not in ways or cost_of[way](updates, plan.machine) == math.inf:
            way = "sorting"
        ways[way](plan, updates)

    def mirror_pays(indices, *sizes):
        return strategy == "mirror" and indices.rows <= costs.mirror_rows(*sizes)

    threshold = 0 if strategy in ("stand-ins", "radix") else 2**31
    return replanning(
        (scattering, "_choose", choose),
        (by_grouping, "_ROWS_EACH", 0.1),
        (sorting, "FEW", threshold),
        (sortedness, "JUDGED_FROM", 0),
        (accumulating, "UNCONTENDED", threshold),
        (costs, "mirror_pays", mirror_pays),
        (costs, "prefetching_pays", lambda *_: strategy in ("atomics", "stand-ins")),
        (costs, "bands", lambda *_: 3 if strategy == "bands" else 1),
    )


def reductions_of(dtype):
    if is_float(dtype):
        return ["add", "min", "max"]
    return ["and", "or", "xor"] + ["add", "min", "max"] * (dtype != np.bool_)


def selected_shape(shape, axis, index_shape):
    return (*shape[:axis], *index_shape, *shape[axis + 1 :])


@dataclass(frozen=True)
class Layout:
    """What decides the kernels. Lengths, contents and skew are drawn, since they do not.

    `shape` has None for the indexed axis. `steps` and `axes` are as for `guarded`.
    """

    dtype: Any
    shape: tuple
    other_dtype: Any = None
    index_dtype: Any = np.int64
    misalign: int = 0
    steps: tuple | None = None
    axes: tuple | None = None

    def __str__(self):
        parts = [np.dtype(self.dtype), "x".join(str(n or "n") for n in self.shape)]
        parts += [np.dtype(self.other_dtype)] if self.other_dtype else []
        parts += ["strided"] * bool(self.steps or self.axes) + ["misaligned"] * bool(self.misalign)
        return "-".join(map(str, parts))

    @property
    def axis(self):
        return self.shape.index(None)

    @st.composite
    def calls(draw, self, values="awkward", most=300):
        """A table, an index with some invalid, and an array shaped like the selection."""
        rows, count = draw(st.sampled_from([2, 3, 40, 300])), draw(st.integers(2, most))
        shape = tuple(n or rows for n in self.shape)
        table = draw(strategies.arrays(self.dtype, shape, values=values))
        index = draw(strategies.indices(rows, (count,), dtype=self.index_dtype, invalid=True))
        selection = selected_shape(shape, self.axis, (count,))
        other = draw(strategies.arrays(self.other_dtype or self.dtype, selection, values=values))
        table = guarded(table, self.misalign, steps=self.steps, axes=self.axes)
        return table, guarded(index, steps=self.steps and self.steps[:1]), guarded(other)
