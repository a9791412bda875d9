"""Decoding a video one frame at a time: upright, in RGB, and at a constant frame rate."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from conslt.data.features.clips import FileClip
from conslt.errors import InputError
from conslt.extraction.base import FrameSize
from conslt.extraction.time_spans import parse_clock_time

# FFmpeg selects the demuxer by content, and those of playlists would open other files and URLs.
_OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo", "protocol_whitelist": "file"}
# Without the last two flags, pixel values depend on the CPU's instruction set.
_INTERPOLATION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
_SEEK_MARGIN_SECONDS = 0.5  # a seek may go by decoding times, which precede the display times
_END_TOLERANCE_SECONDS = 0.5  # by which a span or the declared duration may exceed the last frame


class VideoReader:
    """The frames of one clip. Times are in seconds from the video's first frame."""

    def __init__(self, container: InputContainer, clip: FileClip) -> None:
        self._container, self._path = container, clip.path
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None or not stream.guessed_rate:
            raise InputError(f"{clip.path} has no video stream that FFmpeg can decode.")
        stream.cctx.thread_count = 1  # the extractor uses the cores
        self._stream, self._frame_period = stream, 1 / float(stream.guessed_rate)
        self._duration = _get_declared_duration(container, stream)
        self._start, self._end = 0.0, math.inf
        if span := clip.span:
            seconds_per_unit = self._frame_period if span.unit == "frames" else 0.001
            self._start, self._end = span.start * seconds_per_unit, span.end * seconds_per_unit
        if self._duration:
            self._check_span(self._duration)

    @property
    def declared_seconds(self) -> float:
        """The clip's length according to the file's header, or 0 if that states none."""
        return max(0, min(self._end, self._duration) - self._start)

    def read_frames(self, fps: float, size: FrameSize | None) -> Iterator[np.ndarray]:
        """(height, width, 3) uint8 arrays of `size`, or else of the first frame's display size.

        Frame `index` is the one on display at `(index + 0.5) / fps`. Sampling the middle of each period keeps rounded
        timestamps from repeating or dropping frames of a video that already has the rate `fps`.
        """
        converter, index, frame_end = None, 0, 0.0
        for frame, frame_end in self._decode_with_end_times():
            converter = converter or _FrameConverter(frame, float(self._stream.sample_aspect_ratio or 1), size)
            pixels = None
            # The offset resolves a sampling time on a frame boundary the same way wherever the clip starts.
            while self._start + (index + 0.5) / fps + 1e-6 < min(frame_end, self._end):
                pixels = converter.convert(frame) if pixels is None else pixels
                yield pixels
                index += 1
            if frame_end >= self._end:
                break
        else:
            if frame_end < self._duration - _END_TOLERANCE_SECONDS:
                raise InputError(
                    f"{self._path} is truncated: its frames end at {frame_end:.2f} s of {self._duration:.2f} s."
                )
            self._check_span(frame_end)
        if not index:
            raise InputError(f"{self._path}: the clip is shorter than one frame at {fps:g} frames per second.")

    def _decode_with_end_times(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Each frame, with the time at which the next one replaces it."""
        origin, time_base = self._stream.start_time or 0, float(self._stream.time_base or 0)
        format_name = self._container.format.name
        # MPEG streams and AVI files may lack the index with which a seek lands before its target.
        has_sought = self._start > _SEEK_MARGIN_SECONDS and format_name.startswith(("mov", "matroska"))
        if has_sought:
            self._container.seek(origin + int((self._start - _SEEK_MARGIN_SECONDS) / time_base), stream=self._stream)
        previous, end_time = None, 0.0
        for frame in self._container.decode(self._stream):
            # An MPEG program stream has a timestamp for each packet, which may hold several frames.
            timestamp = None if format_name == "mpeg" else frame.best_effort_timestamp
            if timestamp is not None and previous is None and not has_sought:
                origin = timestamp
            start_time = end_time if timestamp is None else (timestamp - origin) * time_base
            if previous is not None:
                yield previous, start_time
            previous, end_time = frame, start_time + (frame.duration * time_base or self._frame_period)
        if previous is not None:
            yield previous, end_time

    def _check_span(self, duration: float) -> None:
        if self._start >= duration > 0 or duration + _END_TOLERANCE_SECONDS < self._end < math.inf:
            raise InputError(
                f"the span from {self._start:.2f} to {self._end:.2f} s is past the end of {self._path}, which lasts "
                f"{duration:.2f} s. Correct the span or --time-unit, or if the videos are already cut, give "
                "--column start=none --column end=none"
            )


@contextmanager
def open_video(clip: FileClip) -> Iterator[VideoReader]:
    """Converts FFmpeg's errors, including those of decoding, into an InputError."""
    try:
        with av.open(str(clip.path.absolute()), options=_OPEN_OPTIONS) as container:
            yield VideoReader(container, clip)
    except av.FFmpegError as error:
        cause = (error.strerror or "").lower() if isinstance(error, OSError) else "it is damaged, or is not a video"
        raise InputError(f"cannot read {clip.path}: {cause}.") from error


def _get_declared_duration(container: InputContainer, stream: av.VideoStream) -> float:
    """In seconds, or 0. The container's duration would include a longer audio stream."""
    if container.format.name == "mpeg" or container.duration_estimation_method == "bitrate":
        return 0
    if stream.duration and stream.time_base:
        return stream.duration * float(stream.time_base)
    if end_time := parse_clock_time(stream.metadata.get("DURATION", "")):  # Matroska's
        return end_time - (stream.start_time or 0) * float(stream.time_base or 0)
    return 0


class _FrameConverter:
    """Applies the first frame's display matrix, which holds the rotation and mirroring, to every frame."""

    def __init__(self, first_frame: av.VideoFrame, pixel_aspect_ratio: float, size: FrameSize | None) -> None:
        side_data = first_frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist() if side_data else (1, 0, 0, 0, 1)
        # The matrix maps (x, y) to (a * x + c * y, b * x + d * y).
        self._is_transposed = abs(b) > abs(a)
        signs = (b, c) if self._is_transposed else (d, a)
        self._flipped_axes = tuple(axis for axis, sign in enumerate(signs) if sign < 0)
        if size is None:
            self._height, self._width = first_frame.height, round(first_frame.width * pixel_aspect_ratio)
        else:
            self._height, self._width = size[::-1] if self._is_transposed else size
        self._reformatter = VideoReformatter()

    def convert(self, frame: av.VideoFrame) -> np.ndarray:
        pixels = self._reformatter.reformat(
            frame, self._width, self._height, "rgb24", interpolation=_INTERPOLATION, threads=1
        ).to_ndarray()
        return np.flip(pixels.swapaxes(0, 1) if self._is_transposed else pixels, self._flipped_axes)
