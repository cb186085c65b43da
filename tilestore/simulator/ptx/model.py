"""Instructions and their operands, after names are resolved."""

from dataclasses import dataclass, field

import numpy as np

from tilestore.simulator.errors import SourceLine

TYPES: dict[str, np.dtype] = {
    **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **dict.fromkeys(("f16", "bf16"), np.dtype("u2")),
    **dict.fromkeys(("f16x2", "bf16x2"), np.dtype("u4")),
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    "pred": np.dtype(bool),
}

# Where each state space lies among generic addresses: above anything that the host hands out.
WINDOW_BITS = 56
WINDOWS = {"global": 0, "const": 0, "shared": 1 << WINDOW_BITS, "local": 2 << WINDOW_BITS}


@dataclass(eq=False)
class Variable:
    """A declared piece of memory. `address` is within its own state space."""

    name: str
    space: str
    dtype: np.dtype
    size: int
    alignment: int
    dynamic: bool = False
    initializer: str = ""
    address: int = 0
    packed_at: int = 0  # where it would lie on a GPU, which leaves no gaps


@dataclass(frozen=True, slots=True)
class Register:
    """A register; `dtype` is bool or the unsigned type of its width."""

    key: int
    dtype: np.dtype


CARRY = Register(0, np.dtype(bool))  # the flag behind add.cc and addc
DEPTH = Register(1, np.dtype("u8"))  # how many recursive calls a thread is inside


@dataclass(frozen=True, slots=True)
class Special:
    """A read-only register such as %tid.x."""

    name: str


@dataclass(frozen=True, slots=True)
class Negated:
    """A predicate written with a leading `!`."""

    predicate: Register


@dataclass(frozen=True, slots=True)
class Parameter:
    """A kernel or call parameter, kept in 64-bit registers."""

    variable: Variable
    words: tuple[Register, ...]


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`, or `variable + offset` as a value."""

    base: Operand
    offset: int


@dataclass(eq=False)
class Label:
    """A branch target: the index of the instruction that follows it."""

    position: int = -1


# A tuple is a vector or `a|b`; None is the sink `_`; floats given as bits are NumPy scalars.
Operand = (
    Register
    | Special
    | Negated
    | Parameter
    | Variable
    | Address
    | Label
    | tuple
    | int
    | float
    | np.floating
    | None
)


@dataclass(eq=False)
class Instruction:
    """One instruction. Only branches keep a `guard`; others are wrapped in a branch."""

    opcode: str
    operands: tuple[Operand, ...]
    line: SourceLine
    ptx_line: int
    guard: Register | Negated | None = None
    name: str = field(init=False)
    modifiers: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.name, *self.modifiers = self.opcode.split(".")
