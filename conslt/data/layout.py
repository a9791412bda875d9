"""Which files make up a corpus: as their names say, or as its YAML file does."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from conslt.data.corpus_file import CORPUS_FILE, PARALLEL_ROLES, read_corpus_file
from conslt.data.features.index import is_torch_file
from conslt.data.features.keypoints import KeypointEntry
from conslt.data.features.poses import OPENPOSE_FRAME_FILE
from conslt.data.readers.columns import Columns, parse_headings
from conslt.data.readers.formats import DOCUMENT_SUFFIXES, TEXT_TABLE_SUFFIXES, is_text_table, read_table
from conslt.data.readers.parallel import read_parallel_table
from conslt.data.readers.pickles import PICKLE_SUFFIXES, read_pickle_table
from conslt.data.readers.table import Table, concatenate_tables
from conslt.data.split_names import SPLIT_NAMES, find_split_name, split_file_name
from conslt.errors import InputError
from conslt.storage.text_files import report_read_errors

YAML_SUFFIXES = (".yaml", ".yml")
UNSPLIT = "all"  # in place of a split's name, for files that `conslt data split` is to divide
_GLOSS_WORDS = {"gloss", "glosses", "gls", "src", "source"}
_SIGN_LANGUAGE_CODES = {"asl", "ase", "bsl", "csl", "dgs", "gsg", "lsf"}
_TEXT_SUFFIX = re.compile(r"\.(text|txt|target|tgt|(?!md|py|sh|db|xz)[a-z]{2})")  # two letters: a language

FilesByRole = dict[str, list[Path]]


@dataclass(frozen=True)
class Layout:
    directory: Path
    files: dict[str, FilesByRole]  # the candidates for each split
    columns: Columns = field(default_factory=dict)
    feature_root: Path | None = None  # a directory or an archive
    fps: float | None = None
    gloss_kind: str | None = None
    synthetic: bool = False
    keypoints: KeypointEntry | None = None
    extractor: dict[str, JsonValue] | None = None

    def read_table(self, split: str) -> tuple[Table, Path]:
        """The split's table, and the root of its feature files. No file of another split is opened."""
        files = self._select_files(split)
        first_path = next(iter(files.values()))[0]
        if "text" in files:
            table = read_parallel_table(files, self.gloss_kind)
        else:
            read = read_pickle_table if "pickle" in files else read_table
            (paths,) = files.values()
            table = concatenate_tables(
                f"{first_path} and {len(paths) - 1} more", [read(path, self.columns) for path in paths]
            )
        return table, self.feature_root or (self.directory if split == UNSPLIT else first_path.parent)

    def _select_files(self, split: str) -> FilesByRole:
        """Either parallel files, or files that hold whole rows, under `table` or `pickle`."""
        if split not in self.files:
            hint = f" To divide its rows, run conslt data split {shlex.quote(str(self.directory))} --out DIRECTORY"
            can_split = split == "dev" if self.files else bool(find_unsplit_files(self.directory))
            raise InputError(
                f"{self.directory} has no {split} files, such as {split}.gloss with {split}.txt, or {split}.csv."
                + (hint if can_split else "")
            )
        found: FilesByRole = defaultdict(list, self.files[split])
        if references := found.pop("references", None):  # named in corpus.yaml
            found["text"] = references
        elif not found["glosses"]:
            found["glosses"] = found["tagged_glosses"]
            found["text"] = [path for path in found["text"] if path not in found["glosses"]]
        found["text"] = [path for path in found["text"] if path.suffix.lower() != ".pt" or not is_torch_file(path)]
        if not (found["text"] and (found["glosses"] or found["skeletons"])):
            if whole_row_files := self._select_whole_row_files(found, split):
                return whole_row_files
            if not (found["text"] and found["names"]):
                present = next(path for paths in self.files[split].values() for path in paths)
                missing = f"gloss file, such as {split}.gloss" if found["text"] else f"text file, such as {split}.txt"
                raise InputError(f"{present} has no {missing}, beside it.")
        if len(found["glosses"]) > 1:
            found["glosses"] = [path for path in found["glosses"] if path.stem == found["text"][0].stem] or found[
                "glosses"
            ]
        for role in PARALLEL_ROLES[1:]:
            self._require_one(found[role], split)
        if not references:
            self._require_one([*found["text"], *found["table"]], split)
        return {role: found[role] for role in PARALLEL_ROLES if found[role]}

    def _select_whole_row_files(self, found: FilesByRole, split: str) -> FilesByRole:
        # A workbook or ELAN file beside a table is taken to be what the table was exported from.
        tables = found["table"] or ([] if found["pickle"] else found["document"])
        if not (tables or found["pickle"]):
            candidates = [path for path in (*found["text"], *found["glosses"]) if path.suffix.lower() == ".txt"]
            tables = [path for path in candidates if is_text_table(path, self.columns)]
        is_concatenable = split == UNSPLIT or (
            all(path.suffix.lower() == ".eaf" for path in tables) and not found["pickle"]
        )
        if not is_concatenable:
            self._require_one([*tables, *found["pickle"]], split)
        if tables:
            return {"table": [*tables, *found["pickle"]]}
        return {"pickle": found["pickle"]} if found["pickle"] else {}

    def _require_one(self, paths: list[Path], split: str) -> None:
        if len(paths) > 1:
            hint = (
                "Move one elsewhere."
                if split == UNSPLIT
                else (
                    f"Name each split's files in {self.directory / CORPUS_FILE}, "
                    f"as in {split}: FILE or {split}: {{glosses: FILE, text: FILE}}"
                )
            )
            raise InputError(f"both {paths[0]} and {paths[1]} could be the {split} split. {hint}")


