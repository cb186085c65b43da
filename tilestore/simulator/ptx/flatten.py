"""Resolve names, inline calls and turn guards into branches, leaving one list of instructions."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from tilestore.simulator.errors import InvalidPTX, SourceLine
from tilestore.simulator.ptx.library import library
from tilestore.simulator.ptx.lines import users_line
from tilestore.simulator.ptx.model import (
    CARRY,
    DEPTH,
    Address,
    Instruction,
    Label,
    Negated,
    Operand,
    Parameter,
    Register,
    Special,
    Variable,
)
from tilestore.simulator.ptx.parser import NAME, Function, Module, Scope, Statement
from tilestore.simulator.ptx.recursion import MAX_DEPTH, Emit, Recursion, is_recursive

MAX_INSTRUCTIONS = 1_000_000
MAX_PARAMETER_BYTES = 32_764

_INSTRUCTION = re.compile(rf"(?:@\s*(!?{NAME})\s+)?([a-z][\w.:]*)(.*)", re.S)
_OPERAND = re.compile(
    r"\s*(\{[^{}]*\}(?:\s*\|[^,]*)?|\[[^\[\]]*\]|\([^()]*\)|[^,{}\[\]()]+)\s*(,|$)"
)
_SUM = re.compile(rf"({NAME})\s*(?:\+\s*(-?\w+)|(-\s*\w+))")
_SPECIAL = re.compile(r"%[a-z_]{3,}(\d+)?(\.[xyz])?")


@dataclass
class Kernel:
    """An entry point with every call inlined."""

    name: str
    directives: dict[str, tuple[int, ...]]
    parameters: list[Parameter] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    registers: list[Register] = field(default_factory=lambda: [CARRY, DEPTH])
    variables: list[Variable] = field(default_factory=list)


@dataclass
class _Call:
    """One inlined copy of a function, which has its own registers and labels."""

    function: Function
    caller: _Call | None = None
    frames: tuple[SourceLine, ...] = ()
    end: Label = field(default_factory=Label)
    names: dict[tuple[Scope, str], Operand] = field(default_factory=dict)
    arguments: dict[Variable, Operand] = field(default_factory=dict)
    recursion: Recursion | None = None

    def within(self, function: Function) -> _Call | None:
        """This call or the caller of it that runs `function`."""
        return self if self.function is function else self.caller and self.caller.within(function)


def flatten(module: Module, entry: str | None) -> Kernel:
    """The kernel named `entry`, or the module's only kernel."""
    entries = [name for name, function in module.functions.items() if function.is_entry]
    if entry not in entries and (entry is not None or len(entries) != 1):
        raise InvalidPTX(f"entry is {entry!r}, but the PTX defines the kernels {entries}; name one")
    function = module.functions[entry or entries[0]]
    flattener = _Flattener(module, Kernel(function.name, function.directives))
    flattener.kernel.parameters = [flattener.parameter(each) for each in function.parameters]
    arguments = dict(zip(function.parameters, flattener.kernel.parameters, strict=True))
    flattener.inline(_Call(function, arguments=dict(arguments)))
    return flattener.kernel


