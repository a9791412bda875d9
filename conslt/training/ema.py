"""The exponential moving average (EMA) of a model's weights."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def update_ema(ema_model: nn.Module, model: nn.Module, decay: float, step: int | Tensor) -> None:
    """The decay warms up as step / (step + 9), which limits the contribution of the random initial weights."""
    averages: list[Tensor] = list(ema_model.parameters())
    parameters: list[Tensor] = list(model.parameters())
    warmup_decay = step / (step + 9)
    weight: float | Tensor
    if isinstance(warmup_decay, Tensor):  # in a CUDA graph; `_foreach_lerp_` would read a tensor weight on the host
        weight = 1 - warmup_decay.clamp(max=decay)
        differences = torch._foreach_sub(parameters, averages)
        torch._foreach_mul_(differences, weight)
        torch._foreach_add_(averages, differences)
    else:
        weight = 1 - min(decay, warmup_decay)
        torch._foreach_lerp_(averages, parameters, weight)
    for average, buffer in zip(ema_model.buffers(), model.buffers(), strict=True):
        average.copy_(average.lerp(buffer, weight) if buffer.is_floating_point() else buffer)
