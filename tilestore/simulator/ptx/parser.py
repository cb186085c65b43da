"""Split PTX text into functions, scopes, declarations and statements."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from tilestore.simulator.errors import InvalidPTX
from tilestore.simulator.ptx.model import TYPES, Variable

NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'("[^"\n]*")|//[ \t]*(tilestore\.\w[^\n;]*)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_ITEM = re.compile(
    rf"""\s*(?:
        (?P<directive>\.(?:loc|file|version|target|address_size)\b[^\n]*)
      | (?P<section>\.section\b[^{{}}]*\{{[^}}]*\}})
      | (?P<function>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b[^{{;]*[{{;])
      | (?P<brace>[{{}}])
      | (?P<label>{NAME})\s*:(?!:)
      | (?P<statement>[^;]*);
    )""",
    re.X,
)
_FUNCTION = re.compile(
    rf"\.(entry|func)\s*(?:\(([^()]*)\))?\s*({NAME})\s*(?:\(([^()]*)\))?([^()]*)([{{;])"
)
_DECLARATION = re.compile(r"((?:\.\w+(?:\s+\d+)?\s*)+)([^=]+)(?:=(.*))?", re.S)
_DECLARATOR = re.compile(rf"\s*({NAME})\s*(?:<(\d+)>|((?:\[\d*\]\s*)*))\s*")
_LOCATION = re.compile(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_SPACES = ("reg", "param", "shared", "local", "const", "global")

type Frames = tuple[tuple[int, int], ...]  # (file number, line), innermost call first


@dataclass(eq=False)
class Scope:
    """The names declared between one pair of braces."""

    parent: Scope | None = None
    registers: dict[str, np.dtype] = field(default_factory=dict)
    numbered: dict[str, tuple[int, np.dtype]] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Statement:
    """An instruction's text, or a label's name."""

    text: str
    is_label: bool
    scope: Scope
    ptx_line: int
    frames: Frames


@dataclass(eq=False)
class Function:
    """A kernel or device function. `directives` holds those such as `.maxntid`."""

    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, tuple[int, ...]]
    body: list[Statement] = field(default_factory=list)


@dataclass
class Module:
    """Everything that one PTX text defines."""

    scope: Scope = field(default_factory=Scope)
    functions: dict[str, Function] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)


def parse(text: str) -> Module:
    """Parse PTX text, or raise `InvalidPTX` naming the line."""
    text = _COMMENT.sub(_without_comment, text).rstrip("\0 \t\r\n")
    parser = _Parser()
    position, line = 0, 1
    while position < len(text):
        match = _ITEM.match(text, position)
        if match is None or match.lastgroup is None:
            rest = text[position:].lstrip()
            line = text.count("\n", 0, len(text) - len(rest)) + 1
            raise InvalidPTX(f"PTX line {line}: no ';' ends {rest[:60]!r}")
        kind = match.lastgroup
        line += text.count("\n", position, match.start(kind))
        try:
            getattr(parser, kind)(match[kind], line)
        except ValueError as error:
            raise InvalidPTX(f"PTX line {line}: {error}, in {match[kind][:80]!r}") from None
        position = match.end()
        line += text.count("\n", match.start(kind), position)
    if parser.current is not None:
        raise InvalidPTX(f"PTX line {line}: the text ends inside {parser.current.name}")
    return parser.module


def _without_comment(match: re.Match[str]) -> str:
    """Keep strings and line numbers; a `// tilestore.x` marker becomes an instruction."""
    return match[1] or (f"{match[2]};" if match[2] else " " + "\n" * match[0].count("\n"))


class _Parser:
    """One method for each kind of item."""

    def __init__(self) -> None:
        self.module = Module()
        self.scope = self.module.scope
        self.current: Function | None = None
        self.frames: Frames = ()
        self.frames_at: dict[tuple[str, ...], Frames] = {}

    def directive(self, text: str, line: int) -> None:
        if match := _LOCATION.match(text):
            callers = self.frames_at.get(match.groups()[3:], ())
            if match[4] and not callers:
                callers = ((int(match[4]), int(match[5])),)
            frames = ((int(match[1]), int(match[2])), *callers[:64])
            self.frames_at[match.groups()[:3]] = frames
            if int(match[2]) or callers:  # Line 0 is code that the optimiser merged.
                self.frames = frames
        elif match := re.match(r'\.file\s+(\d+)\s+"([^"]*)"', text):
            self.module.files[int(match[1])] = match[2].replace("\\\\", "\\")
        elif not re.fullmatch(
            r"\.(version\s+\d+\.\d+|target\s[\w, \t]+|address_size\s+64)\s*", text
        ):
            raise ValueError("cannot read this directive")

    def section(self, text: str, line: int) -> None:
        """Sections hold only debugging tables."""

    def function(self, text: str, line: int) -> None:
        match = _FUNCTION.search(text)
        if match is None or self.current is not None:
            raise ValueError("cannot start a function here")
        kind, results, name, parameters, directives, end = match.groups("")
        if end == ";":
            return
        self.scope = Scope(self.scope)
        self.frames = ()
        self.current = self.module.functions[name] = Function(
            name,
            kind == "entry",
            self._parameters(results),
            self._parameters(parameters),
            {
                key: tuple(map(int, re.findall(r"\d+", numbers)))
                for key, numbers in re.findall(r"\.(\w+)([\d,\s]*)", directives)
            },
        )

    def brace(self, text: str, line: int) -> None:
        if self.current is None or self.scope.parent is None:
            raise ValueError("this brace is outside any function")
        self.scope = Scope(self.scope) if text == "{" else self.scope.parent
        if self.scope is self.module.scope:
            self.current = None

    def label(self, text: str, line: int) -> None:
        if text in self.scope.labels:
            raise ValueError("this label is defined twice")
        self.scope.labels.add(text)
        self._append(text, True, line)

    def statement(self, text: str, line: int) -> None:
        if not text or text.startswith((".pragma", ".callprototype", ".branchtargets")):
            return
        if text.startswith("."):
            self._declare(text)
        else:
            self._append(text, False, line)

    def _append(self, text: str, is_label: bool, line: int) -> None:
        if self.current is None:
            raise ValueError("this is outside any function")
        self.current.body.append(Statement(text, is_label, self.scope, line, self.frames))

    def _parameters(self, text: str) -> list[Variable]:
        parts = [part.strip() for part in text.split(",")] if text.strip() else []
        if not all(part.startswith(".param") for part in parts):
            raise ValueError("every parameter must be declared with .param")
        return [variable for part in parts for variable in self._declare(part)]

    def _declare(self, text: str) -> list[Variable]:
        match = _DECLARATION.fullmatch(text)
        words = dict(re.findall(r"\.(\w+)(?:\s+(\d+))?", match[1])) if match else {}
        space = next((word for word in words if word in _SPACES), None)
        dtype = next((TYPES[word] for word in words if word in TYPES), None)
        if match is None or space is None or dtype is None or {"v2", "v4"} & set(words):
            raise ValueError("a declaration needs a state space, a scalar type and a name")
        variables = []
        for declarator in match[2].split(","):
            parts = _DECLARATOR.fullmatch(declarator)
            if parts is None:
                raise ValueError("cannot read the declared name")
            name, count, extents = parts.groups("")
            if space == "reg":
                bits = dtype if dtype.kind == "b" else np.dtype(f"u{dtype.itemsize}")
                if count:
                    self.scope.numbered[name] = (int(count), bits)
                else:
                    self.scope.registers[name] = bits
                continue
            initializer = (match[3] or "").strip()
            unsized = initializer.count(",") + 1 if initializer else 0
            length = math.prod(int(n or unsized) for n in re.findall(r"\[(\d*)\]", extents))
            alignment = int(words.get("align") or dtype.itemsize)
            if alignment.bit_count() != 1 or alignment > 1 << 16:
                raise ValueError("an alignment must be a power of two, up to 65536")
            dynamic = space == "shared" and "extern" in words
            variable = Variable(
                name, space, dtype, length * dtype.itemsize, alignment, dynamic, initializer
            )
            self.scope.variables[name] = variable
            variables.append(variable)
        return variables
