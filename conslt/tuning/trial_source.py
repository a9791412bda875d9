"""A study's new and resumed trials as a source of jobs."""

import math
from collections import deque
from dataclasses import dataclass, replace

import optuna
from optuna.trial import FrozenTrial, TrialState

from conslt.config.schema import Config, Settings
from conslt.data.corpus import Corpus
from conslt.errors import InputError
from conslt.execution.job_source import JobSource
from conslt.jobs.job import Job, JobState, JobStatus, Progress, load_progress
from conslt.jobs.records import delete_weights
from conslt.runtime.deadline import Deadline
from conslt.storage.json_records import RESTORE_HINT
from conslt.tracking.monitor import Monitor
from conslt.tuning.finalists import FinalistConfig, rank_trials
from conslt.tuning.sampler import GaussianProcessSampler, suggest_params
from conslt.tuning.scheduler import MIN_WORK_FOR_NEW_TRIAL, RUNGS, Scheduler, is_at_rung
from conslt.tuning.search_space import Space
from conslt.tuning.study_storage import (
    DATABASE_FILE,
    PAUSED_ATTRIBUTE,
    WARM_START_ATTRIBUTE,
    StudyStorage,
    get_trial_directory,
)

_MIN_DEFAULT_TRIAL_COUNT, _MAX_DEFAULT_TRIAL_COUNT, _DEFAULT_TRIALS_PER_SLOT = 20, 200, 2.5
# Consecutive failures after which no trial starts, before and after the first completed trial.
_MAX_INITIAL_FAILURES, _MAX_LATER_FAILURES = 5, 15
_DURATION_MARGIN = 1.15


@dataclass(frozen=True)
class SearchBudget:
    trial_count: int | None  # None is the default
    finalists: FinalistConfig
    deadline: Deadline

    def resolve_trial_count(self, slot_count: int) -> int | None:
        """None if only the deadline limits it."""
        if self.trial_count or self.deadline.remaining_seconds < math.inf:
            return self.trial_count
        return min(
            max(_MIN_DEFAULT_TRIAL_COUNT, round(_DEFAULT_TRIALS_PER_SLOT * slot_count)), _MAX_DEFAULT_TRIAL_COUNT
        )


