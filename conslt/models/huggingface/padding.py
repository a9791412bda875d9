"""Linear layers that skip padding, which is about 40% of a batch of subwords."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

# The flat indices of the real positions, by the (batch_size, length) that distinguishes inputs from targets.
_real_indices: ContextVar[dict[torch.Size, Tensor] | None] = ContextVar("real_indices", default=None)


class PaddingFreeLinear(nn.Linear):
    """Its output at padding is zero. Attention masks keep that from affecting a real position."""

    def forward(self, inputs: Tensor) -> Tensor:
        indices = (_real_indices.get() or {}).get(inputs.shape[:-1])
        if indices is None:
            return super().forward(inputs)
        outputs = super().forward(inputs.flatten(0, 1).index_select(0, indices))
        grid = outputs.new_zeros(inputs.shape[:-1].numel(), outputs.size(1))
        return grid.index_copy_(0, indices, outputs).unflatten(0, inputs.shape[:-1])


@contextmanager
def skip_padding(source_mask: Tensor, target_mask: Tensor) -> Iterator[None]:
    """No effect on a GPU, where more kernel launches would cost what they save, or if the masks' shapes are equal."""
    masks = (source_mask, target_mask) if source_mask.is_cpu and source_mask.shape != target_mask.shape else ()
    token = _real_indices.set({mask.shape: mask.flatten().nonzero()[:, 0] for mask in masks})
    try:
        yield
    finally:
        _real_indices.reset(token)
