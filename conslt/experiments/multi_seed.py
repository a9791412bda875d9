"""Training one config: on one seed, or on several with a summary in final.json."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from conslt.data.corpus import compute_digest
from conslt.errors import InputError, RunError
from conslt.execution.resources import ResourceRequest
from conslt.experiments.manifest import STUDY_FILE, Manifest
from conslt.experiments.session import Session, open_run_session, open_session
from conslt.experiments.spec import ExperimentSpec
from conslt.jobs.job import Job, Progress
from conslt.jobs.records import METRICS_FILE, JobMetrics, SplitScores, aggregate_scores
from conslt.jobs.results import BEST_FILE, FINAL_FILE, BestResult, FinalResult, SeedFailure, SeedRun
from conslt.jobs.seeds import (
    MAX_SEED_COUNT,
    build_seed_jobs,
    check_seed_count,
    get_first_final_seed,
    get_seed_directory,
)
from conslt.storage.paths import format_relative_path

DEFAULT_SEED_COUNT = 10


def train_single_model(spec: ExperimentSpec, directory: Path, request: ResourceRequest) -> JobMetrics:
    with open_run_session(spec, directory, "one model", request, parent_name=None) as session:
        job = Job(
            directory.resolve().name, session.spec.config, directory.absolute(), spec.test_fingerprint, is_final=True
        )
        progress = session.run_jobs("Training", [job], locally=True)[job.name]
    if progress.metrics is None:
        raise RunError(progress.error)
    return progress.metrics


def train_seeds(
    spec: ExperimentSpec, seed_count: int, directory: Path, request: ResourceRequest, first_seed: int | None = None
) -> FinalResult:
    """Train a model for each seed in `directory`. The default `first_seed` is `train.seed`."""
    check_seed_count(seed_count, "--seeds")
    first_seed = spec.config.train.seed if first_seed is None else first_seed
    with open_run_session(spec, directory, f"seeds from {first_seed}", request, directory.resolve().name) as session:
        return _run_seeds(session, first_seed, seed_count, directory)


def train_from_best(
    spec: ExperimentSpec, directory: Path, seed_count: int, output_directory: Path | None, request: ResourceRequest
) -> tuple[FinalResult, Path]:
    """Train the winner of the study in `directory` on new seeds. Return the result and the directory that holds it."""
    check_seed_count(seed_count, "--seeds")
    first_seed = get_first_final_seed(spec.config)
    if output_directory:
        return train_seeds(spec, seed_count, output_directory, request, first_seed), output_directory
    best = BestResult.load(directory / BEST_FILE)
    if differences := best.describe_differences(spec.identity):
        raise InputError(
            f"this is not the study's winner: {differences}. Give --out, so that the study's result is kept."
        )
    # Named by the params, so that an earlier winner's models remain if an extended search finds another.
    model_directory = directory / "final" / compute_digest(best.params)[:8]
    with open_session(
        spec, directory / STUDY_FILE, Manifest.load(directory / STUDY_FILE), request, directory.name
    ) as session:
        return _run_seeds(session, first_seed, seed_count, model_directory), directory


def list_reported_seeds(directory: Path, first_seed: int, seed_count: int) -> range:
    """The requested seeds, extended to every one that was trained in `directory`, so that none goes unreported."""
    trained_seeds = [
        seed
        for seed in range(first_seed, first_seed + MAX_SEED_COUNT)
        if (get_seed_directory(directory, seed) / METRICS_FILE).exists()
    ]
    return range(first_seed, max([first_seed + seed_count - 1, *trained_seeds]) + 1)


def _run_seeds(session: Session, first_seed: int, seed_count: int, model_directory: Path) -> FinalResult:
    seeds = list_reported_seeds(model_directory, first_seed, seed_count)
    template = Job("", session.spec.config, model_directory, session.spec.test_fingerprint, is_final=True)
    jobs = build_seed_jobs(template, seeds)
    progress = session.run_jobs("Final seeds", jobs, locally=len(jobs) == 1)
    for directory in dict.fromkeys([model_directory, session.directory]):
        final = summarize_seeds(session.spec, jobs, progress, directory)
        final.save(directory / FINAL_FILE)
    log_parent_results(session, final)
    return final


def log_parent_results(session: Session, final: FinalResult) -> None:
    parent_metrics = {
        f"{statistic}_{split}_bleu": scores.bleu
        for statistic, summary in (("mean", final.mean), ("std", final.std))
        for split, scores in summary.by_split.items()
    }
    session.monitor.set_parent_results(parent_metrics, [session.directory / FINAL_FILE])


def summarize_seeds(
    spec: ExperimentSpec, jobs: Sequence[Job], progress: Mapping[str, Progress], directory: Path
) -> FinalResult:
    """Model paths in the result are relative to `directory`."""
    runs, failures, versions = [], [], set()
    for job in jobs:
        result, seed = progress[job.name], job.config.train.seed
        fold = job.fold.number if job.fold else None
        if metrics := result.metrics:
            model = format_relative_path(job.directory, directory)
            test = metrics.test if job.test_fingerprint else None
            runs.append(
                SeedRun(seed=seed, fold=fold, model=model, dev=metrics.dev, test=test, seconds=result.elapsed_seconds)
            )
            versions.update(metrics.versions)
        else:
            failures.append(SeedFailure(seed=seed, fold=fold, error=str(result.error)))
    if not runs:
        raise RunError(f"{jobs[0].name} and every other seed failed: {failures[0].error}")
    statistics = {split: aggregate_scores([run.by_split[split] for run in runs]) for split in runs[0].by_split}
    return FinalResult(
        runs=runs,
        mean=SplitScores(**{split: mean for split, (mean, _) in statistics.items()}),
        std=SplitScores(**{split: std for split, (_, std) in statistics.items()}),
        failed=failures,
        versions=sorted(versions),
        data=spec.identity.data,
        config=spec.config,
        test_fingerprint=spec.test_fingerprint,
        train_overlap_percent=spec.train_overlap_percent,
    )
