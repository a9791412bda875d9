"""Finds the studies and trainings under the working directory."""

import os
from collections.abc import Iterator
from pathlib import Path

from conslt.errors import InputError
from conslt.experiments.manifest import RUN_FILE, STUDY_FILE, Manifest
from conslt.experiments.output_directory import STUDIES_DIRECTORY, list_study_names
from conslt.jobs.records import read_metrics
from conslt.jobs.results import ABLATION_FILE, BEST_FILE, FINAL_FILE, BestResult, FinalResult
from conslt.storage.json_records import Record
from conslt.storage.locks import is_locked
from conslt.tracking.mlflow_settings import ARTIFACT_DIRECTORY

_MAX_DEPTH = 4  # a corpus of frames may have a directory for each clip


class OutputSummary(Record):
    name: str  # a study's name, or else the path
    path: str
    kind: str  # study, model, seeds, folds or ablation
    state: str  # running, finished, stopped or damaged
    data: str | None = None
    dev_bleu: float | None = None
    test_bleu: float | None = None  # of a cross-validation, on the held-out folds


def list_outputs() -> list[OutputSummary]:
    summaries = []
    for name in list_study_names():
        try:
            summaries.append(_summarize_output(name, STUDIES_DIRECTORY / name, STUDY_FILE))
        except InputError:
            summaries.append(
                OutputSummary(name=name, path=str(STUDIES_DIRECTORY / name), kind="study", state="damaged")
            )
    for directory in _find_run_directories():
        try:
            manifest = Manifest.load(directory / RUN_FILE)
        except InputError:
            continue  # another program's run.json
        try:
            summaries.append(_summarize_output(str(directory), directory, RUN_FILE))
        except InputError:
            summaries.append(
                OutputSummary(name=str(directory), path=str(directory), kind=get_output_kind(manifest), state="damaged")
            )
    return summaries


def get_output_kind(manifest: Manifest) -> str:
    first_word = manifest.kind.partition(" ")[0]
    return "folds" if first_word.isdecimal() else {"search": "study", "one": "model"}.get(first_word, first_word)


def _find_run_directories() -> Iterator[Path]:
    for name, subdirectories, files in os.walk("."):
        directory = Path(name)
        if RUN_FILE in files:
            yield directory
        is_leaf = len(directory.parts) >= _MAX_DEPTH or directory == ARTIFACT_DIRECTORY or "pyvenv.cfg" in files
        subdirectories[:] = [] if is_leaf else sorted(entry for entry in subdirectories if not entry.startswith("."))


def _summarize_output(name: str, directory: Path, manifest_file: str) -> OutputSummary:
    manifest = Manifest.load(directory / manifest_file)
    best, final = BestResult.load_if_exists(directory / BEST_FILE), FinalResult.load_if_exists(directory / FINAL_FILE)
    is_stale = best and final and best.describe_differences(final)
    scores = final.mean if final and not is_stale else read_metrics(directory)
    is_finished = best or scores or (directory / ABLATION_FILE).exists()
    return OutputSummary(
        name=name,
        path=str(directory),
        kind=get_output_kind(manifest),
        state="running" if is_locked(directory) else "finished" if is_finished else "stopped",
        data=manifest.data.label,
        dev_bleu=scores.dev.bleu if scores else best.dev_bleu if best else None,
        test_bleu=scores.test.bleu if scores and scores.test else None,
    )
