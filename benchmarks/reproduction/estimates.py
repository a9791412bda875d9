"""Means and confidence intervals over the recorded runs of an arm."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

import numpy as np
from records import Records, Run, RunRecord, is_recorded

from conslt.evaluation.significance import Comparison, compare_statistics, compute_bleu_from_totals


def select_records(runs: Iterable[Run], records: Records) -> list[RunRecord]:
    return [records[run.id] for run in runs if is_recorded(run, records)]


def get_scores(arm: Sequence[RunRecord], split: str, metric: str = "bleu") -> list[float]:
    return [record.splits[split].scores[metric] for record in arm]


def compare_arms(baseline: Sequence[RunRecord], other: Sequence[RunRecord], split: str) -> Comparison | None:
    """The change in BLEU-4 as `conslt compare` computes it. None unless both arms can estimate their seed variance."""
    if min(len(baseline), len(other)) < 2:
        return None
    first, second = (np.array([record.splits[split].statistics for record in arm]) for arm in (baseline, other))
    return compare_statistics(first, second, compute_bleu_from_totals)


def format_mean(values: Sequence[float]) -> str:
    if not values:
        return "not run"
    return f"{fmean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")


def format_comparison(comparison: Comparison | None) -> str:
    if comparison is None:
        return ""
    return f"{comparison.difference:+.2f} ({comparison.low:+.2f} to {comparison.high:+.2f})".replace("-", "−")


def format_values(values: Iterable[float], digit_count: int = 2) -> str:
    return ", ".join(f"{value:.{digit_count}f}" for value in values)
