"""Muon (Jordan et al., 2024): momentum with approximately orthogonalized updates."""

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ITERATION_COUNT = 5
_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of the Newton-Schulz iteration, in x, x³ and x⁵
_MIN_GRAM_ASPECT_RATIO = 1.5  # from which iterating on the Gram matrix takes fewer operations
_ADAM_UPDATE_RMS = 0.2  # updates are scaled to Adam's RMS, so that both use one learning rate


def update_matrices(
    matrices: list[Tensor], momentum: Tensor, learning_rate: float | Tensor, weight_decay: float
) -> None:
    """A step of `torch.optim.Muon` with `match_rms_adamw`, but in float32: its bfloat16 is very slow on most CPUs.

    `matrices` have one shape, and `momentum` is stacked like them. Both are updated in place.
    """
    gradients = torch.stack([torch.zeros_like(matrix) if matrix.grad is None else matrix.grad for matrix in matrices])
    momentum.lerp_(gradients, 1 - _MOMENTUM)
    # A convolution's kernel is one matrix, with a row for each output channel.
    updates = orthogonalize_matrices(gradients.lerp_(momentum, _MOMENTUM).flatten(2))
    scale = -learning_rate * _ADAM_UPDATE_RMS * max(updates.shape[1:]) ** 0.5
    updates = updates.unflatten(2, gradients.shape[2:])
    torch._foreach_mul_(matrices, 1 - learning_rate * weight_decay)
    if isinstance(scale, Tensor):  # in a CUDA graph; `alpha` would read it on the host
        torch._foreach_add_(matrices, (updates * scale).contiguous().unbind())
    else:
        torch._foreach_add_(matrices, updates.unbind(), alpha=scale)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Map the singular values of `matrices` (matrix_count, row_count, column_count) close to 1."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalize_matrices(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    # A GPU is bound by the number of products, and the Gram matrix is unstable in its TensorFloat-32.
    if not x.is_cpu or x.size(2) < _MIN_GRAM_ASPECT_RATIO * x.size(1):
        for _ in range(_ITERATION_COUNT):
            x = _compute_iteration_factor(x @ x.mT) @ x
        return x
    # The same iteration on the smaller Gram matrix, so that only the first and the last product are as wide as `x`.
    gram = x @ x.mT
    product = factor = _compute_iteration_factor(gram)
    for _ in range(_ITERATION_COUNT - 1):
        gram = factor @ gram @ factor
        factor = _compute_iteration_factor(gram)
        product = factor @ product
    return product @ x


def _compute_iteration_factor(gram: Tensor) -> Tensor:
    """The matrix by which one Newton-Schulz step multiplies x, where `gram` is x @ x.mT."""
    linear, cubic, quintic = _COEFFICIENTS
    factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
    factor.diagonal(dim1=1, dim2=2).add_(linear)
    return factor
