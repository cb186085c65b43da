"""Handing a plan's launches to the driver, from machine code: Python would add half as much again.

Launches are packed into a record of words, which one function reads. It fills in the parameters
on its own stack, so threads can share a record.
"""

import struct
from collections.abc import Callable, Iterable
from functools import partial
from types import MethodType

from cuda.bindings import driver as cu

from tilestore.compiler import host
from tilestore.compiler.control import Variable, branch, counting, loop, when
from tilestore.compiler.host import INT, WORD, Words, call
from tilestore.compiler.values import Value, constant
from tilestore.runtime import driver
from tilestore.runtime.plan import Launch, is_gap, signed

type Step = Callable[[list[int], int], None]  # takes what is in each slot, and the stream

MOST_SLOTS = 256  # several times what the longest plan has

# A launch is a CUlaunchConfig, the kernel, the number of its parameters, and two words for each.
_HEADER = struct.Struct("7I 2P N P q")
_STREAM, _KERNEL, _COUNT, _PARAMETERS = 4, 7, 8, 9
_NO_SLOT = -1
_MOST_PARAMETERS = 512  # what fits in the 4 KB that every GPU allows

# Lets a kernel be set up while the one before it still runs.
_OVERLAP = cu.CUlaunchAttribute()
_OVERLAP.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_OVERLAP.value.programmaticStreamSerializationAllowed = 1


def record_of(gpu: driver.Gpu, launches: Iterable[Launch], slot_count: int) -> bytes:
    """Launches as `queue` reads them."""
    assert slot_count <= MOST_SLOTS
    return b"".join(_packed(gpu, launch, slot_count) for launch in launches)


def launcher(record: bytes) -> Step:
    """The step that queues a record's launches."""
    return MethodType(host.builtin(_launch), record)


def queue(record: Value, slots: Words, stream: Value) -> Value:
    """In staged code, queue a record's launches. Returns None, or 0 if it has raised."""
    start = call("PyBytes_AsString", record)
    end = start + call("PyBytes_Size", record)
    at, status = Variable(start), Variable(constant(0, INT))
    thread = call("PyEval_SaveThread")  # the driver blocks while the stream is full
    with loop() as leave_if:
        leave_if((at.value == end) | (status.value != 0))
        launch = Words(at.value)
        status.value = _launched(launch, slots, stream)
        at.value = (launch + (_PARAMETERS + 2 * launch[_COUNT])).address
    call("PyEval_RestoreThread", thread)
    return branch(status.value == 0, partial(host.new_reference, None), partial(_raise, status))


def _packed(gpu: driver.Gpu, launch: Launch, slot_count: int) -> bytes:
    """Each parameter is a number plus what is in a slot."""
    words = launch.words()
    if len(words) > _MOST_PARAMETERS:
        raise ValueError(f"this call needs {len(words)} kernel parameters; use fewer axes")
    parameters: list[int] = []
    for word in words:
        is_open = is_gap(word)
        parameters += (word.offset, word.slot % slot_count) if is_open else (signed(word), _NO_SLOT)
    attributes = _OVERLAP.getPtr(), gpu.overlaps_launches
    config = *launch.grid, *launch.block, launch.shared_bytes, 0, *attributes
    header = _HEADER.pack(*config, int(gpu.function(launch)), len(words))
    return header + struct.pack(f"{len(parameters)}q", *parameters)


def _launch(record: Value, numbers: Value, stream: Value) -> Value:
    slots = Words.on_stack(MOST_SLOTS)
    with counting(constant(0, WORD), call("PyList_Size", numbers)) as i:
        slots[i] = call("PyLong_AsLongLong", call("PyList_GetItem", numbers, i))
    handle = call("PyLong_AsLongLong", stream)
    host.raise_if(call("PyErr_Occurred") != 0)
    return queue(record, slots, handle)


def _launched(launch: Words, slots: Words, stream: Value) -> Value:
    """The driver's status."""
    config, values, pointers = map(Words.on_stack, (_KERNEL, _MOST_PARAMETERS, _MOST_PARAMETERS))
    for i in range(_KERNEL):
        config[i] = stream if i == _STREAM else launch[i]
    with counting(constant(0, WORD), launch[_COUNT]) as place:
        number, slot = (launch[_PARAMETERS + 2 * place + i] for i in range(2))
        values[place], pointers[place] = number, (values + place).address
        with when(slot != _NO_SLOT):
            values[place] = number + slots[slot]
    arguments = config.address, launch[_KERNEL], pointers.address, 0
    return call(driver.entry_point("cuLaunchKernelEx"), *arguments, result=INT)


def _raise(status: Variable) -> Value:
    code = call("PyLong_FromLong", status.value)
    raised = host.call_python(host.borrowed(_fail), code)
    host.release(code)
    return raised


def _fail(status: int) -> None:
    driver.checked((cu.CUresult(status),))
