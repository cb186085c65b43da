"""Instructions in which the lanes named by a mask meet: shuffles, votes, matches and reductions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilestore.simulator import marks
from tilestore.simulator.errors import BarrierDivergence, KernelError, SourceLine
from tilestore.simulator.geometry import SLOT
from tilestore.simulator.instructions.decoder import (
    BOOL,
    I32,
    NAMED_LANES,
    U32,
    Decoder,
    Reader,
    Step,
    Writer,
)
from tilestore.simulator.memory.updates import REDUCTIONS
from tilestore.simulator.threads import UNMARKED, Group, Value, select, spread

if TYPE_CHECKING:
    from tilestore.simulator.batch import Batch

_LANE_BITS = np.uint32(1) << np.arange(32, dtype=U32)


def lane_masks(batch: Batch, slots: np.ndarray) -> np.ndarray:
    """For each warp of the batch, the mask of its lanes that are among `slots`."""
    present = np.zeros(32 * batch.warp_count, bool)
    present[slots] = True
    return np.packbits(present, bitorder="little").view("<u4")


@dataclass
class Meeting:
    """The threads that take part. `mark` belongs to their sources, and then to their results."""

    batch: Batch
    line: SourceLine
    ids: np.ndarray
    slots: np.ndarray
    members: np.ndarray  # for each thread, the lanes that it names and that are present
    mark: Value

    def by_slot(self, values: np.ndarray) -> np.ndarray:
        """`values` laid out by slot, with zero for absent lanes."""
        table = np.zeros(32 * self.batch.warp_count, values.dtype)
        table[self.slots] = values
        return table

    def ballot(self, votes: np.ndarray) -> np.ndarray:
        """For each thread, the mask of its members that vote true."""
        return lane_masks(self.batch, self.slots[votes])[self.slots >> 5] & self.members

    def reduce(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each thread, `values` (a row per thread) combined over its members."""
        teams = self.slots >> 5 << 32 | self.members
        order = np.argsort(teams, kind="stable")
        teams, starts = np.unique(teams[order], return_index=True)
        totals = combine.reduceat(values[order], starts, dtype=values.dtype)
        return totals[np.searchsorted(teams, self.slots >> 5 << 32 | self.members)]


@dataclass(eq=False)
class Exchange:
    """The `run` of a step whose named lanes meet, perhaps from different branches."""

    mask: Reader
    sources: Sequence[Reader]
    targets: Sequence[Writer]
    compute: Callable[..., Sequence[np.ndarray]]


def exchange(parts: list[tuple[Step, Group]]) -> None:
    """Run steps of one opcode together, each for its own group."""

    def gather(read: Callable[[Step, Group], Value]) -> np.ndarray:
        values = [spread(read(step, group), group.size) for step, group in parts]
        return values[0] if len(values) == 1 else np.concatenate(values)

    step, batch = parts[0][0], parts[0][1].batch
    slots = gather(lambda step, group: group[SLOT])
    members = (
        gather(lambda step, group: step.run.mask(group)) & lane_masks(batch, slots)[slots >> 5]
    )
    mark: Value = UNMARKED
    if batch.marks.faults:
        mark = marks.tidy(gather(lambda step, group: marks.combined(group, step.reads)))
    ids = gather(lambda step, group: group.ids)
    meeting = Meeting(batch, step.instruction.line, ids, slots, members, mark)
    if mark is not UNMARKED and step.instruction.name != "shfl":
        meeting.mark = meeting.reduce(np.maximum, mark)
    sources = [
        gather(lambda step, group, index=index: step.run.sources[index](group))  # type: ignore[misc]
        for index in range(len(step.run.sources))
    ]
    results = step.run.compute(meeting, *sources)
    start = 0
    for step, group in parts:
        lanes = slice(start, start := start + group.size)
        for write, result in zip(step.run.targets, results, strict=False):
            write(group, result[lanes])
        if batch.marks.faults:
            for key in step.writes:  # Only the first result depends on the values exchanged.
                group[~key] = select(meeting.mark, lanes) if key == step.writes[0] else UNMARKED


