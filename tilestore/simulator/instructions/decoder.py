"""What a family of instructions needs to turn one instruction into a step.

To add a family, write a function from `Decoder` to `Step` and list it in `FAMILIES`:

    def decode_swap(decoder):
        target, source = decoder.operands(2)
        read, write = decoder.source(source, U32), decoder.target(target, U32)

        def run(group):
            lanes = spread(read(group), group.size).reshape(-1, 32)
            write(group, lanes[:, ::-1].ravel())

        return decoder.step(run, meeting=WHOLE_WARP)

Raise `ValueError` for a malformed instruction and `NotImplementedError` for an unknown form.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestore.simulator import marks
from tilestore.simulator.geometry import SPECIAL_REGISTERS
from tilestore.simulator.memory.sites import Site
from tilestore.simulator.ptx.model import (
    TYPES,
    WINDOWS,
    Address,
    Instruction,
    Negated,
    Operand,
    Register,
    Special,
    Variable,
)
from tilestore.simulator.threads import UNMARKED, Group, Value

BOOL, U16, U32, U64, I32, I64 = map(np.dtype, ("?", "u2", "u4", "u8", "i4", "i8"))

# Who must be present before a step runs. With WHOLE_WARP its group is made of complete warps.
WHOLE_BLOCK, WHOLE_WARP, NAMED_LANES = "block", "warp", "lanes"

type Reader = Callable[[Group], Value]
type Writer = Callable[[Group, Value], None]
type Action = Callable[[Group], None]


@dataclass(eq=False, slots=True)
class Step:
    """A decoded instruction. Once any value is marked, `pass_marks` runs just before `run`."""

    instruction: Instruction
    run: Any
    pass_marks: Action
    reads: list[int]
    writes: list[int]
    sites: list[Site]
    meeting: str | None = None
    last_uses: tuple[int, ...] = ()


def registers_in(*operands: Operand) -> list[int]:
    """The keys of the registers that `operands` mention."""
    keys = []
    for operand in operands:
        if isinstance(operand, Register):
            keys.append(operand.key)
        elif isinstance(operand, Negated):
            keys.append(operand.predicate.key)
        elif isinstance(operand, Address):
            keys += registers_in(operand.base)
        elif isinstance(operand, tuple):
            keys += registers_in(*operand)
    return keys


class Decoder:
    """Makes readers and writers for the operands of one instruction, and notes what they use."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        self.modifiers = instruction.modifiers
        self.line = instruction.line
        self.reads: list[int] = []
        self.writes: list[int] = []
        self.sites: list[Site] = []

    def operands(self, *counts: int) -> tuple[Any, ...]:
        """The operands, which must number one of `counts`."""
        operands = self.instruction.operands
        if len(operands) not in counts:
            raise ValueError(f"expected {counts[0]} operands, not {len(operands)}")
        return operands

    def choice(self, options: Iterable[str], default: Any = None) -> Any:
        """The first modifier that is among `options`."""
        return next((word for word in self.modifiers if word in options), default)

    def allow(self, *known: str) -> None:
        """Refuse to guess at any modifier outside `known`."""
        if set(self.modifiers).difference(known):
            raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        """The type that the instruction names."""
        if (name := self.choice(TYPES)) is None:
            raise NotImplementedError
        return TYPES[name]

    def source(self, operand: Operand, dtype: np.dtype) -> Reader:
        """Reads `operand` as `dtype`, dropping the high bits of a wider register."""
        if isinstance(operand, Negated):
            read = self.source(operand.predicate, dtype)
            return lambda group: ~read(group)
        if isinstance(operand, Special):
            return _special(operand.name, dtype)
        if not isinstance(operand, Register):
            constant = _constant(operand, dtype)
            return lambda group: constant
        _check_fit(operand, dtype)
        key = operand.key
        self.reads.append(key)
        if operand.dtype.itemsize > dtype.itemsize:
            wide, narrow = operand.dtype, np.dtype(f"u{dtype.itemsize}")
            return lambda group: group[key].view(wide).astype(narrow).view(dtype)

        def read_register(group: Group) -> Value:
            value = group[key]
            return value if value.dtype is dtype else value.view(dtype)

        return read_register

    def target(self, operand: Operand, dtype: np.dtype) -> Writer:
        """Writes values of `dtype` to `operand`, extending them to fill a wider register."""
        if operand is None:
            return lambda group, value: None
        if not isinstance(operand, Register):
            raise ValueError("a destination must be a register")
        _check_fit(operand, dtype)
        key, wide = operand.key, operand.dtype
        self.writes.append(key)
        if wide.itemsize > dtype.itemsize:
            narrow = dtype if dtype.kind == "i" else np.dtype(f"u{dtype.itemsize}")
            return lambda group, value: group.__setitem__(key, value.view(narrow).astype(wide))
        return lambda group, value: group.__setitem__(key, value)

    def vector(self, operand: Operand, count: int) -> tuple[Any, ...]:
        """The `count` elements of `{a, b, ...}`; a lone operand is a vector of one."""
        elements = operand if isinstance(operand, tuple) else (operand,)
        if len(elements) != count:
            raise ValueError(f"expected a vector of {count} elements, not {len(elements)}")
        return elements

    def address(self, operand: Operand, site: Site) -> Reader:
        """Reads `[base + offset]` as an int64 in the state space of `site`, and lists the site."""
        if not isinstance(operand, Address):
            raise ValueError("an address must be in brackets")
        base, offset = operand.base, np.int64(operand.offset)
        site.base = base
        self.sites.append(site)
        if isinstance(base, Variable) and site.space is None:
            offset += WINDOWS[base.space]
        if isinstance(base, Register) and base.dtype == U32:
            read, wrapped = self.source(base, U32), offset.astype(U32)
            return lambda group: (read(group) + wrapped).astype(I64)
        read = self.source(base, I64)
        return (lambda group: read(group) + offset) if offset else read

    def step(
        self,
        run: Any,
        *,
        meeting: str | None = None,
        pass_marks: Action | None = None,
        depends_on: Iterable[Operand] = (),
    ) -> Step:
        """The finished step.

        By default each result takes the marks of all sources in its thread. A mark on an address,
        or on an operand in `depends_on`, is raised.
        """
        reads, writes, line = self.reads, self.writes, self.line
        critical = registers_in(*depends_on, *(site.base for site in self.sites))

        def pass_all(group: Group) -> None:
            if critical:
                marks.require_unmarked(group, marks.combined(group, critical), line)
            mark = UNMARKED if self.sites else marks.combined(group, reads)
            for key in writes:
                group[~key] = mark

        return Step(
            self.instruction, run, pass_marks or pass_all, reads, writes, self.sites, meeting
        )


