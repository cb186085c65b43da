"""Where a thread's terms go: to a row's stand-ins if it has any, and otherwise to its cells."""

from collections.abc import Sequence

from tilestore import device as td
from tilestore.compiler.control import branch, when
from tilestore.compiler.values import Condition, Value, cast
from tilestore.ops.accumulating import Spills
from tilestore.ops.kernels.cells import Cells
from tilestore.ops.kernels.stand_ins import Mirror, StandIns
from tilestore.ops.kernels.sums import drained, is_chosen, spill


class Destination:
    """One thread's piece of every row of the target that `stand_ins` serve."""

    def __init__(self, stand_ins: StandIns, keeps_subnormals: bool, spills: Spills | None) -> None:
        self.stand_ins, self.keeps_subnormals, self.spills = stand_ins, keeps_subnormals, spills
        self.task, self.op, self.cut = stand_ins.task, stand_ins.op, stand_ins.task.cut
        self.inside = [self.task.has(lane // self.cut.lanes) for lane in range(self.cut.held)]

    def prefetch(self, row: Value) -> None:
        """Start bringing a row's real cells into the cache."""
        self._cells(self.stand_ins.real(row), self.inside).prefetch()

    def look_at(self, row: Value, exists: Value) -> list[Value]:
        """Start reading a row's real cells, if an update would go to them."""
        wanted = exists & ~cast(self.stand_ins.covers(row), bool)
        return self._cells(self.stand_ins.real(row), self.inside).read(wanted)

    def update(self, item: Value, row: Value, terms: list[Value], seen: Sequence[Value]) -> None:
        """Apply the terms of update number `item`. `seen` is from `look_at`, or empty."""
        stand_ins = self.stand_ins
        covered, real, own = stand_ins.covers(row), stand_ins.real(row), stand_ins.own(row)
        if isinstance(stand_ins, Mirror) or self.cut.pieces > 1:
            shared = Cells(own, self.inside, "block")
        else:
            shared = Cells.adjacent(own[0], len(own), "block")
        branch(
            covered, lambda: shared.apply(self.op, terms), lambda: self._apply(real, terms, seen)
        )
        if self.spills:
            with when(is_chosen(item) & (self.spills.are_needed != 0)):
                sums = drained([real.offset(lane) for lane in range(len(terms))], terms)
                sums = branch(
                    covered,
                    lambda: [a + b for a, b in zip(sums, drained(own, terms), strict=True)],
                    lambda: sums,
                )
                spill(self.task, item, row, sums, self.spills)

    def close(self) -> None:
        """Wait for the whole block, and fold its stand-ins into the real cells."""
        self.stand_ins.fold(self._apply)

    def _apply(self, first: td.Address, terms: list[Value], seen: Sequence[Value] = ()) -> None:
        cells = self._cells(first, [term.bits != self.stand_ins.nothing.bits for term in terms])
        if self.keeps_subnormals:
            cells.add_keeping_subnormals(terms)
        else:
            cells.apply(self.op, terms, seen)

    def _cells(self, first: td.Address, wanted: Sequence[Condition]) -> Cells:
        """The real cells of a piece. Only spaced ones can lie outside the target."""
        if self.cut.apart > 1:
            return Cells(self.task.spaced(self.stand_ins.target, first), wanted)
        return Cells.adjacent(first, len(wanted))
