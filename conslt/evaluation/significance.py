"""Whether two systems' scores differ by more than the variance over sentences and seeds explains."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import stdtr, stdtrit

from conslt.evaluation.metrics import MEAN_METRICS, References, Scorer

type System = Sequence[Sequence[str]]  # the translations of each of its seeds
type ScoreFunction = Callable[[np.ndarray], np.ndarray]

_RESAMPLE_COUNT, _RESAMPLE_BATCH_SIZE = 1000, 100


@dataclass(frozen=True)
class Comparison:
    """A system's mean score over its seeds, minus the baseline's, with a 95% confidence interval."""

    difference: float
    low: float
    high: float
    p_value: float


def compare_systems(
    systems: Sequence[System], references: References, tokenizer: str | None = None, metric: str = "bleu"
) -> list[Comparison]:
    """Each later system against the first, by one of `SENTENCE_METRICS`."""
    return compare_by_metrics(systems, Scorer(references, tokenizer), [metric])[metric][1]


def compare_by_metrics(
    systems: Sequence[System], scorer: Scorer, metrics: Sequence[str]
) -> dict[str, tuple[list[list[float]], list[Comparison]]]:
    """For each metric: the scores by system and seed, and the comparison of each later system with the first."""
    statistics_by_extractor = {
        extract: [np.array([extract(scorer, hypotheses) for hypotheses in system], dtype=float) for system in systems]
        for extract in {SENTENCE_METRICS[metric][0] for metric in metrics}
    }
    results = {}
    for metric in metrics:
        extract, compute_score = SENTENCE_METRICS[metric]
        baseline, *others = statistics = statistics_by_extractor[extract]
        comparisons = adjust_p_values([compare_statistics(baseline, other, compute_score) for other in others])
        results[metric] = [compute_score(system.sum(1)).tolist() for system in statistics], comparisons
    return results


def adjust_p_values(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Apply Holm's correction to the p-values. The intervals are unchanged."""
    comparisons = list(comparisons)
    adjusted_p_value = 0.0
    for rank, index in enumerate(np.argsort([comparison.p_value for comparison in comparisons])):
        adjusted_p_value = max(adjusted_p_value, min(1.0, comparisons[index].p_value * (len(comparisons) - rank)))
        comparisons[index] = replace(comparisons[index], p_value=adjusted_p_value)
    return comparisons


def compare_statistics(baseline: np.ndarray, other: np.ndarray, compute_score: ScoreFunction) -> Comparison:
    """Compare arrays of (seed_count, sentence_count, statistic_count). `compute_score` scores summed statistics.

    The variance of the difference has a sentence component, estimated by a paired bootstrap, and a seed component. The
    variance between seeds includes the seed-by-sentence interaction, which the bootstrap already covers, so that is
    subtracted. The seed component is estimated from few samples, so the test is Student's t with Satterthwaite's
    degrees of freedom.
    """
    statistics = np.concatenate([baseline, other])
    scores, resampled = compute_score(statistics.sum(1)), _resample_scores(statistics, compute_score)
    baseline_rows, other_rows = slice(len(baseline)), slice(len(baseline), None)
    variance = (resampled[other_rows].mean(0) - resampled[baseline_rows].mean(0)).var(ddof=1)
    satterthwaite_denominator = 0.0
    for side in (baseline_rows, other_rows):
        if (seed_count := len(scores[side])) > 1:
            seed_variance = scores[side].var(ddof=1)
            interaction = (resampled[side] - resampled[side].mean(0)).var(1, ddof=1).sum() / (seed_count - 1)
            variance += max(seed_variance - interaction, 0) / seed_count
            satterthwaite_denominator += (seed_variance / seed_count) ** 2 / (seed_count - 1)
    difference = float(scores[other_rows].mean() - scores[baseline_rows].mean())
    standard_error = float(np.sqrt(variance))
    if standard_error < 1e-9:
        # Every sentence shows the same difference, so the exact sign test applies.
        p_value = 1.0 if abs(difference) < 1e-9 else 2.0 ** (1 - statistics.shape[1])
        return Comparison(difference, difference, difference, p_value)
    satterthwaite_estimate = variance**2 / satterthwaite_denominator if satterthwaite_denominator else np.inf
    degrees_of_freedom = min(satterthwaite_estimate, max(statistics.shape[1] - 1, 1))
    margin = float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
    p_value = 2 * float(stdtr(degrees_of_freedom, -abs(difference) / standard_error))
    return Comparison(difference, difference - margin, difference + margin, p_value)


