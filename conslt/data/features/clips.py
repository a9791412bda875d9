"""Where a row's frames are, and reading them."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from conslt.data.features.arrays import (
    ARCHIVE_SUFFIXES,
    ArrayFile,
    check_array_size,
    read_zip_range,
    report_parse_errors,
)
from conslt.data.features.frames import flatten_frames, validate_frames
from conslt.data.features.keypoints import KeypointLayout, infer_array_layout
from conslt.data.features.poses import PoseSequence, list_openpose_clips, normalize_pose, read_openpose, read_pose_file
from conslt.errors import InputError

FEATURE_SUFFIXES = (".npy", ".pose", *ARCHIVE_SUFFIXES)
VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".m4v")


@dataclass(frozen=True)
class Span:
    start: float
    end: float  # exclusive; infinity is the end of the file
    unit: Literal["frames", "milliseconds"]
    roles: tuple[str, ...] = ()  # of the columns that gave it, for messages


@dataclass(frozen=True)
class FileClip:
    path: Path  # a feature file, or a directory of OpenPose frames
    key: str | None = None  # the array, the OpenPose clip, or a zip file's "OFFSET:LENGTH"
    span: Span | None = None
    fps: float | None = None  # for a span in milliseconds, if the file has no frame rate
    row_name: str | None = None  # the key, if `key` is None and the file has an array of this name


@dataclass(frozen=True)
class InlineClip:
    """Frames that are stored with the rows, or generated."""

    path: Path | None
    key: str
    load: Callable[[], np.ndarray] = field(repr=False, compare=False)


@dataclass(frozen=True)
class InvalidClip:
    reason: str
    is_missing: bool = False


Clip = FileClip | InlineClip | InvalidClip


class ClipReader(ExitStack):
    """Keeps the last file open, since consecutive rows often are spans or members of the same one."""

    _path: Path | None = None
    _content: Any = None
    keypoints: KeypointLayout | None = None  # of the clip last read, from its file or else from its shape

    def read_frames(self, clip: Clip, location: str, width: int = 0) -> np.ndarray:
        """The validated frames of `clip`. Errors start with `location`."""
        if isinstance(clip, InvalidClip):
            raise InputError(f"{location}: {clip.reason}")
        if isinstance(clip, InlineClip):
            frames = clip.load()
            self.keypoints = _infer_layout(frames)
            return validate_frames(frames, location, width)
        try:
            frames = self.read_file_clip(clip)
        except InputError as error:
            raise InputError(f"{location}: {error}") from error
        return validate_frames(frames, location, width)

    def read_file_clip(self, clip: FileClip) -> np.ndarray:
        if clip.path.suffix.lower() == ".zip" and clip.key:
            return self._cut_array(read_zip_range(clip.path, *map(int, clip.key.split(":"))), clip)
        if clip.path != self._path:
            self.close()
            self._path = None
            self._content, self._path = self._open(clip.path), clip.path
        content = self._content
        if isinstance(content, ArrayFile):
            key = clip.key or (clip.row_name if clip.row_name in content.keys_by_name else None)
            return self._cut_array(content.get_array(key), clip)
        if not isinstance(content, PoseSequence):
            keys = [key for key in content if clip.key in (None, key)]
            if len(keys) != 1:
                raise InputError(f"{clip.path} must hold the OpenPose frames (*_keypoints.json) of one clip.")
            content = read_openpose(content[keys[0]])
        self.keypoints = content.layout
        frames = _resolve_span(clip, len(content.points), content.fps or clip.fps)
        return normalize_pose(content.points[frames], content.detected[frames], content.shoulders, str(clip.path))

    def _cut_array(self, array: Any, clip: FileClip) -> np.ndarray:
        self.keypoints = _infer_layout(array)
        return _cut_array(array, clip)

    def _open(self, path: Path) -> ArrayFile | PoseSequence | dict[str, list[Path]]:
        suffix = path.suffix.lower()
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            return list_openpose_clips(path)
        if suffix == ".json":
            return read_openpose([path])
        if suffix == ".pose":
            return read_pose_file(path)
        if suffix in FEATURE_SUFFIXES:
            return ArrayFile(path, self)
        cause = "is a video. Extract features from it, as" if suffix in VIDEO_SUFFIXES else "is not"
        raise InputError(f"{path} {cause} a feature file: {', '.join(FEATURE_SUFFIXES)} or OpenPose .json.")


def load_feature_file(path: Path) -> np.ndarray:
    """All frames of the one clip in `path`."""
    with ClipReader() as reader:
        return reader.read_file_clip(FileClip(path))


def _infer_layout(array: Any) -> KeypointLayout | None:
    return infer_array_layout(array.shape[-2:]) if array.ndim > 2 else None


def _cut_array(array: Any, clip: FileClip) -> np.ndarray:
    with report_parse_errors(clip.path):
        if not array.ndim or (array.ndim > 2 and len(array) == 1):  # the first axis may not be time
            check_array_size(array.nbytes, clip.path)
            array = flatten_frames(np.atleast_1d(array))
        frames = _resolve_span(clip, len(array), clip.fps)
        check_array_size((frames.stop - frames.start) * math.prod(array.shape[1:]) * array.dtype.itemsize, clip.path)
        return np.array(array[frames])


def _resolve_span(clip: FileClip, frame_count: int, fps: float | None) -> slice:
    span = clip.span
    if span is None:
        return slice(0, frame_count)
    start, end, tolerance = span.start, span.end, 0
    if span.unit == "milliseconds":
        if not (fps and 0 < fps < math.inf):
            raise InputError(
                f"{clip.path} has no frame rate, which a span in milliseconds needs. "
                "Give it in the corpus's corpus.yaml, as in fps: 25"
            )
        start, end, tolerance = start * fps / 1000, end * fps / 1000, 1  # a time is rounded to the next frame
    if start >= frame_count or (span.end < math.inf and end > frame_count + tolerance):
        disabled = ", ".join(f"{role}: none" for role in span.roles)
        hint = f", or if the clips are already cut, set columns: {{{disabled}}} in corpus.yaml" if disabled else ""
        raise InputError(
            f"the span from {span.start:.10g} to {span.end:.10g} {span.unit} is past the end of {clip.path}, "
            f"which has {frame_count} frames. Correct the span{hint}."
        )
    return slice(int(start), math.ceil(min(end, frame_count)))
