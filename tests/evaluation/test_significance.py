import numpy as np
import pytest

from conslt.data.datasets.demo import generate_demo_rows
from conslt.evaluation.metrics import Scorer
from conslt.evaluation.significance import (
    compare_statistics,
    compare_systems,
    compute_bleu_from_totals,
    compute_chrf_from_totals,
)

REFERENCES = [row.text for row in generate_demo_rows("demo", "dev").rows]


def corrupt_references(error_rate, seed):
    generator = np.random.default_rng(seed)
    return [" ".join(word if generator.random() > error_rate else "x" for word in text.split()) for text in REFERENCES]


def simulate_system(generator, difficulty, seed_count, seed_std):
    """Synthetic statistics: quality is the sum of sentence, system-by-sentence and seed effects."""
    quality = difficulty + generator.normal(0, 0.05, len(difficulty)) + generator.normal(0, seed_std, (seed_count, 1))
    counts = np.broadcast_to(np.array([14, 13, 12, 11]), (seed_count, len(difficulty), 4))
    matches = generator.binomial(counts, quality.clip(0.05, 0.95)[..., None] ** np.arange(1, 5))
    return np.concatenate([counts[..., :1], counts[..., :1], matches, counts], axis=-1).astype(float)


@pytest.mark.parametrize("error_rate", [0, 0.3, 0.9, 1])
def test_bleu_vectorized_equals_sacrebleu(error_rate):
    scorer, hypotheses = Scorer(REFERENCES), [line[:-9] for line in corrupt_references(error_rate, 0)]
    assert compute_bleu_from_totals(np.sum(scorer.extract_bleu_statistics(hypotheses), axis=0)) == pytest.approx(
        scorer.compute_bleu(hypotheses)
    )


@pytest.mark.parametrize("seed_count", [1, 3])
def test_compare_systems_identical_is_not_significant(seed_count):
    system = [corrupt_references(0.3, seed) for seed in range(seed_count)]
    (comparison,) = compare_systems([system, system], REFERENCES)
    assert (comparison.difference, comparison.p_value) == (0, 1)


def test_compare_systems_true_difference_is_significant_and_holm_adjusted():
    baseline, better, same = [corrupt_references(0.3, 0)], [corrupt_references(0.25, 1)], [corrupt_references(0.3, 2)]
    (unadjusted,) = compare_systems([baseline, better], REFERENCES)
    assert 0 < unadjusted.low < unadjusted.difference < unadjusted.high and unadjusted.p_value < 0.05
    assert compare_systems([baseline, better, same], REFERENCES)[0].p_value == pytest.approx(2 * unadjusted.p_value)


@pytest.mark.integration
@pytest.mark.parametrize(("seed_count", "seed_std"), [(1, 0), (5, 0), (5, 0.02)])
def test_compare_statistics_equal_systems_has_five_percent_false_positives(seed_count, seed_std):
    generator, significant = np.random.default_rng(1), []
    for _ in range(400):
        difficulty = generator.uniform(0.4, 0.8, 100)
        systems = [simulate_system(generator, difficulty, seed_count, seed_std) for _ in range(2)]
        significant.append(compare_statistics(*systems, compute_bleu_from_totals).p_value < 0.05)
    assert 0.02 <= np.mean(significant) <= 0.08


@pytest.mark.parametrize("error_rate", [0, 0.3, 1])
@pytest.mark.parametrize("length", [3, 100])
def test_chrf_vectorized_equals_sacrebleu(error_rate, length):
    scorer, hypotheses = Scorer(REFERENCES), [line[:length] for line in corrupt_references(error_rate, 0)]
    assert compute_chrf_from_totals(np.sum(scorer.extract_chrf_statistics(hypotheses), axis=0)) == pytest.approx(
        scorer.compute_chrf(hypotheses)
    )


def test_compare_systems_zero_variance_difference_is_significant():
    (comparison,) = compare_systems([[["x"] * len(REFERENCES)], [REFERENCES]], REFERENCES)
    assert comparison.difference == pytest.approx(100) and comparison.p_value < 0.001
