"""Instructions that stay within one thread's registers."""

import numpy as np

from tilestore.simulator import arithmetic, marks
from tilestore.simulator.instructions.decoder import (
    BOOL,
    U64,
    Action,
    Decoder,
    Reader,
    Step,
    registers_in,
)
from tilestore.simulator.ptx.model import CARRY, WINDOW_BITS, WINDOWS, Operand
from tilestore.simulator.threads import UNMARKED, Group

_SPACES = (*WINDOWS, "shared::cta")


def decode_arithmetic(decoder: Decoder) -> Step:
    """Anything that `arithmetic.lookup` knows."""
    operation = arithmetic.lookup(decoder.instruction.opcode)
    if operation is None or not decoder.instruction.operands:
        raise NotImplementedError
    first, *rest = decoder.instruction.operands
    sources = [each for item in rest for each in (item if isinstance(item, tuple) else (item,))]
    targets = first if isinstance(first, tuple) else (first,)
    sources += [CARRY] * operation.reads_carry
    targets += (CARRY,) * operation.writes_carry
    if len(sources) != len(operation.sources):
        raise ValueError(f"expected {len(operation.sources) + 1 - operation.reads_carry} operands")
    if len(targets) != len(operation.results):
        raise NotImplementedError
    reads = list(map(decoder.source, sources, operation.sources, strict=True))
    writes = list(map(decoder.target, targets, operation.results, strict=True))
    apply, write = operation.apply, writes[0]

    def run_any(group: Group) -> None:
        results = apply(*[read(group) for read in reads])
        for write, result in zip(writes, results if several else (results,), strict=True):
            write(group, result)

    several = len(operation.results) > 1
    if several or len(reads) != 2:
        return decoder.step(run_any)
    left, right = reads
    step = decoder.step(lambda group: write(group, apply(left(group), right(group))))
    if decoder.instruction.name in ("and", "or"):
        step.pass_marks = _pass_unless_decided(decoder, sources, reads)
    return step


def _pass_unless_decided(decoder: Decoder, sources: list[Operand], reads: list[Reader]) -> Action:
    """`false and x` and `true or x` do not depend on x: that is how `a and b` is compiled."""
    left, right = map(registers_in, sources)
    is_and = decoder.instruction.name == "and"

    def pass_marks(group: Group) -> None:
        found = marks.combined(group, left), marks.combined(group, right)
        mark = UNMARKED
        if found[0] is not UNMARKED or found[1] is not UNMARKED:
            mark = np.maximum(*found)
            for read, own in zip(reads, found, strict=True):
                decides = (read(group) if is_and else ~read(group)) == 0
                mark = mark * ~(decides & (own == 0))
        for key in decoder.writes:
            group[~key] = marks.tidy(mark)

    return pass_marks


def decode_move(decoder: Decoder) -> Step:
    """mov, which also packs and unpacks `{a, b}`."""
    target, source = decoder.operands(2)
    dtype = decoder.dtype
    pieces = target if isinstance(target, tuple) else source
    if not isinstance(pieces, tuple):
        read, write = decoder.source(source, dtype), decoder.target(target, dtype)
        return decoder.step(lambda group: write(group, read(group)))
    if len(pieces) not in (1, 2, 4) or len(pieces) > dtype.itemsize:
        raise ValueError("a value packs from two or four pieces")
    whole, piece = np.dtype(f"u{dtype.itemsize}"), np.dtype(f"u{dtype.itemsize // len(pieces)}")
    shifts = range(0, 8 * whole.itemsize, 8 * piece.itemsize)
    if pieces is target:
        read, writes = decoder.source(source, whole), [decoder.target(p, piece) for p in pieces]

        def unpack(group: Group) -> None:
            value = read(group)
            for write, shift in zip(writes, shifts, strict=True):
                write(group, (value >> shift).astype(piece))

        return decoder.step(unpack)
    reads, write = [decoder.source(p, piece) for p in pieces], decoder.target(target, whole)

    def pack(group: Group) -> None:
        value = reads[0](group).astype(whole)
        for read, shift in zip(reads[1:], shifts[1:], strict=True):
            value = value | read(group).astype(whole) << shift
        write(group, value)

    return decoder.step(pack)


def decode_select(decoder: Decoder) -> Step:
    """selp, which passes on only the chosen operand's mark."""
    target, first, second, condition = decoder.operands(4)
    dtype = decoder.dtype
    write, test = decoder.target(target, dtype), decoder.source(condition, BOOL)
    if_true, if_false = decoder.source(first, dtype), decoder.source(second, dtype)
    keys = [registers_in(operand) for operand in (first, second, condition)]

    def run(group: Group) -> None:
        chosen = test(group)
        if chosen.ndim:
            write(group, np.where(chosen, if_true(group), if_false(group)))
        else:
            write(group, if_true(group) if chosen else if_false(group))

    def pass_marks(group: Group) -> None:
        a, b, mark = (marks.combined(group, each) for each in keys)
        if a is not UNMARKED or b is not UNMARKED:
            mark = marks.tidy(np.maximum(np.where(test(group), a, b), mark))
        for key in decoder.writes:
            group[~key] = mark

    return decoder.step(run, pass_marks=pass_marks)


def decode_convert_address(decoder: Decoder) -> Step:
    """cvta, between a state space and generic addresses."""
    decoder.allow("to", "u64", *_SPACES)
    target, source = decoder.operands(2)
    read, write = decoder.source(source, U64), decoder.target(target, U64)
    window = _window(decoder)
    if not window:
        return decoder.step(lambda group: write(group, read(group)))
    shift = np.uint64((-window if "to" in decoder.modifiers else window) % (1 << 64))
    return decoder.step(lambda group: write(group, read(group) + shift))


def decode_space_test(decoder: Decoder) -> Step:
    """isspacep."""
    decoder.allow("global", "local", "shared", "shared::cta")
    target, source = decoder.operands(2)
    read, write = decoder.source(source, U64), decoder.target(target, BOOL)
    window = _window(decoder) >> WINDOW_BITS
    return decoder.step(lambda group: write(group, read(group) >> WINDOW_BITS == window))


def _window(decoder: Decoder) -> int:
    if (space := decoder.choice(_SPACES)) is None:
        raise ValueError("the state space is missing")
    return WINDOWS[space.partition(":")[0]]
