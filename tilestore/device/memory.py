"""Loads and stores of a run, plain or with an ordering."""

from collections.abc import Callable, Sequence

import numpy as np

from tilestore.compiler.control import branch
from tilestore.compiler.inline_ptx import ptx
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.values import Value
from tilestore.device.runs import Run
from tilestore.device.words import WORD, regroup, unsigned
from tilestore_reference.atomic_rules import LOAD_ORDERS, SCOPES, STORE_ORDERS, check_choice

_PTX_SCOPES = {"block": "cta", "device": "gpu", "system": "sys"}


def load(run: Run, order: str = "weak", scope: str = "device") -> list[Value]:
    """The lanes of a run, zero where they are not live."""
    check_choice("order", order, LOAD_ORDERS)
    check_choice("scope", scope, SCOPES)

    def access(pointer: Pointer, width: int, _: list[Value]) -> list[Value]:
        unit, count = _units(run.dtype, width)
        if order == "weak":
            return regroup(pointer.load(unit, count), WORD)
        register = unit if unit.itemsize >= 4 else WORD
        suffix = _type_suffix(unit, count)

        def ordered(space: str) -> list[Value]:
            opcode = f"ld{qualifiers(order, scope, space)}{suffix}"
            return ptx(opcode, [register] * count, pointer.in_space(space))

        return regroup(by_space(pointer, ordered), WORD)

    return run.transfer(access, receive=True)


def prefetch(pointer: Pointer) -> None:
    """Start bringing a place in global memory into the L2 cache, and go on."""
    ptx("prefetch.global.L2", None, pointer.in_space("global"))


def store(run: Run, lanes: Sequence[Value], order: str = "weak", scope: str = "device") -> None:
    """Write the live lanes of a run."""
    check_choice("order", order, STORE_ORDERS)
    check_choice("scope", scope, SCOPES)

    def access(pointer: Pointer, width: int, words: list[Value]) -> list[Value]:
        unit, count = _units(run.dtype, width)
        if order == "weak":
            pointer.store(regroup(words, unit)[:count])
            return []
        registers = regroup(words, unit if unit.itemsize >= 4 else WORD)[:count]
        suffix = _type_suffix(unit, count)

        def ordered(space: str) -> None:
            ptx(
                f"st{qualifiers(order, scope, space)}{suffix}",
                None,
                pointer.in_space(space),
                registers,
            )

        by_space(pointer, ordered)
        return []

    run.transfer(access, lanes, receive=False)


def by_space[Result](pointer: Pointer, emit: Callable[[str], Result]) -> Result:
    """Emit inline PTX for the memory that `pointer` is in. NVVM cannot specialise it for us."""
    return branch(
        pointer.is_in("global"),
        lambda: emit("global"),
        lambda: branch(pointer.is_in("shared"), lambda: emit("shared"), lambda: emit("generic")),
    )


def qualifiers(order: str, scope: str, space: str) -> str:
    """The PTX modifiers for an ordering, a scope and a state space."""
    return f".{order}.{_PTX_SCOPES[scope]}{'' if space == 'generic' else f'.{space}'}"


def vector_suffix(count: int) -> str:
    """PTX's ".v2" or ".v4", or nothing for a scalar."""
    return f".v{count}" if count > 1 else ""


def _units(dtype: np.dtype, width: int) -> tuple[np.dtype, int]:
    """An access as a vector of words, or of 64-bit elements so that none is torn."""
    size = min(width, max(4, dtype.itemsize))
    return unsigned(size), width // size


def _type_suffix(unit: np.dtype, count: int) -> str:
    return f"{vector_suffix(count)}.u{8 * unit.itemsize}"
