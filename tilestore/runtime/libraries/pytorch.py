"""PyTorch tensors, read through their attributes unless the shortcut recognises the call."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import DLDeviceType

from tilestore.runtime.lengths import Shape
from tilestore.runtime.libraries.base import Allocator, Library, Pool, View
from tilestore.runtime.plan import dense_strides
from tilestore_reference.dtypes import element_type


class PyTorch(Library):
    """Tensors on the CPU or a CUDA device."""

    frees_in_stream_order = True

    def view(self, tensor: Any) -> View:
        # Looking at the level first keeps the usual call from paying for unpack_dual.
        is_dual = forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor)[1] is not None
        if is_dual or (tensor.requires_grad and torch.is_grad_enabled()):
            raise RuntimeError(
                "a tensor requires gradients, which this call would not record; use "
                "tilestore.torch, or call it under torch.no_grad()"
            )
        if tensor.is_neg() or not (tensor.is_cuda or tensor.is_cpu):
            raise ValueError(
                f"a tensor on {tensor.device} is lazily negated or not in CPU or CUDA memory; "
                "pass tensor.resolve_neg().to(device)"
            )
        if not (at := tensor.data_ptr()) and tensor.numel():
            raise ValueError(
                f"a tensor of shape {tuple(tensor.shape)} has no memory, as under functionalize or "
                "once its storage is freed; pass an ordinary tensor"
            )
        return at, (
            self,
            tensor.get_device(),
            tensor.dtype,
            tensor.shape,
            tensor.stride(),
            at & 15,
            True,
        )

    def shortcut(self, operation: Any, first: Any) -> Callable[..., Any] | None:
        if not first.is_cuda:
            return None
        from tilestore.runtime.libraries.pytorch_shortcut import shortcut

        return shortcut(operation, DLDeviceType.kDLCUDA, torch._C._cuda_getCurrentRawStream)

    def to_numpy(self, tensor: Any) -> np.ndarray:
        dtype = element_type(tensor.dtype, "a tensor's dtype")
        return tensor.detach().view(_spelled(_integer(dtype))).numpy().view(dtype)

    def from_numpy(self, result: np.ndarray, like: Any) -> Any:
        return torch.from_numpy(result.view(_integer(result.dtype))).view(_spelled(result.dtype))

    def stream(self, tensor: Any, device: int) -> int:
        # The call that Triton and torch.compile use; torch.cuda.current_stream takes microseconds.
        return torch._C._cuda_getCurrentRawStream(device)

    def using(self, stream: int, device: int) -> AbstractContextManager[Any]:
        if stream == 0:
            return torch.cuda.stream(torch.cuda.default_stream(device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))

    def allocator(self, device: int, dtype: np.dtype) -> Allocator:
        kind, strides_of = _spelled(dtype), lru_cache(maxsize=1)(dense_strides)
        # What torch.compile's code calls. It takes half the time, but cannot name a device.
        empty = torch._C._dynamo.guards._empty_strided_cuda
        if torch.cuda.device_count() > 1:
            empty = partial(_empty_on, device)

        def allocate(like: Any, shape: Shape, stream: int) -> tuple[int, Any]:
            try:
                tensor = empty(shape, strides_of(shape), kind)
            except torch.OutOfMemoryError as error:
                raise MemoryError(str(error)) from error
            return tensor.data_ptr(), tensor

        return allocate

    def pool(self, device: int) -> Pool:
        """PyTorch's may be holding all the free memory that there is."""

        def take(size: int, stream: int) -> int:
            return torch.cuda.caching_allocator_alloc(size, device, stream)

        def give_back(address: int, stream: int) -> None:
            torch._C._cuda_cudaCachingAllocator_raw_delete(address)

        is_only = torch.cuda.device_count() == 1  # naming a device takes several times as long
        quickest = torch._C._cuda_cudaCachingAllocator_raw_alloc if is_only else take
        return Pool(quickest, give_back, torch.OutOfMemoryError)

    mark_changed = staticmethod(torch._C._increment_version)


def _empty_on(device: int, shape: Shape, strides: Shape, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


@cache
def _spelled(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def _integer(dtype: np.dtype) -> np.dtype:
    """An integer type of the same width: bfloat16 and float8 cross to NumPy only as bits."""
    return np.dtype(f"i{dtype.itemsize}")
