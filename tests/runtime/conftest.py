"""A stand-in for the driver, for the machine code that calls it."""

import ctypes
from types import SimpleNamespace

import pytest
from cuda.bindings import driver as cu

from tilestore.compiler import host
from tilestore.runtime import driver


@pytest.fixture
def fake(monkeypatch):
    """A driver that writes down each launch and graph node, and then answers with `status()`."""
    fake = SimpleNamespace(launches=[], nodes={}, status=lambda: 0, context=1)
    pointers = ctypes.POINTER(ctypes.POINTER(ctypes.c_int64))

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, pointers, ctypes.c_void_p)
    def launch_kernel(address, kernel, parameters, extra):
        status, config = fake.status(), cu.CUlaunchConfig(address)
        sizes = config.gridDimX, config.gridDimY, config.gridDimZ
        sizes += config.blockDimX, config.blockDimY, config.blockDimZ
        attributes = ctypes.c_void_p.from_address(address + 40).value  # config.attrs is blind to it
        fake.launches.append(
            SimpleNamespace(
                call=(kernel, extra, *sizes, config.sharedMemBytes),
                stream=int(config.hStream),
                attributes=[cu.CUlaunchAttribute(attributes).id] * config.numAttrs,
                parameters=[parameters[i][0] for i in range(5)],
            )
        )
        return status

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
    def get_context(context):
        context[0] = fake.context
        return 0

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
    def set_node(executable, node, address):
        settings = cu.CUDA_KERNEL_NODE_PARAMS(address)
        parameters = ctypes.cast(settings.kernelParams, pointers)
        sizes = (getattr(settings, f"{of}Dim{axis}") for of in ("grid", "block") for axis in "XYZ")
        unused = settings.extra or int(settings.kern) or int(settings.ctx) or None
        call = int(settings.func), unused, *sizes, settings.sharedMemBytes
        fake.nodes[executable, node] = call, [parameters[i][0] for i in range(5)]
        return fake.status()

    calls = {"cuLaunchKernelEx": launch_kernel, "cuCtxGetCurrent": get_context}
    calls["cuGraphExecKernelNodeSetParams"] = set_node
    monkeypatch.setattr(
        driver, "entry_point", lambda name: ctypes.cast(calls[name], ctypes.c_void_p).value
    )
    monkeypatch.setattr(host, "builtin", host.builtin.__wrapped__)
    return fake
