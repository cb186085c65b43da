"""An address: a position in a buffer, with scalar, packed and atomic access from there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from tilestore.compiler.marshal import DeviceObject
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.values import Integer, Scalar, Value, cast, integer, maximum, minimum
from tilestore.device import atomics, memory
from tilestore.device.arithmetic import Combiner, combine_all
from tilestore.device.atomics import Atomic
from tilestore.device.conversion import as_value, convert, convert_all, widen
from tilestore.device.packed import Packed
from tilestore.device.runs import Run
from tilestore_reference.dtypes import PACKED_BYTES, check_convertible, element_type, lane_count


def _shorthand(method: Callable[..., Any], op: str) -> Callable[..., Any]:
    def shorthand(self: Address, *arguments: Any, **options: Any) -> Any:
        return method(self, op, *arguments, **options)

    shorthand.__doc__ = f'`{method.__name__}("{op}", ...)`.'
    return shorthand


@dataclass(frozen=True, eq=False, repr=False)
class Address(DeviceObject):
    """A position in a buffer of `dtype`. Indices count elements from it and are never checked.

    Scalars convert to `dtype` on the way in, and come out in `dtype` with every bit kept.

    A packed access covers the lanes from `offset` on. It touches only the live ones:
    - `boundary`, a row length, ends them at the end of the row. Rows count from this address.
    - `live` gives their number directly, and saves the division.
    - `aligned=True` promises that the first lane's address is a multiple of 16, and saves the test.
    """

    pointer: Pointer
    dtype: np.dtype
    writable: bool = True

    def __repr__(self) -> str:
        return f"an address of {self.dtype}"

    def offset(self, count: Integer) -> Self:
        """The address `count` elements on, or back if negative."""
        return replace(self, pointer=self._at(count, "offset"))

    @property
    def base(self) -> Integer:
        """This position's index in `buffer`. It is 0 unless the address is bindless."""
        return 0

    @property
    def buffer(self) -> Address:
        """The address that `base` counts from."""
        return Address(self._at(-self.base), self.dtype, self.writable)

    def misalignment(self, offset: Integer = 0) -> Value:
        """How many elements past a multiple of 16 bytes `offset` lies."""
        excess = self._at(offset, "offset").address % PACKED_BYTES
        return (excess // self.dtype.itemsize).astype(np.int64)

    def load(self, index: Integer, *, order: str = "weak", scope: str = "device") -> Value:
        """`a[index]`, with an order of "weak", "relaxed" or "acquire"."""
        return memory.load(Run(self._at(index), self.dtype), order, scope)[0]

    def store(
        self, index: Integer, value: Scalar, *, order: str = "weak", scope: str = "device"
    ) -> None:
        """`a[index] = value`, with an order of "weak", "relaxed" or "release"."""
        memory.store(self._destination(index), [convert(value, self.dtype)], order, scope)

    __getitem__, __setitem__ = load, store

    def read_packed(
        self,
        offset: Integer,
        dtype: Any = None,
        *,
        boundary: Integer | None = None,
        live: Integer | None = None,
        aligned: bool = False,
        order: str = "weak",
        scope: str = "device",
    ) -> Packed:
        """Read 16 bytes of `dtype`, the buffer's by default. Lanes that are not live are zero."""
        dtype = self.dtype if dtype is None else element_type(dtype)
        check_convertible(self.dtype, dtype, "elements")
        run = self._lanes(offset, lane_count(dtype), boundary, live, aligned)
        return Packed._of(convert_all(memory.load(run, order, scope), dtype))

    def write_packed(
        self,
        offset: Integer,
        value: Packed,
        *,
        boundary: Integer | None = None,
        live: Integer | None = None,
        aligned: bool = False,
        order: str = "weak",
        scope: str = "device",
    ) -> None:
        """Convert the live lanes to the buffer's type and store them."""
        lanes = self._stored(value)
        memory.store(self._lanes(offset, len(lanes), boundary, live, aligned), lanes, order, scope)

    def accumulate_packed(
        self,
        offset: Integer,
        value: Packed,
        *,
        boundary: Integer | None = None,
        live: Integer | None = None,
        aligned: bool = False,
    ) -> None:
        """Convert the live lanes to the buffer's type and add them in that type. Not atomic."""
        lanes = self._stored(value)
        run = self._lanes(offset, len(lanes), boundary, live, aligned)
        memory.store(run, combine_all("add", memory.load(run), lanes))

    def atomic_packed(
        self,
        op: Combiner,
        offset: Integer,
        value: Packed,
        *,
        boundary: Integer | None = None,
        live: Integer | None = None,
        aligned: bool = False,
        **options: str,
    ) -> None:
        """`atomic` on each live lane: atomic per element, not per vector."""
        lanes = self._stored(value)
        run = self._lanes(offset, len(lanes), boundary, live, aligned)
        Atomic(op, self.dtype, **options).apply(run, lanes)

    def fetch_packed(
        self,
        op: Combiner,
        offset: Integer,
        value: Packed,
        *,
        boundary: Integer | None = None,
        live: Integer | None = None,
        aligned: bool = False,
        **options: str,
    ) -> Packed:
        """`atomic_packed`, returning the old values as `read_packed` would, in `value`'s type."""
        lanes = self._stored(value)
        run = self._lanes(offset, len(lanes), boundary, live, aligned)
        old = Atomic(op, self.dtype, **options).apply(run, lanes, fetch=True)
        return Packed._of(convert_all(old, value.dtype))

    def atomic(self, op: Combiner, index: Integer, value: Scalar, **options: str) -> None:
        """Combine `value` into one element atomically.

        `op` is "add", "min", "max", "and", "or", "xor", "exchange", or a function `(old, value)`
        that a CAS loop applies. Float min and max propagate NaN and order -0 below +0. Options:
        - `order`: "relaxed" (default), "acquire", "release" or "acq_rel".
        - `scope`: "block", "device" (default) or "system".
        - `method`: "native" (default) or "cas". Only the CAS loop keeps float32 subnormals when it
          adds to global memory.
        """
        self._update(Atomic(op, self.dtype, **options), index, value)

    def fetch(self, op: Combiner, index: Integer, value: Scalar, **options: str) -> Value:
        """`atomic`, returning the old value."""
        return self._update(Atomic(op, self.dtype, **options), index, value, fetch=True)[0]

    def atomic_add_pair(
        self, index: Integer, first: Scalar, second: Scalar, **options: str
    ) -> None:
        """Add to elements `index` and `index + 1`, in one instruction if their address allows."""
        self._update(Atomic("add", self.dtype, **options), index, first, second)

    def fetch_add_pair(
        self, index: Integer, first: Scalar, second: Scalar, **options: str
    ) -> list[Value]:
        """`atomic_add_pair`, returning both old values."""
        return self._update(Atomic("add", self.dtype, **options), index, first, second, fetch=True)

    def compare_and_swap(
        self,
        index: Integer,
        expected: Scalar,
        desired: Scalar,
        *,
        order: str = "relaxed",
        scope: str = "device",
    ) -> Value:
        """Store `desired` if the element has the bits of `expected`. Returns the old value."""
        operands = convert(expected, self.dtype), convert(desired, self.dtype)
        return atomics.compare_and_swap(self._destination(index).pointer, *operands, order, scope)

    atomic_add_packed = _shorthand(atomic_packed, "add")
    fetch_add_packed = _shorthand(fetch_packed, "add")
    atomic_add, fetch_add = _shorthand(atomic, "add"), _shorthand(fetch, "add")
    atomic_min, fetch_min = _shorthand(atomic, "min"), _shorthand(fetch, "min")
    atomic_max, fetch_max = _shorthand(atomic, "max"), _shorthand(fetch, "max")
    atomic_and, fetch_and = _shorthand(atomic, "and"), _shorthand(fetch, "and")
    atomic_or, fetch_or = _shorthand(atomic, "or"), _shorthand(fetch, "or")
    atomic_xor, fetch_xor = _shorthand(atomic, "xor"), _shorthand(fetch, "xor")
    exchange = _shorthand(fetch, "exchange")

    def _at(self, index: Integer, name: str = "index") -> Pointer:
        return self.pointer + integer(index, name) * self.dtype.itemsize

    def _destination(self, index: Integer, count: int = 1) -> Run:
        self._check_writable()
        return Run(self._at(index), self.dtype, count)

    def _update(
        self, atomic: Atomic, index: Integer, *values: Scalar, fetch: bool = False
    ) -> list[Value]:
        if callable(function := atomic.op):
            # A caller's function gets the value as given: the cell's type may not hold it.
            given = widen([as_value(values[0])])
            atomic = replace(atomic, op=lambda old, _: function(old, *given))
        lanes = [convert(value, self.dtype) for value in values]
        return atomic.apply(self._destination(index, len(lanes)), lanes, fetch=fetch)

    def _stored(self, value: Packed) -> list[Value]:
        """The lanes of `value` as this buffer would hold them."""
        self._check_writable()
        if not isinstance(value, Packed):
            raise TypeError(
                f"value is {value!r}, not a packed value; use read_packed, pack or splat"
            )
        check_convertible(value.dtype, self.dtype, "lanes")
        return convert_all(value._elements, self.dtype)

    def _lanes(
        self,
        offset: Integer,
        count: int,
        boundary: Integer | None,
        live: Integer | None,
        aligned: bool,
    ) -> Run:
        if not isinstance(aligned, bool):
            raise TypeError(f"aligned is {aligned!r}, but must be the constant True or False")
        limits = [] if live is None else [maximum(integer(live, "live"), 0)]
        if boundary is not None:
            if isinstance(boundary, int) and boundary < 1:
                raise ValueError(f"boundary is {boundary}; pass a row length of 1 or more, or None")
            row = maximum(integer(boundary, "boundary"), 0)
            limits.append(row - integer(offset, "offset") % maximum(row, 1))
        live = reduce(minimum, limits, cast(count, np.int64)).astype(np.int32) if limits else None
        return Run(self._at(offset, "offset"), self.dtype, count, live, aligned)

    def _check_writable(self) -> None:
        if not self.writable:
            raise ValueError(
                f"the {self.dtype} array is read-only; pass a writable array or a copy"
            )
