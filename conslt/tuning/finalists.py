"""Finalists: the top trials' configs, trained again on new seeds, since a top score is biased by seed variance."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, pvariance

from conslt.config.loss_terms import list_loss_terms
from conslt.config.schema import Settings
from conslt.errors import InputError
from conslt.jobs.job import Job, JobStatus, Progress
from conslt.jobs.seeds import build_seed_jobs, check_seed_count, get_selection_seeds

_MAX_FINALIST_COUNT = 20
_MAX_DEFAULT_COUNT = 5
_TRIALS_PER_EXTRA_SEED = 5
_CONTENDER_MARGIN = 1.5  # standard errors behind the leader


@dataclass(frozen=True)
class FinalistConfig:
    """The number of top trials to train again, and of seeds for each. None is derived from the trial count."""

    top_k: int | None = None
    seed_count: int | None = None
    is_adaptive: bool = False  # false in a study of format 1, whose finalists must stay the same

    def __post_init__(self) -> None:
        if self.top_k is not None and not 0 <= self.top_k <= _MAX_FINALIST_COUNT:
            raise InputError(f"--finalists must be from 0 to {_MAX_FINALIST_COUNT}, not {self.top_k}.")
        if self.top_k != 0 and self.seed_count is not None:
            check_seed_count(self.seed_count, "--finalist-seeds")

    def resolve_counts(self, trial_count: int) -> tuple[int, int]:
        """`top_k`, and the seeds that every finalist gets."""
        budget = 0.15 * trial_count - 0.5  # in trainings; the control has one pass, which costs half of one
        default_top_k = min(_MAX_DEFAULT_COUNT, max(1, math.ceil(math.sqrt(max(budget, 0)))))
        top_k = default_top_k if self.top_k is None else self.top_k
        default_seed_count = 1 if self.is_adaptive else min(_MAX_DEFAULT_COUNT, max(1, round(budget / max(top_k, 1))))
        return top_k, self.seed_count or default_seed_count

    def count_jobs(self, trial_count: int) -> int:
        """Including one control, but no extra seeds."""
        top_k, seed_count = self.resolve_counts(trial_count)
        return (top_k + 1) * seed_count if top_k else 0

    def count_extra_seeds(self, trial_count: int) -> int:
        """The trainings that `add_contender_seeds` may add in all."""
        return trial_count // _TRIALS_PER_EXTRA_SEED if self.is_adaptive and not self.seed_count else 0


@dataclass(frozen=True)
class Finalist:
    name: str
    trial: JobStatus  # from which it takes its params
    params: Settings
    template: Job
    seed_count: int

    @property
    def jobs(self) -> list[Job]:
        return build_seed_jobs(self.template, get_selection_seeds(self.template.config, self.seed_count), False)

    def list_trial_scores(self) -> list[float]:
        """The trial's score, as one more seed of this config. A control has none."""
        metrics = self.trial.progress.metrics
        return [metrics.score] if metrics and self.params == self.trial.job.params else []


def get_trial_number(trial: JobStatus) -> int:
    return int(trial.job.tags["conslt.trial"])


def rank_trials(trials: Iterable[JobStatus]) -> list[JobStatus]:
    """Best first, by the finished model's score or else the best validation. Ties go to the earlier trial."""
    scored = [(entry.score, trial) for trial in trials if (entry := trial.progress.best_entry)]
    return [trial for _, trial in sorted(scored, key=lambda pair: (-pair[0], get_trial_number(pair[1])))]


def choose_finalists(
    ranked_trials: Sequence[JobStatus], top_k: int, seed_count: int, directory: Path
) -> list[Finalist]:
    """The `top_k` distinct configs and, for each loss term that all of them use, the first one without that term."""
    top_trials: list[JobStatus] = []
    for trial in ranked_trials:
        if len(top_trials) < top_k and all(trial.job.params != other.job.params for other in top_trials):
            top_trials.append(trial)
    candidates = [(trial.job.name, trial, trial.job.params) for trial in top_trials]
    best = ranked_trials[0]
    for term in list_loss_terms(best.job.config) if top_trials else ():
        is_controlled = term.is_always_controlled or term.weight_setting in best.job.params
        if is_controlled and all(term.is_enabled(trial.job.config) for trial in top_trials):
            candidates.append(
                (f"{best.job.name} without {term.label}", best, best.job.params | {term.weight_setting: 0.0})
            )
    finalists = []
    for name, trial, params in candidates:
        config = trial.job.config.apply_overrides(params)
        template = Job(
            name, config, directory / "finalists" / name.replace(" ", "-"), None, {"conslt.finalist": name}, params
        )
        finalists.append(Finalist(name, trial, params, template, seed_count))
    return finalists


def collect_scores(finalists: Sequence[Finalist], results: Mapping[str, Progress]) -> dict[int, list[float]]:
    """Each finalist's scores, by its index. One that failed on any seed is left out. `results` is by job name."""
    metrics = [[results[job.name].metrics for job in finalist.jobs] for finalist in finalists]
    return {index: [run.score for run in runs if run] for index, runs in enumerate(metrics) if all(runs)}


def add_contender_seeds(
    finalists: Sequence[Finalist], results: Mapping[str, Progress], max_count: int
) -> list[Finalist]:
    """`finalists`, with one more seed for the leader and for those that seed variance could put ahead of it."""
    scores = collect_scores(finalists, results)
    samples = [runs + finalists[index].list_trial_scores() for index, runs in scores.items()]
    ranked = rank_by_mean_score(scores)
    degrees_of_freedom = sum(len(runs) - 1 for runs in samples)
    variance = sum(len(runs) * pvariance(runs) for runs in samples) / max(degrees_of_freedom, 1)
    contenders = [
        index
        for index in ranked
        if fmean(scores[ranked[0]]) - fmean(scores[index])
        < _CONTENDER_MARGIN * math.sqrt(variance * (1 / len(scores[ranked[0]]) + 1 / len(scores[index])))
        and len(scores[index]) < _MAX_DEFAULT_COUNT
    ][:max_count]
    return [
        replace(finalist, seed_count=finalist.seed_count + (len(contenders) > 1 and index in contenders))
        for index, finalist in enumerate(finalists)
    ]


def rank_by_mean_score[Key](scores: Mapping[Key, Sequence[float]]) -> list[Key]:
    """Best first. A finalist's score as a trial is not included, since selection biased it upward."""
    return sorted(scores, key=lambda key: -fmean(scores[key]))
