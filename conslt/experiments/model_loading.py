"""Resolves MODEL, which is a model directory, a directory of seeds or a study's name, and loads it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from conslt.errors import InputError, suggest_correction
from conslt.experiments.manifest import RUN_FILE, STUDY_FILE, Manifest
from conslt.experiments.output_directory import STUDIES_DIRECTORY, list_study_names
from conslt.formatting import print_to_stderr
from conslt.jobs.records import METRICS_FILE
from conslt.jobs.results import BEST_FILE, FINAL_FILE, BestResult, FinalResult

if TYPE_CHECKING:
    from conslt.inference.translator import Translator

type ModelArgument = str | os.PathLike[str]


def load(
    model: ModelArgument, *other_models: ModelArgument, device: str = "auto", trust_code: bool = False
) -> "Translator":
    """Load models for translation. Several models, including the seeds of one argument, form an ensemble.

    Args:
        model: A model directory, a directory of seeds, or a study's name.
        other_models: Further models with the same vocabularies.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        trust_code: Run the plug-in code that a model needs.

    Example:
        >>> conslt.load("five/seed-0").translate(["MORGEN REGEN"])
    """
    from conslt.inference.translator import load_translator

    return load_translator(list_model_directories(model, *other_models), device, trust_code)


def list_model_directories(*models: ModelArgument) -> list[Path]:
    """The directories of all seeds of `models`. Whether each holds a model is checked when it is loaded."""
    directories = []
    for model in models:
        path = locate_model(model)
        if not os.path.exists(path):
            hint = suggest_correction(str(model), list_study_names())
            raise InputError(f"'{model!s:.200}' is not a finished model: no directory or study has that name.{hint}")
        directories += list_seed_directories(path) or [path]
    return directories


def locate_model(model: ModelArgument) -> Path:
    """The path `model`, or else the directory of the study with that name."""
    path = Path(model).expanduser()
    if path.name == FINAL_FILE:
        return path.parent
    # A corpus's directory may have the name of a study.
    is_result = os.path.isfile(path) or any(os.path.exists(path / name) for name in (RUN_FILE, METRICS_FILE))  # noqa: PTH113
    return STUDIES_DIRECTORY / path if not is_result and str(model) in list_study_names() else path


def list_seed_directories(directory: Path) -> list[Path]:
    """The finished models that `directory` stands for, which may be none."""
    if (directory / METRICS_FILE).exists():
        return [directory]
    final = FinalResult.load_if_exists(directory / FINAL_FILE)
    if (directory / STUDY_FILE).exists():
        name, best = directory.resolve().name, BestResult.load_if_exists(directory / BEST_FILE)
        hint = f"Run conslt train --from-best --name {name}"
        if not (final or (best and best.model)):
            raise InputError(f"study {name} has no finished model. Let its search finish, then: {hint}")
        if best and best.model and not final:
            print_to_stderr(f"Study {name} has no final seeds, so its winner's model is used. {hint}")
            return [directory / best.model]
        if best and final and best.describe_differences(final):
            print_to_stderr(f"The final seeds of study {name} belong to an earlier winner. {hint}")
    if final:
        return [directory / run.model for run in final.runs]
    return sorted(metrics.parent for metrics in directory.glob(f"seed-*/{METRICS_FILE}"))


def locate_model_corpus(model_directory: Path) -> str | Path:
    """The `--data` of the training or study that produced the model."""
    for directory in (model_directory.resolve(), *model_directory.resolve().parents):
        for name in (RUN_FILE, STUDY_FILE):
            if manifest := Manifest.load_if_exists(directory / name):
                return manifest.locate_corpus(directory)
    raise InputError(f"{model_directory} has no manifest that locates its corpus. Give --data D.")
