"""Lengths that a plan leaves open, so that calls of nearly one size share it.

Planning takes as long as a hundred launches, and many programs never meet the same length twice.
"""

from collections.abc import Sequence
from typing import Any

type Shape = tuple[int, ...]

OPEN_BELOW = 2**30  # which leaves a kernel's int32 room for the sum of two
_KEPT_BITS = 6  # so 33 plans serve each doubling, and a bound is at most 1/32 too large


class Length(int):
    """To a planner, a bound on a length. A kernel that is given one gets the call's true length.

    Arithmetic on it gives plain integers, which suit the sizes of grids and scratch. It may stand
    for several axes of the call, whose shape is then `true_shapes[slot]`. Lengths take the last
    slots of a run, so `slot` is negative.
    """

    slot: int
    offset = 0  # as a Pointer has

    @classmethod
    def above(cls, length: int, slot: int) -> Length:
        """The bound of a length. It is below, at or above each power of two as the length is."""
        bits = length.bit_length()
        step = 1 << max(0, bits - _KEPT_BITS)
        bound = cls(min(length + -length % step, (1 << bits) - 1))
        bound.slot = slot
        return bound


def bound_class(length: Any) -> Any:
    """What two lengths share just if they share a bound. It takes a staged or NumPy int64."""
    bits, dropped = length.astype(float).view("i8"), 53 - _KEPT_BITS
    return (bits + ((1 << dropped) - 1) >> dropped) + (bits >> 52)


def true_shape(shape: Shape, true_shapes: Sequence[Shape]) -> Shape:
    """A plan's `shape` as it is in one call."""
    true: Shape = ()
    for extent in shape:
        true += true_shapes[extent.slot] if type(extent) is Length else (extent,)
    return true
