"""Scatters in one launch, where each block reads all the indices and groups its own updates.

A block owns a part of the rows and a strip of the columns, so no other block writes its cells.
Strips keep a popular row from falling to one block, and parts share out the rest.
"""

from typing import Any, NamedTuple

from tilestore.ops.launching import Divisor, Fixed, ceil_div, launch
from tilestore.ops.rows import Work
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Machine, Plan

THREADS = 1024
MOST_UPDATES = 32 * THREADS  # a thread notes which of its updates are the block's in one word
AGG = True
SLOTS = 4096  # of a block's hash table
_ROWS_PER_PART = SLOTS // 2
_LONGEST_CHUNK = 1024  # so that no float32 sum has over 4,096 terms
_NARROWEST_STRIP = 2  # bytes, as the cache serves them
_MOST_STRIPS = 32  # each groups the same updates again


class Shares(NamedTuple):
    """Block b has part `b // strips` of the rows, and strip `b % strips`, `threads` wide."""

    parts: Any
    strips: Divisor
    threads: Divisor


def suits(updates: Updates, machine: Machine) -> bool:
    """Whether a block has room for all the updates, since they may all name one row."""
    fits = _shared_bytes(updates) + 8 * SLOTS + 16 <= machine.shared_bytes
    return fits and updates.count <= MOST_UPDATES and updates.rows < 2**32


def reduce(plan: Plan, updates: Updates, op: str | None) -> None:
    """Reduce each row's updates, in no fixed order. With no `op`, keep the last."""
    work, shares = _work(updates), shares_of(updates, plan.machine.processors)
    batch = Fixed(3 if work.cut.pieces == 1 else 2)
    arrays = updates.indices, updates.values, updates.table
    arguments = work, shares, op, updates.accumulator.name, batch, AGG, *arrays
    blocks = shares.parts * shares.strips.value
    options: Any = {"bounds": (THREADS, 1), "shared_bytes": _shared_bytes(updates)}
    launch(plan, "groups.reduce_groups", blocks, *arguments, **options)


def shares_of(updates: Updates, processors: int) -> Shares:
    """As many blocks as the GPU runs at once, with as many strips as leave enough parts."""
    work, named = _work(updates), min(updates.count, updates.rows)
    fewest_parts = ceil_div(named, _ROWS_PER_PART)
    strips = max(1, min(processors // fewest_parts, max(_MOST_STRIPS, 8 * processors // named)))
    narrowest = _NARROWEST_STRIP
    widest = THREADS // ceil_div(updates.count, _LONGEST_CHUNK)
    threads = min(max(ceil_div(work.threads, strips), narrowest), widest, work.threads)
    threads = max(1, threads)
    strips = ceil_div(work.threads, threads)
    parts = max(fewest_parts, min(named, processors // strips))
    return Shares(parts, Divisor.of(strips), Divisor.of(threads))


def _work(updates: Updates) -> Work:
    """One thread for each piece of what an index selects."""
    section = updates.section
    return section.work(section.widest_cut(updates.values, updates.table), 1, Fixed(1))


def _shared_bytes(updates: Updates) -> int:
    """A partial result for each thread, and an entry for each update."""
    return THREADS * _work(updates).cut.held * updates.accumulator.itemsize + 4 * updates.count
