"""A split's frames, converted once into a file that every trial on a machine maps into memory."""

import hashlib
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from conslt.data.features.clips import Clip, ClipReader, InvalidClip
from conslt.data.features.frames import compute_clip_digest
from conslt.data.features.keypoints import KeypointLayout
from conslt.errors import CorpusError, InputError
from conslt.storage.atomic_writes import remove_partial_files, write_atomically
from conslt.storage.json_records import Record
from conslt.storage.text_files import report_read_errors


def get_cache_directory() -> Path:
    if directory := os.environ.get("CONSLT_CACHE"):
        return Path(directory).absolute()
    import pooch

    return Path(pooch.os_cache("conslt")).absolute()


@dataclass(frozen=True, eq=False)
class Features:
    """Holds no frames itself, so it is cheap to send to a worker."""

    path: Path
    width: int
    offsets: list[int]  # the first frame of each clip, then the frame count
    digest: str
    clip_digests: list[str]
    clip_indices: list[int] | None = None  # the clip of each row, if rows repeat clips
    keypoints: KeypointLayout | None = None  # None unless the frames are poses of a known layout
    extractor: dict[str, JsonValue] | None = None  # `extractor` in corpus.yaml: what computed the frames from videos

    def __len__(self) -> int:
        return len(self.clip_indices or self.clip_digests)

    def __getitem__(self, row: int) -> np.ndarray:
        clip = self.clip_indices[row] if self.clip_indices else row
        start, stop = self.offsets[clip : clip + 2]
        values = np.frombuffer(_map_file(self.path), np.float32, (stop - start) * self.width, 4 * start * self.width)
        return values.reshape(-1, self.width)

    @property
    def lengths(self) -> list[int]:
        return np.diff(self.offsets)[self.clip_indices or slice(None)].tolist()

    def release(self) -> None:
        """Leave the pages read so far to the page cache, so that they do not count as this process's memory."""
        if hasattr(mmap, "MADV_DONTNEED"):
            _map_file(self.path).madvise(mmap.MADV_DONTNEED)


@lru_cache(maxsize=8)
def _map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class _StoreIndex(Record):
    width: int
    offsets: list[int]
    digest: str
    clip_digests: list[str]
    keypoints: KeypointLayout | None


def load_features(clips: Sequence[Clip], locations: Sequence[str]) -> Features:
    """The cached frames of `clips`, converted if necessary. Raises CorpusError with each invalid clip."""
    from filelock import FileLock  # imported here, as pooch is, to keep `conslt translate` quick to start

    path = get_cache_directory() / "features" / f"{_compute_cache_key(clips)}.f32"
    index_path = path.with_suffix(".json")
    if not (index_path.exists() and path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"):
            remove_partial_files(path.parent)  # a killed conversion leaves gigabytes
            _convert_clips(clips, locations, path).save(index_path)
    return Features(path, **dict(_StoreIndex.load(index_path)))


@cache
def compute_preprocessing_version() -> str:
    """Digest of the code that reads, generates and normalizes frames, which no one has to remember to increment."""
    paths = sorted(Path(__file__).parents[1].glob("*/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _compute_cache_key(clips: Sequence[Clip]) -> str:
    """Covers all that decides the frames: each row's file, key, span and frame rate, the files' stamps and the code."""
    file_indices: dict[Path | None, int] = {}
    selections: list[Any] = []
    for clip in clips:
        if isinstance(clip, InvalidClip):
            selections.append(None)
        else:
            fields = [value for name, value in vars(clip).items() if name not in ("path", "load")]
            selections.append((file_indices.setdefault(clip.path, len(file_indices)), fields))
    stamps = [_read_stamps(path) if path else None for path in file_indices]
    return hashlib.sha256(repr((selections, stamps, compute_preprocessing_version())).encode()).hexdigest()[:24]


def _read_stamps(path: Path) -> list[tuple[str, int, int, int]]:
    with report_read_errors(path):
        path = path.resolve()
        files = sorted(path.glob("*_keypoints.json")) if path.is_dir() else [path]
        return [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]


def _convert_clips(clips: Sequence[Clip], locations: Sequence[str], path: Path) -> _StoreIndex:
    offsets, width, digest, clip_digests, problems = [0], 0, hashlib.sha256(), [], []
    layouts = []
    with write_atomically(path) as partial, partial.open("wb") as file, ClipReader() as reader:
        for clip, location in zip(clips, locations, strict=True):
            try:
                frames = reader.read_frames(clip, location, width)
            except InputError as error:
                problems.append(str(error))
                continue
            width = frames.shape[1]
            layouts.append(reader.keypoints)
            offsets.append(offsets[-1] + len(frames))
            file.write(frames.data)
            digest.update(frames.data)
            clip_digests.append(compute_clip_digest(frames))
        if problems:
            raise CorpusError(problems)
    digest.update(repr(offsets).encode())
    keypoints = layouts[0] if layouts and layouts.count(layouts[0]) == len(layouts) else None
    return _StoreIndex(
        width=width, offsets=offsets, digest=digest.hexdigest(), clip_digests=clip_digests, keypoints=keypoints
    )
