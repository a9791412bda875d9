"""Pickled annotations: signjoey's list of dicts, and CSL-Daily's dict of dicts and official file."""

import gzip
import io
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from conslt.data.corpus import compute_digest
from conslt.data.features.clips import InlineClip
from conslt.data.features.frames import compute_clip_digest
from conslt.data.features.store import get_cache_directory
from conslt.data.readers.columns import Columns
from conslt.data.readers.objects import Entry, build_object_table, extract_entries, format_cell
from conslt.data.readers.table import Table
from conslt.data.readers.unpickling import ForbiddenGlobalError, PickledArray, load_plain_data
from conslt.errors import InputError
from conslt.storage.json_records import Record
from conslt.storage.text_files import report_read_errors
from conslt.tokenization.normalization import detect_script
from conslt.version import get_code_version

PICKLE_SUFFIXES = (".pkl", ".pickle", ".gz", ".gzip")
GZIP_MAGIC = b"\x1f\x8b"
MAX_EXPANSION_RATIO = 100  # real features expand 1 to 3 times, and annotations less than 20 times
EXPANSION_ALLOWANCE_BYTES = 2**25
MIN_CACHED_BYTES = 2**20
_STANDARD_KEYS = {"text": "text", "glosses": "gloss", "name": "name", "signer": "signer"}


class _CachedTable(Record):
    table: Table  # without clips


def read_pickle_table(path: Path, columns: Columns) -> Table:
    """The text of a large pickle is cached, so that it is unpickled again only if a clip's frames are read."""
    cache_path = _get_cache_path(path, columns)
    load_arrays: Callable[[], list[np.ndarray]]
    if cache_path and os.path.exists(cache_path):
        cached = _CachedTable.load(cache_path)
        load_arrays = cache(lambda: [_get_frames(entry) for entry in _load_entries(path)])
    else:
        entries = _load_entries(path)
        arrays = [_get_frames(entry) for entry in entries]
        table = _build_text_table(path, entries, arrays, columns)
        cached, load_arrays = _CachedTable(table=table), lambda: arrays
        if cache_path:
            with suppress(OSError):  # reading needs no writable cache
                cached.save(cache_path)
    if cached.table.has_empty_frames:
        return cached.table
    records = [
        replace(record, clip=InlineClip(path, str(index), partial(lambda row: load_arrays()[row], index)))
        for index, record in enumerate(cached.table.records)
    ]
    return replace(cached.table, records=records)


def _get_cache_path(path: Path, columns: Columns) -> Path | None:
    """None for a small file. The key has `path` as it was given, since the rows' locations quote it."""
    with report_read_errors(path):
        status = path.stat()
    if status.st_size < MIN_CACHED_BYTES:
        return None
    stamps = [str(path), str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return get_cache_directory() / "tables" / f"{compute_digest([stamps, dict(columns), get_code_version()])}.json"


def _load_entries(path: Path) -> list[Entry]:
    entries = extract_entries(_load_pickle(path))
    if entries is None:
        raise InputError(f"{path} must hold a list of dicts, or a dict from name to dict, each with the key 'text'.")
    return [_convert_official_csl_daily(entry) for entry in entries]


def _build_text_table(path: Path, entries: list[Entry], arrays: list[np.ndarray], columns: Columns) -> Table:
    claimed = {heading for headings in columns.values() for heading in headings}
    standard = {
        role: [key] for role, key in _STANDARD_KEYS.items() if key not in claimed and entries and key in entries[0]
    }
    located = [
        (f"entry {number}", {key: value for key, value in entry.items() if not isinstance(value, PickledArray)})
        for number, entry in enumerate(entries, start=1)
    ]
    table = replace(build_object_table(path, located, standard | dict(columns)), gloss_kind="gold")
    if not any(array.size for array in arrays):
        return replace(table, has_empty_frames=True)
    if _are_placeholders(arrays):
        note = f"the frames in {path} are placeholders: they do not vary between rows"
        return replace(table, has_empty_frames=True, notes=[note])
    return table


def _convert_official_csl_daily(entry: Entry) -> Entry:
    if "text" in entry or not entry.keys() & {"label_word", "label_char"}:
        return entry
    # Papers use the unsegmented Chinese sentence.
    characters = format_cell(entry.get("label_char")).replace(" ", "")
    words = format_cell(entry.get("label_word"))
    text = characters if not words or detect_script([characters]) != "spaced" else words
    return entry | {"text": text, "gloss": entry.get("label_gloss")}


def _get_frames(entry: Entry) -> np.ndarray:
    frames = entry.get("sign", entry.get("features"))
    return frames.values if isinstance(frames, PickledArray) and isinstance(frames.values, np.ndarray) else np.empty(0)


def _are_placeholders(arrays: list[np.ndarray]) -> bool:
    if all(array.size <= 1 for array in arrays):
        return True
    if len(arrays) == 1 or not all(array.size and array.ndim and array.dtype.kind in "fiu" for array in arrays):
        return False
    first_digest = compute_clip_digest(arrays[0])
    return all(compute_clip_digest(array) == first_digest for array in arrays[1:])


class _BoundedGzipReader(io.RawIOBase):
    """Decompresses `file`, and raises once the output so far exceeds the limit for the input so far."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self._file, self._path, self._stream = file, path, gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._stream.readinto(memoryview(buffer)[: 2 * EXPANSION_ALLOWANCE_BYTES])
        if self._stream.tell() > max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * self._file.tell()):
            raise InputError(
                f"{self._path} expands past the limit of {MAX_EXPANSION_RATIO} times its compressed size. "
                "If it is a real corpus, decompress it first."
            )
        return byte_count


def _load_pickle(path: Path) -> Any:
    with report_read_errors(path), path.open("rb") as file:
        try:
            if not file.peek(2).startswith(GZIP_MAGIC):
                return load_plain_data(file)
            # The buffer is larger than the allowance, so a file over the limit is refused before any of it is parsed.
            return load_plain_data(io.BufferedReader(_BoundedGzipReader(file, path), 2 * EXPANSION_ALLOWANCE_BYTES))
        except InputError:
            raise
        except ForbiddenGlobalError as error:
            raise InputError(f"{path} asks to call {str(error)[:80]!r}. ConSLT runs no code from a corpus.") from error
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(
                f"{path} is not a valid pickle. If it is text, name it .gloss, .txt or .csv, and do not compress it."
            ) from error
