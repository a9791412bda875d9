"""A word-alignment model of p(glosses | words), which scores the adequacy of a translation.

A Transformer trained on little data generates fluent sentences that omit glosses, and this score penalizes them. It is
IBM Model 2 with the diagonal prior of fast_align (Dyer et al., 2013).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from conslt.data.batch_sampler import batch_by_length
from conslt.data.processor import Processor

type TokenIds = Sequence[int]

_EM_ITERATION_COUNT = 6
_DIAGONAL_TENSION = 4.0  # fast_align's λ: the concentration of the prior at equal relative positions
_NULL_PROBABILITY = 0.1  # that a gloss is aligned to no word
_SMOOTHING = 1e-3  # added to the count of every pair
_PAIRS_PER_BATCH = 2**16
_GLOSS_BITS = 32


@dataclass(frozen=True)
class Lexicon:
    """A sparse table of the pairs that co-occur in training. The field names are stored in the weights file."""

    pairs: Tensor  # (pair_count,), sorted; word id << _GLOSS_BITS | gloss id
    counts: Tensor  # (pair_count,), the expected number of alignments
    totals: Tensor  # (vocabulary_size,), the sum of each word's smoothed counts

    @classmethod
    def fit(cls, glosses: Sequence[TokenIds], sentences: Sequence[TokenIds], processor: Processor) -> Self:
        """Estimate by expectation-maximization, which is deterministic. `processor` produced the ids."""
        vocabulary_size, gloss_vocabulary_size = len(processor.text_tokenizer), len(processor.require_gloss_tokenizer())
        pairs = torch.cat([keys.unique() for _, keys, _ in _enumerate_pairs(glosses, sentences, processor)]).unique()
        lexicon = cls(pairs, torch.zeros(len(pairs)), torch.ones(vocabulary_size))
        for _ in range(_EM_ITERATION_COUNT):
            counts = torch.zeros(len(pairs))
            for _, keys, prior in _enumerate_pairs(glosses, sentences, processor):
                posterior = F.normalize(prior * lexicon._look_up_probabilities(keys), p=1, dim=2, eps=1e-30)
                counts.index_add_(0, torch.searchsorted(pairs, keys).flatten(), posterior.flatten())
            totals = torch.full((vocabulary_size,), _SMOOTHING * gloss_vocabulary_size)
            lexicon = cls(pairs, counts, totals.index_add_(0, pairs >> _GLOSS_BITS, counts))
        return lexicon

    def compute_log_probabilities(
        self, glosses: Sequence[TokenIds], sentences: Sequence[TokenIds], processor: Processor
    ) -> list[float]:
        """log p(glosses | sentence) of each row. Unknown glosses are ignored."""
        log_probabilities = torch.zeros(len(sentences))
        for indices, keys, prior in _enumerate_pairs(glosses, sentences, processor):
            gloss_probabilities = (prior * self._look_up_probabilities(keys)).sum(2)
            log_probabilities[indices] = gloss_probabilities.log().masked_fill(prior[:, :, 0] == 0, 0).sum(1)
        return log_probabilities.tolist()

    def _look_up_probabilities(self, keys: Tensor) -> Tensor:
        indices = torch.searchsorted(self.pairs, keys).clamp(max=len(self.pairs) - 1)
        counts = self.counts[indices] * (self.pairs[indices] == keys)
        return (counts + _SMOOTHING) / self.totals[keys >> _GLOSS_BITS]


def _enumerate_pairs(
    glosses: Sequence[TokenIds], sentences: Sequence[TokenIds], processor: Processor
) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """For each batch: its row indices, then each pair's key and prior, as (row_count, gloss_count, 1 + word_count).

    The first word is the null word, which has the id of BOS.
    """
    gloss_tokenizer, text_tokenizer = processor.require_gloss_tokenizer(), processor.text_tokenizer
    lengths = [max(map(len, row)) + 1 for row in zip(glosses, sentences, strict=True)]
    for indices in batch_by_length([length**2 for length in lengths], _PAIRS_PER_BATCH):
        gloss_ids = _pad_rows([glosses[index] for index in indices], gloss_tokenizer.pad_id)
        word_ids = _pad_rows([sentences[index] for index in indices], text_tokenizer.pad_id)
        gloss_mask, word_mask = gloss_ids != gloss_tokenizer.pad_id, word_ids != text_tokenizer.pad_id
        offsets = _compute_relative_positions(gloss_mask)[:, :, None] - _compute_relative_positions(word_mask)[:, None]
        diagonal_prior = F.normalize((-_DIAGONAL_TENSION * offsets.abs()).exp() * word_mask[:, None], p=1, dim=2)
        prior = F.pad((1 - _NULL_PROBABILITY) * diagonal_prior, (1, 0), value=_NULL_PROBABILITY)
        keys = F.pad(word_ids, (1, 0), value=text_tokenizer.bos_id)[:, None] << _GLOSS_BITS | gloss_ids[:, :, None]
        yield indices, keys, prior * (gloss_mask & (gloss_ids != gloss_tokenizer.unk_id))[:, :, None]


def _pad_rows(rows: Sequence[TokenIds], pad_id: int) -> Tensor:
    max_length = max(1, *map(len, rows))
    return torch.tensor([[*row, *[pad_id] * (max_length - len(row))] for row in rows])


def _compute_relative_positions(mask: Tensor) -> Tensor:
    return (torch.arange(mask.size(1)) + 0.5) / mask.sum(1, keepdim=True).clamp(min=1)
