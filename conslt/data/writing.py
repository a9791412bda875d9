"""Writing new corpora: the splits of a table, a recognizer's glosses beside their text, and in-memory rows."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from conslt.data.corpus import Corpus
from conslt.data.corpus_file import CORPUS_FILE
from conslt.data.features.frames import validate_frames
from conslt.data.split_names import SPLIT_NAMES
from conslt.errors import InputError
from conslt.storage.atomic_writes import write_atomically, write_lines, write_text

# What `--data` takes, or rows by split. A split is a DataFrame, or a list of dicts or of (input, text) pairs.
type DataArgument = str | Path | Mapping[str, Any]


def check_new_directory(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is already there and not empty. Give a new directory as --out.")


def write_predicted_glosses(corpus: Corpus, glosses: dict[str, list[str]], directory: Path) -> None:
    description: dict[str, Any] = {"glosses": "predicted", "synthetic": corpus.synthetic}
    has_extra_references = any(split.extra_references for split in corpus.splits.values())
    for name, split in corpus.splits.items():
        if has_extra_references:
            pairs = zip(glosses[name], split.references, strict=True)
            write_json_lines(
                directory / f"{name}.jsonl", ({"gloss": line, "references": texts} for line, texts in pairs)
            )
        else:
            write_lines(directory / f"{name}.gloss", glosses[name])
            write_lines(directory / f"{name}.txt", split.texts)
    write_corpus_file(directory, description)


def store_data(data: DataArgument, parent: Path) -> str | Path:
    """`data` as a value of `--data`. Rows are written once, to a subdirectory of `parent` named by their digest."""
    if isinstance(data, str | os.PathLike):
        return data
    is_valid = isinstance(data, Mapping) and data and all(key in SPLIT_NAMES for key in data)
    if not is_valid or len({SPLIT_NAMES[key] for key in data}) < len(data):
        raise InputError("data must be a name, a path, or a dict from train, dev and test to each split's rows.")
    digest, contents = hashlib.sha256(), {SPLIT_NAMES[key]: _convert_rows(data[key], SPLIT_NAMES[key]) for key in data}
    for split, (lines, arrays) in sorted(contents.items()):
        digest.update(format_json([split, lines, [array.shape for array in arrays.values()]]).encode())
        for array in arrays.values():
            digest.update(array.data)
    directory = parent / f"rows-{digest.hexdigest()[:8]}"
    if not (directory / CORPUS_FILE).exists():
        for split, (lines, arrays) in contents.items():
            write_lines(directory / f"{split}.jsonl", lines)
            if arrays:
                write_archive(directory / f"{split}.npz", arrays.items())
        write_corpus_file(directory, {split: f"{split}.jsonl" for split in contents})
    return directory


def _convert_rows(rows: Any, split: str) -> tuple[list[str], dict[str, np.ndarray]]:
    """A JSON line for each row, and the arrays of SPLIT.npz that the lines refer to."""
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise InputError(f"the rows of {split} must be a list or a DataFrame, not {type(rows).__name__}.")
    lines, arrays = [], {}
    for number, row in enumerate(rows.to_dict("records") if hasattr(rows, "to_dict") else rows, start=1):
        if isinstance(row, tuple | list) and len(row) == 2:
            row = {"gloss" if isinstance(row[0], str) else "features": row[0], "text": row[1]}
        if not isinstance(row, Mapping):
            raise InputError(f"{split}, row {number} must be a dict or a pair (input, text), not {row!r:.60}.")
        features = row.get("features")
        if isinstance(features, str | os.PathLike):
            row = {**row, "features": str(Path(features).absolute())}
        elif features is not None:
            try:
                frames = np.asarray(features)
            except (ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"{split}, row {number}: its features are not an array: {error}") from error
            arrays[str(number)] = validate_frames(frames, f"{split}, row {number}")
            row = {**row, "features": f"{split}.npz:{number}"}
        lines.append(format_json(dict(row)))
    return lines, arrays


def format_json(content: object) -> str:
    """NumPy's values become Python's, and any other value that JSON lacks becomes null."""
    return json.dumps(content, default=lambda value: value.tolist() if hasattr(value, "tolist") else None)


def write_json_lines(path: Path, entries: Iterable[Mapping[str, Any]]) -> None:
    write_lines(path, [json.dumps(entry, ensure_ascii=False) for entry in entries])


def write_archive(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """An `.npz` file, written one array at a time."""
    with write_atomically(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for key, array in arrays:
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def write_corpus_file(directory: Path, description: Mapping[str, Any]) -> None:
    write_text(directory / CORPUS_FILE, yaml.safe_dump(dict(description), allow_unicode=True, sort_keys=False))
