"""Waiting at barriers and warp-wide instructions until everyone needed is there."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from tilestore.simulator.errors import BarrierDivergence, KernelError
from tilestore.simulator.flow import Block
from tilestore.simulator.geometry import BLOCK, SLOT, WARP
from tilestore.simulator.instructions.decoder import NAMED_LANES, WHOLE_BLOCK, WHOLE_WARP
from tilestore.simulator.instructions.warps import exchange, lane_masks
from tilestore.simulator.threads import Group, merge, spread

if TYPE_CHECKING:
    from tilestore.simulator.batch import Batch

type Party = tuple[Block, Group]


def arrive(batch: Batch, block: Block, group: Group) -> None:
    """Run the step of `block` for the threads that need no one else; the others wait."""
    group = merge([*batch.waiting.pop(block, []), group], block.live)
    _meet(batch, [(block, group)])


def resume(batch: Batch) -> bool:
    """Let go any threads whose partners have exited, or wait in another branch."""
    teams: dict[object, list[Party]] = defaultdict(list)
    for block, groups in batch.waiting.items():
        key = block.steps[0].instruction.opcode if block.meeting == NAMED_LANES else block
        teams[key].append((block, merge(groups, block.live)))
    batch.waiting.clear()
    return sum(_meet(batch, parties) for parties in teams.values()) > 0


def divergence(batch: Batch) -> KernelError:
    """The error for threads that all wait, but not for each other."""
    parties = [(block, groups[0]) for block, groups in batch.waiting.items()]
    block, group = min(
        parties, key=lambda party: (party[0].meeting == WHOLE_BLOCK, party[1].ids[0])
    )
    unit = BLOCK if block.meeting == WHOLE_BLOCK else WARP
    places = [batch.place(group.ids[0], block.line, "waiting at")]
    for other_block, other in parties:
        if other is not group and (near := other[unit] == group[unit][0]).any():
            places.append(batch.place(other.ids[near.argmax()], other_block.line, "waiting at"))
    opcode = block.steps[0].instruction.opcode
    problem = {
        WHOLE_BLOCK: "the threads of a block wait at different barriers",
        WHOLE_WARP: f"{opcode} needs all 32 lanes of the warp, and some never reach it",
        NAMED_LANES: f"the mask of {opcode} names lanes that never reach it",
    }[block.meeting or ""]
    return BarrierDivergence(problem, *places)


def _meet(batch: Batch, parties: list[Party]) -> bool:
    going = []
    for (block, group), complete in zip(parties, _complete(batch, parties), strict=True):
        if complete is None or complete.all():
            going.append((block, group))
        elif complete.any():
            going.append((block, group.subset(complete, block.live)))
            batch.waiting[block] = [group.subset(~complete, block.live)]
        else:
            batch.waiting[block] = [group]
    if going and going[0][0].meeting == NAMED_LANES:
        exchange([(block.steps[0], group) for block, group in going])
    elif going:
        batch.execute(*going[0])
    for block, group in going:
        if block.meeting == WHOLE_BLOCK:
            if block.steps[0].instruction.opcode != "tilestore.uniform":  # which is only a check
                batch.launch.trace.barrier(block.line, group)
            batch.release(block.following, group)
        else:
            batch.send(block.following, group)
    return bool(going)


def _complete(batch: Batch, parties: list[Party]) -> list[np.ndarray | None]:
    """For each party, the threads whose partners are all there; None for all of them."""
    block, group = parties[0]
    if block.meeting == WHOLE_WARP:
        return [np.bincount(group[WARP])[group[WARP]] == 32]
    if block.meeting == WHOLE_BLOCK:
        if group.size == batch.living_count:
            return [None]
        arrived = np.bincount(group[BLOCK], minlength=len(batch.blocks))
        return [(arrived == batch.living_by_block())[group[BLOCK]]]
    masks = [_checked_mask(batch, block, group) for block, group in parties]
    if sum(group.size for _, group in parties) == batch.living_count:
        return [None] * len(parties)
    living = lane_masks(batch, batch.registers.read(SLOT, batch.ids)[batch.living])
    absent = living & ~lane_masks(batch, np.concatenate([group[SLOT] for _, group in parties]))
    return [
        absent[group[WARP]] & mask == 0 for (_, group), mask in zip(parties, masks, strict=True)
    ]


def _checked_mask(batch: Batch, block: Block, group: Group) -> np.ndarray:
    mask = block.steps[0].run.mask(group)
    if (mask.ndim or mask != 0xFFFFFFFF) and (outside := mask & group["%lanemask_eq"] == 0).any():
        lane = outside.argmax()
        raise BarrierDivergence(
            f"lane {group['%laneid'][lane]} runs {block.steps[0].instruction.opcode} but is not "
            f"in its mask, {spread(mask, group.size)[lane]:#010x}",
            batch.place(group.ids[lane], block.line),
        )
    return mask
