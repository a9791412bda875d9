"""ELAN's `.eaf` files and tab-separated exports, as one record for each sentence with its glosses in time order."""

import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import Any

from conslt.data.readers.columns import Columns, assign_roles, normalize_heading
from conslt.data.readers.delimited import split_unquoted_line
from conslt.data.readers.table import Table, TableRecord
from conslt.errors import InputError
from conslt.storage.text_files import report_read_errors

_TIME_FORMATS = {
    "clock": re.compile(r"\d{1,4}:\d\d:\d\d(?:[.,]\d+)?"),
    "seconds": re.compile(r"\d{1,9}[.,]\d+"),
    "milliseconds": re.compile(r"\d{1,12}"),
}
_RECORDING_ROLES = ("name", "signer", "split", "features")
_DERIVED_HEADINGS = {"name": "name", "signer": "signer", "start": "start_ms", "end": "end_ms"}


@dataclass(frozen=True)
class _Annotation:
    start: float  # milliseconds
    end: float
    value: str
    location: str


@dataclass
class _Recording:
    cells: dict[str, str]  # by role: what all its sentences have in common
    tiers: dict[str, list[_Annotation]] = field(default_factory=lambda: defaultdict(list))


def read_eaf_table(path: Path, columns: Columns) -> Table:
    from pympi import Eaf

    with report_read_errors(path), path.open("rb"):
        try:
            document = Eaf(str(path.absolute()), suppress_version_warning=True)
            tiers = {name: _read_eaf_tier(document, name, path) for name in document.tiers}
        except Exception as error:  # pympi raises Exception itself
            raise InputError(f"{path} is not a valid ELAN file.") from error
    roles = assign_roles(str(path), list(tiers), columns, "tier")
    participants = [
        document.tiers[roles[role][0]][2].get("PARTICIPANT") for role in ("glosses", "text") if role in roles
    ]
    recording = _Recording({"name": path.stem, "signer": next(filter(None, participants), "")}, tiers)
    return _align_tiers(str(path), [recording], roles)


def _read_eaf_tier(document: Any, name: str, path: Path) -> list[_Annotation]:
    """pympi's accessors fail on unaligned time slots, and on references to a dependent tier."""
    aligned, references, *_ = document.tiers[name]
    # The annotations that subdivide one parent are a linked list.
    successors = {previous: key for key, (_, _, previous, _) in references.items() if previous}
    keys = list(aligned)
    for key in [key for key, (_, _, previous, _) in references.items() if not previous]:
        while key:
            keys.append(key)
            key = successors.pop(key, None)
    annotations, start = [], 0
    for key in keys:
        ancestor, value = key, aligned[key][2] if key in aligned else references[key][1]
        for _ in document.tiers:  # bounds the depth, in case of a cycle
            parent_aligned, parent_references, *_ = document.tiers[document.annotations[ancestor]]
            if ancestor in parent_aligned:
                break
            ancestor = parent_references[ancestor][0]
        times = [document.timeslots[slot] for slot in parent_aligned[ancestor][:2]]
        start = start if times[0] is None else times[0]
        annotations.append(_Annotation(start, times[1] or start, value, f"{path}, at {start / 1000:.3f} s"))
    return annotations


