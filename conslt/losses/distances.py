"""Distances between vectors, factored so that all pairs cost one matrix product."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_symmetric_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """½ [KL(p‖q) + KL(q‖p)] between corresponding rows, given as log-probabilities."""
    return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(-1) / 2


class NormalizedVectors(NamedTuple):
    """Vectors normalized for one distance: log-probabilities for `kl`, unit vectors for `cosine`."""

    values: Tensor  # (vector_count, hidden_size), at least float32
    distance: str

    @classmethod
    def from_vectors(cls, vectors: Tensor, distance: str) -> "NormalizedVectors":
        vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
        return cls(vectors.log_softmax(-1) if distance == "kl" else F.normalize(vectors, dim=-1), distance)

    def compute_row_distances(self, others: "NormalizedVectors") -> Tensor:
        """The distance between corresponding rows, (vector_count,)."""
        if self.distance == "kl":
            return compute_symmetric_kl(self.values, others.values)
        return 1 - (self.values * others.values).sum(-1)

    def compute_pairwise_distances(self, others: "NormalizedVectors") -> Tensor:
        """(vector_count, other_count). Requires autocast to be disabled, because the terms nearly cancel."""
        if self.distance == "cosine":
            return 1 - self.values @ others.values.T
        log_p, log_q = self.values, others.values
        p, q = log_p.exp(), log_q.exp()
        # 2d = Σ p·log p + Σ q·log q − p·log q − log p·q. The sums are two extra columns of one product.
        left = torch.cat([p, log_p, (p * log_p).sum(-1, keepdim=True), torch.ones_like(p[:, :1])], dim=1)
        right = torch.cat([-log_q, -q, torch.ones_like(q[:, :1]), (q * log_q).sum(-1, keepdim=True)], dim=1)
        return left @ (right / 2).T
