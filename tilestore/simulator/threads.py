"""Threads that stand at the same instruction, and their registers.

A register's value is an array with one element per thread of the group, or a NumPy scalar when all
agree. Values are never changed in place, so a move copies nothing. A register's mark (see `marks`)
is kept like a register, under the key `~key`.
"""

from collections.abc import Set
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tilestore.simulator.batch import Batch

Value = Any  # np.ndarray | np.generic
type Key = int | str  # a register, a register's mark, or a special register's name
UNMARKED = np.int64(0)


def spread(value: Value, size: int) -> np.ndarray:
    """`value` with one element for each of `size` threads."""
    return value if value.ndim else np.full(size, value)


def select(value: Value, lanes: Any) -> Value:
    """`value` for some of its threads; None stands for all of them."""
    return value[lanes] if lanes is not None and value.ndim else value


class RegisterFile:
    """The registers of a whole batch, where groups leave their values when they meet."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._values: dict[Key, Value] = dict(batch.launch.parameters.items())
        self._private: set[Key] = set()  # arrays that no group refers to, safe to write into

    def read(self, key: Key, ids: np.ndarray) -> Value:
        """The value of a register in the threads `ids`."""
        value = self._values.get(key)
        if value is None:
            value = self._values[key] = self._initial(key)
        if not value.ndim:
            return value
        if ids.size < value.size:
            return value.take(ids)
        self._private.discard(key)
        return value

    def write(self, key: Key, ids: np.ndarray, value: Value) -> None:
        """Set a register in the threads `ids`."""
        size = self._batch.size
        if ids.size == size:
            self._values[key] = value
            self._private.discard(key)
            return
        if key not in self._private:
            old = self._values.get(key, UNMARKED if value is UNMARKED else None)
            if old is value:
                return
            self._values[key] = np.zeros(size, value.dtype) if old is None else np.full(size, old)
            self._private.add(key)
        self._values[key].view(value.dtype)[ids] = value

    def _initial(self, key: Key) -> Value:
        if isinstance(key, str):
            return self._batch.launch.geometry.special(key, self._batch.blocks)
        return UNMARKED if key < 0 else self._batch.launch.program.registers[key].dtype.type(0)


class Group(dict[Key, Value]):
    """Threads at one instruction. As a dict it holds what they wrote since they last met others.

    `ids` numbers the threads within the batch, in ascending order.
    """

    __slots__ = ("_fetched", "batch", "ids", "size", "steps")

    def __init__(self, batch: Batch, ids: np.ndarray, steps: int = 0) -> None:
        self.batch = batch
        self.ids = ids
        self.size = ids.size
        self.steps = steps
        self._fetched: dict[Key, Value] = {}

    def __missing__(self, key: Key) -> Value:
        value = self._fetched.get(key)
        if value is None:
            value = self._fetched[key] = self.batch.registers.read(key, self.ids)
        return value

    def subset(self, chosen: np.ndarray, live: Set[Key]) -> Group:
        """The threads where `chosen` is true, with their `live` registers."""
        if self.size == self.batch.size:
            self._write_back(live)  # Free for a whole batch, and saves copying what is not used.
        lanes = chosen.nonzero()[0]
        part = Group(self.batch, self.ids.take(lanes), self.steps)
        for key in live & self.keys():
            value = self[key]
            part[key] = value.take(lanes) if value.ndim else value
        return part

    def _write_back(self, live: Set[Key]) -> None:
        for key in live & self.keys():
            self.batch.registers.write(key, self.ids, self.pop(key))
            self._fetched.pop(key, None)


def merge(groups: list[Group], live: Set[Key]) -> Group:
    """One group of all the threads in `groups`."""
    first, *others = groups
    if not others:
        return first
    batch = first.batch
    if sum(group.size for group in groups) == batch.size:
        ids = batch.ids
    else:
        ids = np.sort(np.concatenate([group.ids for group in groups]), kind="stable")
    merged = Group(batch, ids, max(group.steps for group in groups))
    for key in live & first.keys():
        value = first[key]
        if not value.ndim and all(_same_scalar(value, group.get(key)) for group in others):
            merged[key] = value
    varying = live - merged.keys()
    for group in groups:
        group._write_back(varying)
    return merged


def _same_scalar(value: Value, other: Value) -> bool:
    if other is value:
        return True
    return other is not None and not other.ndim and value.tobytes() == other.tobytes()
