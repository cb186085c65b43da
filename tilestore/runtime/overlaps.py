"""Refusing a call on a GPU whose destination shares memory with one of its sources."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from tilestore.runtime.plan import Operand
from tilestore_reference.array_rules import check_apart


class Overlaps:
    """Where each source would meet the array in the slot `written`, if the call has that array."""

    def __init__(self, names: Sequence[str], operands: dict[int, Operand], written: int) -> None:
        self.names, self.operands, self.written = names, operands, written
        self.hazards = []  # a source, and the distances between which its range meets the target's
        if written in operands:
            start, end = operands[written].reach()
            for slot, source in operands.items():
                if slot != written:
                    low, high = source.reach()
                    self.hazards.append((slot, start - high, end - low))

    def check(self, addresses: Sequence[int]) -> None:
        """Raise if arrays at these addresses share an element. Outside hazards it is quick."""
        written = self.written
        for slot, low, high in self.hazards:
            if low < addresses[slot] - addresses[written] < high:
                target, source = (_phantom(addresses[i], self.operands[i]) for i in (written, slot))
                check_apart(self.names[written], target, **{self.names[slot]: source})


def _phantom(address: int, operand: Operand) -> np.ndarray:
    """A NumPy array at a GPU address: good for NumPy's overlap solver, and never to be read."""
    size = operand.dtype.itemsize
    interface = {
        "version": 3,
        "data": (address or size, True),
        "typestr": f"|V{size}",
        "shape": operand.shape,
        "strides": tuple(stride * size for stride in operand.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
