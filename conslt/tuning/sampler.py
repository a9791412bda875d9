"""The Optuna sampler that proposes each trial's hyperparameters."""

from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from conslt.config.schema import Settings
from conslt.tuning.scheduler import STARTUP_TRIAL_COUNT, Scheduler
from conslt.tuning.search_space import Range, Space

_CANDIDATE_COUNT = 600
_STARTUP_CANDIDATE_COUNT = 30
_LOCAL_CENTER_COUNT, _LOCAL_DEVIATIONS = 5, (0.03, 0.1, 0.3)  # of the candidates near the best trials


class GaussianProcessSampler(optuna.samplers.RandomSampler):
    """Maximizes the expected improvement under the scheduler's model, among combinations that no trial has.

    Unlike Optuna's `GPSampler`, it learns from paused, pruned and failed trials, and needs no torch.
    """

    def __init__(self, scheduler: Scheduler, seed: int) -> None:
        super().__init__(seed % 2**32)
        self.scheduler, self.encoding, self.seed = scheduler, scheduler.encoding, seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.encoding.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        # Seeded by number, so that a resumed or extended search does not repeat its earlier draws.
        generator, trials = np.random.default_rng([self.seed, trial.number]), self.scheduler.trials.values()
        scored_count = sum(bool(other.rung_scores) for other in trials)
        if scored_count >= STARTUP_TRIAL_COUNT and (surrogate := self.scheduler.surrogate):
            candidates = self._sample_candidates(generator, surrogate.points[np.argsort(-surrogate.scores)])
            pending = [other.point for other in trials if not (other.rung_scores or other.state.is_terminal)]
            with self.scheduler.limit_threads():
                merits = surrogate.compute_improvements(candidates, pending)
        else:  # far from the other trials
            candidates = self._sample_candidates(generator)[:_STARTUP_CANDIDATE_COUNT]
            points = np.array([other.point for other in trials]).reshape(-1, len(search_space))
            merits = self.encoding.compute_distances(candidates, points).sum(0).min(1, initial=np.inf)
        return self.encoding.decode_point(candidates[merits.argmax()])

    def _sample_candidates(self, generator: np.random.Generator, ranked_points: np.ndarray | None = None) -> np.ndarray:
        tried = {trial.point.round(9).tobytes() for trial in self.scheduler.trials.values()}
        while True:
            points = self.encoding.sample_points(_CANDIDATE_COUNT, generator)
            if ranked_points is not None and self.encoding.size > _CANDIDATE_COUNT:
                centers = generator.choice(ranked_points[:_LOCAL_CENTER_COUNT], len(points))
                offsets = generator.normal(0, generator.choice(_LOCAL_DEVIATIONS, (len(points), 1)), points.shape)
                points = np.vstack([points, self.encoding.round_points(centers + offsets)])
            # A trial that was created before an interruption needs hyperparameters even in an exhausted space.
            is_new = np.array([point.tobytes() not in tried for point in points.round(9)])
            if is_new.any() or self.scheduler.is_space_exhausted:
                return points[is_new] if is_new.any() else points


def suggest_params(trial: optuna.Trial, space: Space) -> Settings:
    """The trial's hyperparameters. Any that it already has are kept, so an interrupted proposal is completed."""
    params: Settings = {}
    for setting, dimension in space.items():
        if not isinstance(dimension, Range):
            params[setting] = trial.suggest_categorical(setting, dimension)
        elif isinstance(dimension.low, int):
            params[setting] = trial.suggest_int(setting, dimension.low, int(dimension.high), log=dimension.log)
        else:
            params[setting] = trial.suggest_float(setting, dimension.low, dimension.high, log=dimension.log)
    return params
