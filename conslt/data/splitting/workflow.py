"""Reading the rows to split, and writing the new corpus."""

import os
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conslt.config.schema import DataConfig
from conslt.data.features.clips import ClipReader, FileClip, InlineClip, InvalidClip
from conslt.data.features.frames import compute_clip_digest
from conslt.data.features.index import FeatureIndex
from conslt.data.layout import UNSPLIT, YAML_SUFFIXES, Layout, find_layout, find_unsplit_files
from conslt.data.loading import describe_roles, describe_unread_files, is_input_missing
from conslt.data.readers.columns import ROLE_HEADINGS, Columns, assign_roles, find_video_headings, format_headings
from conslt.data.readers.rows import Row, Rows
from conslt.data.readers.table import Table, concatenate_tables
from conslt.data.readers.table_rows import SPAN_ROLES, build_rows, join_clips
from conslt.data.split_names import SPLIT_NAMES, SPLITS, find_split_name
from conslt.data.splitting.assignment import Assignment, SplitRequest, assign_rows, compute_row_keys
from conslt.data.writing import check_new_directory, write_archive, write_corpus_file, write_json_lines
from conslt.errors import InputError
from conslt.storage.paths import format_relative_path


@dataclass(frozen=True)
class SplitResult:
    row_counts: dict[str, int]
    sources: list[str]  # each role's file and column, and unread feature files
    notes: list[str]


@dataclass(frozen=True)
class _Part:
    """The rows of one split of the source, or all its rows if it has no splits."""

    split: str
    table: Table
    rows: Rows
    index: FeatureIndex


def split_corpus(
    path: Path, output_directory: Path, request: SplitRequest, columns: Columns, settings: DataConfig
) -> SplitResult:
    """Split a table, a pickle, or a directory of them. Each split is JSON Lines, which keeps every cell as text."""
    check_new_directory(output_directory)
    layout = find_source_layout(path, columns)
    parts = _read_parts(layout, path, settings)
    table = concatenate_tables(str(path), [part.table for part in parts])
    rows = [row for part in parts for row in part.rows.rows]
    _validate_source(table, rows, request)
    model_input = "features" if any(row.clip for row in rows) else "glosses"
    if model_input == "features":
        rows = [row if row.clip else replace(row, clip=InvalidClip("it has no clip.", is_missing=True)) for row in rows]
    marks, notes = _read_marks(table, parts, rows, request)
    if settings.skip_missing:
        kept = [index for index, row in enumerate(rows) if not is_input_missing(row, model_input)]
        notes.append(f"data.skip_missing dropped {len(rows) - len(kept):,} rows without {model_input}.")
        table = replace(table, records=[table.records[index] for index in kept])
        rows, marks = [rows[index] for index in kept], [marks[index] for index in kept]
    assignment = {name: indices for name in SPLITS if (indices := [i for i, mark in enumerate(marks) if mark == name])}
    if "train" not in assignment:
        raise InputError(
            f"{path} has no training rows."
            + (" Mark some as train, or ignore its column with --column split=none" if "split" in table.roles else "")
        )
    if "dev" not in assignment:
        if "test" in assignment:
            request = replace(request, fractions={"dev": request.fractions["dev"]})
            notes.append("The rows of test are kept, and dev is taken from those of train.")
        pool = assignment["train"]
        pooled_rows = [rows[index] for index in pool]
        drawn, assignment_notes = assign_rows(pooled_rows, _compute_clip_keys(pooled_rows), request, str(path))
        assignment |= {name: [pool[index] for index in indices] for name, indices in drawn.items()}
        notes += assignment_notes
    assignment = {name: assignment[name] for name in SPLITS if name in assignment}
    _write_corpus(output_directory, layout, parts, table, rows, assignment)
    sources = [describe_roles(part.rows, "source") for part in parts]
    feature_indices = {part.index for part in parts}
    sources += describe_unread_files([part.rows for part in parts], feature_indices, model_input, set())
    return SplitResult({name: len(indices) for name, indices in assignment.items()}, sources, notes)


