"""Recursion, which inlining cannot remove.

A recursive call saves the function's registers, jumps back to its start, and is returned to by
number. Each level of depth has its own copy of the local variables.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tilestore.simulator.ptx.model import DEPTH, Instruction, Label, Parameter, Register
from tilestore.simulator.ptx.parser import NAME, Function, Module

MAX_DEPTH = 256

type Emit = Callable[..., Instruction]


def is_recursive(function: Function, module: Module) -> bool:
    """Whether `function` can come to call itself."""
    reached: set[Function] = set()
    pending = [function]
    while pending:
        calls = (each.text for each in pending.pop().body if "call" in each.text)
        names = {name for text in calls for name in re.findall(NAME, text)}
        found = {module.functions[name] for name in names & module.functions.keys()} - reached
        reached |= found
        pending += found
    return function in reached


@dataclass
class Recursion:
    """The calls back into one inlined function, whose results and parameters are given."""

    results: list[Parameter]
    parameters: list[Parameter]
    return_to: Register
    start: Label = field(default_factory=Label)
    _calls: list[tuple[Instruction, Instruction, Label, list[Register]]] = field(
        default_factory=list
    )

    def call(self, emit: Emit, here: Callable[[], Label], results: tuple, arguments: tuple) -> None:
        """Emit a call. `here` labels the next instruction."""
        push = emit("frame.push")
        for target, source in zip(_words(self.parameters), _words(arguments), strict=True):
            emit("mov.b64", target, source)
        emit("mov.b64", self.return_to, len(self._calls) + 1)
        emit("bra", self.start)
        back = here()
        for target, source in zip(_words(results), _words(self.results), strict=True):
            emit("mov.b64", target, source)
        self._calls.append((push, emit("frame.pop"), back, _words(results)))

    def finish(self, emit: Emit, registers: list[Register], test: Register) -> None:
        """Emit the returns, now that all the function's `registers` are known."""
        for number, (push, pop, back, results) in enumerate(self._calls, 1):
            saved = [*registers, *_words(self.results), *_words(self.parameters)]
            push.operands = pop.operands = (DEPTH, *(each for each in saved if each not in results))
            emit("setp.eq.u64", test, self.return_to, number)
            emit("bra", back, guard=test)


def _words(parameters: list | tuple) -> list[Register]:
    return [word for parameter in parameters for word in parameter.words]
