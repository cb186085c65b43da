"""Machine code that makes a call like an earlier one, on PyTorch tensors, from start to end.

Python would take as long as the driver. It is left the calls that do more than launch kernels.
"""

from collections.abc import Callable, Hashable
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from tilestore.compiler import host
from tilestore.compiler.control import branch, counting, loop
from tilestore.compiler.host import WORD, Words, borrowed, call, call_python
from tilestore.compiler.values import Value, constant
from tilestore.runtime import driver, launches
from tilestore.runtime.libraries.pytorch_glance import Glance
from tilestore.runtime.operation import MOST_PLANS, Operation


class _Known(NamedTuple):
    """What the machine code needs of a program. There, each field is a borrowed object."""

    run: Any
    queue: Any
    context: Any
    stream: Any  # gives the handle of the current one
    record: Any  # or None, unless it is all that `queue` does
    new_slots: Any
    written: Any
    mark_changed: Any


def shortcut(
    operation: Operation, device_type: int, current_stream: Callable[[int], int]
) -> Callable[..., Any]:
    """What `operation.run` does, but sooner for tensors on one kind of device."""

    def learn(key: Hashable, arrays: tuple[Any, ...], options: tuple[Any, ...]) -> _Known:
        program = operation.program(arrays, options)
        known = _Known(
            program.run,
            program.queue,
            program.gpu.context,
            partial(current_stream, program.gpu.ordinal),
            program.loaded.sole_record,
            program.new_slots,
            program.written,
            program.library.mark_changed,
        )
        if len(operation.recent) >= MOST_PLANS:
            operation.recent.clear()
        return operation.recent.setdefault(key, known)

    run = host.builtin(_run, device_type)
    return MethodType(run, (operation.recent, learn, operation.run_any))


def _run(device_type: int, owner: Value, arrays: Value, options: Value, stream: Value) -> Value:
    recent, learn, run_any = (host.items(owner)[i] for i in range(3))
    slots = Words.on_stack(launches.MOST_SLOTS)
    with loop() as decline_if:  # which never comes round
        glance = Glance(device_type, arrays, options, slots, decline_if)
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
            partial(_in_own_stream, known, arrays, slots, glance.count),
            partial(_in_python, known.run, arrays, slots, glance.count, stream),
        )
        host.release(held)
        host.return_if(True, lambda: result)
    return call_python(run_any, arrays, options, stream)


def _in_own_stream(known: _Known, arrays: Value, slots: Words, count: Value) -> Value:
    def launched() -> Value:
        launches.fill(slots + count, known.new_slots)
        return launches.queue(known.record, slots, call("PyLong_AsVoidPtr", stream))

    def queued() -> Value:
        in_python = partial(_in_python, known.queue, arrays, slots, count, stream)
        return branch(known.record != borrowed(None), launched, in_python)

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


def _in_python(method: Value, arrays: Value, slots: Words, count: Value, stream: Value) -> Value:
    addresses = call("PyList_New", count)
    with counting(constant(0, WORD), count) as slot:
        call("PyList_SetItem", addresses, slot, call("PyLong_FromVoidPtr", slots[slot]))
    result = call_python(method, arrays, addresses, stream)
    host.release(addresses)
    return result
