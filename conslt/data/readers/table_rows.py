"""From a table to rows, each joined to its clip by path or by name."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from conslt.data.features.arrays import ARCHIVE_SUFFIXES, list_array_names
from conslt.data.features.clips import VIDEO_SUFFIXES, Clip, FileClip, InvalidClip, Span
from conslt.data.features.index import FeatureIndex
from conslt.data.readers.columns import Columns, find_video_headings, format_headings
from conslt.data.readers.rows import Row, Rows
from conslt.data.readers.table import Table
from conslt.tokenization.normalization import normalize_text

_FRAME_ROLES = ("start_frame", "end_frame", "frame_count")
_FRAME_INDEX = re.compile(r"\s*(?:\d{1,15}(?:\.0)?)?\s*")  # pandas writes 10.0, but 1.000 may be a thousand
_TIME_ROLES = ("start", "end")
SPAN_ROLES = (*_FRAME_ROLES, *_TIME_ROLES)
# "clips.h5:name", and fairseq's "talk.npy:offset:length" in frames and "clips.zip:offset:length" in bytes
_MEMBER_REFERENCE = re.compile(r"(.*?\.(?:npz|pth?|h5|hdf5)):(.+)|(.*\.zip):(\d{1,15}:\d{1,15})", re.IGNORECASE)
_FRAME_RANGE_REFERENCE = re.compile(r"(.*\.(?:npy|pose)):(\d{1,15}):(\d{1,15})", re.IGNORECASE)


def join_clips(table: Table, index: FeatureIndex, columns: Columns, split: str | None) -> tuple[Table, list[Clip]]:
    """The clip of each record, or no clips. The returned table's name column is the one that matched feature files."""
    clips: list[Clip] = []
    if not index.is_explicit and any(record.clip for record in table.records):
        index.scan(deep=False)
    elif "features" in table.roles and any(cell.strip() for cell in table.get_cells("features")):
        index.scan(deep=False)
        cells = zip(table.get_cells("features"), table.get_cells("name"), strict=True)
        clips = _mark_missing_members([_resolve_path(cell.strip(), name.strip(), index) for cell, name in cells])
    elif match := match_names(table, index, columns, split):
        heading, clips = match
        table = replace(table, roles=table.roles | {"name": [heading]})
    return table, add_spans(table, clips, index.fps)


def add_spans(table: Table, clips: list[Clip], fps: float | None) -> list[Clip]:
    span_roles = [role for role in _FRAME_ROLES if role in table.roles]
    span_cells = {role: table.get_cells(role) for role in span_roles or _TIME_ROLES if role in table.roles}
    if not span_cells:
        return clips
    return [
        _add_span(clip, {role: cells[row] for role, cells in span_cells.items()}, fps) for row, clip in enumerate(clips)
    ]


def build_rows(table: Table, clips: list[Clip], index: FeatureIndex | None, gloss_separator: str | None) -> Rows:
    """`clips` are from `join_clips`. Without any, the rows have the frames that the table itself stores."""
    descriptions = {
        role: " and ".join(headings)
        if table.column_kind == "file"
        else f"{table.column_kind} {format_headings(headings)}"
        for role, headings in table.roles.items()
        if clips or role not in SPAN_ROLES
    }
    joins_by_name = bool(clips) and not any(cell.strip() for cell in table.get_cells("features"))
    if joins_by_name and index:
        descriptions["features"] = f"{index.root}, by name"
    row_clips: list[Clip | None] = [*clips] or [record.clip for record in table.records]
    if not clips and (inline := next((record.clip for record in table.records if record.clip), None)):
        descriptions["features"] = str(inline.path)
        row_clips = [clip or InvalidClip("it has no frames.", is_missing=True) for clip in row_clips]
    glosses = table.get_cells("glosses")
    if gloss_separator:
        glosses = [cell.replace(gloss_separator, " ") for cell in glosses]
    rows = []
    for record, gloss, name, signer, clip in zip(
        table.records, glosses, table.get_cells("name"), table.get_cells("signer"), row_clips, strict=True
    ):
        references = [
            text for heading in table.roles["text"] if (text := normalize_text(record.cells.get(heading, "")))
        ]
        text, *extras = dict.fromkeys(references or [""])
        rows.append(
            Row(
                record.location,
                text,
                normalize_text(gloss),
                normalize_text(name),
                normalize_text(signer),
                clip,
                tuple(extras),
            )
        )
    reason = "it names no feature files"
    if index and "name" in table.roles:
        reason = f"no file or array under {index.root} has the name of one of its rows"
    elif table.column_kind != "file":
        reason = "it has no column 'features' or 'name'"
    if index and any(path.suffix.lower() in VIDEO_SUFFIXES for path in index.paths):
        reason = "its videos have no features yet: run conslt data extract"
    if table.has_empty_frames:
        reason = f"its features are empty, and {reason}"
    unused_headings = [heading for heading in table.unused_headings if not find_video_headings([heading])]
    return Rows(
        table.origin,
        rows,
        table.gloss_kind,
        reason,
        descriptions,
        None if table.column_kind == "file" else unused_headings,
        joins_by_name,
        table.notes,
        table.problems,
    )


