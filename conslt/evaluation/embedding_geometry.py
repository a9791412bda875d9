"""Measures of the anisotropy of token embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_embedding_geometry(embeddings: Tensor) -> dict[str, float]:
    """Mean cosine between distinct rows, and effective rank: exp of the entropy of the normalized singular values."""
    rows = embeddings.detach().float().cpu()
    row_count = len(rows)
    cosine_sum = F.normalize(rows, dim=1).sum(0).square().sum().item() - row_count
    singular_values = torch.linalg.eigvalsh((rows.T @ rows).double()).clamp_min(0).sqrt()
    return {
        "mean_cosine": cosine_sum / max(row_count * (row_count - 1), 1),
        "effective_rank": torch.special.entr(singular_values / singular_values.sum()).sum().exp().item(),
    }
