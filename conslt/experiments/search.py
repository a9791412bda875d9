"""A whole search: trials, then finalists, then best.json. The same call starts, resumes and extends it."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from conslt.config.setting_names import flatten_settings, split_plugin_setting
from conslt.data.corpus import compute_digest
from conslt.data.validation import check_recognizable
from conslt.data.writing import DataArgument, format_json, store_data
from conslt.errors import InputError
from conslt.execution.resources import ResourceRequest
from conslt.experiments.manifest import STUDY_FILE, Manifest
from conslt.experiments.output_directory import (
    INPUTS_DIRECTORY,
    build_directory_name,
    find_study_directory,
    get_study_directory,
)
from conslt.experiments.session import open_session
from conslt.experiments.spec import (
    ExperimentSpec,
    build_spec,
    check_effective_settings,
    check_external_code,
    restore_config,
)
from conslt.jobs.results import BEST_FILE, BestResult
from conslt.runtime.deadline import NO_DEADLINE, Deadline
from conslt.storage.atomic_writes import write_text
from conslt.tuning.finalists import FinalistConfig
from conslt.tuning.search_space import (
    Space,
    cap_negatives,
    get_initial_params,
    list_extreme_values,
    load_space,
    parse_space,
    resolve_argument_ranges,
)
from conslt.tuning.selection import select_winner
from conslt.tuning.study_storage import DATABASE_FILE, InitialTrials, build_waiting_trial, open_study
from conslt.tuning.trial_source import SearchBudget, TrialSource
from conslt.tuning.warm_start import copy_imported_trials, select_imported_trials

_MAX_TRIAL_COUNT = 100_000
_SHUTDOWN_SECONDS = 6


def search(
    space: str | Path | Mapping[str, Any] = "contrastive",
    data: DataArgument = "demo",
    *,
    preset: str | Path | None = None,
    trials: int | None = None,
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    time_budget: float | None = None,
    finalists: int | None = None,
    finalist_seeds: int | None = None,
    warm_start: str | None = None,
    gpus_per_trial: float | None = None,
    cpus_per_trial: float | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Run or resume a study under the working directory. The arguments are the flags of `conslt search`.

    Args:
        space: A built-in search space, a YAML file, or a dict with such a file's content.
        data: A built-in corpus, a directory, a corpus's YAML file, or rows by split.
        preset: A built-in preset, or a YAML file. The default depends on `data`.
        trials: The total number of trials, besides those of `warm_start`. The default is 20, more with over eight
            workers, and unlimited with `time_budget`.
        name: The study's name. The default is SPACE-DATA.
        settings: Fixed values, by dotted name.
        time_budget: The limit on this call's duration, in seconds.
        finalists: The number of top trials to train again on new seeds.
        finalist_seeds: The number of seeds for each finalist.
        warm_start: The name of a study on the same data and base config, whose trials this one starts from.
        gpus_per_trial: The fraction of a GPU for each trial. None is automatic.
        cpus_per_trial: The CPUs for each trial.
        address: HOST:PORT of a Ray cluster to join, instead of starting one.

    Returns:
        The content of best.json, with `model` as an absolute path for `conslt.load`.

    Example:
        >>> best = conslt.search("contrastive", "demo", trials=4)
        >>> conslt.load(best["model"]).translate(["TOMORROW NORTH RAIN"])
    """
    budget = build_budget(trials, FinalistConfig(finalists, finalist_seeds), time_budget)
    request = ResourceRequest(gpus_per_trial, cpus_per_trial, address)
    space_name = _store_space(space) if isinstance(space, Mapping) else space
    plan = plan_search(space_name, store_data(data, INPUTS_DIRECTORY), preset, settings or {}, name, warm_start)
    best = run_search(plan, budget, request)
    return best.replace(model=best.model and str((plan.directory / best.model).absolute())).model_dump()


def _store_space(content: Mapping[str, Any]) -> Path:
    """Write `content` to a file named by its digest, so that a command can resume or reproduce the study."""
    content = json.loads(format_json(content))
    parse_space(content, "space")
    path = INPUTS_DIRECTORY / f"space-{compute_digest(content)[:8]}.yaml"
    write_text(path, yaml.safe_dump(content, allow_unicode=True, sort_keys=False))
    return path


def build_budget(trial_count: int | None, finalists: FinalistConfig, seconds: float | None) -> SearchBudget:
    if trial_count is not None and not 1 <= trial_count <= _MAX_TRIAL_COUNT:
        raise InputError(f"--trials must be from 1 to {_MAX_TRIAL_COUNT:,}, not {trial_count}.")
    if seconds is None:
        return SearchBudget(trial_count, finalists, NO_DEADLINE)
    return SearchBudget(trial_count, finalists, Deadline(time.monotonic() + seconds - _SHUTDOWN_SECONDS))


@dataclass(frozen=True)
class SearchPlan:
    """A search's checked arguments. Nothing has been written yet."""

    spec: ExperimentSpec
    space: Space
    directory: Path
    manifest: Manifest
    initial_trials: InitialTrials  # empty if the study exists


