"""Temporal convolution over packed frames."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conslt.config.schema import ModelConfig
from conslt.data.packing import Packing
from conslt.models.transformer.dropout import Dropout

KERNEL_SIZE = 3
_DILATIONS = (1, 2, 4)  # three layers then span 15 positions, which is about one sign


class ConvolutionBlock(nn.Module):
    """A pre-norm residual block. Each clip is zero-padded, so its result is independent of the rest of the batch."""

    def __init__(self, config: ModelConfig, layer_index: int) -> None:
        super().__init__()
        self.dilation = _DILATIONS[layer_index % len(_DILATIONS)]
        self.norm = nn.LayerNorm(config.width)
        self.project = nn.Linear(KERNEL_SIZE * config.width, config.width)  # a matrix, so that Muon can update it
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor, packing: Packing) -> Tensor:
        """(token_count, hidden_size) to the same shape."""
        normalized, distance = self.norm(states), min(self.dilation, len(states))
        is_same_clip = (packing.position_ids[distance:] >= distance)[:, None]
        previous = F.pad(normalized[:-distance] * is_same_clip, (0, 0, distance, 0))
        following = F.pad(normalized[distance:] * is_same_clip, (0, 0, 0, distance))
        return states + self.dropout(self.project(torch.cat([previous, normalized, following], dim=1)), relu=True)