def find_source_layout(path: Path, columns: Columns) -> Layout:
    if not (os.path.isdir(path) or path.suffix.lower() in YAML_SUFFIXES):  # noqa: PTH112
        return Layout(path.parent, {UNSPLIT: {"table": [path]}}, columns)
    layout = find_layout(path)
    if "train" not in layout.files:
        if not (files := find_unsplit_files(layout.directory)):
            raise InputError(f"{path} has no table, pickle, ELAN file or parallel text to split.")
        layout = replace(layout, files={UNSPLIT: files})
    return replace(layout, columns={**layout.columns, **columns})


def _read_parts(layout: Layout, path: Path, settings: DataConfig) -> list[_Part]:
    parts, indices = [], dict[Path, FeatureIndex]()
    for split in [name for name in (UNSPLIT, *SPLITS) if name in layout.files]:
        table, root = layout.read_table(split)
        index = indices.setdefault(root, FeatureIndex(root, layout.fps, layout.feature_root is not None))
        # A single table such as train.tsv goes with train.npz.
        feature_split = split if split != UNSPLIT else find_split_name(path.name) if path.is_file() else None
        table, clips = join_clips(table, index, layout.columns, feature_split)
        parts.append(_Part(split, table, build_rows(table, clips, index, settings.gloss_separator), index))
    return parts


def _validate_source(table: Table, rows: list[Row], request: SplitRequest) -> None:
    if problems := [*table.problems, *(f"{row.location}: the text is empty." for row in rows if not row.text)]:
        raise InputError(problems[0])
    if not rows:
        raise InputError(f"{table.origin}: there are no rows.")
    headings = format_headings(table.unused_headings) or "none"
    if not (
        table.roles.keys() & {"glosses", "features", "name"}
        or find_video_headings(table.header)
        or any(row.clip for row in rows)
    ):
        raise InputError(
            f"{table.origin} has no column to translate from. Add --column glosses=HEADING for glosses, "
            "--column name=HEADING for the names of feature files, or --column features=HEADING for their paths. "
            f"Its unused columns: {headings}."
        )
    if request.by_signer and "signer" not in table.roles:
        raise InputError(
            f"--by-signer needs a column 'signer' in {table.origin}, or --column signer=HEADING. "
            f"Its columns: {format_headings(table.header)}."
        )


def _read_marks(
    table: Table, parts: list[_Part], rows: list[Row], request: SplitRequest
) -> tuple[list[str], list[str]]:
    """The split that the source gives each row, which is train for a row that is free to move, and notes."""
    split_names = [part.split for part in parts]
    if split_names == ["train", "test"] and not request.by_signer:
        return [part.split for part in parts for _ in part.rows.rows], []
    if len(parts) > 1:
        return ["train"] * len(rows), [f"The rows of {', '.join(split_names)} were pooled and split again."]
    if "split" not in table.roles or split_names != [UNSPLIT]:
        return ["train"] * len(rows), []
    marks = []
    mark_by_signer: dict[str, str] = {}
    for row, cell in zip(rows, table.get_cells("split"), strict=True):
        if (mark := SPLIT_NAMES.get(cell.strip().lower())) is None:
            raise InputError(
                f"{row.location}: the split must be train, dev or test, not '{cell:.40}'. "
                "To ignore the column: --column split=none"
            )
        if request.by_signer and mark_by_signer.setdefault(row.signer, mark) != mark:
            raise InputError(
                f"--by-signer contradicts the column '{table.roles['split'][0]}', which puts signer '{row.signer:.40}' "
                f"in {mark_by_signer[row.signer]} and {mark} ({row.location}). "
                "Omit the flag, or ignore the column with --column split=none"
            )
        marks.append(mark)
    return marks, []


def _compute_clip_keys(rows: list[Row]) -> list[list[Hashable]]:
    digests: list[str | None] = [None] * len(rows)
    with ClipReader() as reader:
        for index, row in enumerate(rows):
            if row.clip:
                with suppress(InputError):  # the check of the new corpus reports it
                    digests[index] = compute_clip_digest(reader.read_frames(row.clip, row.location))
    return compute_row_keys(rows, digests)


