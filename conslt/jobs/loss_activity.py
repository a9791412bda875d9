"""Detects an auxiliary loss that had no effect on a training, from its learning curve."""

import math

from conslt.config.schema import Config
from conslt.jobs.records import History

_SATURATED_LOSS = 1e-4
_CHANCE_TOLERANCE = 0.05  # relative
_CONSTANT_TOLERANCE = 1e-6  # relative


def describe_inactive_losses(config: Config, history: History, word_count: int) -> list[str]:
    """A sentence for each such loss. `word_count` is the number of tokens that may be negatives."""
    notes, loss = [], config.contrastive
    if loss.weight:
        values = [entry.contrastive_loss for entry in history]
        # With the other pools, and at sentence level, the number of negatives depends on the batch.
        has_known_chance = loss.level == "token" and loss.pool.startswith("vocabulary")
        chance = math.log(1 + min(loss.negatives, word_count))
        if max(values) < _SATURATED_LOSS:
            notes.append(
                f"The contrastive loss was saturated (at most {max(values):.1g}), so it had no effect. "
                f"Raise contrastive.temperature from {loss.temperature:.3g}."
            )
        elif has_known_chance and all(math.isclose(value, chance, rel_tol=_CHANCE_TOLERANCE) for value in values):
            notes.append(
                f"The contrastive loss stayed at chance ({values[-1]:.2f}, against {chance:.2f}). "
                f"Lower contrastive.temperature from {loss.temperature:.3g}."
            )
    for section, first in history[0].plugin_losses.items():
        values = [entry.plugin_losses[section] for entry in history]
        is_constant = all(math.isclose(value, first, rel_tol=_CONSTANT_TOLERANCE) for value in values)
        if is_constant and (len(values) > 1 or first == 0):
            notes.append(f"{section} was {first:.3g} throughout, so it had no effect.")
    return notes