def parse_tier_rows(path: Path, lines: list[str], columns: Columns) -> Table | None:
    """The default export, or None for any other file. It has no header: each line is a tier, times and a value."""
    first_line = next((line for line in lines if line.strip() and not line.startswith(("#", '"#'))), "")
    if sum(_get_time_format(cell) is not None for cell in first_line.split("\t")[1:4]) < 2:
        return None
    rows = {
        n: split_unquoted_line(line, "\t")
        for n, line in enumerate(lines, start=1)
        if line.strip() and "#file:" not in line[:8]
    }
    column_count = max(map(len, rows.values()))
    table = [cells + [""] * (column_count + 1 - len(cells)) for cells in rows.values()]
    formats = [{_get_time_format(cell) for cell in column} for column in zip(*table, strict=True)]
    is_time = [None not in column_formats for column_formats in formats]
    # An optional participant, then the begin, end and duration, each in every chosen format.
    begin = 1 if is_time[1] and len({cells[1] for cells in table}) > 1 else 2
    value = is_time.index(False, begin)
    end = next((index for index in range(begin + 1, value) if formats[index] == formats[begin]), None)
    if end is None:
        return None
    value = min(value, begin + 3 * (end - begin))  # the values may all be numbers
    roles = assign_roles(str(path), list(dict.fromkeys(cells[0] for cells in table)), columns, "tier")
    recordings: dict[str, _Recording] = {}
    for number, cells in zip(rows, table, strict=True):
        location, file_name = f"{path}, line {number}", "".join(cells[value + 1 : value + 2])
        recording = recordings.setdefault(file_name, _Recording({"name": PureWindowsPath(file_name).stem}))
        if begin == 2 and cells[1] and cells[0] in (*roles["text"], *roles.get("glosses", [])):
            recording.cells.setdefault("signer", cells[1])
        times = [_parse_time(cells[index], "", location) for index in (begin, end)]
        recording.tiers[cells[0]].append(_Annotation(times[0], times[1], cells[value], location))
    return _align_tiers(str(path), list(recordings.values()), roles)


def align_tier_columns(table: Table) -> Table:
    """The export with a column for each tier, where a sentence has its own row or is repeated beside each gloss."""
    if "glosses" not in table.roles or not table.records:
        return table
    begin, end = (_find_time_column(table, prefix) for prefix in ("begin_time", "end_time"))
    if begin is None:
        return table
    file_heading = next((heading for heading in table.header if normalize_heading(heading) == "file"), "")
    constants = {role: column for role in _RECORDING_ROLES if all(column := table.get_cells(role))}
    roles = {role: headings for role, headings in table.roles.items() if role not in constants}
    recordings: dict[tuple[str, ...], _Recording] = {}
    for index, record in enumerate(table.records):
        file_name = record.cells.get(file_heading, "")
        cells = {"name": PureWindowsPath(file_name).stem} | {role: values[index] for role, values in constants.items()}
        recording = recordings.setdefault((file_name, *cells.values()), _Recording(cells))
        times = [
            _parse_time(record.cells.get(heading, ""), heading, record.location) for heading in (begin, end or begin)
        ]
        for heading, value in record.cells.items():
            if value.strip():
                recording.tiers[heading].append(_Annotation(times[0], times[1], value.strip(), record.location))
    for recording in recordings.values():
        glosses = {gloss.location: gloss.value for tier in roles["glosses"] for gloss in recording.tiers[tier]}
        for tier in roles["text"]:
            recording.tiers[tier] = _merge_repeated_sentences(recording.tiers[tier], glosses)
    return _align_tiers(table.origin, list(recordings.values()), roles)


def _merge_repeated_sentences(sentences: list[_Annotation], glosses: dict[str, str]) -> list[_Annotation]:
    """`glosses` has the gloss cell of each row, by location."""
    sentences = sorted(sentences, key=lambda sentence: (sentence.start, -sentence.end))
    # Otherwise each row is already a whole sentence or an isolated sign, and equal neighbours are repetitions.
    has_row_per_gloss = 2 * sum(" " in gloss for gloss in glosses.values()) < len(glosses) and any(
        first.value == second.value and glosses.get(first.location) != glosses.get(second.location)
        for first, second in pairwise(sentences)
    )
    merged: list[_Annotation] = []
    for sentence in sentences:
        if merged and (last := merged[-1]).value == sentence.value:
            continues = has_row_per_gloss and last.location in glosses and sentence.location in glosses
            if continues or sentence.start < last.end:
                merged[-1] = replace(last, end=max(last.end, sentence.end))
                continue
        merged.append(sentence)
    return merged


def _find_time_column(table: Table, prefix: str) -> str | None:
    headings = [heading for heading in table.header if normalize_heading(heading).startswith(prefix)]
    return next((heading for heading in headings if "ms" in heading.lower()), headings[0] if headings else None)


def _get_time_format(cell: str) -> str | None:
    return next((name for name, pattern in _TIME_FORMATS.items() if pattern.fullmatch(cell.strip())), None)


