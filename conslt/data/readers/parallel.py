"""Parallel text: line N of each file belongs to the same sentence."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from conslt.data.features.clips import InlineClip
from conslt.data.features.poses import parse_skeletons
from conslt.data.readers.table import Table, TableRecord
from conslt.errors import InputError
from conslt.storage.text_files import read_lines
from conslt.tokenization.normalization import MAX_TOKENS, is_too_long

_ROLES = {"text": "text", "glosses": "glosses", "names": "name"}


def read_parallel_table(paths_by_role: Mapping[str, list[Path]], gloss_kind: str | None = None) -> Table:
    """`paths_by_role` has a `text` file for each reference, and any of `glosses`, `skeletons` and `names`."""
    lines_by_path = {path: read_lines(path) for paths in paths_by_role.values() for path in paths}
    line_count = max(map(_count_to_last_filled, lines_by_path.values()))
    if any(len(lines) < line_count for lines in lines_by_path.values()):
        raise _create_misalignment_error(lines_by_path)
    origin = " and ".join(map(str, lines_by_path))
    roles = {role: list(map(str, paths_by_role[key])) for key, role in _ROLES.items() if key in paths_by_role}
    columns = {heading: lines_by_path[Path(heading)] for headings in roles.values() for heading in headings}
    records = []
    for index in range(line_count):
        if any(lines[index].strip() for lines in lines_by_path.values()):
            clip = None
            for path in paths_by_role.get("skeletons", []):
                load = partial(parse_skeletons, lines_by_path[path][index], f"{path}, line {index + 1}")
                clip = InlineClip(path, str(index), load)
            cells = {heading: lines[index] for heading, lines in columns.items()}
            records.append(TableRecord(f"{origin}, line {index + 1}", cells, clip))
    problems = [
        f"{path}, line {line_count} is blank, but {paths_by_role['text'][0]} has a sentence there. If an earlier line "
        "is missing, every later pair is shifted. Restore that line, or remove the last pair from each file."
        for key in ("glosses", "names")
        for path in paths_by_role.get(key, [])
        # A recognizer may output nothing for any clip, including the last.
        if 0 < _count_to_last_filled(lines_by_path[path]) < line_count and (key, gloss_kind) != ("glosses", "predicted")
    ]
    return Table(origin, list(columns), roles, records, "file", gloss_kind or "unstated", problems=problems)


def read_references(path: Path) -> list[str]:
    lines = read_lines(path)
    if not _count_to_last_filled(lines):
        raise InputError(f"{path} has no sentences.")
    return _check_line_lengths(lines[: _count_to_last_filled(lines)], path)


def read_hypotheses(path: Path, count: int, references: str) -> list[str]:
    """One line for each of `count` references. A blank one is a translation too, unless it follows them all."""
    lines = read_lines(path)
    if not _count_to_last_filled(lines) <= count <= len(lines):
        raise InputError(
            f"{path} has {len(lines)} lines but {references} has {count}. Line N of each must be the same sentence."
        )
    return _check_line_lengths(lines[:count], path)


def _check_line_lengths(lines: list[str], path: Path) -> list[str]:
    for number, line in enumerate(lines, start=1):
        if is_too_long(line, 2 * MAX_TOKENS):  # ROUGE's cost grows with the square of the length
            raise InputError(f"{path}, line {number}: longer than {2 * MAX_TOKENS:,} tokens. Give one sentence a line.")
    return lines


def _count_to_last_filled(lines: list[str]) -> int:
    return next((index + 1 for index in reversed(range(len(lines))) if lines[index].strip()), 0)


def _create_misalignment_error(lines_by_path: dict[Path, list[str]]) -> InputError:
    shortest = min(lines_by_path, key=lambda path: len(lines_by_path[path]))
    longest = max(lines_by_path, key=lambda path: _count_to_last_filled(lines_by_path[path]))
    lines = lines_by_path[longest][: _count_to_last_filled(lines_by_path[longest])]
    blank = next((number for number, line in enumerate(lines, start=1) if not line.strip()), None)
    return InputError(
        f"{shortest} has {len(lines_by_path[shortest])} lines but {longest} has {len(lines)}"
        f"{f' (its line {blank} is blank)' if blank else ''}. Line N of each must be the same sentence."
    )
