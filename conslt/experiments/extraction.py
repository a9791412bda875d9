"""`conslt data extract`: from a corpus of videos to a corpus of features."""

import math
import os
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from conslt.data.corpus import compute_digest
from conslt.data.features.clips import FileClip, InvalidClip
from conslt.data.layout import UNSPLIT, Layout
from conslt.data.loading import describe_roles
from conslt.data.readers.columns import Columns
from conslt.data.readers.rows import Row, Rows
from conslt.data.split_names import SPLITS
from conslt.data.splitting.workflow import find_source_layout
from conslt.data.writing import write_corpus_file, write_json_lines
from conslt.errors import InputError, RunError
from conslt.execution.resources import ResourceRequest
from conslt.extraction.base import EXTRACTOR_FILE, POSE_EXTRACTOR, ExtractorRecord, require_extra
from conslt.extraction.plugin import bind_extractor_class
from conslt.extraction.time_spans import TimeUnit
from conslt.extraction.video_table import VideoIndex, join_videos
from conslt.extraction.worker import ClipTask, ExtractionWorker
from conslt.formatting import escape_control_characters, print_to_stderr
from conslt.storage.atomic_writes import remove_partial_files
from conslt.storage.locks import lock_directory
from conslt.storage.paths import format_relative_path
from conslt.tracking.progress_bar import ProgressBar

FEATURES_DIRECTORY = "features"
_GPU_BYTES_PER_WORKER = 6e9  # a billion float32 parameters, a batch's activations and the CUDA context
_POSE_LAYOUT = "coco_wholebody"


@dataclass(frozen=True)
class VideoSource:
    path: Path  # a corpus, or a table that has no splits yet
    video_directory: Path | None = None
    columns: Columns | None = None
    time_unit: TimeUnit | None = None


@dataclass(frozen=True)
class ExtractionResult:
    row_counts: dict[str, int]  # by split, or under UNSPLIT
    failures: list[str]  # a message for each row that has no features


@dataclass(frozen=True)
class _Part:
    rows: Rows
    split_cells: list[str]  # of a column 'split', for `conslt data split`
    tasks: list[ClipTask | InvalidClip]  # of each row


def extract_corpus(
    source: VideoSource, record: ExtractorRecord, directory: Path, request: ResourceRequest
) -> ExtractionResult:
    """A clip's feature file is its whole state, so running this again extracts only the clips that lack one."""
    with require_extra("video"):
        import av  # noqa: F401
    if record.is_plugin:
        record = record.replace(revision=bind_extractor_class(record).source_digest)
    elif record.name != POSE_EXTRACTOR and os.path.isdir(record.name):  # noqa: PTH112
        record = record.replace(name=str(Path(record.name).resolve()))
    features_directory = directory.absolute() / FEATURES_DIRECTORY
    layout = find_source_layout(source.path, source.columns or {})
    parts = _read_parts(source, layout, features_directory)
    _check_output_directory(directory)
    with lock_directory(directory):
        record = _restore_record(record, directory)
        for name, part in parts.items():
            print_to_stderr(escape_control_characters(describe_roles(part.rows, name)))
        remove_partial_files(features_directory)
        tasks = {task.output_path: task for part in parts.values() for task in part.tasks if isinstance(task, ClipTask)}
        record, reasons = _run_tasks(list(tasks.values()), record, directory, request)
        failures = _write_corpus(directory, layout, parts, record, reasons)
        if not failures:  # else a video may be absent only for now, and its features worth keeping
            for path in set(features_directory.glob("*.npy")) - tasks.keys():
                path.unlink()
    return ExtractionResult({name: len(part.tasks) for name, part in parts.items()}, failures)


def _read_parts(source: VideoSource, layout: Layout, features_directory: Path) -> dict[str, _Part]:
    parts, indices = {}, dict[Path, VideoIndex]()
    for name in [name for name in (UNSPLIT, *SPLITS) if name in layout.files]:
        table, root = layout.read_table(name)
        root = source.video_directory or root
        index = indices.setdefault(root, VideoIndex(root))
        rows = join_videos(table, index, layout.columns, None if name == UNSPLIT else name, source.time_unit)
        if problems := [*rows.problems, *(f"{row.location}: the text is empty." for row in rows.rows if not row.text)]:
            raise InputError(problems[0])
        tasks = [_create_task(row, root, features_directory) for row in rows.rows]
        parts[name] = _Part(rows, table.get_cells("split"), tasks)
    return parts


def _create_task(row: Row, root: Path, features_directory: Path) -> ClipTask | InvalidClip:
    """The output name has a digest of the video's path, size, modification time and span."""
    clip = row.clip
    if not isinstance(clip, FileClip):
        assert isinstance(clip, InvalidClip)
        return clip
    try:
        status = clip.path.stat()
    except OSError as error:  # such as a dangling link
        return InvalidClip(f"cannot read {clip.path}: {(error.strerror or '').lower()}.")
    span = astuple(clip.span)[:3] if clip.span else None
    digest = compute_digest([format_relative_path(clip.path, root), status.st_size, status.st_mtime_ns, span])
    stem = "".join(character if character.isalnum() or character == "-" else "_" for character in clip.path.stem[:50])
    return ClipTask(FileClip(clip.path.absolute(), span=clip.span), features_directory / f"{stem}-{digest}.npy")