def compare_seed_scores(baseline: Sequence[float], other: Sequence[float]) -> Comparison:
    """Welch's t-test over at least two seeds each, for a metric that has no per-sentence statistics."""
    from scipy.stats import ttest_ind  # slow to import

    difference = float(np.mean(other) - np.mean(baseline))
    if not (np.ptp(baseline) or np.ptp(other)):
        # The t statistic is undefined, so the exact permutation test applies.
        p_value = 2 / math.comb(len(baseline) + len(other), len(other)) if abs(difference) > 1e-9 else 1.0
        return Comparison(difference, difference, difference, p_value)
    result = ttest_ind(other, baseline, equal_var=False)
    low, high = result.confidence_interval()
    return Comparison(difference, float(low), float(high), float(result.pvalue))


def compute_bleu_from_totals(totals: np.ndarray, order: int = 4) -> np.ndarray:
    """sacreBLEU's default score of summed statistics (..., 10), for many resamples at once."""
    length, reference_length = totals[..., 0], totals[..., 1]
    matches, counts = totals[..., 2 : 2 + order], totals[..., 6 : 6 + order]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    precision = np.exp(np.log(smoothed / np.maximum(counts, 1)).mean(-1))
    brevity_penalty = np.exp(np.minimum(1 - reference_length / np.maximum(length, 1), 0))
    return 100 * brevity_penalty * precision * (counts.all(-1) & matches.any(-1))


def compute_chrf_from_totals(totals: np.ndarray) -> np.ndarray:
    """sacreBLEU's default chrF (β = 2) of summed statistics (..., 18), for many resamples at once."""
    counts, reference_counts, matches = totals[..., 0::3], totals[..., 1::3], totals[..., 2::3]
    order_count = np.maximum(((counts > 0) & (reference_counts > 0)).sum(-1), 1)
    precision, recall = ((matches / np.maximum(total, 1)).sum(-1) / order_count for total in (counts, reference_counts))
    return 100 * 5 * precision * recall / np.maximum(4 * precision + recall, 1e-16)


def _compute_unsmoothed_bleu_from_totals(totals: np.ndarray) -> np.ndarray:
    return compute_bleu_from_totals(totals) * totals[..., 2:6].all(-1)


def _compute_mean_from_totals(totals: np.ndarray, index: int) -> np.ndarray:
    return 100 * totals[..., index] / totals[..., -1]


# The metrics that can be resampled by sentence: how their statistics are extracted, and how summed ones are scored.
SENTENCE_METRICS: dict[str, tuple[Callable[[Scorer, Sequence[str]], object], ScoreFunction]] = {
    "bleu": (Scorer.extract_bleu_statistics, compute_bleu_from_totals),
    **{f"bleu{n}": (Scorer.extract_bleu_statistics, partial(compute_bleu_from_totals, order=n)) for n in (1, 2, 3)},
    "bleu_slrt": (Scorer.extract_slrt_statistics, _compute_unsmoothed_bleu_from_totals),
    "chrf": (Scorer.extract_chrf_statistics, compute_chrf_from_totals),
    **{
        name: (Scorer.extract_mean_statistics, partial(_compute_mean_from_totals, index=index))
        for index, name in enumerate(MEAN_METRICS)
    },
}


def _resample_scores(statistics: np.ndarray, compute_score: ScoreFunction) -> np.ndarray:
    """(seed_count, resample_count), with every seed on the same resamples of the sentences."""
    sentence_count, generator = statistics.shape[1], np.random.default_rng(0)
    probabilities = np.full(sentence_count, 1 / sentence_count)
    weight_batches = (
        generator.multinomial(sentence_count, probabilities, _RESAMPLE_BATCH_SIZE).astype(float)
        for _ in range(_RESAMPLE_COUNT // _RESAMPLE_BATCH_SIZE)
    )
    return np.concatenate([compute_score(weights @ statistics) for weights in weight_batches], axis=1)