def _check_fit(register: Register, dtype: np.dtype) -> None:
    if (register.dtype == BOOL) != (dtype == BOOL) or register.dtype.itemsize < dtype.itemsize:
        raise ValueError(f"a register declared as {register.dtype} cannot hold a {dtype}")


def _constant(operand: Operand, dtype: np.dtype) -> Value:
    if isinstance(operand, Address) and isinstance(operand.base, Variable):
        operand = operand.base.address + operand.offset
    elif isinstance(operand, Variable):
        operand = operand.address
    if not isinstance(operand, int | float | np.floating):
        raise NotImplementedError
    if dtype.kind in "fb":
        return dtype.type(operand)
    if isinstance(operand, int):
        return np.uint64(operand % (1 << 64)).astype(dtype)
    if isinstance(operand, np.floating) and operand.itemsize == dtype.itemsize:
        return operand.view(dtype)
    raise ValueError(f"{operand} is not an integer")


def _special(name: str, dtype: np.dtype) -> Reader:
    if name in ("%clock", "%clock64", "%globaltimer"):

        def read_clock(group: Group) -> Value:
            group.batch.launch.changes += 1  # A loop that watches the clock is not stuck.
            return np.uint64(group.steps).astype(dtype)

        return read_clock
    if name not in SPECIAL_REGISTERS:
        raise NotImplementedError(name)
    return lambda group: group[name].astype(dtype, copy=False)
