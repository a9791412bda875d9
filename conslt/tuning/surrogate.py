"""The model of a study: each trial's expected final score, and the expected improvement of new hyperparameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr

from conslt.jobs.job import JobState
from conslt.tuning.encoding import SpaceEncoding
from conslt.tuning.forecast import SPREAD_TRIAL_COUNT, forecast_final_scores
from conslt.tuning.gaussian_process import Kernel, Posterior, fit_kernel

_MAX_FITTED_COUNT = 160  # trials; the cost of a fit is cubic
_WARP_OFFSET = 1.5  # times the best score's lead over the median; a smaller one compresses poor scores more
_FORECAST_NOISE_FRACTION = 0.3  # of a forecast's variance; neighbors share the rest
_POSTERIOR_WEIGHT = 0.6  # against a trial's own forecast
_MIN_IMPROVEMENT = 0.04  # in standard deviations of the scores; without it, proposals crowd around the best trial


@dataclass
class TrialRecord:
    point: np.ndarray
    state: JobState = JobState.RUNNING
    progress: float = 0
    best_score: float = -np.inf
    rung_scores: list[float] = field(default_factory=list)  # the best score up to each rung that it has reached


def compute_expected_improvement(means: np.ndarray, deviations: np.ndarray, best: float) -> np.ndarray:
    margins = (means - best) / deviations
    return deviations * (margins * ndtr(margins) + np.exp(-(margins**2) / 2) / np.sqrt(2 * np.pi))


class Surrogate:
    """The arrays follow `trials`, which each have a rung score. `kernel` is fitted unless it is given."""

    def __init__(
        self,
        encoding: SpaceEncoding,
        trials: Sequence[TrialRecord],
        failed_points: Sequence[np.ndarray],
        rung_count: int,
        kernel: Kernel | None,
    ) -> None:
        self.encoding, points = encoding, np.array([trial.point for trial in trials])
        rung_scores = np.array([[*trial.rung_scores, *[np.nan] * rung_count][:rung_count] for trial in trials])
        self.mean_distances = encoding.compute_distances(points, points).mean(0)
        self.forecast = forecast_final_scores(rung_scores, self.mean_distances)
        # A logarithm keeps diverged trials from dominating the fit.
        means = self.forecast.means
        lead = means.max() - min(np.median(means), np.median(means[:SPREAD_TRIAL_COUNT]))
        gaps = means.max() - means + _WARP_OFFSET * (lead or self.forecast.spread)
        scale = np.log(gaps).std() or 1.0
        scores = (np.log(gaps).mean() - np.log(gaps)) / scale
        variances = _FORECAST_NOISE_FRACTION * (self.forecast.deviations / gaps / scale) ** 2
        # A failed trial counts as the worst, so that its region is not proposed again.
        self.points = np.vstack([points, *failed_points])
        self.scores = np.append(scores, np.full(len(failed_points), min(scores.min(), -1)))
        self.variances = np.append(variances, np.zeros(len(failed_points)))
        distances = encoding.compute_distances(self.points, self.points)
        self.kernel = kernel or fit_kernel(distances, self.scores, self.variances)
        self.posterior = Posterior(self.kernel, distances, self.scores, self.variances)
        smoothed = self.posterior.fitted_means[: len(trials)]
        self.smoothed_scores = _POSTERIOR_WEIGHT * smoothed + (1 - _POSTERIOR_WEIGHT) * scores

    def rank_indices(self, is_eligible: np.ndarray) -> np.ndarray:
        """Alternates between the best forecasts and the best smoothed scores, which are better under seed noise."""
        indices = np.flatnonzero(is_eligible)
        orders = [
            indices[np.argsort(-key[indices], kind="stable")] for key in (self.forecast.means, self.smoothed_scores)
        ]
        return np.array(list(dict.fromkeys(np.column_stack(orders).ravel())), dtype=int)

    def compute_improvements(self, candidates: np.ndarray, pending_points: Sequence[np.ndarray]) -> np.ndarray:
        """Trials at `pending_points` are assumed to score exactly as predicted, so that proposals differ."""
        points, posterior, compute_distances = self.points, self.posterior, self.encoding.compute_distances
        if pending_points:
            predicted, _ = posterior.predict_scores(compute_distances(np.array(pending_points), points))
            points = np.vstack([points, *pending_points])
            variances = np.append(self.variances, np.full(len(predicted), -self.kernel.noise_variance))
            distances = compute_distances(points, points)
            posterior = Posterior(self.kernel, distances, np.append(self.scores, predicted), variances)
        means, deviations = posterior.predict_scores(compute_distances(candidates, points))
        # A point whose uncertainty is mostly noise teaches little (Huang et al., 2006).
        information = 1 - np.sqrt(self.kernel.noise_variance / (deviations**2 + self.kernel.noise_variance))
        return information * compute_expected_improvement(
            means, deviations, posterior.fitted_means.max() + _MIN_IMPROVEMENT
        )


def select_fitted_numbers(trials: dict[int, TrialRecord]) -> list[int]:
    """The trials with a score. In a large study: the unfinished ones, the best, and a sample of the others."""
    numbers = sorted(number for number, trial in trials.items() if trial.rung_scores and trial.state != JobState.FAIL)
    if len(numbers) <= _MAX_FITTED_COUNT:
        return numbers
    ended = [number for number in numbers if trials[number].state.is_terminal]
    ranked = sorted(ended, key=lambda number: (trials[number].state != JobState.COMPLETE, -trials[number].best_score))
    count = max(_MAX_FITTED_COUNT - (len(numbers) - len(ended)), _MAX_FITTED_COUNT // 2) // 2
    others = sorted(ranked[count:])
    return sorted(
        {*numbers} - {*others} | {*numbers[:SPREAD_TRIAL_COUNT]} | {*others[:: -(-len(others) // count) or 1]}
    )
