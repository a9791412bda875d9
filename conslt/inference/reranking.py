"""Selection of one hypothesis from an n-best list, for each of several length penalties."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from conslt.inference.beam_search import Hypothesis

_MAX_NGRAM_ORDER = 4
# Scales the scores before their softmax, which would otherwise concentrate on the top few hypotheses.
_MBR_INVERSE_TEMPERATURE = 0.4


def select_by_score(hypotheses: Sequence[Hypothesis], length_penalties: Sequence[float]) -> list[Hypothesis]:
    return [hypotheses[index] for index in compute_normalized_scores(hypotheses, length_penalties).argmax(0)]


def select_by_mbr(hypotheses: Sequence[Hypothesis], length_penalties: Sequence[float]) -> list[Hypothesis]:
    """Minimum Bayes risk: maximize the expected BLEU."""
    if len(hypotheses) == 1:
        return [hypotheses[0]] * len(length_penalties)
    return [hypotheses[index] for index in compute_expected_bleu(hypotheses, length_penalties).argmax(0)]


def compute_normalized_scores(hypotheses: Sequence[Hypothesis], length_penalties: Sequence[float]) -> np.ndarray:
    """score / ((5 + length) / 6) ^ penalty, where the length includes EOS, as (hypothesis_count, penalty_count)."""
    return np.array(
        [
            [score / (1 + len(token_ids) / 6) ** penalty for penalty in length_penalties]
            for token_ids, score in hypotheses
        ]
    )


def compute_expected_bleu(hypotheses: Sequence[Hypothesis], length_penalties: Sequence[float]) -> np.ndarray:
    """Mean BLEU against all hypotheses, weighted by score + penalty × length, as (hypothesis_count, penalty_count)."""
    sentences = [hypothesis.token_ids for hypothesis in hypotheses]
    length_bonuses = np.outer(list(map(len, sentences)), length_penalties)
    scores = np.array([hypothesis.score for hypothesis in hypotheses])[:, None] + length_bonuses
    weights = np.exp(_MBR_INVERSE_TEMPERATURE * (scores - scores.max(0)))
    return compute_pairwise_bleu(sentences) @ weights * (100 / weights.sum(0))


def compute_pairwise_bleu(sentences: Sequence[Sequence[int]]) -> np.ndarray:
    """Sentence BLEU, from 0 to 1 and with add-one smoothing, of each row against each column as its reference."""
    log_precisions = np.zeros((len(sentences), len(sentences)))
    for incidence in _build_ngram_incidences(sentences):
        log_precisions += np.log((incidence @ incidence.T + 1) / (incidence.sum(1, keepdims=True) + 1))
    lengths = np.array([len(sentence) for sentence in sentences])
    log_brevity_penalties = np.minimum(0, 1 - lengths / np.maximum(lengths[:, None], 1e-9))
    return np.exp(log_precisions / _MAX_NGRAM_ORDER + log_brevity_penalties)


def _build_ngram_incidences(sentences: Sequence[Sequence[int]]) -> Iterator[np.ndarray]:
    """For each order, a 0/1 matrix of sentences by n-grams.

    Each repetition of an n-gram has its own column, so a product gives clipped counts.
    """
    lengths = np.array(list(map(len, sentences)))
    token_ids, rows = np.fromiter(chain.from_iterable(sentences), int), np.arange(len(lengths)).repeat(lengths)
    end_indices = lengths.cumsum()[rows]
    starts, ngram_ids = np.arange(len(rows)), np.zeros_like(rows)
    for offset in range(_MAX_NGRAM_ORDER):
        is_inside = starts + offset < end_indices[starts]
        starts = starts[is_inside]
        keys = token_ids[starts + offset] * len(rows) + ngram_ids[is_inside]
        ngram_ids = np.unique(keys, return_inverse=True)[1]
        occurrences = np.sort(ngram_ids * len(lengths) + rows[starts])
        repetitions = np.arange(len(starts)) - occurrences.searchsorted(occurrences)
        ngrams, columns = np.unique(occurrences // len(lengths) * len(rows) + repetitions, return_inverse=True)
        incidence = np.zeros((len(lengths), len(ngrams)))
        incidence[occurrences % len(lengths), columns] = 1
        yield incidence
