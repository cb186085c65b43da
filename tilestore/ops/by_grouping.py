"""Scatters in one launch, where each block reads all the indices and groups its own updates.

A block owns a part of the rows and a strip of the columns, so no other block writes its cells.
Strips keep a popular row from falling to one block, and parts share out the rest.
"""

import math
from typing import Any, NamedTuple

from tilestore.ops.launching import LARGE_BLOCK, Divisor, Fixed, ceil_div, launch
from tilestore.ops.rows import Cut
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Machine, Plan

MOST_UPDATES = 32 * LARGE_BLOCK  # a thread marks those of its own that the block owns in one word
SLOTS_EACH = 4  # of a block's hash table, for each thread
SLOTS = SLOTS_EACH * LARGE_BLOCK
_TABLE_BYTES = 8 * SLOTS + 128  # with a counter, and its padding
_ROWS_EACH = SLOTS_EACH / 2  # that a part is expected to name, for each thread
_FEW = 4096  # updates
_LONGEST_CHUNK = 1024  # so that no float32 sum has over 4,096 terms
_NARROWEST_STRIP = 4  # threads
_STEP_BYTES, _WIDEST_STEP = 64, 16  # wider strips would leave a popular row to few blocks
_MOST_STRIPS = 24  # each groups the same updates again


class Shares(NamedTuple):
    """Block b has part `b // strips` of the rows, and strip `b % strips`, `threads` wide."""

    parts: Any
    strips: Divisor
    threads: Divisor


def suits(updates: Updates, machine: Machine) -> bool:
    """Whether a block has room for all the updates, since they may all name one row."""
    if updates.count > MOST_UPDATES or updates.rows >= 2**32:
        return False
    return _TABLE_BYTES + _shared_bytes(updates) <= machine.shared_bytes


def reduce(plan: Plan, updates: Updates) -> None:
    """Reduce each row's updates, in no fixed order. With no `op`, keep the last."""
    work = updates.section.work(_cut(updates), 1, Fixed(1))  # as if for a single update
    shares = shares_of(updates, plan.machine.processors)
    arrays = updates.indices, updates.values, updates.table
    arguments = work, shares, updates.op, updates.accumulator.name, *arrays
    blocks = shares.parts * shares.strips.value
    sizes: dict[str, Any] = {"threads": block_of(updates), "shared_bytes": _shared_bytes(updates)}
    launch(plan, "strips.reduce_groups", blocks, *arguments, bounds=(LARGE_BLOCK, 1), **sizes)


def block_of(updates: Updates) -> int:
    """How many threads a block has. Even an idle one takes time, at every barrier."""
    return LARGE_BLOCK // 2 if updates.count <= _FEW else LARGE_BLOCK


def shares_of(updates: Updates, processors: int) -> Shares:
    """As many blocks as the GPU runs at once, with as many strips as leave enough parts."""
    across = math.prod(updates.section.slabs) * _cut(updates).threads.value
    named = int(min(updates.count, updates.rows))  # no Length, since the grid depends on it
    block = block_of(updates)
    fewest_parts = math.ceil(named / (_ROWS_EACH * block))
    wanted = max(1, min(processors // fewest_parts, _MOST_STRIPS))
    widest = block // ceil_div(updates.count, _LONGEST_CHUNK)
    step = _step(updates)
    steps = ceil_div(max(ceil_div(across, wanted), _NARROWEST_STRIP), step)
    strips = ceil_div(across, step * min(steps, widest // step))
    threads = min(across, step * ceil_div(across, strips * step))
    parts = max(fewest_parts, min(named, processors // strips))
    return Shares(parts, Divisor.of(strips), Divisor.of(threads))


def _step(updates: Updates) -> int:
    """The threads of which a strip has a multiple, so that their accesses fill whole sectors."""
    size = updates.table.start.dtype.itemsize
    if updates.section.width * size <= _STEP_BYTES:
        return 1
    return min(_WIDEST_STEP, _STEP_BYTES // (updates.widest_cut.lanes * size))


def _cut(updates: Updates) -> Cut:
    """A thread's pieces lie a step apart, so that a strip is contiguous."""
    widest, step = updates.widest_cut, _step(updates)
    return widest if 1 in (widest.pieces, step) else updates.section.cut(widest.lanes, 4, step)


def _shared_bytes(updates: Updates) -> int:
    """A partial result for each thread, and an entry for each update."""
    partials = LARGE_BLOCK * _cut(updates).held * updates.accumulator.itemsize
    return partials + 4 * updates.count
