"""Gaussian-process regression of standardized scores on hyperparameters in the unit cube.

The kernel is a constant, plus a Matérn 5/2 kernel with a length scale for each hyperparameter, plus a Matérn kernel
on each hyperparameter alone, which learns main effects from few trials.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

_MAIN_EFFECT_LENGTH_SCALE = 0.5
_JITTER = 1e-6
# The medians of log-normal priors, and the standard deviations of their logarithms.
_LENGTH_SCALE_PRIOR, _MAIN_EFFECTS_PRIOR = (1.0, 0.8), (1.5, 1.5)
_INTERACTION_PRIOR, _NOISE_PRIOR = (0.5, 1.0), (0.03, 1.5)
_OPTIMIZER_OPTIONS = {"maxiter": 15, "ftol": 1e-4}


class Kernel(NamedTuple):
    length_scales: np.ndarray  # (dimension_count,)
    main_effect_variances: np.ndarray  # (dimension_count,)
    interaction_variance: float
    noise_variance: float

    @classmethod
    def from_logarithms(cls, logarithms: np.ndarray) -> "Kernel":
        values = np.exp(logarithms)
        return cls(*values[:-2].reshape(2, -1), *values[-2:])

    @property
    def prior_variance(self) -> float:
        return 1 + self.interaction_variance + self.main_effect_variances.sum()

    def compute_covariance(self, distances: np.ndarray) -> np.ndarray:
        """From squared distances in each dimension, (dimension_count, row_count, column_count)."""
        interactions = compute_matern(np.tensordot(self.length_scales**-2, distances, 1))
        main_effects = compute_matern(distances / _MAIN_EFFECT_LENGTH_SCALE**2)
        return 1 + self.interaction_variance * interactions + np.tensordot(self.main_effect_variances, main_effects, 1)


def compute_matern(squared_distances: np.ndarray) -> np.ndarray:
    radius = np.sqrt(5 * squared_distances)
    return (1 + radius + radius**2 / 3) * np.exp(-radius)


def invert_covariance(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse, and the logarithm of the determinant."""
    factor = cho_factor(covariance, lower=True, check_finite=False)
    inverse = cho_solve(factor, np.eye(len(covariance)), check_finite=False)
    return inverse, 2 * np.log(factor[0].diagonal()).sum()


def fit_kernel(distances: np.ndarray, scores: np.ndarray, known_variances: np.ndarray) -> Kernel:
    """The maximum a posteriori kernel. `known_variances` are added to each score's noise."""
    dimension_count, flat_distances = len(distances), distances.reshape(len(distances), -1)
    main_effects = compute_matern(flat_distances / _MAIN_EFFECT_LENGTH_SCALE**2)
    priors = [_LENGTH_SCALE_PRIOR, (_MAIN_EFFECTS_PRIOR[0] / dimension_count, _MAIN_EFFECTS_PRIOR[1])]
    medians, deviations = np.vstack([np.repeat(priors, dimension_count, axis=0), _INTERACTION_PRIOR, _NOISE_PRIOR]).T

    def compute_loss_and_gradient(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        length_scales, main_variances, interaction_variance, noise_variance = Kernel.from_logarithms(logarithms)
        squared_radii = length_scales**-2 @ flat_distances
        radii, interactions = np.sqrt(5 * squared_radii), interaction_variance * compute_matern(squared_radii)
        covariance = (1 + interactions + main_variances @ main_effects).reshape(distances.shape[1:])
        inverse, log_determinant = invert_covariance(covariance + np.diag(noise_variance + known_variances + _JITTER))
        weights = inverse @ scores
        derivative = inverse - np.outer(weights, weights)  # of twice the loss, by the covariance
        slopes = (
            interactions * 5 * (1 + radii) / (3 + 3 * radii + radii**2)
        )  # −2 × the derivative by the squared radius
        gradient = np.hstack(
            [
                length_scales**-2 * (flat_distances @ (derivative.ravel() * slopes)),
                main_variances * (main_effects @ derivative.ravel()),
                derivative.ravel() @ interactions,
                noise_variance * derivative.trace(),
            ]
        )
        offsets = (logarithms - np.log(medians)) / deviations
        return (scores @ weights + log_determinant + offsets @ offsets) / 2, gradient / 2 + offsets / deviations

    bounds = np.log(medians)[:, None] + np.outer(deviations, (-4, 4))
    result = minimize(compute_loss_and_gradient, np.log(medians), jac=True, bounds=bounds, options=_OPTIMIZER_OPTIONS)
    return Kernel.from_logarithms(result.x)


class Posterior:
    """Methods take the squared distances from the query points to the fitted points."""

    def __init__(self, kernel: Kernel, distances: np.ndarray, scores: np.ndarray, known_variances: np.ndarray) -> None:
        covariance, self.kernel = kernel.compute_covariance(distances), kernel
        self.inverse, _ = invert_covariance(covariance + np.diag(kernel.noise_variance + known_variances + _JITTER))
        self.weights = self.inverse @ scores
        self.fitted_means = covariance @ self.weights

    def predict_scores(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and standard deviations, without the noise."""
        covariance = self.kernel.compute_covariance(distances)
        variances = self.kernel.prior_variance - ((covariance @ self.inverse) * covariance).sum(1)
        return covariance @ self.weights, np.sqrt(variances.clip(min=_JITTER))
