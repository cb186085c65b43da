"""Sending a whole-array call to where its data lives: a GPU, the simulator or the reference."""

import pickle
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tilestore.runtime.lengths import Shape
from tilestore.runtime.libraries import library_of
from tilestore.runtime.libraries.base import HOST, Layout, layout_of
from tilestore.runtime.overlaps import Overlaps
from tilestore.runtime.plan import Machine, Operand, Plan, Pointer
from tilestore_reference.array_rules import (
    check_destination,
    check_unmasked,
    check_writable,
)
from tilestore_reference.dtypes import deferred_type, element_type
from tilestore_reference.targets import shared_limit, sm_number

MOST_PLANS = 4096


@dataclass(frozen=True, eq=False)
class Operation:
    """One whole-array operation: its NumPy definition, and the planner of its kernels.

    Both take `arrays` and `options` as keywords; the planner takes a Plan first, and Operands for
    arrays. The array named `written` is changed in place and returned. If it is None, the planner
    calls `plan.output`, and the result has the type of the first array.
    """

    reference: Callable[..., np.ndarray]
    planner: Callable[..., None]
    arrays: tuple[str, ...]
    written: str
    options: tuple[str, ...]
    # Makes an array of the list or scalar given for a name, knowing the first array's dtype.
    literal: Callable[[str, Any, np.dtype], np.ndarray] = lambda name, value, _: np.asarray(value)
    # Given the layouts and the axis, the layouts to plan for and what their `Length`s stand for.
    # Only for a table, an index and a slice for each index, with an "axis" among the options.
    loosen: Callable[..., tuple[Sequence[Any], Sequence[Shape]]] | None = None
    recent: dict[Hashable, Any] = field(default_factory=dict)  # what a shortcut has learnt

    def run(self, arrays: tuple[Any, ...], options: tuple[Any, ...], stream: Any) -> Any:
        """Make one call. Once a library offers a shortcut, that takes this method's place."""
        if shortcut := library_of(type(arrays[0])).shortcut(self, arrays[0]):
            vars(self)["run"] = shortcut
        return self.run_any(arrays, options, stream)

    def run_any(self, arrays: Sequence[Any], options: Any, stream: Any) -> Any:
        """Make a call of any kind, with every check."""
        addresses, layouts = _views(arrays)
        if layouts[0] is None or layouts[0][1] == HOST or addresses[0] is None:
            return self._on_host(arrays, layouts, options, stream)
        if None in addresses:
            arrays, layouts = self._with_literals(arrays, addresses, layouts)
        program, true_shapes, overlaps = _prepare(self, pickle.dumps(options), *layouts)
        overlaps.check(addresses)
        return program.run(arrays, addresses, true_shapes, stream)

    def program(self, arrays: Sequence[Any], options: Any) -> Any:
        """The program for arrays that are all on a GPU."""
        return _prepare(self, pickle.dumps(options), *_views(arrays)[1])[0]

    def plan(self, layouts: Sequence[Layout | None], options: Any, machine: Machine) -> Plan:
        """Check a call on arrays of these layouts, and write down its steps."""
        operands = [layout and self._operand(slot, layout) for slot, layout in enumerate(layouts)]
        if (layout := layouts[self._written]) and (target := operands[self._written]):
            size = target.dtype.itemsize
            strides = [stride * size for stride in target.strides]
            check_writable(self.written, layout.writable, target.shape, strides, size)
        plan = Plan(machine, list(operands))
        self.planner(plan, **self._keywords(operands, options))
        return plan

    @cached_property
    def _written(self) -> int:
        return self.arrays.index(self.written)

    def _loosened(self, layouts: Sequence[Any], options: Any) -> tuple[Any, Sequence[Shape]]:
        if not self.loosen:
            return layouts, ()
        return self.loosen(layouts, options[self.options.index("axis")])

    def _keywords(self, arrays: Sequence[Any], options: Sequence[Any]) -> dict[str, Any]:
        return dict(zip((*self.arrays, *self.options), (*arrays, *options), strict=True))

    def _operand(self, slot: int, layout: Layout) -> Operand:
        dtype = deferred_type(layout.dtype, f"the dtype of {self.arrays[slot]}")
        return Operand(
            Pointer(slot), dtype, tuple(layout.shape), layout.strides, layout.misalignment
        )

    def _on_host(self, arrays: Sequence[Any], layouts: Any, options: Any, stream: Any) -> Any:
        self._check_together([HOST, *(layout and layout[1] for layout in layouts[1:])])
        if stream is not None:
            raise ValueError(f"stream is given, but {self.arrays[0]} is on the host; leave it out")
        given = [library_of(type(array)).to_numpy(array) for array in arrays]
        # Nothing can be simulated until that module is loaded, and loading it needs Numba.
        simulation = sys.modules.get("tilestore.runtime.simulation")
        context = simulation.current() if simulation else None
        hosted = self._usable(given, aligned=bool(context))
        if context:
            result = self._simulate(context, hosted, options)
        else:
            result = self.reference(**self._keywords(hosted, options))
        if hosted[self._written] is not given[self._written]:
            given[self._written][...] = hosted[self._written]
        if (written := arrays[self._written]) is None:
            return library_of(type(arrays[0])).from_numpy(result, arrays[0])
        library_of(type(written)).mark_changed((written,))
        return written

    def _usable(self, given: list[Any], aligned: bool) -> list[Any]:
        """The host arrays, with copies of those that are byte-swapped or, if asked, unaligned."""
        usable = given
        for slot, array in enumerate(given):
            if not isinstance(array, np.ndarray):
                continue
            check_unmasked(self.arrays[slot], array)
            if not array.dtype.isnative or (aligned and not array.flags.aligned):
                self._check_destination(given)  # a copy would hide what is wrong with it
                copy = array.astype(array.dtype.newbyteorder("="))
                usable = [*usable[:slot], copy, *usable[slot + 1 :]]
        return usable

    def _check_destination(self, arrays: list[Any]) -> None:
        named = dict(zip(self.arrays, arrays, strict=True))
        if (destination := named.pop(self.written)) is not None:
            sources = {name: each for name, each in named.items() if isinstance(each, np.ndarray)}
            check_destination(self.written, destination, **sources)

    def _simulate(self, context: Any, given: list[Any], options: Any) -> Any:
        from tilestore.runtime.simulated_plan import run_simulated

        dtype = np.asarray(given[0]).dtype
        arrays: list[Any] = [np.asarray(given[0])]
        for name, value in zip(self.arrays[1:], given[1:], strict=True):
            arrays.append(self._as_array(name, value, dtype))
        # A list given as the destination must be seen as one.
        self._check_destination([given[0], *arrays[1:]] if self._written == 0 else arrays)
        layouts = [None if array is None else _host_layout(array) for array in arrays]
        machine = Machine(processors=1, shared_bytes=shared_limit(sm_number(context.arch)))
        loose, true_shapes = self._loosened(layouts, options)
        return run_simulated(context, self.plan(loose, options, machine), arrays, true_shapes)

    def _as_array(self, name: str, value: Any, dtype: np.dtype) -> Any:
        if name == self.written:
            return value
        if value is None:
            raise TypeError(f"{name} is None; pass an array")
        return self.literal(name, value, dtype)

    def _with_literals(self, arrays: Sequence[Any], addresses: Any, layouts: Any) -> Any:
        """Turn lists and scalars into host arrays, which the program uploads."""
        dtype = element_type(layouts[0][2], f"the dtype of {self.arrays[0]}")
        arrays, layouts = list(arrays), list(layouts)
        for slot, name in enumerate(self.arrays):
            if addresses[slot] is None:
                if name == self.written:
                    check_destination(name, arrays[slot])
                arrays[slot] = np.asarray(self.literal(name, arrays[slot], dtype), order="C")
                layouts[slot] = _host_layout(arrays[slot])._replace(misalignment=0)
        return arrays, layouts

    def _check_together(self, devices: Sequence[int | None]) -> None:
        """Refuse arrays in different places."""
        placed = [pair for pair in zip(self.arrays, devices, strict=True) if pair[1] is not None]
        for name, device in placed[1:]:
            first, home = placed[0]
            if device != home:
                raise ValueError(
                    f"{first} is on {_place(home)}, but {name} is on {_place(device)}; an "
                    f"operation runs where its arrays are, so move {name} to {_place(home)}"
                )