def _check_output_directory(directory: Path) -> None:
    if directory.is_dir() and not (directory / FEATURES_DIRECTORY / EXTRACTOR_FILE).exists():
        for path in directory.rglob("*"):
            if not (path.name.startswith(".") or path.is_dir() or path.suffix == ".log"):
                raise InputError(f"{directory} already holds other files, such as {path}. Give a new or empty --out.")


def _restore_record(requested: ExtractorRecord, directory: Path) -> ExtractorRecord:
    """The stored record, which pins the revision, if `directory` has one for the same request."""
    stored = ExtractorRecord.load_if_exists(directory / FEATURES_DIRECTORY / EXTRACTOR_FILE)
    if stored and stored != requested.replace(revision=requested.revision or stored.revision, digest=stored.digest):
        change = "its source has changed" if stored.replace(digest=None).label == requested.label else None
        raise InputError(
            f"Cannot resume {directory}: it has features from {stored.label}, and "
            f"{change or f'{requested.label} was requested'}. Give another --out."
        )
    return stored or requested


def _run_tasks(
    tasks: list[ClipTask], record: ExtractorRecord, directory: Path, request: ResourceRequest
) -> tuple[ExtractorRecord, dict[Path, str]]:
    """The record of the loaded extractor, and why each clip failed, by output path."""
    from conslt.execution.allocation import allocate_workers
    from conslt.execution.worker_pool import LostTask, run_tasks

    record_path = directory / FEATURES_DIRECTORY / EXTRACTOR_FILE
    pending = sorted((task for task in tasks if not task.output_path.exists()), key=_estimate_cost, reverse=True)
    reasons = {}

    def store_record(loaded: ExtractorRecord) -> None:
        if not record_path.exists():
            loaded.save(record_path)
        elif (stored := ExtractorRecord.load(record_path)).digest != loaded.digest:
            raise RunError(f"workers loaded different extractors: {stored.label} and {loaded.label}.")

    print_to_stderr(f"Extracting {len(pending):,} of {len(tasks):,} clips with {record.label}")
    with (
        allocate_workers(
            request, directory, [task.clip.path for task in pending[:1]], _GPU_BYTES_PER_WORKER
        ) as allocation,
        ProgressBar("clips", len(tasks), len(tasks) - len(pending)) as progress,
        closing(run_tasks(ExtractionWorker(record), pending, allocation, store_record)) as results,
    ):
        allocation.warn_about_gpus(progress.warn)
        for task, result in results:
            if result:
                reasons[task.output_path] = (
                    f"{task.clip.path}: {result.reason}" if isinstance(result, LostTask) else result
                )
                progress.warn(reasons[task.output_path])
            progress.advance()
    return ExtractorRecord.load(record_path), reasons


def _estimate_cost(task: ClipTask) -> tuple[float, int]:
    """A sort key by which long clips start first, so that no worker is left alone with one at the end."""
    span = task.clip.span
    return span.end - span.start if span else math.inf, task.clip.path.stat().st_size


def _write_corpus(
    directory: Path, layout: Layout, parts: dict[str, _Part], record: ExtractorRecord, reasons: dict[Path, str]
) -> list[str]:
    """A row without features stays, so that a training refuses it or counts it as skipped. Returns their messages."""
    failures = []
    for name, part in parts.items():
        entries = []
        for row, split, task in zip(part.rows.rows, part.split_cells, part.tasks, strict=True):
            reason = task.reason if isinstance(task, InvalidClip) else reasons.get(task.output_path)
            failures += [f"{row.location}: {reason}"] if reason else []
            path = "" if isinstance(task, InvalidClip) else f"{FEATURES_DIRECTORY}/{task.output_path.name}"
            entries.append(_build_entry(row, split if name == UNSPLIT else "") | {"features": path})
        write_json_lines(directory / f"{name}.jsonl", entries)
    gloss_kind = layout.gloss_kind or next(iter(parts.values())).rows.gloss_kind
    description: dict[str, Any] = {name: f"{name}.jsonl" for name in parts if name != UNSPLIT} | {
        "glosses": gloss_kind != "unstated" and gloss_kind,
        "synthetic": layout.synthetic,
        "keypoints": _POSE_LAYOUT if record.name == POSE_EXTRACTOR else record.is_plugin and layout.keypoints,
        "extractor": record.model_dump(),
    }
    write_corpus_file(directory, {key: value for key, value in description.items() if value})
    return failures


def _build_entry(row: Row, split: str) -> dict[str, str]:
    references = {f"text_{number}": text for number, text in enumerate(row.extra_references, start=2)}
    cells = {"name": row.name, "signer": row.signer, "split": split, "gloss": row.glosses, "text": row.text}
    return {key: cell for key, cell in cells.items() if cell} | references
