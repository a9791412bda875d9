"""The end of a search: trains its finalists, and selects the winner."""

from collections.abc import Callable, Sequence

from conslt.errors import RunError
from conslt.jobs.job import Job, JobState, JobStatus, Progress
from conslt.jobs.records import delete_weights, list_versions
from conslt.jobs.results import BestResult
from conslt.runtime.deadline import Deadline
from conslt.tuning.best_result import select_best_result
from conslt.tuning.finalists import Finalist, add_contender_seeds, choose_finalists, rank_trials
from conslt.tuning.trial_source import TrialSource

type RunJobs = Callable[[str, Sequence[Job], Deadline], dict[str, Progress]]


def select_winner(source: TrialSource, run_jobs: RunJobs) -> BestResult:
    trials = list(source.statuses.values())
    errors = [trial.progress.error for trial in trials if trial.progress.error]
    if source.has_too_many_failures:
        raise RunError(
            f"the search stopped after {source.consecutive_failure_count} failures in a row. The last: {errors[-1]}"
        )
    if trials and len(errors) == len(trials):
        raise RunError(f"every trial failed. The last: {errors[-1]}")

    notes, finalists, results = [], list[Finalist](), dict[str, Progress]()
    top_k, seed_count = source.budget.finalists.resolve_counts(source.trial_count)
    if not (ranked := _rank_candidates(source, uses_model=source.budget.finalists.is_adaptive and top_k > 0)):
        raise RunError("the time budget ended before any trial's first validation. Give a longer one.")
    if not source.best_trial:
        notes.append("No trial finished within the time budget: the winner has the best score so far. Rerun to resume.")
    elif ranked[0].state != JobState.COMPLETE:
        notes.append("The time budget ended before the winner's trial did. Rerun to resume.")
    elif top_k:
        complete = [trial for trial in ranked if trial.state == JobState.COMPLETE]
        finalists, results = _run_finalists(
            choose_finalists(complete, top_k, seed_count, source.directory), source, run_jobs
        )
        if not finalists:
            notes.append("The time budget ended before the finalists did: the winner is the top trial, on one seed.")
    best = select_best_result(ranked, finalists, results, source.space, source.corpus, source.directory)
    for finalist in finalists:  # every first seed keeps its weights, since an earlier best.json may have named it
        for job in finalist.jobs[1:]:
            delete_weights(job.directory)
    if source.scheduler.is_space_exhausted:
        notes.append(f"All {source.scheduler.encoding.size:,} combinations of the space were tried.")
    versions = list_versions(*(trial.progress.history for trial in trials), *(run.history for run in results.values()))
    version_notes = [f"This study mixes versions of the code: {', '.join(versions)}."] if len(versions) > 1 else []
    return best.replace(notes=notes + version_notes + best.notes, versions=versions)


def _rank_candidates(source: TrialSource, uses_model: bool) -> list[JobStatus]:
    """Best first: in the scheduler's order, or else by the trials' own scores."""
    if not source.best_trial:  # some may not have reached a rung
        return rank_trials(source.statuses.values())
    candidates = [source.statuses[number] for number in source.scheduler.rank_trials()]
    return candidates if uses_model else rank_trials(candidates)


def _run_finalists(
    finalists: list[Finalist], source: TrialSource, run_jobs: RunJobs
) -> tuple[list[Finalist], dict[str, Progress]]:
    """The finalists and their jobs' results, as of the last round of seeds that ended before the deadline."""
    confirmed, results, title = list[Finalist](), dict[str, Progress](), "Finalists on new seeds"
    max_job_count = sum(finalist.seed_count for finalist in finalists)
    max_job_count += source.budget.finalists.count_extra_seeds(source.trial_count)
    while jobs := [job for finalist in finalists for job in finalist.jobs if job.name not in results]:
        round_results = run_jobs(title, jobs, source.deadline)
        if not all(progress.state.is_terminal for progress in round_results.values()):
            break
        confirmed, results, title = finalists, results | round_results, "Finalists within seed noise, on another seed"
        finalists = add_contender_seeds(finalists, results, max_job_count - len(results))
    return confirmed, results
