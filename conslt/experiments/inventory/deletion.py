"""Deletes the files that ConSLT wrote in a study's or a training's directory, and no others."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from conslt.errors import InputError, suggest_correction
from conslt.experiments.inventory.listing import get_output_kind
from conslt.experiments.manifest import RUN_FILE, STUDY_FILE, Manifest
from conslt.experiments.output_directory import STUDIES_DIRECTORY, list_study_names
from conslt.jobs.evaluations import EVALUATION_FILE, SENTENCES_FILE, SENTENCES_TABLE_FILE
from conslt.jobs.records import JOB_FILE_PATTERNS
from conslt.jobs.results import ABLATION_FILE, BEST_FILE, EMBEDDING_PLOT_FILE, FINAL_FILE
from conslt.storage.locks import lock_directory
from conslt.tracking.mlflow_settings import DEFAULT_EXPERIMENT
from conslt.tracking.mlflow_writer import delete_runs

_REPORT_TABLES = ("trials", "seeds", "published", "finalists", "loss", "loss[-_]*", "samples")
_TEMPORARY_FILE_PATTERN = ".*.conslt-*"
# By kind of output: the patterns of its job directories, and of its other files.
_PATTERNS_BY_KIND = {
    "study": (
        ["trials/*", "finalists/*/seed-*", "final/*/seed-*"],
        [BEST_FILE, FINAL_FILE, f"final/*/{FINAL_FILE}", "optuna.db", "optuna.db-journal", "report.html"]
        + [f"tables/{name}.{suffix}" for name in _REPORT_TABLES for suffix in ("md", "tex", "csv")],
    ),
    "model": ([], list(JOB_FILE_PATTERNS)),
    "seeds": (["seed-*"], [FINAL_FILE]),
    "folds": (["fold-*/seed-*"], [FINAL_FILE, EVALUATION_FILE, SENTENCES_FILE, SENTENCES_TABLE_FILE]),
    "ablation": (["*/seed-*", "tuning/*"], [ABLATION_FILE, EMBEDDING_PLOT_FILE]),
}


def delete_output(name: str, confirm: Callable[[str], None]) -> tuple[Path, list[Path]]:
    """Delete the study `name` or the training at that path. Return its directory and the files that remain in it.

    `confirm` receives a description of the output, and raises to cancel.
    """
    manifest_path = _find_manifest(name)
    directory, manifest = manifest_path.parent, Manifest.load(manifest_path)
    if (kind := get_output_kind(manifest)) not in _PATTERNS_BY_KIND:
        raise InputError(f"{manifest_path} is of the unknown kind '{kind:.40}'. Upgrade ConSLT.")
    with lock_directory(directory):
        confirm(f"the {kind} in {directory} ({manifest.data.label})")
        delete_runs(directory.resolve().name if kind == "study" else DEFAULT_EXPERIMENT, manifest.id)
        # The manifest is last, so that an interrupted deletion can be repeated.
        for path in (*_list_own_paths(directory, kind), manifest_path):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            for parent in path.relative_to(directory).parents[:-1]:
                with suppress(OSError):  # not empty
                    (directory / parent).rmdir()
    (directory / ".lock").unlink(missing_ok=True)
    remaining = sorted(directory.iterdir())
    if not remaining and directory.resolve() != Path.cwd().resolve():
        directory.rmdir()
    return directory, remaining


def _find_manifest(name: str) -> Path:
    study_names, path = list_study_names(), Path(name)
    candidates = [STUDIES_DIRECTORY / name / STUDY_FILE] if name in study_names else []
    candidates += [path / file for file in (STUDY_FILE, RUN_FILE) if name and os.path.exists(path / file)]
    if not candidates:
        raise InputError(
            f"'{name:.200}' is neither a study's name nor a training's --out directory. conslt list shows them."
            f"{suggest_correction(name, study_names)}"
        )
    if len({candidate.parent for candidate in candidates}) > 1:
        raise InputError(f"'{name}' is both a study and a directory. Give {STUDIES_DIRECTORY / name} or ./{name}.")
    directory = candidates[0].parent
    if directory.is_symlink():
        raise InputError(f"{directory} is a link to {directory.resolve()}. Remove the link, or give that path.")
    return candidates[0]


def _list_own_paths(directory: Path, kind: str) -> list[Path]:
    job_patterns, file_patterns = _PATTERNS_BY_KIND[kind]
    patterns = [*file_patterns, _TEMPORARY_FILE_PATTERN]
    patterns += [f"{job}/{file}" for job in job_patterns for file in (*JOB_FILE_PATTERNS, _TEMPORARY_FILE_PATTERN)]

    def is_own(path: Path) -> bool:
        """Neither behind a link, nor in another training that the user placed in this directory."""
        relative = path.relative_to(directory)
        is_nested = any((directory / parent / RUN_FILE).exists() for parent in relative.parents[:-1])
        return path.resolve() == directory.resolve() / relative and not is_nested

    return [path for pattern in patterns for path in sorted(directory.glob(pattern)) if is_own(path)]
