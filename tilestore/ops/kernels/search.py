"""Sum a block's worth of updates, with no sort and no atomics."""

from tilestore import device as td
from tilestore.compiler.control import Variable, counting, when
from tilestore.compiler.inline_ptx import barrier
from tilestore.compiler.values import constant
from tilestore.ops.by_searching import MOST_UPDATES
from tilestore.ops.indices import Indices
from tilestore.ops.kernels.indices import row_at
from tilestore.ops.kernels.tasks import Task, combine, identity, thread
from tilestore.ops.rows import Rows, Work
from tilestore_reference.dtypes import element_type

_BATCH = 8


def add_matches(work: Work, total_type: str, indices: Indices, values: Rows, table: Rows) -> None:
    """Each team takes one update. The first that names a row collects all the later ones."""
    task, dtype = Task(work), element_type(total_type)
    rows = td.address(td.shared(MOST_UPDATES, indices.rows.dtype))
    rows[thread()] = row_at(indices, thread().astype(work.items.dtype), thread() < indices.length)
    barrier()

    with when(task.exists):
        row, start = rows[task.first], identity("add", dtype)
        is_first = Variable(row < indices.rows)
        totals = [Variable(start) for _ in range(work.cut.held)]
        with counting(constant(0, work.items.dtype), indices.length, _BATCH) as first:
            found = []
            for item in (first + i for i in range(_BATCH)):
                matches = rows[item] == row
                is_first.value &= ~matches | (item >= task.first)
                wanted = matches & is_first.value
                found.append((wanted, task.load(values, item, wanted)))
            for wanted, update in found:
                with when(wanted):
                    for total, value in zip(totals, update.elements(dtype), strict=True):
                        total.value = combine("add", total.value, value)
        with when(is_first.value):
            old = task.load(table, row, is_first.value)
            task.store(table, row, old.combined("add", [total.value for total in totals]))
