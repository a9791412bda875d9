import math
from fractions import Fraction

import numpy as np
import pytest
from extraction.video_files import (
    generate_counting_frames,
    generate_random_frames,
    read_frame_indices,
    read_frames,
    write_video,
)

from conslt.data.features.clips import Span
from conslt.errors import InputError

FORMATS = [("mp4", "libx264"), ("mkv", "libx264"), ("mov", "mpeg4"), ("avi", "mpeg4"), ("mpg", "mpeg2video")]


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
@pytest.mark.parametrize("fps", [25, Fraction(30000, 1001)])
def test_read_frames_at_own_rate_returns_each_frame_once(tmp_path, suffix, codec, fps):
    path = write_video(tmp_path / f"a.{suffix}", generate_counting_frames(60), fps, codec)
    assert read_frame_indices(path, float(fps)) == list(range(60))
    assert read_frame_indices(path, float(fps), Span(23, 41, "frames")) == list(range(23, 41))
    assert read_frame_indices(path, float(fps), Span(50, math.inf, "frames")) == list(range(50, 60))


@pytest.mark.parametrize(("source_fps", "expected"), [(50, [1, 3, 5, 7]), (10, [0, 0, 1, 1]), (30, [0, 1, 3, 4])])
def test_read_frames_other_rate_is_resampled(tmp_path, source_fps, expected):
    indices = read_frame_indices(write_video(tmp_path / "a.mp4", generate_counting_frames(source_fps), source_fps))
    assert (len(indices), indices[:4]) == (25, expected)


def test_read_frames_variable_rate_follows_timestamps(tmp_path):
    path = write_video(tmp_path / "a.mkv", generate_counting_frames(6), timestamps=[0, 1, 4, 5, 7, 8])
    assert read_frame_indices(path) == [0, 1, 1, 1, 2, 3, 3, 4, 5]


def test_read_frames_span_in_milliseconds(tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_counting_frames(50))
    assert read_frame_indices(path, span=Span(520, 1000, "milliseconds")) == list(range(13, 25))
    for span in (Span(1000, 3000, "milliseconds"), Span(2000, math.inf, "milliseconds")):
        with pytest.raises(InputError, match=r"past the end of .*a.mp4, which lasts 2.00 s"):
            read_frames(path, span=span)
    with pytest.raises(InputError, match="shorter than one frame"):
        read_frames(path, span=Span(1, 3, "milliseconds"))


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_read_frames_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    """FFmpeg's matrix rotates counterclockwise, then mirrors."""
    (upright,) = generate_random_frames(1)
    stored = np.rot90(upright[:, ::-1] if is_mirrored else upright, -quarter_turns)
    path = write_video(
        tmp_path / "a.mp4",
        [stored],
        configure=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    assert np.median(np.abs(read_frames(path)[0].astype(int) - upright)) < 4
    assert read_frames(path, size=(20, 10))[0].shape == (20, 10, 3)


def test_read_frames_non_square_pixels_are_stretched(tmp_path):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)

    path = write_video(tmp_path / "a.mp4", generate_counting_frames(2), configure=set_aspect_ratio)
    assert read_frames(path)[0].shape == (32, 64, 3)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_read_frames_truncated_file_is_refused(tmp_path, name, options):
    path = write_video(tmp_path / name, generate_random_frames(100), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=rf"{name}.*(truncated|damaged)"):
        read_frames(path)


@pytest.mark.parametrize("content", ["", "text", "ffconcat version 1.0\nfile other.mp4\n"])
def test_open_video_text_or_playlist_is_refused(tmp_path, content):
    write_video(tmp_path / "other.mp4", generate_counting_frames(2))
    (tmp_path / "a.mp4").write_text(content)
    with pytest.raises(InputError, match=r"cannot read .*a.mp4: it is damaged, or is not a video"):
        read_frames(tmp_path / "a.mp4")
