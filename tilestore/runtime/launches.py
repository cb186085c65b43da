"""Handing a plan's launches to the driver, from machine code: Python would add half as much again.

Launches are packed into a record of words, and their parameters are filled in on the stack, so
threads can share a record.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import MethodType

from cuda.bindings import driver as cu

from tilestore.compiler import host
from tilestore.compiler.control import Variable, branch, counting, loop, when
from tilestore.compiler.host import INT, WORD, Words, call
from tilestore.compiler.values import Value, constant
from tilestore.runtime import driver
from tilestore.runtime.plan import Launch, is_gap, signed

type Step = Callable[[bytes, int], None]  # takes the `words` in the slots, and the stream

# A launch is a CUlaunchConfig, the kernel, the number of its parameters, and two words for each.
_HEADER = struct.Struct("7I 2P N P q")
_STREAM, _KERNEL, _COUNT, _PARAMETERS = 4, 7, 8, 9
_NO_SLOT = -1
MOST_PARAMETERS = 512  # what fits in the 4 KB that every GPU allows

# Lets a kernel be set up while the one before it still runs.
_OVERLAP = cu.CUlaunchAttribute()
_OVERLAP.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_OVERLAP.value.programmaticStreamSerializationAllowed = 1


def words(numbers: Sequence[int]) -> bytes:
    """Numbers as machine code reads them."""
    return struct.pack(f"{len(numbers)}q", *numbers)


def record_of(gpu: driver.Gpu, launches: Iterable[Launch], slot_count: int) -> bytes:
    """Launches as machine code reads them."""
    return b"".join(_packed(gpu, launch, slot_count) for launch in launches)


def launcher(record: bytes) -> Step:
    """The step that queues a record's launches one by one."""
    return MethodType(host.builtin(_launch), record)


def updater(record: bytes, executable: int, nodes: Sequence[int]) -> Callable[[bytes], None]:
    """A function that gives new slots to a graph, which has a node for each launch."""
    return partial(host.builtin(_update), record, words([executable, *nodes]))


def _packed(gpu: driver.Gpu, launch: Launch, slot_count: int) -> bytes:
    """Each parameter is a number plus what is in a slot."""
    arguments = launch.words()
    if len(arguments) > MOST_PARAMETERS:
        raise ValueError(f"this call needs {len(arguments)} kernel parameters; use fewer axes")
    parameters: list[int] = []
    for word in arguments:
        is_open = is_gap(word)
        parameters += (word.offset, word.slot % slot_count) if is_open else (signed(word), _NO_SLOT)
    attributes = _OVERLAP.getPtr(), gpu.overlaps_launches
    config = *launch.grid, *launch.block, launch.shared_bytes, 0, *attributes
    return _HEADER.pack(*config, int(gpu.function(launch)), len(arguments)) + words(parameters)


def _launch(record: Value, slots: Value, stream: Value) -> Value:
    handle = call("PyLong_AsLongLong", stream)
    host.raise_if(call("PyErr_Occurred") != 0)

    def launched(launch: Words, parameters: Value) -> Value:
        config = Words.holding([handle if i == _STREAM else launch[i] for i in range(_KERNEL)])
        arguments = config.address, launch[_KERNEL], parameters, 0
        return call(driver.entry_point("cuLaunchKernelEx"), *arguments, result=INT)

    return _for_each_launch(record, slots, launched)


def _update(record: Value, handles: Value, slots: Value) -> Value:
    graph, node = _contents(handles), Variable(constant(0, WORD))

    def updated(launch: Words, parameters: Value) -> Value:
        node.value += 1
        sizes = (launch[i] for i in range(_STREAM))
        settings = Words.holding([launch[_KERNEL], *sizes, parameters, 0, 0, 0])
        arguments = graph[0], graph[node.value], settings.address
        return call(driver.entry_point("cuGraphExecKernelNodeSetParams"), *arguments, result=INT)

    return _for_each_launch(record, slots, updated)


def _for_each_launch(record: Value, slots: Value, send: Callable[[Words, Value], Value]) -> Value:
    """`send` each with its parameters, until the driver's status is an error, and raise that."""
    start, in_slots = _contents(record).address, _contents(slots)
    end = start + call("PyBytes_Size", record)
    at, status = Variable(start), Variable(constant(0, INT))
    thread = call("PyEval_SaveThread")  # the driver blocks while the stream is full
    with loop() as leave_if:
        leave_if((at.value == end) | (status.value != 0))
        launch = Words(at.value)
        status.value = send(launch, _parameters(launch, in_slots))
        at.value = (launch + (_PARAMETERS + 2 * launch[_COUNT])).address
    call("PyEval_RestoreThread", thread)
    return branch(status.value == 0, partial(host.new_reference, None), partial(_raise, status))


def _parameters(launch: Words, slots: Words) -> Value:
    """The address of a pointer to each."""
    values, pointers = (Words.on_stack(MOST_PARAMETERS) for _ in range(2))
    with counting(constant(0, WORD), launch[_COUNT]) as place:
        number, slot = (launch[_PARAMETERS + 2 * place + i] for i in range(2))
        values[place], pointers[place] = number, (values + place).address
        with when(slot != _NO_SLOT):
            values[place] = number + slots[slot]
    return pointers.address


def _contents(packed: Value) -> Words:
    return Words(call("PyBytes_AsString", packed))


def _raise(status: Variable) -> Value:
    code = call("PyLong_FromLong", status.value)
    raised = host.call_python(host.borrowed(_fail), code)
    host.release(code)
    return raised


def _fail(status: int) -> None:
    driver.checked((cu.CUresult(status),))
