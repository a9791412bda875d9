"""Learning-rate schedules. They are stateless, so a checkpoint needs only the history to resume one."""

import math
from collections.abc import Sequence

from conslt.config.schema import TrainConfig

_PLATEAU_VALIDATION_COUNT = 8  # without improvement
_PLATEAU_FACTOR = 0.7


def compute_learning_rate(config: TrainConfig, step: int, total_steps: int, dev_scores: Sequence[float]) -> float:
    """The learning rate of update `step`, which counts from 1."""
    warmup_steps = min(config.warmup_steps, total_steps // 5) if config.schedule == "linear" else config.warmup_steps
    if step <= warmup_steps:
        factor = step / warmup_steps
    elif config.schedule == "linear":
        factor = (total_steps - step + 1) / (total_steps - warmup_steps)
    elif config.schedule == "noam":
        factor = (max(warmup_steps, 1) / step) ** 0.5
    else:
        factor = _PLATEAU_FACTOR ** _count_plateaus(dev_scores)
    return config.learning_rate * factor


def _count_plateaus(dev_scores: Sequence[float]) -> int:
    best_score, unimproved_count, plateau_count = -math.inf, 0, 0
    for score in dev_scores:
        best_score, unimproved_count = (score, 0) if score >= best_score else (best_score, unimproved_count + 1)
        if unimproved_count == _PLATEAU_VALIDATION_COUNT:
            plateau_count, unimproved_count = plateau_count + 1, 0
    return plateau_count
