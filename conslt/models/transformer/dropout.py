"""Dropout with a faster CPU implementation. On a GPU, torch's fused kernel is used."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _apply_mask(values: Tensor, noise: Tensor, rate: float, residual: Tensor | None = None) -> Tensor:
    keep = torch.ge(noise, round(rate * 2**16) - 2**15, out=values.new_empty(values.shape))
    if residual is None:
        residual = values.new_zeros(())
    output = keep if residual.dtype == keep.dtype else None  # under autocast, the residual is wider
    return torch.addcmul(residual, keep, values, value=1 / (1 - rate), out=output)


class _DropoutFunction(torch.autograd.Function):
    """Saves 16 bits per element for the backward pass; with ReLU only the output, whose zeros are the mask."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, residual: Tensor | None, rate: float, relu: bool) -> Tensor:
        # torch's dropout samples once per element, which is slow; one 64-bit sample has enough bits for four.
        random_bits = torch.empty((inputs.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        noise = random_bits.view(torch.int16)[: inputs.numel()].view(inputs.shape)
        result = _apply_mask(inputs, noise, rate, residual)
        context.save_for_backward(result.relu_() if relu else noise)
        context.rate, context.relu = rate, relu
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (saved,) = context.saved_tensors
        if context.relu:
            input_gradient = torch.ops.aten.threshold_backward(gradient, saved, 0).mul_(1 / (1 - context.rate))
        else:
            input_gradient = _apply_mask(gradient, saved, context.rate)
        return input_gradient, gradient if context.needs_input_grad[1] else None, None, None


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, inputs: Tensor, relu: bool = False, residual: Tensor | None = None) -> Tensor:
        """Fuses in either ReLU, which may overwrite `inputs`, or the addition of `residual`."""
        if self.training and self.rate:
            if not inputs.is_cuda:
                return _DropoutFunction.apply(inputs, residual, self.rate, relu)
            inputs = F.dropout(inputs, self.rate)
        if residual is not None:
            return residual + inputs
        return inputs.relu_() if relu else inputs
