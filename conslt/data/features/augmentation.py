"""Random changes to the training clips of one batch."""

from dataclasses import dataclass

import numpy as np

from conslt.config.schema import AugmentConfig
from conslt.data.features.pose_features import PoseEncoder

_MEAN_HAND_SPAN_FRAMES = 12  # a detector loses a hand for much of a sign, and which hand depends on the signer


@dataclass(frozen=True)
class Augmentation:
    config: AugmentConfig
    generator: np.random.Generator
    min_lengths: list[int]  # no clip is shortened below its entry, in frames

    def sample_frame_times(self, lengths: list[int]) -> list[np.ndarray]:
        """For each clip, the fractional indices of its frames after temporal resampling and frame dropout."""
        config, times = self.config, []
        factors = np.exp(config.speed * self.generator.uniform(-1, 1, len(lengths)))
        for length, min_length, factor in zip(lengths, self.min_lengths, factors.tolist(), strict=True):
            min_length = max(min(min_length, length), 1)
            count = max(round(length * factor), min_length)
            clip_times = np.arange(count) * ((length - 1) / max(count - 1, 1))
            kept_times = clip_times[self.generator.random(count) >= config.frame_dropout]
            times.append(kept_times if len(kept_times) >= min_length else clip_times)
        return times

    def resample_frames(self, clips: list[np.ndarray]) -> list[np.ndarray]:
        """For features that are not poses: the nearest frame at each sampled time."""
        if not (self.config.speed or self.config.frame_dropout):
            return clips
        times = self.sample_frame_times([len(clip) for clip in clips])
        return [clip[clip_times.round().astype(int)] for clip, clip_times in zip(clips, times, strict=True)]

    def transform_poses(
        self, encoder: PoseEncoder, points: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The new points and clip lengths, from those of `encoder.normalize_points`."""
        config, generator, clip_count = self.config, self.generator, len(lengths)
        points, lengths = _interpolate_points(points, lengths, self.sample_frame_times(lengths.tolist()))

        is_mirrored = (generator.random(clip_count) < config.mirror).repeat(lengths)
        points[is_mirrored] = -points[is_mirrored][:, encoder.mirror_order].conj()

        # z -> az + b conj(z) + c is the general affine map: a rotates and scales, b stretches and shears, c shifts.
        draws = config.affine * generator.uniform(-1, 1, (3, clip_count, 2)).view(np.complex128).repeat(lengths, 1)
        a, b, c = (coefficient.astype(np.complex64) for coefficient in (1 + draws[0], draws[1] / 2, draws[2] / 2))
        points = a * points + b * points.conj() + c

        for hand in encoder.hands:
            span_indices = np.cumsum(generator.random(len(points)) < 1 / _MEAN_HAND_SPAN_FRAMES)
            is_masked = generator.random(span_indices[-1] + 1) < config.hand_dropout
            points[is_masked[span_indices], hand] *= np.nan
        return points, lengths


def _interpolate_points(
    points: np.ndarray, lengths: np.ndarray, times: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Linear interpolation, because a repeated frame would have no differences. Next to a gap, the nearest frame."""
    new_lengths = np.array([len(clip_times) for clip_times in times])
    ends = np.cumsum(lengths).repeat(new_lengths)
    indices = np.minimum(np.concatenate(times) + ends - lengths.repeat(new_lengths), ends - 1)
    before, after = points[np.floor(indices).astype(int)], points[np.ceil(indices).astype(int)]
    weights = (indices % 1).astype(np.float32)[:, None]
    interpolated = before + weights * (after - before)
    return np.where(np.isnan(interpolated.real), np.where(weights < 0.5, before, after), interpolated), new_lengths
