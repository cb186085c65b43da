"""State that all staged calls in one kernel or device function have in common."""

import zlib
from collections.abc import Callable

from tilestore.compiler.emitter import builder


def per_function[State](create: Callable[[], State]) -> State:
    """The result of `create`, which runs once for each function and emits at its entry."""
    states = vars(builder().function).setdefault("tilestore_states", {})
    if create not in states:
        with builder().goto_entry_block():
            states[create] = create()
        # A bool argument makes the entry end in a branch, and an alloca leaves the builder past it.
        entry = builder().function.entry_basic_block
        entry.instructions.sort(key=lambda instruction: instruction is entry.terminator)
    return states[create]


def function_id() -> int:
    """A nonzero 32-bit number that tells this function from the others in its kernel."""
    return zlib.crc32(builder().function.name.encode()) | 1
