"""Claim rows in a hash table, and update the table on behalf of their duplicates."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import Variable, branch, counting, loop, when
from tilestore.compiler.inline_ptx import barrier
from tilestore.compiler.values import Value, cast, constant, maximum, select
from tilestore.ops.by_claiming import BLOCK, Blanks, Claims
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import mixed, row_at
from tilestore.ops.kernels.sortedness import are_sorted, exit_if_sorted
from tilestore.ops.kernels.sums import load_sums
from tilestore.ops.kernels.tasks import Task, block_start, stepped, thread, write_piece
from tilestore.ops.rows import Rows, Work
from tilestore.ops.summing import UNSET, Sums
from tilestore_reference.dtypes import float32

_POSITION = np.dtype(np.int32)
_SEATS_EACH = 4
_SEATS = _SEATS_EACH * BLOCK


def claim_rows(indices: Indices, claims: Claims, blanks: Blanks | None) -> None:
    """Link each update to the owner of its row.

    A block's last update of a row leads the others, so that a popular row costs the block only two
    atomics. Those of a row that loses its seat to another act alone. Among sorted indices, a row
    that is named once needs no claim.
    """
    if not blanks:  # an overwrite, which then needs none at all
        exit_if_sorted(claims.verdicts)
    position = block_start(BLOCK, indices.length) + thread()
    row = row_at(indices, position, position < indices.length)
    is_alone = branch(
        blanks is not None and are_sorted(claims.verdicts),
        partial(_differs_from_neighbours, indices, position, row),
        lambda: cast(False, bool),
    )
    leader, is_followed = _leader(row)
    is_valid = (row < indices.rows) & ~is_alone
    leads, position = is_valid & (leader == thread()), position.astype(_POSITION)

    owners = td.address(td.shared(BLOCK, _POSITION))
    with when(leads):
        owners[thread()] = _owner(indices, claims, row, position)
    barrier()
    with when(is_valid):
        owner = owners[leader]
        with when(owner != position):
            claims.links[position] = owner
        with when(leads & ((owner != position) | (is_followed[thread()] != 0))):
            was_alone = claims.links.fetch("max", owner, position + (UNSET + 1)) == UNSET
            if blanks:
                with when(was_alone):
                    _clear(blanks, owner.astype(blanks.size.dtype))


def claim_at(
    indices: Indices, links: td.Address, position: Value, exists: Value
) -> tuple[Value, Value, Value]:
    """An update's row, its link, and whether it owns that row."""
    row, link = row_at(indices, position, exists), links[select(exists, position, 0)]
    return row, link, (row < indices.rows) & (link < 0)


def last_update(link: Value, position: Value) -> Value:
    """The position of the last update to the row of an owner."""
    return maximum((link - (UNSET + 1)).astype(position.dtype), position)


def apply_claimed(
    work: Work, op: str, indices: Indices, links: td.Address, values: Rows, sums: Sums, table: Rows
) -> None:
    """Combine each owner's update and the sums of its duplicates into its row, rounding once."""
    task = Task(work)

    def turn(item: Value, exists: Value) -> Iterator[None]:
        row, link, owns = claim_at(indices, links, item, exists)
        own, old = task.load(values, item, owns), task.load(table, row, owns)
        yield

        def with_duplicates() -> list[Value]:
            return own.combined(op, load_sums(task, sums, item, owns)())

        with when(owns):
            totals = branch(link == UNSET, partial(own.elements, float32), with_duplicates)
            task.store(table, row, old.combined(op, totals))

    task.overlapped(turn)


def _differs_from_neighbours(indices: Indices, position: Value, row: Value) -> Value:
    before, after = (
        row_at(indices, i, (i >= 0) & (i < indices.length)) for i in (position - 1, position + 1)
    )
    return (before != row) & (after != row)


def _leader(row: Value) -> tuple[Value, td.Address]:
    """The thread that acts for this one's row, and flags that after a barrier mark the followed."""
    seats, is_followed = (td.address(td.shared(size, _POSITION)) for size in (_SEATS, BLOCK))
    rows = td.address(td.shared(BLOCK, row.dtype))
    rows[thread()], is_followed[thread()] = row, 0
    write_piece(seats.offset(thread() * _SEATS_EACH), [constant(0, _POSITION)] * _SEATS_EACH)
    barrier()
    seat = mixed(row) >> 33 - _SEATS.bit_length()
    seats.atomic_max(seat, thread(), scope="block")
    barrier()
    leader = select(rows[seats[seat]] == row, seats[seat], thread())
    with when(leader != thread()):
        is_followed.store(leader, 1, order="relaxed", scope="block")
    return leader, is_followed


def _owner(indices: Indices, claims: Claims, row: Value, position: Value) -> Value:
    """The position of the update that has claimed a row, which is now this one if none had."""
    hashed, bits = mixed(row), claims.bits.astype(np.uint32)
    slot, step = Variable(hashed >> 32 - bits), mixed(hashed) >> 32 - bits | 1
    # Above the position go bits of the hash, so that most other rows are known without a load.
    in_position = ((1 << bits) - 1).view(_POSITION)
    claim = (hashed << bits & 0x7FFFFFFF).view(_POSITION) | position
    owner = Variable(position)
    with loop() as leave_if:
        seen = claims.slots.compare_and_swap(slot.value, UNSET, claim)
        owner.value = select(seen == UNSET, position, seen & in_position)
        leave_if(seen == UNSET)
        other = owner.value.astype(indices.length.dtype)
        leave_if(row_at(indices, other, seen ^ claim <= in_position) == row)
        slot.value = slot.value + step & in_position.bits
    return owner.value


def _clear(blanks: Blanks, owner: Value) -> None:
    cells = stepped(blanks.start, owner, blanks.stride)
    with counting(constant(0, owner.dtype), blanks.size, blanks.lanes) as first:
        write_piece(cells.offset(first), [blanks.word.view(float32)] * blanks.lanes)
