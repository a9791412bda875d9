"""Input to a trained model, in chunks: memory stays flat, and a line typed by hand is answered at once."""

import io
import os
import sys
from codecs import getincrementaldecoder
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import cast

import numpy as np

from conslt.data.features.clips import FEATURE_SUFFIXES, VIDEO_SUFFIXES, load_feature_file
from conslt.data.features.poses import parse_skeletons
from conslt.errors import InputError
from conslt.storage.text_files import ENCODING, report_read_errors
from conslt.tokenization.normalization import normalize_text

Chunk = list[tuple[str, str | np.ndarray | None]]  # location and row; None for a blank line

# The first read is small, for a quick first line; later ones are large, so that batches are of similar length.
_FIRST_BYTES, _MAX_BYTES = 2**8, 2**17
_MAX_LINE_CHARACTERS = 2**25
_CLIPS_PER_CHUNK = 64
_CLIP_SUFFIXES = (*FEATURE_SUFFIXES, *VIDEO_SUFFIXES, ".json")


def read_input_chunks(
    path: Path | None, as_features: bool, load_clip: Callable[[Path], np.ndarray] = load_feature_file
) -> Iterator[Chunk]:
    """From `path` or standard input: lines of glosses, or for features, lines of paths or of skeletons."""
    suffix = path.suffix.lower() if path else ""
    if path and suffix in (*FEATURE_SUFFIXES, *VIDEO_SUFFIXES, ".skels") and not as_features:
        content = "is a video" if suffix in VIDEO_SUFFIXES else "holds features"
        raise InputError(f"{path} {content}, but this model translates lines of glosses.")
    if path and as_features and _is_clip(path):
        yield [(str(path), load_clip(path))]
        return
    for lines in _read_line_chunks(path):
        if not as_features:
            yield [(location, normalize_text(line) or None) for location, line in lines]
            continue
        for start in range(0, len(lines), _CLIPS_PER_CHUNK):
            yield [
                (location, _load_line_frames(line.strip(), location, path, load_clip))
                for location, line in lines[start : start + _CLIPS_PER_CHUNK]
            ]


def _load_line_frames(
    line: str, location: str, listing: Path | None, load_clip: Callable[[Path], np.ndarray]
) -> np.ndarray | None:
    if not line:
        return None
    if listing and listing.suffix.lower() == ".skels":
        return parse_skeletons(line, location)
    path = listing.parent / line if listing else Path(line)
    if not _is_clip(path):
        raise InputError(
            f"{location}: this model takes features, so each line must be the path of a .npy or .pose file, "
            "of another feature file or of a video."
        )
    return load_clip(path)


def _is_clip(path: Path) -> bool:
    """A feature file, a video, or a directory of OpenPose frames."""
    return path.suffix.lower() in _CLIP_SUFFIXES or os.path.isdir(path)  # noqa: PTH112


def _read_line_chunks(path: Path | None) -> Iterator[list[tuple[str, str]]]:
    name = str(path or "standard input")
    decoder = io.IncrementalNewlineDecoder(getincrementaldecoder(ENCODING)(), translate=True)
    size, count, rest = _FIRST_BYTES, 0, ""
    with (
        report_read_errors(name),
        path.open("rb") if path else nullcontext(cast(io.BufferedReader, sys.stdin.buffer)) as stream,
    ):
        while True:
            block = stream.read1(size)  # whatever has arrived
            *lines, rest = (rest + decoder.decode(block, final=not block)).split("\n")
            lines += [rest] if rest and not block else []
            if b"\0" in block:
                raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.")
            if len(rest) > _MAX_LINE_CHARACTERS:
                raise InputError(f"{name}, line {count + len(lines) + 1} is too long. Give one sentence a line.")
            yield [(f"{name}, line {number}", line) for number, line in enumerate(lines, start=count + 1)]
            if not block:
                return
            size, count = min(8 * size, _MAX_BYTES), count + len(lines)
