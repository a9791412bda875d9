"""From keypoints to a model's input. Each function takes a batch, since per-clip NumPy calls cost more than a step.

A point is the complex number x + iy, and NaN if it is missing. Depth is not used: its unit differs between estimators.
"""

from collections.abc import Sequence

import numpy as np

from conslt.data.features.keypoints import HAND_POINT_COUNT, KeypointLayout

_MISSING = np.complex64(complex(np.nan, np.nan))
# The input layer has one learning rate, so an input's gain sets how fast the model comes to rely on it.
_MOTION_GAIN = 2
_SHAPE_MOTION_GAIN = 0.3  # within a hand or the face, most of the difference between frames is the estimator's noise
_RADIUS_GAIN = 5
_MASK_GAIN = 0.25  # the points of one hand repeat the same mask
_MAX_MAGNITUDE = 8  # limits the effect of a misplaced point
_MIN_SIZE = 1e-6


class PoseEncoder:
    """Selects the points of `layout`: the upper body, the left and the right hand, and a part of the face."""

    def __init__(self, layout: KeypointLayout) -> None:
        self.layout = layout
        body, face = list(layout.body), list(layout.face)
        hand_indices = [start + offset for start in layout.hands for offset in range(HAND_POINT_COUNT)]
        self._point_indices = np.array([*layout.body.values(), *hand_indices, *layout.face.values()])
        self._shoulders = [body.index("left_shoulder"), body.index("right_shoulder")]
        self._wrists = [body.index(name) for name in ("left_wrist", "right_wrist") if name in body]
        face_start = len(body) + len(hand_indices)
        self._body = slice(len(body))
        self.hands = [
            slice(start, start + HAND_POINT_COUNT) for start in range(len(body), face_start, HAND_POINT_COUNT)
        ]
        self._local_parts = [*self.hands, *[slice(face_start, None)] * bool(face)]
        self.mirror_order = np.array(
            [
                *_compute_mirror_order(body),
                *(index for hand in reversed(self.hands) for index in range(hand.start, hand.stop)),
                *(face_start + index for index in _compute_mirror_order(face)),
            ]
        )
        # Each point and each part's center has x, y, their differences and a mask. Each part also has a radius.
        self.width = 5 * len(self._point_indices) + 6 * len(self._local_parts)

    def normalize_points(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """(total_frame_count, point_count), from each frame's mid-shoulder, in the clip's mean shoulder width."""
        layout, lengths = self.layout, np.array([len(clip) for clip in clips])
        values = np.concatenate(
            [clip.reshape(len(clip), -1, layout.axis_count).take(self._point_indices, axis=1) for clip in clips]
        )
        points = np.empty(values.shape[:2], np.complex64)
        points.real, points.imag = values[..., 0], values[..., 1]
        points[points == 0] = _MISSING
        if layout.min_confidence is not None:
            points[values[..., 2] <= layout.min_confidence] = _MISSING
        left, right = points[:, self._shoulders].T
        centers = (left + right) / 2
        centers = np.where(np.isnan(centers), _compute_clip_means(centers, lengths).repeat(lengths), centers)
        widths = _compute_clip_means(np.abs(left - right), lengths)
        scales = 1 / np.where(widths > _MIN_SIZE, widths, 1)
        points = (points - centers[:, None]) * scales.repeat(lengths)[:, None]
        self._match_hands_to_wrists(points)
        return points

    def compute_features(self, points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(total_frame_count, width), from normalized points. Hands and face are each in their own frame."""
        centers = [_compute_detected_mean(points[:, part]) for part in self._local_parts]
        offsets = [points[:, part] - center for part, center in zip(self._local_parts, centers, strict=True)]
        radii = [np.sqrt(_compute_detected_mean(offset.real**2 + offset.imag**2)) for offset in offsets]
        shapes = [offset * (1 / np.maximum(radius, _MIN_SIZE)) for offset, radius in zip(offsets, radii, strict=True)]
        positions = np.concatenate([points[:, self._body], *centers, *shapes], axis=1)
        gains = np.full(positions.shape[1], _SHAPE_MOTION_GAIN, np.float32)
        gains[: self._body.stop + len(centers)] = _MOTION_GAIN
        differences = np.diff(positions, axis=0, prepend=positions[:1]) * gains
        differences[np.cumsum(lengths)[:-1]] = 0  # the first frame of each clip
        columns = [
            positions.view(np.float32),
            differences.view(np.float32),
            *(radius * _RADIUS_GAIN for radius in radii),
            ~np.isnan(positions.real) * np.float32(_MASK_GAIN),
        ]
        features = np.concatenate(columns, axis=1).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        features[np.isnan(features)] = 0
        return features

    def _match_hands_to_wrists(self, points: np.ndarray) -> None:
        """In place. Estimators label hands by different conventions, and MediaPipe often mislabels a single hand."""
        if len(self.hands) < 2 or len(self._wrists) < 2:
            return
        left, right = self.hands
        hand_wrists, body_wrists = points[:, [left.start, right.start]], points[:, self._wrists]
        kept_cost, swapped_cost = (
            np.fmin(np.abs(hand_wrists - wrists), 1).sum(1) for wrists in (body_wrists, body_wrists[:, ::-1])
        )
        frames = swapped_cost < kept_cost
        points[frames, left], points[frames, right] = points[frames, right], points[frames, left]


def _compute_mirror_order(names: list[str]) -> list[int]:
    sides = {"left": "right", "right": "left"}
    opposites = ("_".join(sides.get(word, word) for word in name.split("_")) for name in names)
    return [names.index(opposite) if opposite in names else index for index, opposite in enumerate(opposites)]


def _compute_detected_mean(values: np.ndarray) -> np.ndarray:
    """(frame_count, 1): the mean of each frame's detected values, or NaN."""
    is_detected = ~np.isnan(values.real)
    counts = is_detected.sum(1, keepdims=True, dtype=np.float32)
    return np.where(is_detected, values, 0).sum(1, keepdims=True) * (1 / np.where(counts, counts, np.nan))


def _compute_clip_means(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The mean of each clip's detected `values` (total_frame_count,), or 0."""
    is_detected, starts = ~np.isnan(values), np.cumsum(lengths) - lengths
    counts = np.add.reduceat(is_detected, starts, dtype=np.float32)
    return np.add.reduceat(np.where(is_detected, values, 0), starts) / np.maximum(counts, 1)
