"""Negative sampling without a (token_count, K) tensor, and without synchronizing with the GPU."""

import torch
from torch import Tensor


def sample_negatives(
    is_eligible: Tensor, is_excluded: Tensor, negative_count: int, max_excluded_count: int
) -> tuple[Tensor, Tensor]:
    """One shuffled list of candidates, of which each sentence takes the first `negative_count` that it may use.

    Each sentence's negatives are therefore a uniform sample without replacement.

    Args:
        is_eligible: (item_count,), True where an item is in the pool.
        is_excluded: (sentence_count, item_count), True where a sentence may not use an item.
        negative_count: K.
        max_excluded_count: an upper bound on the True values in a row of `is_excluded`.

    Returns:
        The candidates' indices (candidate_count,), and a mask (sentence_count, candidate_count) of the negatives.
    """
    # float64, because ties in float32 would favor some items in a large vocabulary.
    priority = torch.rand(is_eligible.shape, dtype=torch.float64, device=is_eligible.device) + is_eligible
    candidate_indices = priority.topk(min(negative_count + max_excluded_count, is_eligible.size(0))).indices
    is_usable = is_eligible[candidate_indices] & ~is_excluded[:, candidate_indices]
    return candidate_indices, is_usable & (is_usable.cumsum(1) <= negative_count)
