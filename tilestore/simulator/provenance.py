"""Which array each address was computed from.

Arrays lie side by side in host memory, so an index that runs off one often lands in another. Only
the way that the address came about can tell.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tilestore.simulator.instructions.decoder import Step
from tilestore.simulator.memory.sites import Category, Site
from tilestore.simulator.ptx.model import DEPTH, Address, Operand, Parameter, Register, Variable

type Origin = int | Variable  # the position of a parameter, or a variable
NUMBER, UNKNOWN = "number", "unknown"  # not from a pointer; from pointers in some other way


class Reused(NamedTuple):
    """Shared memory seen through the register of a `reuse` marker."""

    variable: Variable
    owner: int


Origins = frozenset[Origin | Reused | str]

_NOTHING: Origins = frozenset()
_NUMBER: Origins = frozenset([NUMBER])


@dataclass
class Provenance:
    """`origins` lacks the sites whose address can be anything.

    `categories` is keyed by origin, and for those sites by state space.
    """

    origins: dict[Site, list[Origin]]
    owners: dict[Site, list[int]]
    categories: dict[Origin | str | None, set[Category]]


def trace(steps: list[Step], parameters: list[Parameter], pointers: tuple[int, ...]) -> Provenance:
    """Follow the parameters at the positions `pointers`, and all variables, to their uses."""
    known: dict[int, Origins] = defaultdict(frozenset)
    known[DEPTH.key] = _NUMBER
    for position, parameter in enumerate(parameters):
        for word in parameter.words:
            known[word.key] = frozenset([position]) if position in pointers else _NUMBER

    def of(operand: Operand) -> Origins:
        if isinstance(operand, Address):
            return of(operand.base)
        if isinstance(operand, Register):
            return known[operand.key]
        return frozenset([operand]) if isinstance(operand, Variable) else _NUMBER

    reused = {step.reads[0] for step in steps if step.instruction.opcode == "tilestore.reuse"}
    changed = True
    while changed:
        changed = False
        for step in steps:
            if step.writes:
                sources = [of(operand) for operand in step.instruction.operands[1:]]
                result = _result(step, sources, [known[key] for key in step.reads])
                for key in step.writes:
                    if key in reused:
                        result = _reowned(result, key)
                    changed |= not result <= known[key]
                    known[key] |= result

    found = Provenance({}, {}, defaultdict(set))
    for site in (site for step in steps for site in step.sites):
        origins = [each for each in of(site.base) if not isinstance(each, str)]
        if origins and len(origins) == len(of(site.base)):
            plain = {each.variable if isinstance(each, Reused) else each for each in origins}
            found.origins[site] = sorted(plain, key=str)
            found.owners[site] = [getattr(each, "owner", 0) for each in origins]
        for home in found.origins.get(site, [site.space]):
            found.categories[home].add(site.category)
    return found


def _result(step: Step, sources: list[Origins], read: list[Origins]) -> Origins:
    name, operands = step.instruction.name, step.instruction.operands
    if name == "frame":  # It restores what the registers held before.
        return _NOTHING
    if step.sites or not sources:
        return _NUMBER
    if name in ("ld", "st"):  # of a parameter
        return _NOTHING.union(*read) if read else _NUMBER
    if name in ("mov", "cvta", "cvt") and len(step.writes) == 1:
        return sources[0]
    if name == "selp":
        return sources[0] | sources[1]
    if name in ("add", "or") and len(sources) == 2:
        return _sum(*sources)
    if name == "sub" and len(sources) == 2:
        return _sum(sources[0], _scrambled(sources[1]))
    if name == "mad" and len(sources) == 3:
        return _sum(_scrambled(sources[0] | sources[1]), sources[2])
    if name == "and" and isinstance(mask := operands[-1], int):
        return sources[0] if mask < 0 else _NUMBER if mask < 4096 else _scrambled(sources[0])
    if name in ("neg", "not", "xor", "mul", "shl"):
        return _scrambled(_NOTHING.union(*sources))
    return _NUMBER


def _reowned(origins: Origins, owner: int) -> Origins:
    plain = (each.variable if isinstance(each, Reused) else each for each in origins)
    return frozenset(Reused(each, owner) if isinstance(each, Variable) else each for each in plain)


def _sum(left: Origins, right: Origins) -> Origins:
    return frozenset(
        a if b == NUMBER else b if a == NUMBER else UNKNOWN for a in left for b in right
    )


def _scrambled(origins: Origins) -> Origins:
    return frozenset(NUMBER if origin == NUMBER else UNKNOWN for origin in origins)
