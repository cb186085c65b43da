"""Machine code that makes a call like an earlier one, on PyTorch tensors, from start to end.

Python would take as long as the driver. It is left the calls that wait, results and graphs.
"""

from collections.abc import Callable, Hashable
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from tilestore.compiler import host
from tilestore.compiler.control import branch, counting, loop, when
from tilestore.compiler.host import WORD, Words, borrowed, call, call_python
from tilestore.compiler.values import Integer, Value, constant, select
from tilestore.runtime import driver
from tilestore.runtime.libraries.base import Pool
from tilestore.runtime.libraries.pytorch_glance import Glance
from tilestore.runtime.operation import MOST_PLANS, Operation

_MOST_SLOTS = 256  # several times what the longest plan has


class _Known(NamedTuple):
    """What the machine code needs of a program. There, each field is a borrowed object."""

    run: Any
    queue: Any
    context: Any
    stream: Any  # gives the handle of the current one
    step: Any  # or None, unless the plan needs no more than a result or scratch
    new_result: Any  # or None
    scratch_bytes: Any
    offsets: Any  # into that result or scratch, of each slot after the arrays'
    pool: Any
    written: Any
    mark_changed: Any


def shortcut(
    operation: Operation, device_type: int, current_stream: Callable[[int], int]
) -> Callable[..., Any]:
    """What `operation.run` does, but sooner for tensors on one kind of device."""

    def learn(key: Hashable, arrays: tuple[Any, ...], options: tuple[Any, ...]) -> _Known:
        program = operation.program(arrays, options)
        loaded = program.loaded
        known = _Known(
            program.run,
            program.queue,
            program.gpu.context,
            partial(current_stream, program.gpu.ordinal),
            loaded.sole_step,
            loaded.plan.result and program.new_result,
            loaded.scratch_bytes,
            (0,) if loaded.plan.result else tuple(loaded.scratch_offsets.values()),
            loaded.pool,
            program.written,
            program.library.mark_changed,
        )
        assert len(arrays) + len(known.offsets) + 2 <= _MOST_SLOTS
        if len(operation.recent) >= MOST_PLANS:
            operation.recent.clear()
        return operation.recent.setdefault(key, known)

    axis = operation.options.index("axis") if operation.loosen else None
    run = host.builtin(_run, device_type, axis)
    return MethodType(run, (operation.recent, learn, operation.run_any))


def _run(
    device_type: int, axis: int | None, owner: Value, arrays: Value, options: Value, stream: Value
) -> Value:
    recent, learn, run_any = (host.items(owner)[i] for i in range(3))
    slots = Words.on_stack(_MOST_SLOTS)
    with loop() as decline_if:  # which never comes round
        glance = Glance(device_type, axis, arrays, options, slots, decline_if)
        found = call("PyDict_GetItem", recent, glance.key)
        learnt = partial(call_python, learn, glance.key, arrays, options)
        # It is held, since another thread may forget it while this one is in the driver.
        held = branch(found != 0, partial(call, "Py_NewRef", found), learnt)
        host.release(glance.key)
        host.raise_if(held == 0)
        known = _Known(*(host.items(held)[i] for i in range(len(_Known._fields))))
        is_current = driver.current_context() == call("PyLong_AsVoidPtr", known.context)
        result = branch(
            is_current & (stream == borrowed(None)),
            partial(_in_own_stream, known, arrays, slots, glance),
            partial(_in_python, known.run, arrays, slots, glance, stream),
        )
        host.release(held)
        host.return_if(True, lambda: result)
    return call_python(run_any, arrays, options, stream)


def _in_own_stream(known: _Known, arrays: Value, slots: Words, glance: Glance) -> Value:
    def launched(start: Integer = 0) -> Value:
        count = call("PyTuple_Size", known.offsets)
        new = slots + glance.count
        with counting(constant(0, WORD), count) as i:
            new[i] = start + call("PyLong_AsLongLong", host.items(known.offsets)[i])
        if lengths := glance.lengths:
            new[count], new[count + 1] = lengths.rows, lengths.count
            count += 2
        packed = slots.as_bytes(glance.count + count)
        done = call_python(known.step, packed, stream)
        host.release(packed)
        return done

    def queued() -> Value:
        in_python = partial(_in_python, known.queue, arrays, slots, glance, stream)
        with_scratch = partial(_with_scratch, known, stream, launched, in_python)
        in_place = partial(branch, known.scratch_bytes == borrowed(0), launched, with_scratch)
        with_result = partial(_with_result, known, arrays, glance, stream, launched)
        natively = partial(branch, known.new_result == borrowed(None), in_place, with_result)
        return branch(known.step != borrowed(None), natively, in_python)

    def changed() -> Value:
        array = host.items(arrays)[call("PyLong_AsLongLong", known.written)]
        alone = host.new_tuple(call("Py_NewRef", array))
        marked = call_python(known.mark_changed, alone)
        host.release(alone, marked, result)
        return branch(marked != 0, partial(call, "Py_NewRef", array), lambda: marked)

    stream = call_python(known.stream)
    result = branch(stream != 0, queued, lambda: stream)
    host.release(stream)
    return branch(result == borrowed(None), changed, lambda: result)


def _with_result(
    known: _Known, arrays: Value, glance: Glance, stream: Value, fill: Callable[[Value], Value]
) -> Value:
    """A new array, once `fill` has been given its address."""

    def filled() -> Value:
        address, array = (host.items(made)[i] for i in range(2))
        done = fill(call("PyLong_AsVoidPtr", address))
        result = branch(done != 0, partial(call, "Py_NewRef", array), lambda: done)
        host.release(done, made)
        return result

    shapes = _true_shapes(glance)
    made = call_python(known.new_result, arrays, shapes, stream)
    host.release(shapes)
    return branch(made != 0, filled, lambda: made)


def _with_scratch(
    known: _Known, stream: Value, use: Callable[[Value], Value], explain: Callable[[], Value]
) -> Value:
    """What `use` makes of the address. If the pool has none, `explain` finds that out anew."""
    take, give_back, exhausted = (host.items(known.pool)[i] for i in range(len(Pool._fields)))

    def used() -> Value:
        result = use(call("PyLong_AsVoidPtr", start))
        error = call("PyErr_GetRaisedException")
        returned = call_python(give_back, start, stream)
        with when(error != 0):
            call("PyErr_SetRaisedException", error)
        host.release(start, select(result == 0, returned, result))
        return select(result == 0, result, returned)  # each is None, or 0

    def explained() -> Value:
        call("PyErr_Clear")
        return explain()

    def refused() -> Value:
        is_full = call("PyErr_ExceptionMatches", exhausted, result=host.INT) != 0
        return branch(is_full, explained, lambda: start)

    start = call_python(take, known.scratch_bytes, stream)
    return branch(start != 0, used, refused)


def _in_python(method: Value, arrays: Value, slots: Words, glance: Glance, stream: Value) -> Value:
    addresses = call("PyList_New", glance.count)
    with counting(constant(0, WORD), glance.count) as slot:
        call("PyList_SetItem", addresses, slot, call("PyLong_FromVoidPtr", slots[slot]))
    shapes = _true_shapes(glance)
    result = call_python(method, arrays, addresses, shapes, stream)
    host.release(addresses, shapes)
    return result


def _true_shapes(glance: Glance) -> Value:
    return glance.lengths.true_shapes() if glance.lengths else host.new_reference(())