def number(text: str) -> int | float | np.floating:
    """The value of a PTX literal."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}", text):
        return np.uint32(int(text[2:], 16)).view(np.float32)
    if re.fullmatch(r"0[dD][0-9a-fA-F]{16}", text):
        return np.uint64(int(text[2:], 16)).view(np.float64)
    if re.fullmatch(r"-?\d+(\.\d*([eE][-+]?\d+)?|[eE][-+]?\d+)", text):
        return float(text)
    try:
        value = int(text.removesuffix("U"), 8 if re.match(r"-?0\d", text) else 0)
    except ValueError:
        raise ValueError(f"{text!r} is neither a number nor a declared name") from None
    if not -(1 << 63) <= value < 1 << 64:
        raise ValueError(f"{text} does not fit in 64 bits")
    return value


class _Flattener:
    def __init__(self, module: Module, kernel: Kernel) -> None:
        self.module = module
        self.kernel = kernel
        self.library = library()

    def inline(self, call: _Call) -> None:
        instructions = self.kernel.instructions
        for statement in call.function.body:
            try:
                if statement.is_label:
                    label = self._name(statement.text, statement.scope, call)
                    if not isinstance(label, Label):
                        raise ValueError("this label has the name of a register or variable")
                    label.position = len(instructions)
                else:
                    self._instruction(statement, call)
            except InvalidPTX:
                raise
            except ValueError as error:
                text = " ".join(statement.text.split())[:80]
                raise InvalidPTX(f"PTX line {statement.ptx_line}: {error}, in {text!r}") from None
        call.end.position = len(instructions)

    def parameter(self, variable: Variable) -> Parameter:
        if variable.size > MAX_PARAMETER_BYTES:
            raise InvalidPTX(f"{variable.name} is over the limit of {MAX_PARAMETER_BYTES} bytes")
        words = [self._register(np.dtype("u8")) for _ in range(0, variable.size, 8)]
        return Parameter(variable, tuple(words))

    def _instruction(self, statement: Statement, call: _Call) -> None:
        match = _INSTRUCTION.fullmatch(statement.text)
        if match is None:
            raise ValueError("cannot read this instruction")
        instructions = self.kernel.instructions
        if len(instructions) > MAX_INSTRUCTIONS:
            raise ValueError(f"the kernel has over {MAX_INSTRUCTIONS} instructions once inlined")
        opcode, texts = match[2], _split(match[3])
        name = opcode.partition(".")[0]
        files = self.module.files
        frames = tuple(SourceLine(files.get(f, "<ptx>"), n) for f, n in statement.frames)
        frames += call.frames
        line = users_line(frames) if frames else SourceLine("<ptx>", statement.ptx_line)

        def resolve(text: str) -> Operand:
            return self._operand(text.strip(), statement.scope, call)

        def emit(opcode: str, *operands: Operand, guard: Operand = None) -> Instruction:
            if not isinstance(guard, Register | Negated | None):
                raise ValueError("a guard must be a predicate register")
            instructions.append(Instruction(opcode, operands, line, statement.ptx_line, guard))
            return instructions[-1]

        if name == "bra":
            emit(opcode, *map(resolve, texts), guard=resolve(match[1]) if match[1] else None)
            return
        skip = Label()
        if guard := match[1]:
            emit("bra", skip, guard=resolve(guard[1:] if guard[0] == "!" else f"!{guard}"))
        if name == "ret" and call.caller:
            emit("bra", call.end)
        elif name == "call":
            results = resolve(texts.pop(0)) if texts and texts[0].startswith("(") else ()
            callee, *rest = texts or [""]
            arguments = resolve(rest[0]) if rest else ()
            if not isinstance(results, tuple) or not isinstance(arguments, tuple) or not callee:
                raise ValueError("a call is written 'call (results), function, (arguments)'")
            if function := self.module.functions.get(callee) or self.library.functions.get(callee):
                self._call(_Call(function, call, frames), results, arguments, emit)
            else:
                emit(f"call.{callee}", results, arguments)
        else:
            self._ordinary(opcode, [*map(resolve, texts)], emit)
        skip.position = len(instructions)

    def _ordinary(self, opcode: str, operands: list[Operand], emit: Emit) -> None:
        """A parameter whose address is taken is copied to local memory, and read from there."""
        source = operands[-1] if operands else None
        if isinstance(source, Parameter) and opcode.startswith(("mov.", "cvta.")):
            size = 8 * len(source.words)
            copy = replace(source.variable, space="local", size=size, alignment=16)
            self.kernel.variables.append(copy)
            for index, word in enumerate(source.words):
                emit("st.local.b64", Address(copy, 8 * index), word)
            operands[-1] = copy
        by_address = isinstance(source, Address) and isinstance(source.base, Register)
        if opcode.startswith("cvta.") or (by_address and opcode.startswith("ld.")):
            opcode = re.sub(r"\.param(::\w+)?", ".local", opcode)
        emit(opcode, *operands)

    def _call(self, call: _Call, results: tuple, arguments: tuple, emit: Emit) -> None:
        function, registers = call.function, self.kernel.registers
        formal, actual = function.results + function.parameters, results + arguments
        fits = len(formal) == len(actual) and all(isinstance(each, Parameter) for each in actual)
        if function.is_entry or not fits:
            raise ValueError(f"the call does not match the parameters of {function.name}")
        call.arguments = dict(zip(formal, actual, strict=True))
        outer = call.caller and call.caller.within(function)
        if outer and outer.recursion:
            outer.recursion.call(emit, self._here, results, arguments)
        elif is_recursive(function, self.module):
            first = len(registers)
            recursion = Recursion([*results], [*arguments], self._register(np.dtype("u8")))
            emit("mov.b64", recursion.return_to, 0)
            call.recursion, recursion.start = recursion, self._here()
            self._stack_local_variables(call, emit)
            self.inline(call)
            recursion.finish(emit, registers[first:], self._register(np.dtype(bool)))
        else:
            self.inline(call)

    def _stack_local_variables(self, call: _Call, emit: Emit) -> None:
        for scope in dict.fromkeys(statement.scope for statement in call.function.body):
            for name, variable in scope.variables.items():
                if variable.space == "local":
                    size = variable.size + -variable.size % variable.alignment
                    stack = self._variable(replace(variable, size=size * (MAX_DEPTH + 1)), call)
                    call.names[scope, name] = self._register(np.dtype("u8"))
                    emit("mad.lo.u64", call.names[scope, name], DEPTH, size, stack)

    def _here(self) -> Label:
        return Label(len(self.kernel.instructions))

    def _operand(self, text: str, scope: Scope, call: _Call) -> Operand:
        if (scope, text) in call.names:
            return call.names[scope, text]
        if not text:
            raise ValueError("an operand is missing")
        if "|" in text:
            return tuple(self._operand(part.strip(), scope, call) for part in text.split("|"))
        if text[0] in "{(":
            return tuple(self._operand(part, scope, call) for part in _split(text[1:-1]))
        if text[0] == "[":
            inner = self._operand(text[1:-1].strip(), scope, call)
            return inner if isinstance(inner, Address) else Address(inner, 0)
        if text[0] == "!":
            predicate = self._name(text[1:].strip(), scope, call)
            if not isinstance(predicate, Register):
                raise ValueError("only a predicate register can be negated")
            return Negated(predicate)
        if match := _SUM.fullmatch(text):
            offset = number((match[2] or match[3]).replace(" ", ""))
            if not isinstance(offset, int) or abs(offset) >> 62:
                raise ValueError("an offset must be a small integer")
            return Address(self._name(match[1], scope, call), offset)
        if text == "_":
            return None
        return number(text) if text[0] in "-0123456789" else self._name(text, scope, call)

    def _name(self, name: str, scope: Scope, call: _Call) -> Operand:
        prefix = name.rstrip("0123456789")
        home: Scope | None = scope
        while home is not None and (home, name) not in call.names:
            count, dtype = home.numbered.get(prefix, (0, None))
            if name in home.registers:
                call.names[home, name] = self._register(home.registers[name])
            elif dtype is not None and int(name[len(prefix) :] or count) < count:
                call.names[home, name] = self._register(dtype)
            elif name in home.labels:
                call.names[home, name] = Label()
            elif name in home.variables:
                call.names[home, name] = self._variable(home.variables[name], call)
            else:
                home = home.parent
        if home is not None:
            return call.names[home, name]
        if name == "WARP_SZ":
            return 32
        if _SPECIAL.fullmatch(name):
            return Special(name)
        raise ValueError(f"{name[:60]!r} is not declared")

    def _variable(self, variable: Variable, call: _Call) -> Operand:
        if variable in call.arguments:
            return call.arguments[variable]
        if variable.space == "param":
            return self.parameter(variable)
        if variable not in self.kernel.variables:
            self.kernel.variables.append(variable)
            for name in re.findall(NAME, variable.initializer):
                if name in self.module.scope.variables:
                    self._variable(self.module.scope.variables[name], call)
        return variable

    def _register(self, dtype: np.dtype) -> Register:
        self.kernel.registers.append(Register(len(self.kernel.registers), dtype))
        return self.kernel.registers[-1]


def _split(text: str) -> list[str]:
    """The operands in `text`, split at commas outside brackets."""
    text, parts, position = text.strip(), [], 0
    while position < len(text):
        match = _OPERAND.match(text, position)
        if match is None or (match[2] and match.end() == len(text)):
            raise ValueError("cannot read the operands")
        parts.append(match[1].strip())
        position = match.end()
    return parts
