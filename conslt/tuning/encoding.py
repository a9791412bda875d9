"""A search space as the unit cube, with one coordinate for each hyperparameter."""

import math
from itertools import product
from typing import Any, cast

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from conslt.config.schema import Settings
from conslt.tuning.search_space import Dimension, Range, Space


class SpaceEncoding:
    """A range is mapped on its own scale, and numeric choices by rank. Other choices are all equally far apart."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.is_unordered = np.array([not _is_ordered(dimension) for dimension in space.values()])
        self.size = math.prod(map(_count_values, space.values()))  # of combinations; infinite with a float range

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: _build_distribution(dimension) for name, dimension in self.space.items()}

    def encode_params(self, params: Settings) -> np.ndarray:
        return np.array([_encode_value(params[name], dimension) for name, dimension in self.space.items()])

    def decode_point(self, point: np.ndarray) -> Settings:
        return {name: _decode_value(x, self.space[name]) for name, x in zip(self.space, point.tolist(), strict=True)}

    def round_points(self, points: np.ndarray) -> np.ndarray:
        """The nearest valid points. Both are (point_count, dimension_count)."""
        points = points.clip(0, 1)
        for column, dimension in zip(points.T, self.space.values(), strict=True):
            if not isinstance(dimension, Range):
                column[:] = (column * (len(dimension) - 1)).round() / max(len(dimension) - 1, 1)
            elif isinstance(dimension.low, int):
                column[:] = _scale_to_unit(_scale_from_unit(column, dimension).round(), dimension)
        return points

    def sample_points(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Uniform. In a space of at most `count` combinations, each of them once, in random order."""
        if self.size <= count:
            axes = [[_encode_value(value, axis) for value in _list_values(axis)] for axis in self.space.values()]
            return generator.permutation(np.array(list(product(*axes))))
        # Half a step beyond each end, so that rounding does not halve the probability of the end values.
        margins = np.array([0.5 / max(_count_values(dimension) - 1, 1) for dimension in self.space.values()])
        return self.round_points(generator.uniform(-margins, 1 + margins, (count, len(self.space))))

    def compute_distances(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Squared, in each dimension: (dimension_count, point_count, other_count)."""
        distances = (points.T[:, :, None] - others.T[:, None]) ** 2
        distances[self.is_unordered] = distances[self.is_unordered] > 0
        return distances


def _is_ordered(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) or all(type(choice) in (int, float) for choice in dimension)


def _list_values(dimension: Dimension) -> Any:
    if isinstance(dimension, Range):
        return range(int(dimension.low), int(dimension.high) + 1)
    return sorted(cast(list[float], dimension)) if _is_ordered(dimension) else dimension


def _count_values(dimension: Dimension) -> float:
    if isinstance(dimension, Range):
        return dimension.high - dimension.low + 1 if isinstance(dimension.low, int) else math.inf
    return len(dimension)


def _scale_to_unit(values: Any, dimension: Range) -> Any:
    if dimension.log:
        return np.log(values / dimension.low) / math.log(dimension.high / dimension.low)
    return (values - dimension.low) / (dimension.high - dimension.low)


def _scale_from_unit(coordinates: Any, dimension: Range) -> Any:
    if dimension.log:
        return dimension.low * (dimension.high / dimension.low) ** coordinates
    return dimension.low + (dimension.high - dimension.low) * coordinates


def _encode_value(value: Any, dimension: Dimension) -> float:
    if isinstance(dimension, Range):
        return _scale_to_unit(value, dimension)
    return _list_values(dimension).index(value) / max(len(dimension) - 1, 1)


def _decode_value(coordinate: float, dimension: Dimension) -> Any:
    if not isinstance(dimension, Range):
        return _list_values(dimension)[round(coordinate * (len(dimension) - 1))]
    value = min(max(_scale_from_unit(coordinate, dimension), dimension.low), dimension.high)
    return round(value) if isinstance(dimension.low, int) else value


def _build_distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
