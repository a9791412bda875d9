"""`train_model`, which selects the workflow for its arguments: one model, several seeds, folds, or a study's winner."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from conslt.data.writing import DataArgument
from conslt.errors import InputError
from conslt.execution.resources import ResourceRequest
from conslt.experiments.cross_validation import cross_validate
from conslt.experiments.model_loading import ModelArgument, list_model_directories, locate_model_corpus
from conslt.experiments.multi_seed import DEFAULT_SEED_COUNT, train_from_best, train_seeds, train_single_model
from conslt.experiments.output_directory import find_study_directory
from conslt.experiments.spec import ExperimentSpec, build_spec, build_winner_spec
from conslt.formatting import print_to_stderr
from conslt.jobs.records import read_metrics
from conslt.jobs.results import FinalResult


def train_model(
    data: DataArgument | None = None,
    output_directory: str | Path | None = None,
    *,
    preset: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    test: bool = False,
    folds: int | None = None,
    by_signer: bool = False,
    from_best: bool = False,
    name: str | None = None,
    init_from: str | Path | None = None,
    teachers: ModelArgument | Sequence[ModelArgument] = (),
    trust_code: bool = False,
    gpus_per_trial: float | None = None,
    cpus_per_trial: float | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Train one config or a study's winner, as `conslt train` does. The same call resumes.

    Args:
        data: A built-in corpus, a directory, a corpus's YAML file, or rows by split. The default is `demo`, or with
            `from_best` the study's corpus.
        output_directory: Where the models are written. Optional with `from_best`.
        preset: A built-in preset, or a YAML file. The default depends on `data`.
        settings: Overrides of the preset, by dotted name.
        seeds: The number of models, each with its own seed. The default is one, or ten with `from_best`.
        test: Score the test split too. `from_best` always does.
        folds: Cross-validate over this many folds of the training split, with `seeds` (default: one) models for each.
        by_signer: Keep each signer within one fold.
        from_best: Train the winner of a study, on new seeds.
        name: That study, if the working directory has several.
        init_from: A finished model to train further. Its config is the default preset, and its corpus the default data.
        teachers: Finished models, whose ensemble is distilled into the new one.
        trust_code: Run the plug-in code that is stored with `init_from` or `teachers`.
        gpus_per_trial: The fraction of a GPU for each training. None is automatic.
        cpus_per_trial: The CPUs for each training.
        address: HOST:PORT of a Ray cluster to join, instead of starting one.

    Returns:
        The content of metrics.json for one model, and otherwise that of final.json, where `failed` lists any seeds
        that failed. Each `model`, including one at the top level for the whole result, is an absolute path for
        `conslt.load`, `conslt.evaluate_model` and `conslt.compare_systems`.

    Example:
        >>> result = conslt.train_model("demo", "five", seeds=5, test=True)
        >>> result["mean"]["test"]["bleu"]
    """
    request = ResourceRequest(gpus_per_trial, cpus_per_trial, address)
    directory = None if output_directory is None else Path(output_directory)
    if not (directory or from_best or name):
        raise InputError("give --out DIRECTORY for the model, or --from-best to train a study's winner.")
    _check_fold_arguments(folds, by_signer, test, directory)
    if init_from:
        if from_best:
            raise InputError("--init-from cannot be combined with --from-best. Give the study's name as --init-from.")
        model_directory = _select_initial_model(init_from)
        data = locate_model_corpus(model_directory) if data is None else data
        settings = {**(settings or {}), "train.init_from": str(model_directory)}
    if teachers:
        models = teachers if isinstance(teachers, list | tuple) else [teachers]
        settings = {**(settings or {}), "distillation.teachers": list(map(str, models))}
    scores_test = None if from_best and folds is None else test
    spec = select_spec(data, preset, settings or {}, scores_test, from_best, name, trust_code)
    if directory and folds is not None:
        _check_models_are_unrelated(spec)
        final = cross_validate(spec, folds, by_signer, 1 if seeds is None else seeds, directory, request)
        return _dump_final(final, directory)
    if from_best:
        seed_count = DEFAULT_SEED_COUNT if seeds is None else seeds
        return _dump_final(*train_from_best(spec, find_study_directory(name), seed_count, directory, request))
    assert directory
    if seeds is None:
        return train_single_model(spec, directory, request).model_dump() | {"model": str(directory.absolute())}
    return _dump_final(train_seeds(spec, seeds, directory, request), directory)


def select_spec(
    data: DataArgument | None,
    preset: str | Path | None,
    settings: Mapping[str, object],
    test: bool | None,
    from_best: bool,
    name: str | None,
    trust_code: bool = False,
) -> ExperimentSpec:
    """The spec of `preset`, or with `from_best` that of the winner of the study `name`."""
    if from_best and preset:
        raise InputError(
            "--preset cannot be combined with --from-best, which uses the study's config. Use --set with --out."
        )
    if name and not from_best:
        raise InputError("--name selects a study, so it needs --from-best.")
    if from_best:
        return build_winner_spec(find_study_directory(name), data, settings, test, trust_code)
    return build_spec("demo" if data is None else data, preset, settings, test, trust_code)


def _select_initial_model(model: str | Path) -> Path:
    first, *others = list_model_directories(model)
    if others:
        print_to_stderr(f"{model} has {1 + len(others)} seeds. Starting from the first, {first}.")
    return first


def _check_models_are_unrelated(spec: ExperimentSpec) -> None:
    teachers = [("--teacher", teacher) for teacher in spec.config.distillation.teachers]
    for option, model in [("--init-from", spec.config.train.init_from), *teachers]:
        metrics = read_metrics(Path(model)) if model else None
        if metrics and metrics.data.fingerprints["train"] == spec.identity.data.fingerprints["train"]:
            raise InputError(f"{model} was trained on the rows that --folds would hold out. Omit {option}.")


def _check_fold_arguments(fold_count: int | None, by_signer: bool, test: bool, directory: Path | None) -> None:
    if fold_count is None:
        if by_signer:
            raise InputError(
                "--by-signer needs --folds K. To hold out signers once, use conslt data split --by-signer."
            )
    elif directory is None:
        raise InputError("--folds needs --out DIRECTORY, so that the study's result is kept.")
    elif test:
        raise InputError(
            "--folds scores each model on its held-out fold, so omit --test. "
            f"To score these models on the test split afterwards: conslt evaluate {shlex.quote(str(directory))}"
        )


def _dump_final(final: FinalResult, directory: Path) -> dict[str, Any]:
    runs = [run.replace(model=str(directory.absolute() / run.model)) for run in final.runs]
    return final.replace(runs=runs).model_dump() | {"model": str(directory.absolute())}
