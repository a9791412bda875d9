"""Copying from the input, by one softmax over the vocabulary and the input positions (Gu et al., 2016)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conslt.data.packing import PackedSequences

_MIN_PROBABILITY = 1e-30


class CopySource(NamedTuple):
    keys: Tensor  # (sentence_count, source_length, hidden_size)
    token_ids: Tensor  # (sentence_count, source_length)
    mask: Tensor  # like `token_ids`, True at real tokens

    def select_sentences(self, sentence_indices: Tensor) -> "CopySource":
        return CopySource(*(tensor[sentence_indices] for tensor in self))


class CopyAttention(nn.Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.key = nn.Linear(hidden_size, hidden_size)
        self.query = nn.Linear(hidden_size, hidden_size)
        # Scores the position after an occurrence of the previous output token. That continues a word of several
        # subwords, which attention alone would need far more data to learn.
        self.continuation = nn.Linear(hidden_size, 1)

    def prepare_source(self, source: PackedSequences, encoded: Tensor) -> CopySource:
        packing = source.packing
        return CopySource(packing.pad(self.key(encoded)), packing.pad(source.values), packing.mask)

    def forward(self, states: Tensor, previous_ids: Tensor, source: CopySource) -> Tensor:
        """(sentence_count, length, source_length), from `states` and the tokens that the decoder received."""
        scores = self.query(states) @ source.keys.mT / states.size(-1) ** 0.5
        is_continuation = F.pad(previous_ids[:, :, None] == source.token_ids[:, None, :-1], (1, 0))
        scores = scores + self.continuation(states) * is_continuation
        return scores.masked_fill(~source.mask[:, None], -torch.inf)


def mix_distributions(logits: Tensor, copy_scores: Tensor, source_ids: Tensor) -> Tensor:
    """Log-probabilities like `logits` (row_count, vocabulary_size). The others are (row_count, source_length)."""
    sizes = [logits.size(1), copy_scores.size(1)]
    generated, copied = torch.cat([logits.float(), copy_scores.float()], dim=1).softmax(1).split(sizes, dim=1)
    return (generated.scatter_add(1, source_ids, copied) + _MIN_PROBABILITY).log()
