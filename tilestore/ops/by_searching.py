"""Sums in one launch and a fixed order, of so few updates that each can search all the others."""

from tilestore.ops.launching import THREADS, Fixed, launch
from tilestore.ops.updates import Updates
from tilestore.runtime.plan import Plan

MOST_UPDATES = THREADS


def add(plan: Plan, updates: Updates) -> None:
    """Sum each row's updates in their order."""
    work = updates.section.work(updates.widest_cut, updates.count, Fixed(1))
    arguments = work, updates.accumulator.name, updates.indices, updates.values, updates.table
    launch(plan, "search.add_matches", work.blocks(), *arguments)
