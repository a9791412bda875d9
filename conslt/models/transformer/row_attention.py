"""Attention over short rows on a CPU, where batched products beat the fused kernel and its padded copies."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from conslt.data.packing import Packing


class _HeadLayout(NamedTuple):
    """Converts (token_count, part_count × hidden_size) to and from (part_count, rows × heads, length, head_size)."""

    grid_shape: tuple[int, int, int]
    to_grid: Tensor  # indices of head vectors; padding repeats the first token's
    to_packed: Tensor

    @classmethod
    def from_packing(cls, packing: Packing, part_count: int, head_count: int) -> Self:
        row_count, length = packing.mask.shape
        packed = torch.arange(len(packing.grid_indices) * part_count * head_count).view(-1, part_count, head_count)
        grid = torch.arange(packing.mask.numel() * part_count * head_count).view(part_count, row_count, -1, length)
        to_grid = packing.pad(packed).permute(2, 0, 3, 1).flatten()
        to_packed = packing.unpad(grid.permute(1, 3, 0, 2)).flatten()
        return cls((part_count, row_count * head_count, length), to_grid, to_packed)

    def pad(self, packed: Tensor) -> Tensor:
        vectors = packed.reshape(len(self.to_packed), -1)
        return vectors.index_select(0, self.to_grid).unflatten(0, self.grid_shape)

    def unpad(self, grid: Tensor, token_count: int) -> Tensor:
        return grid.flatten(0, -2).index_select(0, self.to_packed).view(token_count, -1)


class RowAttention:
    """The same function as `PaddedAttention`. It stores the attention weights, which only short rows can afford."""

    def __init__(self, queries: Packing, keys: Packing, attention_mask: Tensor, head_count: int) -> None:
        self.output_layout = _HeadLayout.from_packing(queries, 1, head_count)
        self.input_layouts = (
            [_HeadLayout.from_packing(queries, 3, head_count)]
            if keys is queries
            else [self.output_layout, _HeadLayout.from_packing(keys, 2, head_count)]
        )
        self.bias = torch.where(attention_mask, 0.0, -torch.inf).repeat_interleave(head_count, dim=0)
        (self.padding_indices,) = (~queries.mask).repeat_interleave(head_count, dim=0).flatten().nonzero(as_tuple=True)

    def __call__(self, projected: Tensor, keys_and_values: Tensor | None = None) -> Tensor:
        dtype = torch.promote_types(projected.dtype, torch.float32)
        inputs = [tensor.to(dtype) for tensor in (projected, keys_and_values) if tensor is not None]
        with torch.autocast("cpu", enabled=False):
            return _RowAttentionFunction.apply(self, *inputs).to(projected.dtype)


class _RowAttentionFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, attention: RowAttention, *projected: Tensor) -> Tensor:
        grids = [layout.pad(tensor) for layout, tensor in zip(attention.input_layouts, projected, strict=True)]
        query, key, value = (part for grid in grids for part in grid)
        weights = torch.baddbmm(attention.bias.to(query.dtype), query, key.mT, alpha=key.size(2) ** -0.5).softmax(-1)
        context.save_for_backward(weights, *grids)
        context.attention, context.token_counts = attention, list(map(len, projected))
        return attention.output_layout.unpad(weights @ value, len(projected[0]))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        attention, (weights, *grids) = context.attention, context.saved_tensors
        query, key, value = (part for grid in grids for part in grid)
        grid_gradients = [torch.empty_like(grid) for grid in grids]
        query_gradient, key_gradient, value_gradient = (part for grid in grid_gradients for part in grid)
        (gradient,) = attention.output_layout.pad(gradient)
        gradient.flatten(0, 1).index_fill_(0, attention.padding_indices, 0)
        torch.bmm(weights.mT, gradient, out=value_gradient)
        score_gradient = torch._softmax_backward_data(gradient @ value.mT, weights, -1, weights.dtype)
        query_gradient.baddbmm_(score_gradient, key, beta=0, alpha=key.size(2) ** -0.5)
        key_gradient.baddbmm_(score_gradient.mT, query, beta=0, alpha=key.size(2) ** -0.5)
        return None, *map(_HeadLayout.unpad, attention.input_layouts, grid_gradients, context.token_counts)
