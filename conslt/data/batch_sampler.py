"""Grouping of examples into batches of similar length."""

from collections.abc import Sequence

import numpy as np

# Standard deviation of the noise on log lengths. In a batch of equal lengths, every EOS has the same position, which
# slows learning. The extra padding is cheap, because only attention computes on it.
_LENGTH_NOISE_STD = 0.6


def batch_by_length(lengths: Sequence[int], max_token_count: int) -> list[list[int]]:
    """For inference: indices by ascending length, in batches of at most `max_token_count` tokens including padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_token_count:
            batches.append([])
        batches[-1].append(index)
    return batches


def sample_epoch_batches(
    lengths: Sequence[int], costs: Sequence[int], batch_count: int, seed: int, epoch: int
) -> list[list[int]]:
    """Partition the examples into batches of about equal cost and similar lengths, determined by seed and epoch."""
    generator = np.random.default_rng([seed, epoch])
    order = np.argsort(np.log(lengths) + _LENGTH_NOISE_STD * generator.standard_normal(len(lengths)))
    cumulative_costs = np.cumsum(np.asarray(costs)[order])
    ordinals = np.arange(1, batch_count)
    boundaries = np.searchsorted(cumulative_costs, ordinals * cumulative_costs[-1] / batch_count, side="right")
    # Each batch gets at least one example, even if single examples exceed the cost of a batch.
    surplus = np.maximum.accumulate(np.maximum(boundaries - ordinals, 0))
    boundaries = np.minimum(surplus, len(order) - batch_count) + ordinals
    batches = np.split(order, boundaries)
    return [batches[index].tolist() for index in generator.permutation(batch_count)]


def pack_into_rows(lengths: np.ndarray, row_lengths: tuple[int, int]) -> np.ndarray:
    """First-fit decreasing bin packing of sentence pairs into rows with a source and a target capacity.

    `lengths` is (pair_count, 2), source then target, and none may exceed `row_lengths`. Returns each pair's row
    index, source offset and target offset, as (pair_count, 3).
    """
    placements = [(0, 0, 0)] * len(lengths)
    open_rows: list[list[int]] = []  # row index, source positions used, target positions used
    row_count, pairs = 0, lengths.tolist()
    source_limit, target_limit = (row_lengths - lengths.min(0)).tolist()
    for index in np.argsort(-(lengths / row_lengths).max(1), kind="stable").tolist():
        source_length, target_length = pairs[index]
        max_source_offset, max_target_offset = row_lengths[0] - source_length, row_lengths[1] - target_length
        for row in open_rows:
            if row[2] <= max_target_offset and row[1] <= max_source_offset:
                break
        else:
            open_rows.append(row := [row_count, 0, 0])
            row_count += 1
        placements[index] = (row[0], row[1], row[2])
        row[1] += source_length
        row[2] += target_length
        if row[1] > source_limit or row[2] > target_limit:  # not even the shortest pair fits
            open_rows.remove(row)
    return np.array(placements)
