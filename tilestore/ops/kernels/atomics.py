"""Apply updates with atomics."""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise

from tilestore.compiler.control import Variable, branch, counting, when
from tilestore.compiler.values import Value, cast, maximum, minimum, select
from tilestore.compiler.warps import WARP
from tilestore.ops.accumulating import BATCH, Band, Shelter, Spills
from tilestore.ops.costs import reads_first
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.destination import Destination
from tilestore.ops.kernels.indices import row_at
from tilestore.ops.kernels.merging import merged_if
from tilestore.ops.kernels.sortedness import exit_if_sorted
from tilestore.ops.kernels.stand_ins import Elected, Mirror, StandIns
from tilestore.ops.kernels.tasks import Task, block_size, block_start, combine, identity, thread
from tilestore.ops.launching import THREADS
from tilestore.ops.rows import Rows, Work
from tilestore.ops.sortedness import Verdicts

_RUN_SPREAD = 16  # of a dozen sorted updates, up to which duplicates are common
_LONG_RUN = 64  # updates


def accumulate(
    work: Work,
    op: str,
    shelter: Shelter,
    band: Band,
    keeps_subnormals: bool,
    merges: bool,
    indices: Indices,
    values: Rows | None,
    target: Rows,
    spills: Spills | None,
    unless_sorted: Verdicts | None,
) -> None:
    """Apply each row of `values`, or else its position, to the row of `target` that it names.

    Where a thread's lanes run past the end of the row, the target is padded to take them, unless
    they are spaced apart.
    """
    if unless_sorted:
        exit_if_sorted(unless_sorted)
    size = block_size() if shelter.is_mirror else THREADS
    task = Task(work, block_start(size, work.threads) + thread())
    dtype, nothing = target.start.dtype, identity(op, target.start.dtype)
    is_spaced = work.cut.apart > 1
    # Reading the cells together with the values saves a wait, and takes as many registers again.
    looks_ahead = reads_first(op, dtype) and not shelter.is_mirror
    batch = BATCH // 2 if looks_ahead and work.cut.held > 1 else BATCH

    # Teams abreast must agree on who takes what, so they all judge by the same few indices.
    neighbours = task.team & task.step - 1
    spread = _spread(indices, task.first - neighbours)
    # Along runs of one row, a thread takes neighbouring updates, and sends them as one.
    # That scatters its loads, and gains nothing in a mirror that has a copy for each lane.
    in_runs = (spread <= _RUN_SPREAD) & (shelter.amount < WARP)
    start = task.first + select(in_runs, neighbours * (batch - 1), 0)
    gap = select(in_runs, 1, task.step)
    low, high = _share_of(band, spread, indices.rows)
    task.stop = select(low < high, task.stop, 0)
    in_long_runs = merges and _are_long(in_runs & (low < high), indices, task.first - neighbours)

    def batch_from(first: Value) -> list[Value]:
        return [first + turn * gap for turn in range(batch)]

    first_rows = [row_at(indices, i, i < task.stop) for i in batch_from(start)]
    stand_ins: StandIns
    if shelter.is_mirror:
        stand_ins = Mirror(task, target, op, indices.rows, shelter.amount)
    else:
        stand_ins = Elected(task, target, op, indices, shelter.amount, in_runs)
    destination = Destination(stand_ins, keeps_subnormals, spills)
    # With popular rows most atomics hit the cache anyway, and prefetches would queue.
    prefetches = (band.prefetched != 0) & ~cast(stand_ins.exist, bool)

    def ours(row: Value) -> Value:
        return select((row >= low) & (row < high), row, indices.rows)

    # A thread carries its terms along for as long as its next update is to the same row.
    carried = [Variable(nothing) for _ in range(work.cut.held)]
    ahead = [Variable(ours(row)) for row in first_rows]
    with counting(start, task.stop, task.step * batch) as first:
        items, rows = batch_from(first), [row.value for row in ahead]
        with when(prefetches):
            for row in rows:
                with when(row < indices.rows):
                    destination.prefetch(row)
        # These come first, or ptxas has them wait for the next indices.
        looks = [
            destination.look_at(row, row < indices.rows) if looks_ahead else [] for row in rows
        ]
        loads = [
            values and task.load(values, item, row < indices.rows, once=True)
            for item, row in zip(items, rows, strict=True)
        ]
        later = [
            row_at(indices, i, i < task.stop, True) for i in batch_from(first + task.step * batch)
        ]
        for variable, row in zip(ahead, later, strict=True):
            variable.value = ours(row)
        for item, loaded, seen, (row, following) in zip(
            items, loads, looks, pairwise([*rows, ahead[0].value]), strict=True
        ):
            new = loaded.elements(dtype) if loaded else [item.astype(dtype)]
            if is_spaced or keeps_subnormals:  # in padding, a zero would take the slow way
                beyond = nothing if is_spaced else 1
                new = [
                    select(has, x, beyond) for has, x in zip(destination.inside, new, strict=True)
                ]
            terms = [combine(op, old.value, x) for old, x in zip(carried, new, strict=True)]
            for old, term in zip(carried, terms, strict=True):
                old.value = select(row == following, term, nothing)
            with when((row != following) & (row < indices.rows)):
                # Along a long run, the whole warp sends to one row, and only as a batch ends.
                is_crowded = item is items[-1] and in_long_runs
                acts, *terms = merged_if(is_crowded, task, op, stand_ins.real(row), terms)
                with when(acts):
                    destination.update(item, row, terms, seen)
    destination.close()


def _spread(indices: Indices, start: Value) -> Value:
    """How far apart the rows of a dozen neighbouring updates are."""
    rows = _rows_from(indices, start, range(0, 13, 4))
    return reduce(maximum, rows) - reduce(minimum, rows)


def _are_long(in_runs: Value, indices: Indices, start: Value) -> Value:
    """Whether runs are long. If they are, at most one of two neighbouring stretches has an end."""

    def has_whole_stretch() -> Value:
        first, middle, last = _rows_from(indices, start, (0, _LONG_RUN // 2, _LONG_RUN))
        return (first == middle) | (middle == last)

    return branch(in_runs, has_whole_stretch, lambda: in_runs)


def _rows_from(indices: Indices, start: Value, offsets: Iterable[int]) -> list[Value]:
    return [row_at(indices, minimum(start + i, indices.length - 1)) for i in offsets]


def _share_of(band: Band, spread: Value, rows: Value) -> tuple[Value, Value]:
    """The range of rows that this thread updates in this launch.

    Sorted indices stay in the cache anyway. So a thread whose first rows are close together does
    all its work with the first band, and reads no further with the others.
    """
    is_local = spread < band.height // 64
    return (
        select(is_local, 0, band.low),
        select(is_local, select(band.low == 0, rows, 0), minimum(band.low + band.height, rows)),
    )
