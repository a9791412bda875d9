"""Reduction of per-token losses in batches that hold padding."""

from torch import Tensor


def compute_masked_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """The mean of `values` (n,) where `mask` (n,) is True, or of all if it is None. No shape depends on `mask`."""
    return values.mean() if mask is None else values.masked_fill(~mask, 0).sum() / mask.sum()
