"""Forecasts each trial's final score, by learning what trials gained between rungs."""

from typing import NamedTuple

import numpy as np

from conslt.tuning.gaussian_process import compute_matern, invert_covariance

# The hypotheses on how much the gain varies between trials, in units of the spread of the first rung's scores.
_GAIN_DEVIATIONS = np.array([0.03, 0.1, 0.3, 1.0])
_GAIN_LENGTH_SCALE = 0.3  # of the root-mean-square distance
_GAIN_NOISE = 0.3  # the variance that is particular to a trial, relative to the part that its neighbors share
_MEAN_VARIANCE, _SLOPE_VARIANCE = 4.0, 0.04  # priors of the gain's mean, and of its slope on the score so far
SPREAD_TRIAL_COUNT = 6
_MAX_SCORE_OFFSET = 2.0  # limits extrapolation of that slope to diverged trials


class Forecast(NamedTuple):
    means: np.ndarray  # (trial_count,), of the final score
    deviations: np.ndarray  # like `means`, and 0 for a complete trial
    spread: float  # of the first rung's scores
    unreliability: float  # the probability that the first rung ranks trials poorly


def forecast_final_scores(rung_scores: np.ndarray, distances: np.ndarray) -> Forecast:
    """`rung_scores` is (trial_count, rung_count), with NaN at the rungs that a trial has not reached.

    `distances` is (trial_count, trial_count), squared and averaged over the hyperparameters.
    """
    first = rung_scores[:, 0]
    # From the earliest trials, since later ones crowd around the best.
    low, median, high = np.quantile(first[:SPREAD_TRIAL_COUNT], [0.25, 0.5, 0.75])
    spread = max(first.max() - median, (high - low) / 2) or 0.1 * abs(median) or 1.0
    means, variances, unreliabilities = first / spread, np.zeros(len(first)), []
    for later in rung_scores.T[1:] / spread:
        is_known = ~np.isnan(later)
        gains, gain_variances, probabilities = _regress_gains(means, later, is_known, distances)
        means = np.where(is_known, later, means + gains)
        variances += ~is_known * gain_variances
        unreliabilities.append(probabilities[-1] + probabilities[-2] / 2)
    return Forecast(spread * means, spread * np.sqrt(variances), spread, unreliabilities[0])


def _regress_gains(
    scores: np.ndarray, later_scores: np.ndarray, is_known: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means and variances of every trial's gain, averaged over `_GAIN_DEVIATIONS`, and their probabilities."""
    if not is_known.any():
        uniform = np.full(len(_GAIN_DEVIATIONS), 1 / len(_GAIN_DEVIATIONS))
        return np.zeros(len(scores)), np.full(len(scores), uniform @ _GAIN_DEVIATIONS**2), uniform
    gains = (later_scores - scores)[is_known]
    residuals = gains - gains.mean()
    offsets = (scores - scores[is_known].mean()).clip(-_MAX_SCORE_OFFSET, _MAX_SCORE_OFFSET)
    trend = _MEAN_VARIANCE + _SLOPE_VARIANCE * np.outer(offsets, offsets[is_known])
    similarity = compute_matern(distances[:, is_known] / _GAIN_LENGTH_SCALE**2)
    means, variances, log_likelihoods = [], [], []
    for variance in _GAIN_DEVIATIONS**2:
        covariance = trend + variance * similarity
        inverse, log_determinant = invert_covariance(covariance[is_known] + variance * _GAIN_NOISE * np.eye(len(gains)))
        prior_variances = _MEAN_VARIANCE + _SLOPE_VARIANCE * offsets**2 + variance * (1 + _GAIN_NOISE)
        means.append(covariance @ (inverse @ residuals))
        variances.append(prior_variances - ((covariance @ inverse) * covariance).sum(1))
        log_likelihoods.append(-(residuals @ inverse @ residuals + log_determinant) / 2)
    probabilities = np.exp(np.array(log_likelihoods) - max(log_likelihoods))
    probabilities /= probabilities.sum()
    return gains.mean() + probabilities @ means, (probabilities @ variances).clip(min=0), probabilities
