"""Finding feature files by the names of rows."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from conslt.data.features.arrays import ARCHIVE_SUFFIXES, list_array_names
from conslt.data.features.clips import FEATURE_SUFFIXES, VIDEO_SUFFIXES, Clip, FileClip, InvalidClip
from conslt.data.features.poses import OPENPOSE_FRAME_FILE
from conslt.data.split_names import SPLIT_NAMES, find_split_name
from conslt.errors import InputError
from conslt.storage.text_files import report_read_errors
from conslt.tokenization.normalization import normalize_text

# Without a name column, the root may be any directory that contains a table, such as the home directory.
_SHALLOW_SCAN_DEPTH = 2
_IGNORED_DIRECTORIES = {"mlruns", "node_modules", "site-packages", "__MACOSX"}
_MAX_ARCHIVE_COUNT = 256  # more files than this are clips, not shards
_TORCH_MAGIC_NUMBERS = (b"PK\x03\x04", b"\x80")


def is_torch_file(path: Path) -> bool:
    """`.pt` is also the suffix of Portuguese text."""
    return _read_prefix(path).startswith(_TORCH_MAGIC_NUMBERS)


class FeatureIndex:
    """The feature files under `root`, a directory or one archive."""

    def __init__(self, root: Path, fps: float | None = None, is_explicit: bool = False) -> None:
        self.root, self.fps = root, fps
        self.is_explicit = is_explicit  # whether corpus.yaml names the root
        self.directory = root.parent if root.suffix.lower() in ARCHIVE_SUFFIXES else root
        self.paths: list[Path] = []  # feature files, videos, and directories of OpenPose frames
        self._clips_by_stem: dict[str, list[FileClip]] = {}
        self._is_deep: bool | None = None

    def scan(self, deep: bool) -> None:
        """List the files, without opening any."""
        if self._is_deep or self._is_deep == deep:
            return
        self._is_deep, self.paths, self._clips_by_stem = deep, [], defaultdict(list)
        if self.root != self.directory:
            self.paths.append(self.root)
            return
        for parent, directories, names in os.walk(self.root):
            directory = Path(parent)
            descends = deep or len(directory.parts) - len(self.root.parts) < _SHALLOW_SCAN_DEPTH
            kept = [name for name in directories if not name.startswith(".") and name not in _IGNORED_DIRECTORIES]
            directories[:] = sorted(kept) if descends else []
            self._add_files(directory, sorted(name for name in names if not name.startswith(".")))

    def _add_files(self, directory: Path, names: list[str]) -> None:
        openpose_keys = set()
        for name in names:
            stem, dot, extension = name.rpartition(".")
            suffix = dot + extension.lower()
            if match := OPENPOSE_FRAME_FILE.fullmatch(name):
                openpose_keys.add(match[1] or "")
                continue
            if suffix in (*FEATURE_SUFFIXES, *VIDEO_SUFFIXES):
                self.paths.append(directory / name)
            if suffix in (*FEATURE_SUFFIXES, ".json"):
                self._clips_by_stem[normalize_text(stem).removesuffix("_keypoints")].append(FileClip(directory / name))
        if openpose_keys:
            self.paths.append(directory)
        for key in openpose_keys:
            for stem in {key, directory.name} if len(openpose_keys) == 1 else {key}:
                self._clips_by_stem[normalize_text(stem)].append(FileClip(directory, key))

    def get_relative_name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.directory.parts) :])

    def find_file(self, name: str, split: str | None) -> Clip | None:
        """The file called `name`. A name may have directories, a split's directory or a video's suffix."""
        for spelling in _list_spellings(name):
            parent, _, stem = spelling.rpartition("/")
            parents = tuple(parent.split("/")) if parent else ()
            clips = [
                clip
                for clip in self._clips_by_stem.get(stem.removesuffix("_keypoints"), [])
                if (not parents or clip.path.parent.parts[-len(parents) :] == parents)
                and (clip.path.suffix.lower() != ".json" or b'"people"' in _read_prefix(clip.path))
            ]
            if len(clips) > 1:
                clips = [clip for clip in clips if self._get_split(clip.path.parent) == split] or clips
                clips = [clip for clip in clips if clip.path.suffix.lower() in (".npy", ".pose")] or clips
            if clips:
                return _require_one(clips)
        return None

    def find_archive_members(self, names: Collection[str], split: str | None) -> dict[str, Clip]:
        """The arrays called `names` in files with one array for each name. Another split's archive is not opened."""
        archives = [path for path in self.paths if path.suffix.lower() in ARCHIVE_SUFFIXES]
        if self.root == self.directory:
            archives = [path for path in archives if split is None or self._get_split(path) in (None, split)]
        clips_by_name = defaultdict(list)
        for path in archives if len(archives) <= _MAX_ARCHIVE_COUNT else []:
            if path.suffix.lower() == ".pt" and not is_torch_file(path):
                continue
            try:
                keys = {normalize_text(key): key for key in list_array_names(path)}
            except InputError:
                if path == self.root or (split and self._get_split(path) == split):
                    raise
                continue  # such as a checkpoint; it is reported as unread
            for name in names:
                if spelling := next((spelling for spelling in _list_spellings(name) if spelling in keys), None):
                    clips_by_name[name].append(FileClip(path, keys[spelling]))
        return {name: _require_one(clips) for name, clips in clips_by_name.items()}

    def _get_split(self, path: Path) -> str | None:
        return find_split_name(self.get_relative_name(path))


def _read_prefix(path: Path) -> bytes:
    with report_read_errors(path), path.open("rb") as file:
        return file.read(1024)


def _list_spellings(name: str) -> list[str]:
    spellings = [name.replace("\\", "/").removeprefix("./")]
    stem, dot, extension = spellings[0].rpartition(".")
    if dot + extension.lower() in (*FEATURE_SUFFIXES, *VIDEO_SUFFIXES, ".json"):
        spellings.append(stem)
    directory, _, rest = spellings[-1].partition("/")
    if directory in SPLIT_NAMES:
        spellings.append(rest)
    return [spelling for spelling in spellings if spelling]


def _require_one(clips: list[FileClip]) -> Clip:
    if len(clips) == 1:
        return clips[0]
    return InvalidClip(
        f"both {clips[0].path} and {clips[1].path} could be its features. "
        "Name one directory or archive under 'features' in corpus.yaml, or give paths in a column 'features'."
    )
