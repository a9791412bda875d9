"""Decides whether a free worker starts a new trial or resumes a paused one. docs/search.md describes the policy."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController

from conslt.config.schema import Settings
from conslt.jobs.job import JobState
from conslt.tuning.encoding import SpaceEncoding
from conslt.tuning.gaussian_process import Kernel
from conslt.tuning.search_space import Space
from conslt.tuning.surrogate import Surrogate, TrialRecord, compute_expected_improvement, select_fitted_numbers

RUNGS = (0.1, 0.5, 1.0)  # fractions of a training. A trial may be paused at each but the last.
STARTUP_TRIAL_COUNT = 3
MIN_WORK_FOR_NEW_TRIAL = 0.6  # in trainings, before a deadline
_MAX_PAUSE_PROGRESS = 0.75  # a later pause saves little
_INITIAL_AUDIT_COUNT = 5  # trials that reach the second rung before the first rung is trusted at all
_TRIALS_PER_INITIAL_AUDIT = 2
_RESUMED_FRACTIONS = (0.5, 0.8)  # of all work, if the first rung is reliable and if it is not
# The following are in units of `Forecast.spread`.
_AUDIT_DEPTH = 1.0  # how far below the best forecast an audited trial may be, at first
_MIN_GAIN = 0.03  # over the leader, for which a trial is worth finishing
_MIN_DEVIATIONS = (0.5, 0.1)  # of the forecast of a trial that is paused at each rung
_REFIT_GROWTH = 1.2  # of the trial count, after which the kernel is fitted again
_MAX_FAILED_COUNT = 40  # in the model
_MAX_PAUSED_COUNT = 30


class Scheduler:
    def __init__(self, space: Space) -> None:
        self.encoding = SpaceEncoding(space)
        self.trials: dict[int, TrialRecord] = {}
        self._numbers: list[int] = []  # of the trials in `_surrogate`
        self._surrogate: Surrogate | None = None
        self._kernel: Kernel | None = None
        self._kernel_trial_count = 0
        # On matrices this small, BLAS threads only wait for the cores that the trials occupy.
        self.limit_threads = partial(ThreadpoolController().limit, limits=1, user_api="blas")

    def record_trial(
        self, number: int, params: Settings, curve: Sequence[tuple[float, float]], state: JobState
    ) -> None:
        """`curve` holds pairs of progress and score. A complete trial's last pair is the finished model's."""
        previous = self.trials.get(number)
        trial = self.trials[number] = TrialRecord(self.encoding.encode_params(params), state)
        for trial.progress, score in curve:
            trial.best_score = max(trial.best_score, score)
            trial.rung_scores += [trial.best_score] * (count_rungs(trial.progress) - len(trial.rung_scores))
        if state == JobState.COMPLETE:  # it may have stopped early
            trial.rung_scores += [trial.best_score] * (len(RUNGS) - 1 - len(trial.rung_scores))
            trial.best_score = curve[-1][1]
            trial.rung_scores.append(trial.best_score)
        if state == JobState.FAIL or trial.rung_scores != (previous.rung_scores if previous else []):
            self._surrogate = None

    @property
    def is_space_exhausted(self) -> bool:
        if len(self.trials) < self.encoding.size:
            return False
        return len({tuple(trial.point) for trial in self.trials.values()}) >= self.encoding.size

    @property
    def surrogate(self) -> Surrogate | None:
        """None until a trial has a score."""
        if self._surrogate is None and (numbers := select_fitted_numbers(self.trials)):
            failed = [trial.point for _, trial in sorted(self.trials.items()) if trial.state == JobState.FAIL]
            count = sum(bool(trial.rung_scores) for trial in self.trials.values()) + len(failed)
            if count >= _REFIT_GROWTH * self._kernel_trial_count:
                self._kernel, self._kernel_trial_count = None, count
            trials = [self.trials[number] for number in numbers]
            with self.limit_threads():
                self._surrogate = Surrogate(
                    self.encoding, trials, failed[-_MAX_FAILED_COUNT:], len(RUNGS), self._kernel
                )
            self._numbers, self._kernel = numbers, self._surrogate.kernel
        return self._surrogate

    def choose_trial_to_resume(
        self, can_add_trial: bool, complete_count: int, available_work: float = math.inf
    ) -> int | None:
        """A paused trial's number. None means a new trial if `can_add_trial`, and otherwise nothing for now.

        Args:
            can_add_trial: Whether the budget allows a new trial.
            complete_count: The number of top trials that must be complete when the search ends.
            available_work: The time that a worker has left, in trainings.
        """
        if not (self.list_paused() and (surrogate := self.surrogate)):
            return None
        trials = [self.trials[number] for number in self._numbers]
        remaining = np.array([1 - trial.progress for trial in trials])
        is_paused = np.array([trial.state == JobState.PAUSED for trial in trials])
        is_resumable = is_paused & (remaining <= available_work)
        leaders, may_win = self._find_contenders(surrogate, is_resumable | ~is_paused, complete_count)
        unfinished_leaders = leaders[is_paused[leaders]]
        is_late = remaining[unfinished_leaders].sum() + RUNGS[1] > available_work
        if len(unfinished_leaders) and (is_late or not can_add_trial):
            return self._numbers[unfinished_leaders[0]]
        if not is_resumable.any():
            return None

        forecast, started_rungs = surrogate.forecast, np.array(list(map(_count_started_rungs, trials)))
        is_audited = started_rungs > 1
        due_count = (len(trials) - STARTUP_TRIAL_COUNT) // _TRIALS_PER_INITIAL_AUDIT + 1 if can_add_trial else math.inf
        is_due = is_audited.sum() < min(_INITIAL_AUDIT_COUNT, due_count)
        if can_add_trial and not (is_due or self._is_resuming_due(forecast.unreliability)):
            return None
        # An audit resumes a plausible trial whose point and score are unlike those resumed, in case it starts slowly.
        is_auditable = is_resumable & ~is_audited
        depth = _AUDIT_DEPTH * max(1, is_audited.sum() / _INITIAL_AUDIT_COUNT)
        is_auditable &= forecast.means >= forecast.means.max() - depth * forecast.spread
        is_audit = is_audited.sum() % 2 == 1 and forecast.unreliability < 0.5 if can_add_trial else is_due
        if is_audit and is_audited.any() and is_auditable.any():
            scores = np.array([trial.rung_scores[0] for trial in trials]) / forecast.spread
            novelty = (surrogate.mean_distances + (scores[:, None] - scores) ** 2)[:, is_audited].min(1)
            return self._numbers[np.where(is_auditable, novelty, -np.inf).argmax()]
        if not can_add_trial:
            # Besides the trials that may still win, a worker that would otherwise wait takes any that will end in time.
            is_awaited = np.array([trial.state == JobState.RUNNING for trial in trials])
            is_awaited &= may_win | np.isin(np.arange(len(trials)), leaders)
            is_resumable &= may_win | (remaining <= remaining[is_awaited].max(initial=0))
        priorities = np.where(is_resumable, self._compute_priorities(surrogate), -np.inf)
        return self._numbers[priorities.argmax()] if is_resumable.any() else None

    def list_paused(self) -> list[int]:
        return [number for number, trial in self.trials.items() if trial.state == JobState.PAUSED]

    def list_trials_to_prune(self, slot_count: int) -> list[int]:
        """The least promising paused trials, beyond the number whose checkpoints are kept."""
        paused, limit = self.list_paused(), count_kept_checkpoints(slot_count)
        if len(paused) <= limit or not (surrogate := self.surrogate):
            return []
        priorities = dict(zip(self._numbers, self._compute_priorities(surrogate), strict=True))
        return sorted(paused, key=lambda number: -priorities[number])[limit:]

    def list_eliminated_trials(self, complete_count: int) -> list[int]:
        """The paused trials that a search without a new trial would not resume, whatever its time."""
        if not (surrogate := self.surrogate):
            return []
        leaders, may_win = self._find_contenders(surrogate, np.full(len(self._numbers), True), complete_count)
        contenders = {self._numbers[index] for index in (*leaders, *np.flatnonzero(may_win))}
        return [number for number in self.list_paused() if number not in contenders]

    def rank_trials(self) -> list[int]:
        """Best first: unfinished trials that already score above every complete one, then the complete trials."""
        self._surrogate, self._kernel_trial_count = None, 0  # a new fit, so that a rerun gives the same ranking
        if not (surrogate := self.surrogate):
            return []
        trials = self.trials.values()
        best = max((trial.best_score for trial in trials if trial.state == JobState.COMPLETE), default=-math.inf)
        unfinished = [number for number in self._numbers if not self.trials[number].state.is_terminal]
        scores = {number: self.trials[number].best_score for number in unfinished}
        is_complete = np.array([self.trials[number].state == JobState.COMPLETE for number in self._numbers])
        ahead = sorted((number for number in scores if scores[number] > best), key=lambda number: -scores[number])
        return ahead + [self._numbers[index] for index in surrogate.rank_indices(is_complete)]

    def _find_contenders(
        self, surrogate: Surrogate, is_eligible: np.ndarray, leader_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the leading trials, and a mask of those whose forecast could exceed the first leader's."""
        is_eligible = is_eligible & [self.trials[number].state != JobState.PRUNED for number in self._numbers]
        leaders, (means, deviations, spread, _) = surrogate.rank_indices(is_eligible)[:leader_count], surrogate.forecast
        return leaders, means + deviations > means[leaders[:1]].max(initial=-np.inf) + _MIN_GAIN * spread

    def _compute_priorities(self, surrogate: Surrogate) -> np.ndarray:
        """The expected improvement on the best forecast beyond the first rung, with a floor on the uncertainty."""
        forecast = surrogate.forecast
        is_early = np.array([len(self.trials[number].rung_scores) == 1 for number in self._numbers])
        deviations = np.maximum(forecast.deviations, forecast.spread * np.where(is_early, *_MIN_DEVIATIONS))
        best = forecast.means.max() if is_early.all() else forecast.means[~is_early].max()
        return compute_expected_improvement(forecast.means, deviations, best)

    def _is_resuming_due(self, unreliability: float) -> bool:
        """Whether too little of the work so far, and of that which is under way, lies beyond the first rung."""
        work = np.array(
            [
                RUNGS[_count_started_rungs(trial) - 1] if trial.state == JobState.RUNNING else trial.progress
                for trial in self.trials.values()
            ]
        )
        fraction = np.interp(unreliability, (0, 1), _RESUMED_FRACTIONS)
        resumed_work = (work - RUNGS[0]).clip(min=0).sum()
        return len(self.trials) >= STARTUP_TRIAL_COUNT and bool(resumed_work + RUNGS[0] < fraction * work.sum())


def count_kept_checkpoints(slot_count: int) -> int:
    """The maximum number of paused trials."""
    return max(_MAX_PAUSED_COUNT, 2 * slot_count)


def count_rungs(progress: float) -> int:
    """The number of rungs at or before `progress`, besides the last, which only a finished model reaches."""
    return sum(rung <= progress for rung in RUNGS[:-1])


def is_at_rung(curve: Sequence[tuple[float, float]]) -> bool:
    """Whether a trial may be paused after the last validation of its `curve`."""
    *_, previous, current = 0, 0, *(progress for progress, _ in curve[-2:])
    return count_rungs(current) > count_rungs(previous) and current <= _MAX_PAUSE_PROGRESS


def _count_started_rungs(trial: TrialRecord) -> int:
    """Including the one that it is training toward."""
    return min(len(trial.rung_scores) + (trial.state == JobState.RUNNING), len(RUNGS))
