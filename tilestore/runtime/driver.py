"""The little that tilestore asks of the CUDA driver. Streams and addresses are plain integers."""

import ctypes
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from types import MethodType
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tilestore.compiler import host
from tilestore.compiler.values import Value
from tilestore.runtime.cache import machine_code
from tilestore.runtime.plan import Launch, Machine

_API_VERSION = 12000
_POOL_RESERVE = 1 << 30  # bytes of free scratch that the pool keeps from the rest of the process


def checked(answer: tuple[Any, ...]) -> Any:
    """The value that a driver call returned, or an exception for its error code."""
    if answer[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if answer[0]:
        raise RuntimeError(f"the CUDA driver reported {answer[0].name}")
    return answer[-1]


class Gpu:
    """One device, in the primary context that PyTorch, CuPy, JAX and Numba all share."""

    def __init__(self, ordinal: int) -> None:
        checked(cu.cuInit(0))
        self.ordinal = ordinal
        self._device = checked(cu.cuDeviceGet(ordinal))
        self.context = int(checked(cu.cuDevicePrimaryCtxRetain(self._device)))
        self.is_current = MethodType(host.builtin(_is_current), self.context)  # in this thread
        sizes = "MULTIPROCESSOR_COUNT", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"
        self.machine = Machine(*map(self._attribute, sizes))
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.arch, self._driver_version = f"sm_{major}{minor}", checked(cu.cuDriverGetVersion())
        self.overlaps_launches = major >= 9 and self._driver_version >= 12030  # also in a graph
        self._functions: dict[Any, Any] = {}
        self._alarms: list[int] = []  # those that are free
        self.with_alternatives: set[Any] = set()  # the plans whose alternatives are loaded

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this device current in this thread, and then restore the caller's."""
        checked(cu.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            checked(cu.cuCtxPopCurrent())

    def function(self, launch: Launch) -> Any:
        """The loaded kernel of a launch."""
        key = launch.kernel, launch.signature()
        if key not in self._functions:
            entry, cubin = machine_code(launch, self.arch, self._driver_version)
            with self.current():
                module = checked(cu.cuModuleLoadData(cubin))
                function = checked(cu.cuModuleGetFunction(module, entry))
                if launch.shared_bytes:
                    self._allow_all_shared(function)
                self._functions[key] = function
        return self._functions[key]

    def take(self, size: int, stream: int) -> int:
        """The address of so many bytes from our pool, for work in `stream`."""
        return int(checked(cu.cuMemAllocFromPoolAsync(size, self.pool, stream)))

    def give_back(self, address: int, stream: int) -> None:
        """Return them, once the work now in `stream` has finished."""
        checked(cu.cuMemFreeAsync(address, stream))

    @cached_property
    def pool(self) -> Any:
        """Our stream-ordered pool. The default one returns its memory at every synchronize."""
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        with outside_capture():
            pool = checked(cu.cuMemPoolCreate(properties))
            checked(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(_POOL_RESERVE)))
        return pool

    def borrow_alarm(self) -> int:
        """The address of an int64 of zero in host memory, which kernels can reach."""
        try:
            return self._alarms.pop()
        except IndexError:
            with outside_capture():
                address = int(checked(cu.cuMemHostAlloc(8, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
            ctypes.c_int64.from_address(address).value = 0
            return address

    def return_alarm(self, address: int, stream: int) -> int:
        """Wait for the work now in `stream`, and give what it left in the alarm."""
        checked(cu.cuStreamSynchronize(stream))
        alarm = ctypes.c_int64.from_address(address)
        value, alarm.value = alarm.value, 0
        self._alarms.append(address)
        return value

    def keep_until_done(self, stream: int, objects: list[Any]) -> None:
        """Hold `objects` until the work now in `stream` has finished, without waiting for it."""
        _keeper().submit(self._hold, _record(stream), objects)

    def _hold(self, event: Any, objects: list[Any]) -> None:
        with self.current(), outside_capture():
            checked(cu.cuEventSynchronize(event))
            checked(cu.cuEventDestroy(event))
            objects.clear()  # here, since freeing them may call the driver

    def _allow_all_shared(self, function: Any) -> None:
        names = cu.CUfunction_attribute
        static = checked(cu.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cu.cuFuncSetAttribute(function, limit, self.machine.shared_bytes - static))

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(cu.cuDeviceGetAttribute(attribute, self._device))


gpu = cache(Gpu)


def entry_point(name: str) -> int:
    """The address of a driver function, to which stream 0 means what it does to cuda.bindings."""
    flags = cu.CUdriverProcAddress_flags
    meaning = flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    if int(os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM") or 0):
        meaning = flags.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
    return int(checked(cu.cuGetProcAddress(name.encode(), _API_VERSION, meaning)[:2]))


def current_context() -> Value:
    """In staged code, the handle of this thread's context."""
    current = host.Words.holding([0])
    host.call(entry_point("cuCtxGetCurrent"), current.address)
    return current[0]


def _is_current(context: Value) -> Value:
    return host.call("PyBool_FromLong", current_context() == host.call("PyLong_AsVoidPtr", context))


def device_of(address: int) -> int:
    """The ordinal of the device that holds `address`."""
    ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(checked(cu.cuPointerGetAttribute(ordinal, address)))


def is_capturing(stream: int) -> bool:
    """Whether `stream` is recording a CUDA graph."""
    return bool(checked(cu.cuStreamIsCapturing(stream)))


def order(first: int, then: int) -> None:
    """Make later work in the stream `then` wait for the work now in the stream `first`."""
    if first != then:
        event = _record(first)
        checked(cu.cuStreamWaitEvent(then, event, 0))
        checked(cu.cuEventDestroy(event))


def download(address: int, dtype: np.dtype, stream: int) -> Any:
    """One element, once the work now in `stream` has finished."""
    element = ctypes.c_uint64()
    checked(cu.cuMemcpyDtoHAsync(ctypes.addressof(element), address, dtype.itemsize, stream))
    checked(cu.cuStreamSynchronize(stream))
    return np.frombuffer(element, dtype)[0]


def upload(address: int, array: np.ndarray, stream: int) -> None:
    """Copy a contiguous host array, which may be freed at once, to whole words at `address`."""
    if array.nbytes <= 8:  # a graph keeps a memset's value, but only the address of a copy's
        words = np.frombuffer(array.tobytes() + bytes(-array.nbytes % 4), np.uint32)
        for i, word in enumerate(words.tolist()):
            checked(cu.cuMemsetD32Async(address + 4 * i, word, 1, stream))
    elif is_capturing(stream):
        raise RuntimeError("a list cannot be captured in a CUDA graph; move it to the GPU first")
    else:
        checked(cu.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))


def _record(stream: int) -> Any:
    flags = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING | cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC
    event = checked(cu.cuEventCreate(flags))
    checked(cu.cuEventRecord(event, stream))
    return event


@contextmanager
def outside_capture() -> Iterator[None]:
    """Allow calls that would otherwise spoil a graph which any thread is capturing."""
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = checked(cu.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        checked(cu.cuThreadExchangeStreamCaptureMode(previous))


@cache
def _keeper() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "tilestore-keep-alive")
