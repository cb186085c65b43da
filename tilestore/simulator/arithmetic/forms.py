"""The table of instruction forms. An opcode that no form spells out is not implemented."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

Lanes = Any
"""One value per thread: an array, or a NumPy scalar that all threads share."""

DTYPES: dict[str, np.dtype] = {
    name: np.dtype(dtype)
    for dtype, names in {
        "bool": "pred",
        "int8": "s8",
        "int16": "s16",
        "int32": "s32",
        "int64": "s64",
        "uint8": "b8 u8",
        "uint16": "b16 u16 f16 bf16 e4m3x2 e5m2x2",
        "uint32": "b32 u32 tf32 f16x2 bf16x2 s16x2 u16x2",
        "uint64": "b64 u64",
        "float32": "f32",
        "float64": "f64",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Operation:
    """A pure function of one array per source. Its result may be one of those very arrays.

    The carry flag is not an operand in PTX. Where an instruction reads or writes it, it is the
    last of `sources` or of `results`.
    """

    sources: tuple[np.dtype, ...]
    results: tuple[np.dtype, ...]
    apply: Callable[..., Any]
    reads_carry: bool = False
    writes_carry: bool = False


@dataclass(frozen=True)
class Opcode:
    """An opcode taken apart. As in ptxas, the order of types matters and that of flags does not."""

    name: str
    flags: tuple[str, ...]
    types: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Opcode:
        name, *words = text.split(".")
        flags = tuple(sorted(word for word in words if word not in DTYPES))
        return cls(name, flags, tuple(word for word in words if word in DTYPES))

    @property
    def type(self) -> str:
        return self.types[-1]

    def __contains__(self, flag: str) -> bool:
        return flag in self.flags

    def choice(self, choices: str, default: str = "") -> str:
        """Which of the flags "a|b|c" the opcode carries."""
        return next((flag for flag in choices.split("|") if flag in self.flags), default)


type Builder = Callable[[Opcode], Operation]
_FORMS: dict[str, list[tuple[list[str], Builder]]] = defaultdict(list)


def instruction(*forms: str) -> Callable[[Builder], Builder]:
    """Register a builder for forms such as "add|sub {rn|rz} {ftz} f32". Braces are optional."""

    def register(build: Builder) -> Builder:
        for form in forms:
            names, *slots = form.split()
            for name in names.split("|"):
                _FORMS[name].append((slots, build))
        return build

    return register


def operation(sources: str, results: str, apply: Callable[..., Any], **carry: bool) -> Operation:
    """An Operation whose operand types are given by their PTX names."""
    source_types = tuple(DTYPES[name] for name in sources.split())
    return Operation(source_types, tuple(DTYPES[name] for name in results.split()), apply, **carry)


def uniform(type_name: str, arity: int, apply: Callable[..., Any]) -> Operation:
    """An Operation whose sources and result share one type."""
    return operation(f"{type_name} " * arity, type_name, apply)


def lookup(opcode: str) -> Operation | None:
    """The operation for an opcode with all its modifiers, or None if it is not implemented."""
    parsed = Opcode.parse(opcode)
    build = _builders(parsed.name).get(parsed) if parsed.name in _FORMS else None
    return build(parsed) if build else None


def opcodes() -> list[str]:
    """Every opcode that `lookup` implements."""
    return sorted({text for name in _FORMS for text, _ in _spellings(name)})


@cache
def _builders(name: str) -> dict[Opcode, Builder]:
    return {Opcode.parse(text): build for text, build in _spellings(name)}


def _spellings(name: str) -> Iterator[tuple[str, Builder]]:
    for slots, build in _FORMS[name]:
        choices = [slot.replace("{", "|").rstrip("}").split("|") for slot in slots]
        for words in product(*choices):
            yield ".".join(filter(None, (name, *words))), build
