"""Loads that look like races but are not, recognised in the code before it runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from tilestore.simulator.instructions.decoder import NAMED_LANES, Step, registers_in
from tilestore.simulator.memory.sites import Site
from tilestore.simulator.ptx.model import Register
from tilestore.simulator.threads import Group, spread

type Choice = tuple[Register, bool]  # a value matters where this predicate has this truth

_MOST_SPECULATED = 12  # instructions; the compiler speculates on only a few
_RESHAPING = ("mov", "cvt", "selp", "and", "or", "shl", "shr", "prmt", "bfe", "bfi")


def relax_first_guesses(steps: list[Step]) -> None:
    """Treat as atomic a plain load that a compare-and-swap will confirm.

    That is one whose value becomes the expected value, or whose address is the same.
    """
    swaps = [step for step in steps if step.sites and "cas" in step.instruction.modifiers]
    if not swaps:
        return
    writers: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        for key in step.writes:
            writers[key].append(step)
    addresses = {step.instruction.operands[1] for step in swaps}
    loads = [step for step in steps if step.instruction.name == "ld" and step.sites]
    guesses = {step for step in loads if step.instruction.operands[1] in addresses}
    pending = registers_in(*(step.instruction.operands[2] for step in swaps))
    seen = set()
    while pending:
        for step in writers[pending.pop()]:
            if step not in seen and step.instruction.name in _RESHAPING:
                seen.add(step)
                pending += step.reads
            guesses.add(step)
    for step in guesses.intersection(loads):
        step.sites[0].scope = step.sites[0].scope or "device"


def ignore_unused_old_values(steps: list[Step]) -> None:
    """An atomic whose result nothing reads observes nothing, and is cheaper to run."""
    read = {key for step in steps for key in step.reads}
    for step in steps:
        if step.instruction.name == "atom" and step.sites and read.isdisjoint(step.writes):
            step.sites[0].observes = False


def postpone_speculative_reads(steps: list[Step]) -> None:
    """Find the loads that the compiler may have moved out of a condition, and watch their uses.

    They are those whose value goes only to selects and to other basic blocks.
    """
    readers: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        for key in set(step.reads):
            readers[key].append(step)
    writers = Counter(key for step in steps for key in step.writes)
    branches = (step.instruction for step in steps if step.instruction.name == "bra")
    joins = {getattr(branch.operands[0], "position", None) for branch in branches}
    starts = (at in joins or steps[at - 1].instruction.name == "bra" for at in range(len(steps)))
    block_of = dict(zip(steps, accumulate(starts), strict=True))
    for load in steps:
        if load.instruction.name == "ld" and load.sites and load.sites[0].space in ("shared", None):
            uses = list(_uses(load, readers, writers))
            if not any(
                step.meeting == NAMED_LANES or (not choice and block_of[step] == block_of[load])
                for step, choice in uses
            ):
                load.sites[0].speculative = True
                for step, choice in uses:
                    _watch(step, load.sites[0], choice)


def _uses(
    load: Step, readers: dict[int, list[Step]], writers: Counter[int]
) -> Iterator[tuple[Step, Choice | None]]:
    """The steps where the loaded value comes to matter, past any that merely compute with it."""
    derived, seen, pending = set(load.writes), {load}, list(load.writes)
    while pending:
        for step in readers[pending.pop(0)]:
            if step in seen:
                continue
            seen.add(step)
            choice = _choice(step, derived)
            is_pure = step.writes and not (step.sites or step.meeting)
            if choice or not is_pure or writers[step.writes[0]] > 1 or len(seen) > _MOST_SPECULATED:
                yield step, choice
            else:
                derived.update(step.writes)
                pending += step.writes


def _choice(step: Step, derived: set[int]) -> Choice | None:
    name, sources = step.instruction.name, step.instruction.operands[1:]
    tainted = [isinstance(each, Register) and each.key in derived for each in sources]
    condition, wanted = None, True
    if name == "selp" and tainted in ([True, False, False], [False, True, False]):
        condition, wanted = sources[2], tainted[0]
    elif step.instruction.opcode in ("and.pred", "or.pred") and sorted(tainted) == [False, True]:
        condition, wanted = sources[tainted[0]], name == "and"
    return (condition, wanted) if isinstance(condition, Register) else None


def _watch(step: Step, site: Site, choice: Choice | None) -> None:
    original = step.run

    def run(group: Group) -> Any:
        chosen = spread(group[choice[0].key] == choice[1], group.size) if choice else None
        group.batch.speculation.use(site, group, chosen)
        return original(group)

    step.run = run
