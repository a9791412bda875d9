"""Recorded learning curves (Zhang and Duh, 2024) as a tabular benchmark for hyperparameter search."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conslt.tuning.search_space import Range

MAX_VALIDATION_COUNT = 30
SLOW_STARTER_FRACTION = 0.2
LAG_DECAY_START, LAG_DECAY_END = 1 / 3, 1 / 2  # fractions of a training


@dataclass(frozen=True)
class Task:
    space: dict[str, Range]  # each hyperparameter is encoded as the rank of its value
    points: np.ndarray  # (model_count, hyperparameter_count)
    curves: list[np.ndarray]  # log BLEU, or negative log perplexity, at each validation
    validation_count: int  # of a training without early stopping
    seed_noise_std: float

    @property
    def true_scores(self) -> np.ndarray:
        return np.array([curve.max() for curve in self.curves])

    @property
    def mean_training_cost(self) -> float:
        """In validations."""
        return float(np.mean([len(curve) for curve in self.curves]))

    def find_nearest_model(self, params: Mapping[str, object], rng: np.random.Generator) -> int:
        """The index of the recorded model nearest to `params`. Ties are broken at random."""
        distances = np.abs(self.points - np.array([params[name] for name in self.space])).sum(1)
        return int(rng.choice(np.flatnonzero(distances == distances.min())))

    def sample_curve(self, model_index: int, rng: np.random.Generator) -> np.ndarray:
        return self.curves[model_index] + self.seed_noise_std * rng.standard_normal()


def load_task(path: Path, scenario: str) -> Task:
    """`scenario` may contain `slow starters`, `seed noise`, both or neither."""
    models = [json.loads(line) for line in path.read_text().splitlines()]
    curves = [
        np.log(model["bleu_curve"]) if "bleu_curve" in model else -np.log(model["perplexity_curve"]) for model in models
    ]
    # All trainings have one planned length, so that a curve's length does not leak its final score.
    horizon = int(np.quantile([len(curve) for curve in curves], 0.75))
    stride = -(-horizon // MAX_VALIDATION_COUNT)
    curves, validation_count = [curve[:horizon][stride - 1 :: stride] for curve in curves], horizon // stride
    scores = np.array([curve.max() for curve in curves])
    if "slow starters" in scenario:
        for index in np.flatnonzero(scores >= np.quantile(scores, 1 - SLOW_STARTER_FRACTION)):
            curves[index] = _add_initial_lag(curves[index], validation_count, gap=scores.max() - np.median(scores))
    noise_std = scores[scores >= np.quantile(scores, 0.75)].std() if "seed noise" in scenario else 0.0

    values_by_name = {
        name: sorted({model["hyperparams"][name] for model in models}) for name in models[0]["hyperparams"]
    }
    # In fr-en, the base model's name and size determine the other sizes.
    derived_names = ("ff_num_hidden", "num_layers", "bpe") if len(values_by_name["basemodel"]) > 1 else ()
    varied = {name: values for name, values in values_by_name.items() if len(values) > 1 and name not in derived_names}
    points = np.array(
        [[values.index(model["hyperparams"][name]) for name, values in varied.items()] for model in models]
    )
    space = {name: Range(0, len(values) - 1) for name, values in varied.items()}
    return Task(space, points, curves, validation_count, noise_std)


def _add_initial_lag(curve: np.ndarray, validation_count: int, gap: float) -> np.ndarray:
    """Subtract `gap`, which puts even the best model below the median, until the lag decays to zero."""
    progress = np.arange(1, len(curve) + 1) / validation_count
    lag = np.interp(progress, [LAG_DECAY_START, LAG_DECAY_END], [gap, 0])
    lag[-1] = 0
    return np.maximum.accumulate(curve) - lag