def _parse_time(cell: str, heading: str, location: str) -> float:
    """In milliseconds."""
    time_format = _get_time_format(cell)
    if time_format is None:
        raise InputError(f"{location}: '{cell:.40}' is not a time. Export times as msec, ss.msec or hh:mm:ss.ms.")
    parts = reversed(cell.replace(",", ".").split(":"))
    value = sum(float(part) * 60**power for power, part in enumerate(parts))
    return value if time_format == "milliseconds" and "ss.ms" not in heading.lower() else round(1000 * value)


def _align_tiers(origin: str, recordings: list[_Recording], tier_roles: dict[str, list[str]]) -> Table:
    """Each annotation of the first text tier is a record, with the annotations whose midpoints it contains."""
    sentence_tier = tier_roles["text"][0]
    tiers_by_heading = {tier: [tier] for role in ("text", *_RECORDING_ROLES) for tier in tier_roles.get(role, [])}
    roles = {role: tier_roles[role] for role in ("text", *_RECORDING_ROLES) if role in tier_roles}
    if "glosses" in tier_roles:
        roles["glosses"] = [" + ".join(tier_roles["glosses"])]
        tiers_by_heading[roles["glosses"][0]] = tier_roles["glosses"]
    common_roles = {role for recording in recordings for role, cell in recording.cells.items() if cell} - set(roles)
    derived = {role: _DERIVED_HEADINGS.get(role, role) for role in (*sorted(common_roles), "start", "end")}
    records, unaligned, max_gloss_count = [], [], 0
    for recording in recordings:
        sentences = _sort_annotations(recording, [sentence_tier])
        starts = [sentence.start for sentence in sentences]
        values: list[dict[str, list[str]]] = [defaultdict(list, {sentence_tier: [item.value]}) for item in sentences]
        for heading, tiers in tiers_by_heading.items():
            is_gloss = [heading] == roles.get("glosses")
            for annotation in _sort_annotations(recording, tiers) if heading != sentence_tier else []:
                midpoint = (annotation.start + annotation.end) / 2
                index = bisect_right(starts, midpoint) - 1
                if index >= 0 and midpoint <= sentences[index].end:
                    values[index][heading].append(annotation.value)
                    max_gloss_count = max(max_gloss_count, is_gloss * len(values[index][heading]))
                elif is_gloss:
                    unaligned.append(annotation)
        for sentence, values_by_heading in zip(sentences, values, strict=True):
            common = recording.cells | {"start": f"{sentence.start:.0f}", "end": f"{sentence.end:.0f}"}
            cells = {heading: " ".join(items) for heading, items in values_by_heading.items()}
            records.append(
                TableRecord(sentence.location, {new: common.get(role, "") for role, new in derived.items()} | cells)
            )
    if len(unaligned) > len(records) and max_gloss_count <= 1:
        raise InputError(
            f"{unaligned[0].location}: this gloss, like most others, is outside every annotation of '{sentence_tier}'. "
            "Each sentence must span its glosses, or be repeated beside each."
        )
    notes = (
        [f"{len(unaligned)} glosses outside every sentence, the first in {unaligned[0].location}"] if unaligned else []
    )
    roles |= {role: [heading] for role, heading in derived.items()}
    header = list(dict.fromkeys(heading for headings in roles.values() for heading in headings))
    return Table(origin, header, roles, records, "tier", notes=notes)


def _sort_annotations(recording: _Recording, tiers: list[str]) -> list[_Annotation]:
    """The filled annotations of `tiers` in time order. A two-handed sign on both hands' tiers counts once."""
    located = [(tier, item) for tier in tiers for item in recording.tiers[tier] if item.value.strip()]
    annotations: list[_Annotation] = []
    last_tier = None
    for tier, item in sorted(located, key=lambda pair: pair[1].start):
        if (
            annotations
            and tier != last_tier
            and item.value == annotations[-1].value
            and item.start < annotations[-1].end
        ):
            continue
        annotations.append(item)
        last_tier = tier
    return annotations
