"""Tables of JSON or pickled objects, whose keys are the headings."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conslt.data.readers.columns import Columns, assign_roles, normalize_heading
from conslt.data.readers.table import Table, TableRecord
from conslt.errors import InputError
from conslt.storage.text_files import read_text
from conslt.tokenization.normalization import choose_splitting

_SENTENCE_PATTERN = re.compile(r"\S\s+\S|\w\w[.?!。？！]$")
_MIN_SENTENCE_FRACTION = 1 / 3
_REFERENCE_HEADINGS = ("references", "translations")
_MAX_REFERENCE_COUNT = 99
_MAX_KEY_COUNT = 1000

Entry = dict[Any, Any]


def read_json_table(path: Path, columns: Columns) -> Table:
    """A JSON document of objects, or JSON Lines, whichever the content is."""
    text = read_text(path)
    try:
        content = json.loads(text)
        is_single_line = path.suffix.lower() == ".jsonl" and isinstance(content, dict)
        entries = None if is_single_line else extract_entries(content)
    except (ValueError, RecursionError) as error:
        is_json_lines = path.suffix.lower() == ".jsonl" or getattr(error, "msg", "") == "Extra data"
        if not is_json_lines:
            raise InputError(f"{path}, line {getattr(error, 'lineno', 1)}: not valid JSON.") from error
        entries = None
    if entries is not None:
        return build_object_table(path, [(f"entry {n}", entry) for n, entry in enumerate(entries, start=1)], columns)
    located = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                entry = json.loads(line.lstrip("\ufeff"))
            except (ValueError, RecursionError):
                entry = None
            if not isinstance(entry, dict):
                raise InputError(f"{path}, line {number}: expected one JSON object a line, or an array of objects.")
            located.append((f"line {number}", entry))
    return build_object_table(path, located, columns)


def extract_entries(content: Any) -> list[Entry] | None:
    """The entries of a list of dicts, of a dict from name to dict, or of a dict with one such list among its values."""
    if _is_entry_list(content):
        return list(content)
    if not isinstance(content, dict):
        return None
    if all(isinstance(entry, dict) for entry in content.values()):
        return [{"name": name} | entry for name, entry in content.items()]
    lists = [value for value in content.values() if value and _is_entry_list(value)]
    return list(lists[0]) if len(lists) == 1 else None


def _is_entry_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(entry, dict) for entry in value)


def build_object_table(path: Path, located: Sequence[tuple[str, Entry]], columns: Columns) -> Table:
    """From each entry's location in `path` and content. A list of references becomes one column for each."""
    if not located:
        return Table(str(path), ["text"], {"text": ["text"]}, [], "key")
    keys = dict.fromkeys(key for _, entry in located for key in entry)
    if len(keys) > _MAX_KEY_COUNT:
        raise InputError(f"{path} has {len(keys):,} different keys, and the limit is {_MAX_KEY_COUNT:,}.")
    spellings: dict[str, str] = {}
    headings = {key: spellings.setdefault(normalize_heading(format_cell(key)), format_cell(key)) for key in keys}
    header = list(spellings.values())
    roles = assign_roles(str(path), header, columns, "key")
    entries = [{headings[key]: value for key, value in entry.items()} for _, entry in located]
    for heading in list(roles["text"]):
        if not _holds_references(heading, [entry.get(heading) for entry in entries]):
            continue
        for (location, _), entry in zip(located, entries, strict=True):
            if isinstance(references := entry.get(heading), list | tuple):
                if len(references) > _MAX_REFERENCE_COUNT:
                    raise InputError(f"{path}, {location}: more than {_MAX_REFERENCE_COUNT} references.")
                names = [heading, *(f"{heading}_{number}" for number in range(2, len(references) + 1))]
                entry.update(zip(names, references, strict=False))
                roles["text"] += [name for name in names if name not in roles["text"]]
    header += [heading for heading in roles["text"] if heading not in header]
    records = [
        TableRecord(f"{path}, {location}", {heading: format_cell(value) for heading, value in entry.items()})
        for (location, _), entry in zip(located, entries, strict=True)
    ]
    return Table(str(path), header, roles, records, "key")


def _holds_references(heading: str, values: list[Any]) -> bool:
    """Whether the lists in a text column are lists of sentences, rather than the tokens of one sentence each."""
    items = [item for value in values if isinstance(value, list | tuple) for item in value]
    if not items:
        return False
    if normalize_heading(heading) in _REFERENCE_HEADINGS or any(isinstance(item, list | tuple) for item in items):
        return True
    texts = [format_cell(item) for item in items]
    sentence_count = sum(bool(_SENTENCE_PATTERN.search(text)) for text in texts)
    is_unsegmented = choose_splitting(texts) in ("characters", "code_points")
    return is_unsegmented or sentence_count >= _MIN_SENTENCE_FRACTION * len(texts)


def format_cell(value: object) -> str:
    """A scalar as text, and a list of tokens as the sentence that they make. Anything else is an empty cell."""
    if isinstance(value, list | tuple):
        return " ".join(format_cell(item) for item in value if not isinstance(item, list | tuple))
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON and pickles allow lone surrogates
    # pandas writes an empty cell as NaN.
    return str(value) if isinstance(value, int | float) and abs(value) < 1e100 else ""
