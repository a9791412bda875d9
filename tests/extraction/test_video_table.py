import math

import pytest

from conslt.data.features.clips import InvalidClip
from conslt.data.readers.formats import read_table
from conslt.errors import InputError
from conslt.extraction.video_table import VideoIndex, join_videos


@pytest.fixture
def join(tmp_path):
    """A function from a table's text to its rows, among empty video files."""
    for name in ("a.mp4", "clips/b.MOV", "x/same.mp4", "y/same.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def join_table(text, unit=None, **columns):
        (tmp_path / "all.tsv").write_text(text.replace("|", "\t"))
        return join_videos(read_table(tmp_path / "all.tsv", columns), VideoIndex(tmp_path), columns, None, unit).rows

    return join_table


@pytest.mark.parametrize(
    "text",
    [
        "name|text\na|one\nb|two",
        "Video|text\na.mp4|one\nclips\\b.MOV|two",
        "name|video|text\nb|a|one\na|b.MOV|two",
        "id|recording|text\n1|a.mp4|one\n2|b|two",
        "signal|output\na.mp4|one\nclips/b.MOV|two",
        "name|video|start|end|translation\na|a/1/*.png|-1|-1|one\nb|b/1/*.png|-1|-1|two",
    ],
)
def test_join_videos_finds_files_by_path_or_name(join, text):
    assert [(row.clip.path.name, row.clip.span) for row in join(text)] == [("a.mp4", None), ("b.MOV", None)]


def test_join_videos_missing_or_ambiguous_video_is_invalid(join):
    found, missing, ambiguous = (row.clip for row in join("video|text\ny/same.mp4|one\nc.mp4|two\nsame|three"))
    assert found.path.parent.name == "y"
    assert isinstance(missing, InvalidClip) and "is called 'c.mp4'" in missing.reason
    assert "several videos" in ambiguous.reason
    with pytest.raises(InputError, match=r"no column .* names videos.*--videos"):
        join("name|text\nc|one")


@pytest.mark.parametrize(
    ("headings", "cells", "unit", "expected"),
    [
        ("start_ms|end_ms", "500|2000", None, (500, 2000, "milliseconds")),
        ("start|end", "0.5|2", None, (500, 2000, "milliseconds")),
        ("start|end", "0,5|2", None, (500, 2000, "milliseconds")),
        ("Start time|End time", "01:00.5|1:00:02", None, (60_500, 3_602_000, "milliseconds")),
        ("Start (s)|End (s)", "1|", None, (1000, math.inf, "milliseconds")),
        ("start|end", "1|2", "seconds", (1000, 2000, "milliseconds")),
        ("start|end", "1|20", "frames", (1, 20, "frames")),
        ("start_frame|end_frame", "1|20", None, (1, 20, "frames")),
    ],
)
def test_join_videos_span_has_stated_or_evident_unit(join, headings, cells, unit, expected):
    (row,) = join(f"video|{headings}|text\na.mp4|{cells}|one", unit)
    assert (row.clip.span.start, row.clip.span.end, row.clip.span.unit) == expected


def test_join_videos_integer_span_needs_unit(join):
    text = "video|start|end|text\na.mp4|10|50|one"
    with pytest.raises(InputError, match=r"unit of 'start' and 'end' is ambiguous.*--time-unit"):
        join(text)
    assert join(text, start=[], end=[])[0].clip.span is None