def find_layout(path: Path) -> Layout:
    """Opens no corpus file, so a search can learn the layout without touching test."""
    if path.is_dir():
        return _read_layout(path / CORPUS_FILE) if (path / CORPUS_FILE).is_file() else Layout(path, _find_files(path))
    if path.suffix.lower() in YAML_SUFFIXES:
        return _read_layout(path)
    raise InputError(
        f"{path} is one file, not a corpus. Give a directory with a file for each split, "
        f"or split a table: conslt data split {shlex.quote(str(path))} --out DIRECTORY"
    )


def find_unsplit_files(directory: Path) -> FilesByRole:
    """The ELAN files at any depth, or else the corpus files in `directory`, whatever splits their names mention."""
    elan_paths = sorted(path for path in directory.rglob("*.[eE][aA][fF]") if not path.name.startswith("."))
    return {"document": elan_paths} if elan_paths else _group_by_role(_list_files(directory))


def _list_files(directory: Path) -> list[Path]:
    with report_read_errors(directory):
        return sorted(
            path for path in directory.iterdir() if not path.name.startswith((".", "~$")) and not path.is_dir()
        )


def _find_files(directory: Path) -> dict[str, FilesByRole]:
    paths_by_split = defaultdict(list)
    for path in _list_files(directory):
        if split := find_split_name(path.name):
            paths_by_split[split].append(path)
    files = {split: _group_by_role(paths) for split, paths in paths_by_split.items()}
    if files.get("train") and not any(path.suffix.lower() == ".json" for path in paths_by_split["train"]):
        # Then a file such as test.json is more likely a result than a split.
        files = {
            split: _group_by_role(path for path in paths if path.suffix.lower() != ".json")
            for split, paths in paths_by_split.items()
        }
    return {split: files_by_role for split, files_by_role in files.items() if files_by_role}


def _group_by_role(paths: Iterable[Path]) -> FilesByRole:
    files = defaultdict(list)
    for path in paths:
        for role in _list_roles(path):
            files[role].append(path)
    return dict(files)


def _list_roles(path: Path) -> list[str]:
    """`tagged_glosses`, as in train.gloss.asl, are the glosses unless another file clearly is."""
    suffix, words = path.suffix.lower(), split_file_name(path.name)
    if suffix in TEXT_TABLE_SUFFIXES:
        return ["table"]
    if suffix in DOCUMENT_SUFFIXES:
        return [] if OPENPOSE_FRAME_FILE.fullmatch(path.name) else ["document"]
    if suffix in PICKLE_SUFFIXES:
        return ["pickle"]
    if suffix in (".skels", ".files"):
        return ["skeletons" if suffix == ".skels" else "names"]
    # gloss.train and train_gloss.txt hold glosses, but gloss.train.de does not.
    if words[-1] in _GLOSS_WORDS or ((suffix == ".txt" or words[-1] in SPLIT_NAMES) and _GLOSS_WORDS & set(words[-3:])):
        return ["glosses"]
    if words[-1] in SPLIT_NAMES:
        return ["text" if {"text", "tgt", "target"} & set(words) else "pickle"]
    roles = ["text"] if _TEXT_SUFFIX.fullmatch(suffix) else []
    has_gloss_tag = len(words) > 1 and words[-2] in _GLOSS_WORDS and len(words[-1]) <= 4
    return [*roles, "tagged_glosses"] if has_gloss_tag or words[-1] in _SIGN_LANGUAGE_CODES else roles


def _read_layout(path: Path) -> Layout:
    content = read_corpus_file(path)
    return Layout(
        path.parent,
        {split: _resolve_split_entry(path, entry) for split, entry in content.splits.items()}
        or _find_files(path.parent),
        {role: parse_headings(headings) for role, headings in (content.columns or {}).items()},
        None if content.features is None else _resolve_name(path, content.features),
        content.fps,
        content.glosses,
        content.synthetic,
        content.keypoints,
        content.extractor,
    )


def _resolve_split_entry(path: Path, entry: str | dict[str, list[str]]) -> FilesByRole:
    if isinstance(entry, str):
        file = _resolve_name(path, entry)
        return {"pickle" if _list_roles(file) == ["pickle"] else "table": [file]}
    return {
        "references" if role == "text" else role: [_resolve_name(path, name) for name in names]
        for role, names in entry.items()
    }


def _resolve_name(corpus_file: Path, name: str) -> Path:
    if not name.strip().isprintable() or len(name) > 1000:
        raise InputError(f"{corpus_file}: {name!r:.60} is not a file's name.")
    return corpus_file.parent / name.strip().replace("\\", "/")
