"""An embedding layer on tilestore's gather and scatter-add."""

from typing import Any

import torch
from torch import Tensor

import tilestore as ts
from tilestore.torch.arguments import is_transformed
from tilestore.torch.indexing import gather_backward
from tilestore.torch.registration import differentiable

_SMALL_LOOKUP = 32 << 20  # bytes, which PyTorch has copied before the host could launch our kernel
_SHORTEST_ROW = 1024  # bytes; PyTorch's kernel takes as long for any fewer


class Embedding(torch.nn.Embedding):
    """A stand-in for `torch.nn.Embedding`, with the same arguments, state and errors.

    It runs PyTorch's own kernels with `sparse`, `max_norm` or `scale_grad_by_freq`, on nested input
    or complex weights, and under forward-mode autograd or `torch.func`.
    """

    def forward(self, input: Tensor) -> Tensor:
        """The rows of `weight` that `input` names. It never waits for the GPU."""
        special = self.sparse or self.scale_grad_by_freq or self.max_norm is not None
        if special or input.is_nested or self.weight.is_complex() or is_transformed(self.weight):
            return super().forward(input)
        return _embedding(self.weight, input, self.padding_idx)


def _looked_up(weight: Tensor, index: Tensor, padding_idx: int | None) -> Tensor:
    if index.numel() * max(weight.shape[1] * weight.itemsize, _SHORTEST_ROW) <= _SMALL_LOOKUP:
        return torch.embedding(weight, index)
    # PyTorch looks up one column, so a bad index fails as it does there: on the device, unawaited.
    torch.embedding(weight[:, :1], index)
    return ts.gather(weight, index, padding=0).contiguous()


def _remember(ctx: Any, weight: Tensor, index: Tensor, padding_idx: int | None) -> None:
    ctx.save_for_backward(index)
    ctx.shape, ctx.padding_idx = weight.shape, padding_idx


def _weight_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    [index] = ctx.saved_tensors
    if ctx.padding_idx is not None:
        index = index.masked_fill(index == ctx.padding_idx, -1)
    return gather_backward(gradient, index, 0, ctx.shape, gradient.dtype), None, None


_embedding = differentiable(
    "embedding",
    _looked_up,
    lambda weight, index, _: weight.new_empty((*index.shape, weight.shape[1])),
    _remember,
    _weight_gradient,
)
