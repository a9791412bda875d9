"""Token and frame embeddings, and position encodings."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def compute_position_encodings(length: int, hidden_size: int, device: torch.device) -> Tensor:
    """Sinusoidal encodings, (length, hidden_size)."""
    frequencies = 10_000 ** (-torch.arange(0, hidden_size, 2, device=device) / hidden_size)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, :hidden_size]


class TokenEmbedding(nn.Module):
    def __init__(self, vocabulary_size: int, hidden_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(vocabulary_size, hidden_size)))

    def forward(self, token_ids: Tensor) -> Tensor:
        return F.embedding(token_ids, self.weight) * self.weight.size(1) ** 0.5


class FrameEmbedding(nn.Module):
    """Frames are packed, so the batch normalization statistics exclude padding."""

    def __init__(self, feature_width: int, hidden_size: int) -> None:
        super().__init__()
        self.project = nn.Linear(feature_width, hidden_size)
        self.norm = nn.BatchNorm1d(hidden_size)

    def forward(self, frames: Tensor) -> Tensor:
        projected = self.project(frames).float()
        if frames.size(0) == 1:  # batch statistics need two rows
            return F.softsign(self.norm(projected.expand(2, -1))[:1])
        return F.softsign(self.norm(projected))
