"""Users' metrics."""

import math
from collections.abc import Mapping, Sequence
from typing import SupportsFloat

import torch

from conslt.config.plugins import build_plugin, report_plugin_errors
from conslt.config.schema import PluginConfig
from conslt.errors import InputError


class PluginMetrics:
    """They leave torch's random state unchanged, so adding a metric does not change a training."""

    def __init__(self, configs: Mapping[str, PluginConfig]) -> None:
        self.configs = configs
        with torch.random.fork_rng([]):
            self.metrics = {
                name: build_plugin(f"metrics.{name}", config, "__call__", ("hypotheses", "references"))
                for name, config in configs.items()
            }

    def compute_score(self, name: str, hypotheses: Sequence[str], references: Sequence[str]) -> float:
        with report_plugin_errors(f"metrics.{name}", self.configs[name]), torch.random.fork_rng([]):
            score = self.metrics[name](list(hypotheses), list(references))
            is_number = isinstance(score, SupportsFloat) and not getattr(score, "shape", ())
            if not (is_number and math.isfinite(score)):
                raise InputError(f"__call__ must return one finite number, not {score!r:.60}.")
        return float(score)

    def compute_scores(self, hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, float]:
        return {name: self.compute_score(name, hypotheses, references) for name in self.metrics}