def plan_search(
    space_name: str | Path,
    data: str | Path,
    preset: str | Path | None,
    settings: Mapping[str, object],
    name: str | None,
    warm_start: str | None = None,
) -> SearchPlan:
    space = load_space(space_name, fixed=flatten_settings(settings, "settings"))
    spec = build_spec(data, preset, settings, test=False)
    directory = get_study_directory(name or build_directory_name(Path(space_name).stem, spec.corpus.name))
    spec = restore_config(spec, directory / STUDY_FILE)
    _check_space(space, spec)
    space = resolve_argument_ranges(space, spec.config)
    if not (spec.config.model.pretrained or spec.config.train.init_from):  # which bring their own vocabulary
        space = cap_negatives(space, spec.corpus.build_vocabulary(spec.config.data.tokenizer).word_count)
    arguments = spec.arguments.replace(space=str(space_name), data=str(data), warm_start=warm_start)
    manifest = spec.build_manifest("search", directory)
    manifest = manifest.replace(space=space, arguments=arguments, adaptive_finalists=True)
    return SearchPlan(spec, space, directory, manifest, _build_initial_trials(spec, space, directory, warm_start))


def _build_initial_trials(spec: ExperimentSpec, space: Space, directory: Path, warm_start: str | None) -> InitialTrials:
    stored = Manifest.load_if_exists(directory / STUDY_FILE)
    if stored and stored.arguments:
        if warm_start not in (None, stored.arguments.warm_start):
            raise InputError(f"study {directory.name} exists, and --warm-start begins a new one. Give another --name.")
        warm_start = stored.arguments.warm_start
    if (directory / DATABASE_FILE).exists():
        return []
    if not warm_start:
        return [build_waiting_trial(get_initial_params(space, spec.config))]
    source_directory = find_study_directory(warm_start)
    source = Manifest.load(source_directory / STUDY_FILE)
    if (source.bleu_tokenizer == "char") != (spec.corpus.bleu_tokenizer == "char"):
        raise InputError(f"--warm-start {warm_start} was scored with another BLEU tokenizer.")
    return select_imported_trials(source_directory, source, directory, spec.identity, space)


def run_search(plan: SearchPlan, budget: SearchBudget, request: ResourceRequest) -> BestResult:
    spec, space, directory = plan.spec, plan.space, plan.directory
    with (
        open_session(
            spec, directory / STUDY_FILE, plan.manifest, request, directory.name, space, writes_final=False
        ) as session,
        open_study(directory, plan.initial_trials) as storage,
    ):
        copy_imported_trials(storage)
        budget = replace(budget, finalists=_update_finalist_config(budget.finalists, session.manifest, directory))
        try:
            source = TrialSource(storage, spec.config, spec.corpus, space, budget, session.monitor)
            session.runner.run_on_ray(source)
            source.prune_eliminated_trials()
        finally:
            storage.requeue_running_trials()
        best = select_winner(source, session.run_jobs)
        best.save(directory / BEST_FILE)
        session.monitor.set_parent_results(
            {"best_dev_bleu": best.dev_bleu, "best_trial": best.trial}, [directory / BEST_FILE]
        )
    return best


def _check_space(space: Space, spec: ExperimentSpec) -> None:
    """Apply the checks of fixed settings to searched ones. A single invalid combination fails in its own trial."""
    values = {name: list_extreme_values(dimension) for name, dimension in space.items()}
    if not any(values.get("contrastive.weight", [1])):
        raise InputError("contrastive.weight is 0 throughout the space. Add a weight above 0, or use --set.")
    check_effective_settings(spec, space)
    plugin_params = {name: choices[-1] for name, choices in values.items() if split_plugin_setting(name)}
    check_external_code(spec.config.apply_overrides(plugin_params, "--space"), spec.corpus)
    if ctc_weight := max(values.get("train.ctc_weight", [0])):
        frame_stride = min(values.get("data.frame_stride", [spec.config.data.frame_stride]))
        config = spec.config.apply_overrides(
            {"train.ctc_weight": ctc_weight, "data.frame_stride": frame_stride}, "--space"
        )
        check_recognizable(spec.corpus.splits["train"], config.data)


def _update_finalist_config(requested: FinalistConfig, manifest: Manifest, directory: Path) -> FinalistConfig:
    """Store --finalists and --finalist-seeds in the manifest, which supplies them when a rerun omits them."""
    assert manifest.arguments
    recorded = FinalistConfig(manifest.arguments.finalists, manifest.arguments.finalist_seeds)
    previous = recorded if "finalists" in manifest.arguments.model_fields_set else _infer_finalist_config(directory)
    top_k = previous.top_k if requested.top_k is None else requested.top_k
    config = FinalistConfig(top_k, requested.seed_count or previous.seed_count)
    if config != recorded:
        arguments = manifest.arguments.replace(finalists=config.top_k, finalist_seeds=config.seed_count)
        manifest.replace(arguments=arguments).save(directory / STUDY_FILE)
    return replace(config, is_adaptive=bool(manifest.adaptive_finalists))


def _infer_finalist_config(directory: Path) -> FinalistConfig:
    """Format 1 did not store the flags, but best.json shows where they differed from the defaults."""
    best = BestResult.load_if_exists(directory / BEST_FILE)
    if best is None or (not best.finalists and any("time budget" in note for note in best.notes)):
        return FinalistConfig()
    trial_count = len(list(directory.glob("trials/*")))
    used_top_k = len({finalist.trial for finalist in best.finalists})
    top_k = None if used_top_k == FinalistConfig().resolve_counts(trial_count)[0] else used_top_k
    seed_count = len(best.finalists[0].runs) if best.finalists else None
    return FinalistConfig(
        top_k, None if seed_count == FinalistConfig(top_k).resolve_counts(trial_count)[1] else seed_count
    )