class TrialSource(JobSource):
    def __init__(
        self,
        storage: StudyStorage,
        config: Config,
        corpus: Corpus,
        space: Space,
        budget: SearchBudget,
        monitor: Monitor,
    ) -> None:
        super().__init__(monitor, budget.deadline)
        self.study, self.directory = storage.study, storage.directory
        self.config, self.corpus, self.space, self.budget = config, corpus, space, budget
        self.scheduler = Scheduler(space)
        self.study.sampler = GaussianProcessSampler(self.scheduler, config.train.seed)
        self.statuses: dict[int, JobStatus] = {}  # by trial number
        self.consecutive_failure_count = 0
        self.best_trial: JobStatus | None = None

        self.open_trials = storage.reopen_trials()  # by number: those that have not ended
        self.interrupted: deque[int] = deque()
        trials = storage.trials
        self.trial_count = len(trials)
        self.imported_count = sum(WARM_START_ATTRIBUTE in trial.user_attrs for trial in trials)
        monitor.start_phase(self, f"Search {self.directory.name}")
        for trial in trials:
            if trial.params.keys() == space.keys():
                self._restore_trial(trial)
            if trial.number in self.open_trials and trial.number not in self.scheduler.list_paused():
                self.interrupted.append(trial.number)

    @property
    def job_count(self) -> int | None:
        new_count = self.budget.resolve_trial_count(self.slot_count)
        limit = min(self.imported_count + new_count if new_count else math.inf, self.scheduler.encoding.size)
        return None if limit == math.inf else max(int(limit), self.trial_count)

    @property
    def max_concurrency(self) -> float:
        new_count = self.budget.trial_count or math.inf
        return len(self.open_trials) + max(self.imported_count + new_count - self.trial_count, 0)

    @property
    def has_pending_jobs(self) -> bool:
        return not self.has_too_many_failures and (bool(self.open_trials) or self._can_add_trial())

    @property
    def has_too_many_failures(self) -> bool:
        return self.consecutive_failure_count >= (_MAX_LATER_FAILURES if self.best_trial else _MAX_INITIAL_FAILURES)

    def start_next_job(self) -> Job | None:
        while not self.has_too_many_failures:
            number = self.interrupted.popleft() if self.interrupted else self._choose_trial_to_resume()
            if number is None and not self._can_add_trial():
                break
            if number is None:
                trial = self.study.ask()
                number, self.trial_count = trial.number, trial.number + 1
                self.open_trials[number] = trial
            job, error = self._build_job(number, suggest_params(self.open_trials[number], self.space))
            progress = Progress([], error=error) if error else load_progress(job, self.corpus)
            self._update_status(number, JobStatus(job, progress.state, progress))
            if not progress.state.is_terminal:
                return job
        return None

    def report_progress(self, job: Job, progress: Progress, worker: str = "") -> bool:
        number, status = int(job.tags["conslt.trial"]), JobStatus(job, progress.state, progress, worker)
        # Trial 0 has the paper's hyperparameters, whose final score is always reported.
        if status.state == JobState.RUNNING and number > 0 and is_at_rung(progress.curve):
            self.scheduler.record_trial(number, job.params, progress.curve, JobState.PAUSED)
            if self.interrupted or self._choose_trial_to_resume() != number:
                status = replace(status, state=JobState.PAUSED)
        self._update_status(number, status)
        self._prune_trials(self.scheduler.list_trials_to_prune(self.slot_count))
        return status.state == JobState.RUNNING

    def prune_eliminated_trials(self) -> None:
        """Call when the search ends. A paused trial that only the deadline kept from resuming stays resumable."""
        if self.best_trial:
            self._prune_trials(self.scheduler.list_eliminated_trials(self._count_leaders()))

    def _prune_trials(self, numbers: list[int]) -> None:
        for number in numbers:
            self._update_status(number, replace(self.statuses[number], state=JobState.PRUNED))

    def _choose_trial_to_resume(self) -> int | None:
        # Until a trial is complete, the leader trains up to the deadline.
        available_work = self._estimate_available_work(self.trial_count) if self.best_trial else math.inf
        return self.scheduler.choose_trial_to_resume(self._can_add_trial(), self._count_leaders(), available_work)

    def _count_leaders(self) -> int:
        return self.budget.finalists.resolve_counts(self.trial_count)[0] or 1

    def _can_add_trial(self) -> bool:
        new_count = self.budget.resolve_trial_count(self.slot_count) or math.inf
        if self.trial_count - self.imported_count >= new_count or self.scheduler.is_space_exhausted:
            return False
        return self._estimate_available_work(self.trial_count + 1) >= MIN_WORK_FOR_NEW_TRIAL

    def _estimate_available_work(self, trial_count: int) -> float:
        """The time until the finalists of `trial_count` trials must start, in trainings."""
        if self.deadline.remaining_seconds == math.inf:
            return math.inf
        progresses = [status.progress for status in self.statuses.values()]
        if not (seconds := _DURATION_MARGIN * sum(progress.elapsed_seconds for progress in progresses)):
            return 0 if self.deadline.has_passed else math.inf
        work = sum(progress.fraction for progress in progresses)
        # Early stopping makes a finalist shorter than its planned steps.
        length = self.best_trial.progress.fraction if self.best_trial else 1
        round_count = math.ceil(self.budget.finalists.count_jobs(trial_count) / self.slot_count)
        return self.deadline.remaining_seconds * work / seconds - round_count * length

    def _update_status(self, number: int, status: JobStatus) -> None:
        trial, previous = self.open_trials[number], self.statuses.get(number)
        if status.state != JobState.RUNNING:
            _report_curve(trial, status.progress)
        if status.state.is_terminal:
            self._finish_trial(self.open_trials.pop(number), status.state, status.progress)
        elif (status.state == JobState.PAUSED) != (previous is not None and previous.state == JobState.PAUSED):
            trial.set_user_attr(PAUSED_ATTRIBUTE, status.state == JobState.PAUSED)
        self._record_status(number, status)
        self.monitor.update_status(status)

    def _restore_trial(self, trial: FrozenTrial) -> None:
        job, state = self._build_job(trial.number, trial.params)[0], JobState(trial.state.name)
        progress = replace(load_progress(job, self.corpus), error=trial.user_attrs.get("error"))
        if (state == JobState.COMPLETE and not progress.metrics) or (state == JobState.PRUNED and not progress.history):
            raise InputError(
                f"{DATABASE_FILE} lists trial {trial.number} as {state.lower()}, but its results are missing from "
                f"{get_trial_directory(self.directory, trial.number)}. {RESTORE_HINT}"
            )
        if not state.is_terminal:
            is_paused = trial.user_attrs.get(PAUSED_ATTRIBUTE) and progress.history
            state = JobState.PAUSED if is_paused else JobState.WAITING
        status = JobStatus(job, state, progress)
        self._record_status(trial.number, status)
        self.monitor.restore_status(status)

    def _finish_trial(self, trial: optuna.Trial, state: JobState, progress: Progress) -> None:
        if progress.error:
            trial.set_user_attr("error", progress.error)
        trial.set_user_attr("dev_bleu", progress.dev_bleu)
        self.study.tell(trial, progress.metrics.score if progress.metrics else None, TrialState[state])
        self.consecutive_failure_count = self.consecutive_failure_count + 1 if progress.error else 0

    def _record_status(self, number: int, status: JobStatus) -> None:
        """Of the trials that have ended, only the best keeps its weights."""
        self.statuses[number] = status
        self.scheduler.record_trial(number, status.job.params, status.progress.curve, status.state)
        discarded = [status] if status.state.is_terminal else []
        if status.state == JobState.COMPLETE:
            self.best_trial, *discarded = rank_trials([self.best_trial, status] if self.best_trial else [status])
        for trial in discarded:
            delete_weights(trial.job.directory)

    def _build_job(self, number: int, params: Settings) -> tuple[Job, str | None]:
        """The job, and an error message if `params` are an invalid combination."""
        config, message = self.config, None
        try:
            config = config.apply_overrides(params)
        except InputError as error:
            message = str(error)
        directory = get_trial_directory(self.directory.absolute(), number)
        tags = {"conslt.trial": str(number)}
        return Job(f"trial {number}", config, directory, None, tags, params, pause_fractions=RUNGS[:-1]), message


def _report_curve(trial: optuna.Trial, progress: Progress) -> None:
    """Store the running maximum as the trial's intermediate values, by percent of its planned steps."""
    best_score, score_by_step = -math.inf, {}
    for fraction, score in progress.curve:
        best_score = score_by_step[int(100 * fraction)] = max(best_score, score)
    for step in sorted(score_by_step.keys() - trial.storage.get_trial(trial._trial_id).intermediate_values.keys()):
        trial.report(score_by_step[step], step)
