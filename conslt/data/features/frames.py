"""One clip as a (frame_count, width) matrix."""

import hashlib

import numpy as np

from conslt.errors import InputError

MAX_FRAMES = 10_000
_COORDINATE_COUNTS = (2, 3)
_STATIC_DECIMALS = 5


def flatten_frames(array: np.ndarray) -> np.ndarray:
    """Drop a batch or person axis of size 1, and flatten (frames, points, 2 or 3). An undetected NaN point is 0."""
    has_points = array.ndim >= 3 and array.shape[-1] in _COORDINATE_COUNTS
    if array.ndim == 3 + has_points and 1 in array.shape[:2]:
        array = array.squeeze(array.shape.index(1))
    if has_points and array.ndim == 3 and array.dtype.kind in "fiu":
        return np.where(np.isnan(array), 0, array).reshape(len(array), array.shape[1] * array.shape[2])
    return array


def validate_frames(frames: np.ndarray, location: str, width: int = 0) -> np.ndarray:
    """`frames` as a finite float32 matrix. A nonzero `width` is the required one. Errors start with `location`."""
    if not frames.size:
        raise InputError(f"{location}: its features are empty.")
    frames = flatten_frames(frames)
    if frames.ndim != 2 or frames.dtype.kind not in "fiu":
        raise InputError(
            f"{location}: features must be numbers shaped (frames, width) or (frames, points, 2 or 3), "
            f"not {frames.dtype} {frames.shape}."
        )
    if width and frames.shape[1] != width:
        raise InputError(f"{location}: its features are {frames.shape[1]} wide where {width} are expected.")
    if len(frames) > MAX_FRAMES:
        raise InputError(f"{location}: {len(frames):,} frames, and the limit is {MAX_FRAMES:,}. Cut it into sentences.")
    with np.errstate(over="ignore"):
        frames = np.ascontiguousarray(frames, dtype=np.float32)
    if not np.isfinite(frames).all():
        raise InputError(f"{location}: its features hold NaN or infinity.")
    return frames


def compute_clip_digest(frames: np.ndarray) -> str:
    """Equal for equal clips, and for clips that repeat the same frame any number of times, such as placeholders."""
    tolerance = 10.0**-_STATIC_DECIMALS
    with np.errstate(all="ignore"):
        # The last frame alone rules out nearly every real clip.
        if all(np.abs(others - frames[0]).max() <= tolerance for others in (frames[-1], frames)):
            frames = frames[0].round(_STATIC_DECIMALS) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return hashlib.sha256(np.ascontiguousarray(frames).data).hexdigest()[:16]
