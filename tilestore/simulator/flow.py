"""Basic blocks, ordered so that running the earliest first brings divergent threads together."""

from dataclasses import dataclass, field
from itertools import pairwise

from tilestore.simulator.errors import SourceLine
from tilestore.simulator.instructions.decoder import Step
from tilestore.simulator.ptx.model import Label
from tilestore.simulator.threads import Key


@dataclass(eq=False, slots=True)
class Block:
    """Steps that run one after another. A step at which threads meet has a block to itself.

    Threads then go to `taken` if `branch` says so and otherwise to `following`; None is the exit.
    """

    line: SourceLine
    steps: list[Step] = field(default_factory=list)
    branch: Step | None = None
    taken: Block | None = None
    following: Block | None = None
    meeting: str | None = None
    closes_loop: bool = False  # an empty block at the end of a loop, where each iteration gathers
    polls: bool = False  # whether that loop can be waiting for another thread
    live: frozenset[Key] = frozenset()  # the registers that are needed on entry, and their marks
    rank: int = 0

    @property
    def successors(self) -> list[Block]:
        """The blocks that can come next."""
        return [block for block in (self.taken, self.following) if block is not None]

    @property
    def all_steps(self) -> list[Step]:
        """The steps and the branch."""
        return [*self.steps, self.branch] if self.branch else self.steps


def arrange(steps: list[Step]) -> list[Block]:
    """The reachable blocks of a kernel, the first one first and each loop in one piece."""
    blocks = _ranked(_reverse_postorder(_split(steps)))
    _find_live_registers(blocks)
    return blocks


def _target(step: Step) -> int:
    label = step.instruction.operands[0]
    assert isinstance(label, Label)
    return label.position


def _split(steps: list[Step]) -> Block:
    starts = {0, len(steps)}
    for position, step in enumerate(steps):
        if step.instruction.name == "bra":
            starts |= {_target(step), position + 1}
        elif step.meeting or step.instruction.name in ("ret", "exit"):
            starts |= {position, position + 1}
    spans = list(pairwise(sorted(starts)))
    blocks = {
        start: Block(steps[start].instruction.line, steps[start:stop], meeting=steps[start].meeting)
        for start, stop in spans
        if steps[start].instruction.name not in ("ret", "exit")
    }
    for start, stop in spans:
        if (block := blocks.get(start)) is None:
            continue
        block.following = blocks.get(stop)
        if block.steps[-1].instruction.name == "bra":
            branch = block.steps.pop()
            block.line = branch.instruction.line
            if branch.instruction.guard:
                block.branch, block.taken = branch, blocks.get(_target(branch))
            else:
                block.following = blocks.get(_target(branch))
    return blocks.get(0) or Block(SourceLine("<ptx>", 1))


def _reverse_postorder(entry: Block) -> list[Block]:
    order, seen, stack = [], {entry}, [(entry, iter(entry.successors))]
    while stack:
        block = next((each for each in stack[-1][1] if each not in seen), None)
        if block is None:
            order.append(stack.pop()[0])
        else:
            seen.add(block)
            stack.append((block, iter(block.successors)))
    return order[::-1]


def _ranked(blocks: list[Block]) -> list[Block]:
    """Close each loop with a block of its own, and sort by the loops that hold each block."""
    position = {block: index for index, block in enumerate(blocks)}
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            predecessors[successor].append(block)
    loops: dict[Block, list[int]] = {block: [] for block in blocks}
    for head in blocks:
        repeats = [block for block in predecessors[head] if position[block] >= position[head]]
        if not repeats:
            continue
        body, stack = {head}, list(repeats)
        while stack:
            if (block := stack.pop()) not in body and position[block] > position[head]:
                body.add(block)
                stack += predecessors[block]
        for block in body:
            loops[block].append(position[head])
        sites = (site for block in body for step in block.steps for site in step.sites)
        polls = any(site.scope and site.kind != "store" and site.observes for site in sites)
        end = Block(repeats[-1].line, following=head, closes_loop=True, polls=polls)
        loops[end], position[end] = loops[head], len(position)
        for block in repeats:
            block.taken = end if block.taken is head else block.taken
            block.following = end if block.following is head else block.following
    ranked = sorted(loops, key=lambda block: [*loops[block], position[block]])
    for rank, block in enumerate(ranked):
        block.rank = rank
    return ranked


def _find_live_registers(blocks: list[Block]) -> None:
    live: dict[Block, set[int]] = {block: set() for block in blocks}
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            needed: set[int] = set().union(*(live[each] for each in block.successors))
            for step in reversed(block.all_steps):
                step.last_uses = tuple({*step.reads, *step.writes} - needed)
                needed.difference_update(step.writes)
                needed.update(step.reads)
            changed |= needed != live[block]
            live[block] = needed
    for block, keys in live.items():
        block.live = frozenset([*keys, *(~key for key in keys)])
