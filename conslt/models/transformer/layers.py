"""Pre-norm Transformer layers over packed tokens, of shape (token_count, hidden_size)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conslt.config.schema import ModelConfig
from conslt.data.packing import Packing, RowPacking
from conslt.models.transformer.dropout import Dropout
from conslt.models.transformer.row_attention import RowAttention

_MAX_SHORT_ROW_LENGTH = 128

# Computes attention from the projected tokens. Training and cached decoding differ only in this function.
type AttentionFunction = Callable[[Tensor], Tensor]


def split_heads(projected: Tensor, part_count: int, head_count: int) -> tuple[Tensor, ...]:
    """(batch_size, length, part_count × hidden_size) to views of (batch_size, head_count, length, head_size)."""
    return tuple(part.transpose(1, 2) for part in projected.unflatten(-1, (part_count, head_count, -1)).unbind(2))


def compute_attention(query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None) -> Tensor:
    """(batch_size, length, hidden_size). The mask is (batch_size, query_length or 1, key_length), or None: causal."""
    if query.is_cpu and query.dtype == torch.bfloat16:  # where torch's backward pass is ten times slower
        with torch.autocast("cpu", enabled=False):
            return compute_attention(query.float(), key.float(), value.float(), attention_mask).bfloat16()
    mask = None if attention_mask is None else attention_mask[:, None]
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None).transpose(1, 2).flatten(2)


@dataclass(frozen=True)
class PaddedAttention:
    """Attention between packed tokens: of queries, keys and values in one tensor, or of queries and the other two."""

    queries: Packing
    keys: Packing
    attention_mask: Tensor | None
    head_count: int

    def __call__(self, projected: Tensor, keys_and_values: Tensor | None = None) -> Tensor:
        if keys_and_values is None:
            query, key, value = split_heads(self.queries.pad(projected), 3, self.head_count)
        else:
            (query,) = split_heads(self.queries.pad(projected), 1, self.head_count)
            key, value = split_heads(self.keys.pad(keys_and_values), 2, self.head_count)
        return self.queries.unpad(compute_attention(query, key, value, self.attention_mask))


def build_attention(
    queries: Packing, keys: Packing, head_count: int, is_causal: bool = False
) -> PaddedAttention | RowAttention:
    """For self-attention, `keys` is `queries`."""
    mask = queries.build_causal_mask() if is_causal else queries.build_attention_mask(keys)
    if type(keys) is RowPacking and mask is not None and keys.mask.size(1) <= _MAX_SHORT_ROW_LENGTH:
        return RowAttention(queries, keys, mask, head_count)
    return PaddedAttention(queries, keys, mask, head_count)


class AttentionBlock(nn.Module):
    """Projects to queries (`part_count` = 1) or queries, keys and values (3), attends, and adds the result."""

    def __init__(self, config: ModelConfig, part_count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.project = nn.Linear(config.width, part_count * config.width)
        self.output = nn.Linear(config.width, config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor, attention_function: AttentionFunction) -> Tensor:
        return self.dropout(self.output(attention_function(self.project(self.norm(states)))), residual=states)


class FeedForwardBlock(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.expand = nn.Linear(config.width, config.feed_forward)
        self.output = nn.Linear(config.feed_forward, config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor) -> Tensor:
        return self.dropout(self.output(self.dropout(self.expand(self.norm(states)), relu=True)), residual=states)


class EncoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.self_attention = AttentionBlock(config, 3)
        self.feed_forward = FeedForwardBlock(config)

    def forward(self, states: Tensor, self_attention: AttentionFunction) -> Tensor:
        return self.feed_forward(self.self_attention(states, self_attention))


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.self_attention = AttentionBlock(config, 3)
        self.source_projection = nn.Linear(config.width, 2 * config.width)
        self.source_attention = AttentionBlock(config, 1)
        self.feed_forward = FeedForwardBlock(config)

    def forward(self, states: Tensor, self_attention: AttentionFunction, cross_attention: AttentionFunction) -> Tensor:
        return self.feed_forward(self.source_attention(self.self_attention(states, self_attention), cross_attention))