def _step(
    decoder: Decoder, targets: Sequence[np.dtype], sources: Sequence[np.dtype], compute: Any
) -> Step:
    """A step whose operands are its results, its sources and then the mask."""
    if "sync" not in decoder.modifiers:
        raise NotImplementedError
    *operands, mask = decoder.operands(bool(targets) + len(sources) + 1)
    results = operands.pop(0) if targets else ()
    writes = map(
        decoder.target, results if isinstance(results, tuple) else (results,), targets, strict=False
    )
    reads = map(decoder.source, operands, sources, strict=True)
    run = Exchange(decoder.source(mask, U32), list(reads), list(writes), compute)
    return decoder.step(run, meeting=NAMED_LANES)


def decode_shuffle(decoder: Decoder) -> Step:
    """shfl.sync. A value taken from a lane that is not there is marked."""
    if (mode := decoder.choice(("up", "down", "bfly", "idx"))) is None:
        raise NotImplementedError

    def compute(meeting: Meeting, value: np.ndarray, b: np.ndarray, c: np.ndarray) -> Any:
        lane, b, segment = (meeting.slots & 31).astype(I32), b & 31, c >> 8 & 31
        bound = lane & segment | c & 31 & ~segment
        if mode in ("up", "down"):
            source = lane - b if mode == "up" else lane + b
        else:
            source = lane ^ b if mode == "bfly" else lane & segment | b & ~segment
        valid = source >= bound if mode == "up" else source <= bound
        source = np.where(valid, source, lane)
        slots = meeting.slots & ~31 | source
        if meeting.mark is not UNMARKED:
            meeting.mark = meeting.by_slot(meeting.mark)[slots]
        absent = meeting.members & _LANE_BITS[source] == 0
        if absent.any():

            def fault(index: int) -> KernelError:
                return BarrierDivergence(
                    f"a shuffle reads lane {source[index]}, which has exited, does not exist or "
                    "is not in the mask",
                    meeting.batch.place(meeting.ids[index], meeting.line),
                )

            meeting.mark = np.maximum(meeting.mark, meeting.batch.marks.new(absent, fault))
        return meeting.by_slot(value)[slots], valid

    return _step(decoder, (U32, BOOL), (U32, I32, I32), compute)


def decode_vote(decoder: Decoder) -> Step:
    """vote.sync."""
    if (mode := decoder.choice(("all", "any", "uni", "ballot"))) is None:
        raise NotImplementedError

    def compute(meeting: Meeting, votes: np.ndarray) -> Any:
        ballot = meeting.ballot(votes)
        every, some = ballot == meeting.members, ballot != 0
        return ({"all": every, "any": some, "uni": every | ~some, "ballot": ballot}[mode],)

    return _step(decoder, (U32 if mode == "ballot" else BOOL,), (BOOL,), compute)


def decode_match(decoder: Decoder) -> Step:
    """match.sync."""
    decoder.allow("any", "all", "sync", "b32", "b64")

    def compute(meeting: Meeting, values: np.ndarray) -> Any:
        equal = meeting.by_slot(values).reshape(-1, 32)[meeting.slots >> 5] == values[:, None]
        peers = np.packbits(equal, bitorder="little").view("<u4") & meeting.members
        agree = peers == meeting.members
        return peers if "any" in decoder.modifiers else peers * agree, agree

    return _step(decoder, (U32, BOOL), (decoder.dtype,), compute)


def decode_reduce(decoder: Decoder) -> Step:
    """redux.sync."""
    decoder.allow("sync", "u32", "s32", "b32", *REDUCTIONS)
    if (name := decoder.choice(REDUCTIONS)) is None:
        raise NotImplementedError

    def compute(meeting: Meeting, values: np.ndarray) -> Any:
        return (meeting.reduce(REDUCTIONS[name], values),)

    return _step(decoder, (decoder.dtype,), (decoder.dtype,), compute)


def decode_warp_barrier(decoder: Decoder) -> Step:
    """bar.warp.sync."""

    def compute(meeting: Meeting) -> Any:
        meeting.batch.clocks.warp_barrier(meeting)
        return ()

    return _step(decoder, (), (), compute)


def decode_active_mask(decoder: Decoder) -> Step:
    """activemask: the lanes that are running this instruction together."""
    write = decoder.target(decoder.operands(1)[0], U32)
    return decoder.step(
        lambda group: write(group, lane_masks(group.batch, group[SLOT])[group[SLOT] >> 5])
    )