def _resolve_path(cell: str, row_name: str, index: FeatureIndex) -> Clip:
    if not cell:
        return InvalidClip("its features' path is empty.", is_missing=True)
    key = span = None
    if match := _MEMBER_REFERENCE.fullmatch(cell):
        cell, key = match[1] or match[3], match[2] or match[4]
    elif match := _FRAME_RANGE_REFERENCE.fullmatch(cell):
        cell, span = match[1], Span(int(match[2]), int(match[2]) + int(match[3]), "frames")
    elif ":" in cell and os.path.isdir(index.directory / cell.rpartition(":")[0]):  # noqa: PTH112
        cell, _, key = cell.rpartition(":")  # one of a directory's OpenPose clips
    path = index.directory / cell.replace("\\", "/")
    if not os.path.exists(path):
        return InvalidClip(f"its feature file {path} does not exist.", is_missing=True)
    return FileClip(path, key, span, row_name=row_name or None)


def _mark_missing_members(clips: list[Clip]) -> list[Clip]:
    """Replace each clip that its archive lacks by a missing one, which `data.skip_missing` can drop."""
    members_by_path = defaultdict(list)
    for row, clip in enumerate(clips):
        if isinstance(clip, FileClip) and clip.path.suffix.lower() in ARCHIVE_SUFFIXES:
            members_by_path[clip.path].append((row, clip.key, clip.row_name))
    for path, members in members_by_path.items():
        if len(members) > 1:
            names = list_array_names(path)
            has_row_names = any(row_name in names for _, _, row_name in members)
            for row, key, row_name in members:
                if (key or has_row_names) and (key or row_name) not in names:
                    clips[row] = InvalidClip(f"{path} has no array '{key or row_name}'.", is_missing=True)
    return clips


def match_names(
    table: Table, index: FeatureIndex, columns: Columns, split: str | None
) -> tuple[str, list[Clip]] | None:
    """The name column if it matches any clip, or else another column that identifies most rows' clips."""
    headings = table.roles.get("name", [])
    index.scan(deep=bool(headings))
    names = {heading: _get_names(table, heading) for heading in headings}
    has_spans = any(role in table.roles for role in SPAN_ROLES)
    for heading in table.unused_headings if index.paths and "name" not in columns else []:
        values = _get_names(table, heading)
        # With spans, rows share a recording. A number could be any count or index that happens to name a file.
        if len(set(values)) == len(values) or (has_spans and not any(value.isdecimal() for value in values)):
            names[heading] = values

    def select_column(clips_by_name: Mapping[str, Clip | None]) -> tuple[str, list[Clip]] | None:
        for heading, values in names.items():
            match_count = sum(clips_by_name.get(value) is not None for value in values)
            if match_count > (0 if heading in headings else len(values) / 2):
                return heading, [clips_by_name.get(value) or _create_missing_clip(value, index) for value in values]
        return None

    all_names = {value for values in names.values() for value in values}
    if not all_names:
        return None
    files = {name: index.find_file(name, split) for name in all_names}
    return select_column(files) or select_column(index.find_archive_members(all_names, split))


def _get_names(table: Table, heading: str) -> list[str]:
    return [normalize_text(record.cells.get(heading, "")) for record in table.records]


def _create_missing_clip(name: str, index: FeatureIndex) -> InvalidClip:
    return InvalidClip(f"no feature file or array under {index.root} is called '{name:.200}'.", is_missing=True)


def _add_span(clip: Clip, cells: dict[str, str], fps: float | None) -> Clip:
    """`cells` has either frame roles or time roles. An end that is empty or 0 is the end of the file."""
    if not isinstance(clip, FileClip):
        return clip
    is_in_frames = not cells.keys() & set(_TIME_ROLES)
    try:
        values = {role: float(cell) for role, cell in cells.items() if cell.strip()}
    except ValueError:
        values = {"start": math.nan}
    start = values.get("start_frame", values.get("start", 0))
    end = values.get("end_frame", values.get("end")) or math.inf
    if "frame_count" in values:
        end = start + values["frame_count"]
    is_valid = all(map(_FRAME_INDEX.fullmatch, cells.values()) if is_in_frames else map(math.isfinite, values.values()))
    if not (is_valid and 0 <= start < end):
        given = ", ".join(f"{role} '{cell:.20}'" for role, cell in cells.items())
        unit = "whole frames" if is_in_frames else "milliseconds"
        return InvalidClip(f"its span ({given}) must be in {unit}, with the start before the end.")
    if start == 0 and end == math.inf:
        return clip
    return replace(clip, span=Span(start, end, "frames" if is_in_frames else "milliseconds", tuple(cells)), fps=fps)