def _place(device: int | None) -> str:
    return "the host" if device == HOST else f"GPU {device}"


def _views(arrays: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The address of each array, and its layout."""
    addresses, layouts = [], []
    for array in arrays:
        address, layout = library_of(type(array)).view(array)
        addresses.append(address)
        layouts.append(layout)
    return addresses, layouts


@lru_cache(maxsize=MOST_PLANS)
def _prepare(operation: Operation, options: bytes, *views: Any) -> Any:
    """The program for a call on a GPU, the call's true shapes, and where its arrays may meet."""
    operation._check_together([view and view[1] for view in views])
    for name, view in zip(operation.arrays, views, strict=True):
        if view is None and name != operation.written:
            raise TypeError(f"{name} is None; pass an array")
    layouts = [view and Layout(*view) for view in views]
    loose, true_shapes = operation._loosened(layouts, pickle.loads(options))
    program = _load(operation, options, len(true_shapes), *loose)
    planned, slots = program.loaded.plan.operands, program.loaded.libraries
    given = {slot: _as_given(planned[slot], layouts[slot]) for slot in slots}
    return program, true_shapes, Overlaps(operation.arrays, given, operation._written)


def _as_given(planned: Operand, layout: Layout) -> Operand:
    return Operand(planned.pointer, planned.dtype, tuple(layout.shape), layout.strides)


@lru_cache(maxsize=MOST_PLANS)
def _load(operation: Operation, options: bytes, open_lengths: int, *layouts: Any) -> Any:
    """The program of the calls that share a plan.

    A Length equals its bound, so `open_lengths` tells loosened layouts from exact ones.
    """
    from tilestore.runtime import driver
    from tilestore.runtime.loading import LoadedPlan
    from tilestore.runtime.program import Program

    devices = [layout and layout.device for layout in layouts]
    gpu = driver.gpu(next((device for device in devices if device is not None), 0))
    plan = operation.plan(layouts, pickle.loads(options), gpu.machine)
    uploads = [slot for slot, layout in enumerate(layouts) if layout and layout.library is _UPLOAD]
    loaded = LoadedPlan(plan, gpu, layouts, uploads, open_lengths)
    return Program(loaded, operation._written, len(layouts))


_UPLOAD = library_of(list)


def _host_layout(array: np.ndarray) -> Layout:
    element_type(array.dtype, "an array's dtype")
    address, writable = array.ctypes.data, array.flags.writeable
    return layout_of(_UPLOAD, None, address, array.dtype, array.shape, array.strides, writable)
