"""Kernels that copy rows, converting floats. They differ only in which row goes where."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tilestore.compiler.control import branch, when
from tilestore.compiler.values import Condition, Value, select
from tilestore.device.words import regroup
from tilestore.ops.by_claiming import Claims
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.claims import claim_at, last_update
from tilestore.ops.kernels.indices import entry_at, position_of, row_at, row_of
from tilestore.ops.kernels.ragged import RaggedCopy
from tilestore.ops.kernels.sortedness import are_sorted
from tilestore.ops.kernels.tasks import Task
from tilestore.ops.rows import Rows, Work
from tilestore.ops.sortedness import Verdicts
from tilestore.ops.sorting import Entries, Order


class Move(NamedTuple):
    """A source row and a target row. A gather pads a target that `exists` if it is not `valid`."""

    source: Value
    target: Value
    valid: Value
    exists: Condition = False


type Route = Callable[[Value, Value], Move]  # takes an item, and whether it exists


def copy_rows(work: Work, ragged: bool, source: Rows, target: Rows) -> None:
    """Row i to row i."""
    _move(work, ragged, source, target, lambda item, exists: Move(item, item, exists))


def gather_rows(
    work: Work, ragged: bool, source: Rows, target: Rows, indices: Indices, padding: Value | None
) -> None:
    """The row that index i names to row i. `padding` holds eight bytes of its elements."""

    def route(item: Value, exists: Value) -> Move:
        row = row_at(indices, item, exists, once=not work.slabs)  # each slab reads it
        return Move(row, item, row < indices.rows, exists)

    _move(work, ragged, source, target, route, padding)


def gather_in_order(
    work: Work,
    ragged: bool,
    source: Rows,
    target: Rows,
    indices: Indices,
    padding: Value,
    order: Order,
) -> None:
    """The same, in the `order` of the table if that is used."""
    entries = order.entries

    def route(item: Value, exists: Value) -> Move:
        entry = entry_at(entries, item)
        row, position = row_of(entries, entry), position_of(entries, entry)
        exists &= position < indices.length
        return Move(row, position, exists & (row < indices.rows), exists)

    copying, unpadded = (ragged, source, target), work._replace(items=indices.length)
    branch(
        order.is_used[0] != 0,
        lambda: _move(work, *copying, route, padding),
        lambda: gather_rows(unpadded, *copying, indices, padding),
    )


def copy_winners(
    work: Work,
    ragged: bool,
    source: Rows,
    target: Rows,
    indices: Indices,
    winners: Indices,
    verdicts: Verdicts,
) -> None:
    """Row i to the row that index i names, if `winners` has i for that row."""

    def route(item: Value, exists: Value) -> Move:
        row = row_at(indices, item, exists)
        return Move(item, row, exists & (row_at(winners, row, row < indices.rows) == item))

    _unless_sorted(route, indices, verdicts, partial(_move, work, ragged, source, target))


def copy_claimed(
    work: Work, ragged: bool, source: Rows, target: Rows, indices: Indices, claims: Claims
) -> None:
    """For each update that owns its row, the last of that row's updates to it."""

    def route(item: Value, exists: Value) -> Move:
        row, link, owns = claim_at(indices, claims.links, item, exists)
        return Move(last_update(link, item), row, owns)

    _unless_sorted(route, indices, claims.verdicts, partial(_move, work, ragged, source, target))


def copy_last(work: Work, ragged: bool, source: Rows, target: Rows, entries: Entries) -> None:
    """The last of each row's sorted updates to that row."""

    def route(item: Value, exists: Value) -> Move:
        entry, following = entry_at(entries, item), entry_at(entries, item + 1)
        row = row_of(entries, entry)
        last = (row != row_of(entries, following)) | (item == entries.length - 1)
        return Move(position_of(entries, entry), row, exists & last & (row < entries.rows))

    _move(work, ragged, source, target, route)


def _unless_sorted(
    route: Route, indices: Indices, verdicts: Verdicts, copy: Callable[[Route], None]
) -> None:
    """For sorted indices nothing has prepared a `route`, and the last of each run wins."""

    def ending_run(item: Value, exists: Value) -> Move:
        row = row_at(indices, item, exists)
        return Move(item, row, row < row_at(indices, item + 1, item + 1 < indices.length))

    branch(are_sorted(verdicts), partial(copy, ending_run), partial(copy, route))


def _move(
    work: Work,
    ragged: bool,
    source: Rows,
    target: Rows,
    route: Route,
    padding: Value | None = None,
) -> None:
    """Only a gather has `padding`. The caches evict its target first, and so keep its table."""
    task = Task(work)

    def turn(item: Value, exists: Value) -> Iterator[None]:
        move = route(item, exists)
        yield
        finish = _start(task, ragged, source, target, move)
        yield
        with when(move.valid if padding is None else move.exists):
            finish(padding)

    task.overlapped(turn)


def _start(
    task: Task, ragged: bool, source: Rows, target: Rows, move: Move
) -> Callable[[Value | None], None]:
    """Load a task's share of a row, and return the function that stores it."""
    if ragged:
        ends = task.row(source, move.source), task.row(target, move.target)
        return RaggedCopy(task, *ends, move.valid).finish
    loaded, dtype = task.load(source, move.source, move.valid), target.start.dtype

    def finish(padding: Value | None) -> None:
        elements = loaded.elements(dtype)
        if padding is not None:
            elements = [select(move.valid, x, regroup([padding], dtype)[0]) for x in elements]
        task.store(target, move.target, elements, once=padding is not None)

    return finish
