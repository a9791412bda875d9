"""Joining a table's rows to video files."""

from dataclasses import replace
from pathlib import Path

from conslt.data.features.clips import VIDEO_SUFFIXES, Clip, FileClip, InvalidClip
from conslt.data.features.index import FeatureIndex
from conslt.data.readers.columns import Columns, find_video_headings, format_headings
from conslt.data.readers.rows import Rows
from conslt.data.readers.table import Table
from conslt.data.readers.table_rows import add_spans, build_rows, match_names
from conslt.errors import InputError
from conslt.extraction.time_spans import TimeUnit, normalize_spans
from conslt.tokenization.normalization import normalize_text


class VideoIndex(FeatureIndex):
    """The videos under a directory."""

    def _add_files(self, directory: Path, names: list[str]) -> None:
        for path in (directory / name for name in names if name.lower().endswith(VIDEO_SUFFIXES)):
            self.paths.append(path)
            self._clips_by_stem[normalize_text(path.stem)].append(FileClip(path))

    def find_file(self, name: str, split: str | None) -> Clip | None:
        """The video at the path `name`, or else the one with that name in any subdirectory."""
        path = self.directory / name.replace("\\", "/")
        if name.lower().endswith(VIDEO_SUFFIXES) and path.is_file():
            return FileClip(path)
        clip = super().find_file(name, split)
        if isinstance(clip, InvalidClip):
            return InvalidClip(f"several videos under {self.root} are called '{name}'. Give paths in a column 'video'.")
        return clip


def join_videos(table: Table, index: VideoIndex, columns: Columns, split: str | None, unit: TimeUnit | None) -> Rows:
    """Rows whose clips are videos: those of a column of paths, or else those that are named after the rows."""
    table, span_unit = normalize_spans(table, columns, unit)
    path_headings = [*find_video_headings(table.header), *table.roles.get("features", [])]
    table = replace(table, roles={role: names for role, names in table.roles.items() if role != "features"})
    candidates = [*(replace(table, roles=table.roles | {"name": [heading]}) for heading in path_headings), table]
    match = next(filter(None, (match_names(candidate, index, columns, split) for candidate in candidates)), None)
    if match is None:
        raise InputError(
            f"{table.origin}: no column ({format_headings(table.header)}) names videos under {index.root}. "
            "Add a column 'video' with their paths, or give their directory as --videos."
        )
    heading, clips = match
    clips = [
        InvalidClip(f"no video under {index.root} is called '{record.cells.get(heading, ''):.200}'.")
        if isinstance(clip, InvalidClip) and clip.is_missing
        else clip
        for clip, record in zip(clips, table.records, strict=True)
    ]
    table = replace(table, roles=table.roles | {"name": table.roles.get("name", [heading])})
    rows = build_rows(table, add_spans(table, clips, None), None, None)
    descriptions = rows.role_descriptions | {"videos": f"{table.column_kind} {heading!r}"}
    if span_unit:
        descriptions |= {
            role: f"{descriptions[role]} in {span_unit}" for role in ("start", "end") if role in descriptions
        }
    return replace(rows, role_descriptions=descriptions)
