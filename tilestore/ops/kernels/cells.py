"""Combine a thread's terms into their cells with atomics."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilestore import device as td
from tilestore.compiler.control import branch, when
from tilestore.compiler.values import Condition, Value, cast, every, select
from tilestore.device import memory
from tilestore.ops.costs import reads_first
from tilestore_reference.dtypes import float32

# The native float32 add flushes subnormals. A term this large can neither make one nor notice one.
_SAFE_TERM = np.float32(2.0**-101).view(np.uint32)
_NORMAL = np.float32(2.0**-126).view(np.uint32)


@dataclass(frozen=True)
class Cells:
    """The cell of each term. Either some are `wanted`, or they make up one aligned vector."""

    addresses: Sequence[td.Address]
    wanted: Sequence[Condition] | None = None
    scope: str = "device"

    @classmethod
    def adjacent(cls, first: td.Address, count: int, scope: str = "device") -> Cells:
        """One cell, or a whole vector."""
        return cls([first.offset(i) for i in range(count)], [True] if count == 1 else None, scope)

    def prefetch(self) -> None:
        """Start bringing the cells into the cache."""
        if self.wanted is None:
            memory.prefetch(self.addresses[0].pointer)
            return
        for cell, wanted in zip(self.addresses, self.wanted, strict=True):
            with when(wanted):
                memory.prefetch(cell.pointer)

    def read(self, exist: Condition = True) -> list[Value]:
        """What the cells hold, while other threads may be updating them; zeros unless they `exist`.

        Testing each load lets ptxas predicate it. Behind one branch, they wait for earlier loads.
        """
        first, scope = self.addresses[0], self.scope
        if self.wanted is not None:
            loads = (partial(x.load, 0, order="relaxed", scope=scope) for x in self.addresses)
            return self._replies(loads, exist)

        def vector() -> list[Value]:
            return list(first.read_packed(0, aligned=True, order="relaxed", scope=scope).lanes)

        return branch(exist, vector, lambda: [cast(0, first.dtype)] * len(self.addresses))

    def apply(self, op: str, terms: Sequence[Value], seen: Sequence[Value] = ()) -> None:
        """Combine each term into its cell. An op that `reads_first` can be given an early read."""
        first = self.addresses[0]
        if reads_first(op, first.dtype):
            self._float_extreme(op, terms, seen or self.read())
        elif self.wanted is None:
            first.atomic_packed(op, 0, td.pack(terms, first.dtype), aligned=True, scope=self.scope)
        else:
            for cell, wanted, term in self._with(terms):
                with when(wanted):
                    cell.atomic(op, 0, term, scope=self.scope)

    def add_keeping_subnormals(self, terms: Sequence[Value]) -> None:
        """Add float32 terms natively, and make up for whatever that flushes.

        Zeros are common, so they are sent all the same. PTX has the add flush every subnormal cell,
        so one that shows in the reply is put back.
        """
        safe = [
            (_magnitude(term) >= _SAFE_TERM) | ~cast(wanted, bool)
            for _, wanted, term in self._with(terms)
        ]

        def with_repairs() -> None:
            tiny = [_nonzero_below(term, _SAFE_TERM) for term in terms]
            olds = self._fetch_add([select(t, -0.0, x) for t, x in zip(tiny, terms, strict=True)])
            for cell, is_tiny, term, old in zip(self.addresses, tiny, terms, olds, strict=True):
                was_flushed = _nonzero_below(old, _NORMAL)
                with when(is_tiny | was_flushed):
                    missing = select(is_tiny, term, -0.0) + select(was_flushed, old, -0.0)
                    cell.atomic_add(0, missing, method="cas")

        branch(every(safe), partial(self.apply, "add", terms), with_repairs)

    def _float_extreme(self, op: str, terms: Sequence[Value], seen: Sequence[Value]) -> None:
        """A min or max by integer atomics, which need no reply where a CAS loop waits for each.

        Positive floats are ordered as their signed bits, and negative ones against their unsigned
        bits. A NaN is sent as the bits that beat all others. One that is there already is left
        alone, which is right only while no other kind of write can bring one: users' kernels get
        the loop.
        """
        signed, scope = np.dtype(f"i{terms[0].dtype.itemsize}"), self.scope
        nan, opposite = (np.iinfo(signed).max, "min") if op == "max" else (-1, "max")
        for (cell, wanted, term), old in zip(self._with(terms), seen, strict=True):
            bits = select(term == term, term.view(signed), nan)
            loses = (term < old if op == "max" else term > old) | (term.bits == old.bits)
            may_win = ~loses & (old == old) & wanted
            for way, number, suits in ((op, bits, bits >= 0), (opposite, bits.bits, bits < 0)):
                with when(may_win & suits):
                    td.raw_address(cell.pointer, number.dtype).atomic(way, 0, number, scope=scope)

    def _fetch_add(self, terms: Sequence[Value]) -> list[Value]:
        if self.wanted is not None:
            return self._replies(
                partial(cell.fetch_add, 0, term) for cell, _, term in self._with(terms)
            )
        packed = td.pack(terms, float32)
        return list(self.addresses[0].fetch_add_packed(0, packed, aligned=True).lanes)

    def _replies(
        self, accesses: Iterable[Callable[[], Value]], exist: Condition = True
    ) -> list[Value]:
        """What each wanted cell answers, or else zero. All are asked before any is awaited."""
        zero = partial(cast, 0, self.addresses[0].dtype)
        pairs = zip(self.wanted or (), accesses, strict=True)
        return [branch(wanted & exist, access, zero) for wanted, access in pairs]

    def _with(self, terms: Sequence[Value]) -> list[tuple[td.Address, Condition, Value]]:
        return list(zip(self.addresses, self.wanted or [True] * len(terms), terms, strict=True))


def _magnitude(number: Value) -> Value:
    return number.bits & 0x7FFFFFFF


def _nonzero_below(number: Value, limit: np.uint32) -> Value:
    return _magnitude(number) - 1 < limit - 1  # a zero wraps round