def _write_corpus(
    directory: Path, layout: Layout, parts: list[_Part], table: Table, rows: list[Row], assignment: Assignment
) -> None:
    # A join by name prefers the files of the row's split, and a row may now be in another one.
    index = parts[0].index
    writes_paths = any(row.clip for row in rows) and (
        parts[0].split != UNSPLIT
        or any(
            isinstance(row.clip, InlineClip)
            or (
                parts[0].rows.joins_by_name
                and isinstance(row.clip, FileClip)
                and find_split_name(index.get_relative_name(row.clip.path))
            )
            for row in rows
        )
    )
    roles = dict(table.roles)
    headings = {heading: heading for heading in table.header}
    if table.column_kind == "file":
        headings = {
            path: f"{role}_{n}" if n > 1 else role
            for role, paths in roles.items()
            for n, path in enumerate(paths, start=1)
        }
        roles = {role: [headings[path] for path in paths] for role, paths in roles.items()}
    if writes_paths:
        roles.setdefault("features", ["features"])
        if any(isinstance(row.clip, InlineClip) for row in rows):
            roles = {role: names for role, names in roles.items() if role not in SPAN_ROLES}
            _check_inline_clips(rows)
    entries_by_split = {
        name: [
            {new: table.records[index].cells.get(old, "") for old, new in headings.items()}
            | ({roles["features"][0]: _format_clip(rows[index], index, name, directory)} if writes_paths else {})
            for index in indices
        ]
        for name, indices in assignment.items()
    }
    for name, entries in entries_by_split.items():
        write_json_lines(directory / f"{name}.jsonl", entries)
        if inline := [(str(i), rows[i].clip) for i in assignment[name] if isinstance(rows[i].clip, InlineClip)]:
            write_archive(
                directory / f"{name}.npz", ((key, clip.load()) for key, clip in inline if isinstance(clip, InlineClip))
            )
    description: dict[str, Any] = {name: f"{name}.jsonl" for name in assignment}
    description["columns"] = _describe_columns(list(entries_by_split["train"][0]), roles)
    if not writes_paths and (roles.keys() & {"name", "features"} or find_video_headings(table.header)):
        description["features"] = format_relative_path(index.root, directory)
    gloss_kind = layout.gloss_kind or table.gloss_kind
    description |= {
        "fps": layout.fps,
        "keypoints": layout.keypoints,
        "extractor": layout.extractor,
        "glosses": gloss_kind != "unstated" and gloss_kind,
        "synthetic": layout.synthetic,
    }
    write_corpus_file(directory, {key: value for key, value in description.items() if value})


def _check_inline_clips(rows: list[Row]) -> None:
    """Before anything is written, since these frames are copied."""
    with ClipReader() as reader:
        for row in rows:
            if isinstance(row.clip, InlineClip):
                reader.read_frames(row.clip, row.location)


def _format_clip(row: Row, index: int, split: str, directory: Path) -> str:
    """The cell of a column 'features' that addresses the row's clip."""
    clip = row.clip
    if isinstance(clip, InlineClip):
        return f"{split}.npz:{index}"
    if not isinstance(clip, FileClip):
        if clip and not clip.is_missing:
            raise InputError(f"{row.location}: {clip.reason}")
        return ""
    path = format_relative_path(clip.path, directory)
    if clip.span and not clip.span.roles:
        return f"{path}:{clip.span.start:.0f}:{clip.span.end - clip.span.start:.0f}"
    return f"{path}:{clip.key}" if clip.key else path


def _describe_columns(header: list[str], roles: dict[str, list[str]]) -> dict[str, str | list[str]]:
    """The entries of `columns` without which the new corpus would not have `roles`."""
    try:
        defaults = assign_roles("", header, {}, "key")
    except InputError:
        defaults = assign_roles("", header, {role: roles.get(role, []) for role in ("text", "glosses")}, "key")
        defaults |= {"text": [""], "glosses": [""]}
    differing = {role: roles.get(role, []) for role in ROLE_HEADINGS if roles.get(role) != defaults.get(role)}
    return {role: names if len(names) > 1 else names[0] if names else "none" for role, names in differing.items()}
