"""Search methods on a task of recorded learning curves, and the simulation of their workers."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from learning_curves import Task

from conslt.jobs.job import JobState
from conslt.tuning.finalists import FinalistConfig, rank_by_mean_score
from conslt.tuning.sampler import GaussianProcessSampler, suggest_params
from conslt.tuning.scheduler import MIN_WORK_FOR_NEW_TRIAL, Scheduler, is_at_rung


@dataclass
class SimulatedTrial:
    number: int
    params: Mapping[str, Any]
    model_index: int
    curve: np.ndarray  # includes seed noise
    step: int = 0  # the number of validations so far

    @property
    def is_complete(self) -> bool:
        return self.step == len(self.curve)

    @property
    def best_score(self) -> float:
        return self.curve[: self.step].max(initial=-np.inf)


class SearchMethod(ABC):
    """`end_time` is in validations. Only ConSLT's method plans for it."""

    def __init__(self, task: Task, seed: int, end_time: float = math.inf) -> None:
        self.task, self.seed, self.end_time, self.generator = task, seed, end_time, np.random.default_rng(seed)
        self.trials: list[SimulatedTrial] = []
        self.time, self.worker_count = 0, 1
        self.set_up()

    def set_up(self) -> None:
        return

    @abstractmethod
    def choose_trial(self) -> SimulatedTrial | None:
        """The trial that a free worker runs."""

    def report_validation(self, trial: SimulatedTrial) -> bool:
        """Return whether the worker continues this trial."""
        return True

    def select_model(self) -> int:
        """The highest score seen, even of a trial that was stopped or is still running."""
        return max(self.trials, key=lambda trial: trial.best_score).model_index

    def add_trial(self, params: Mapping[str, Any]) -> SimulatedTrial:
        index = self.task.find_nearest_model(params, self.generator)
        self.trials.append(
            SimulatedTrial(len(self.trials), params, index, self.task.sample_curve(index, self.generator))
        )
        return self.trials[-1]

    def simulate_workers(self, worker_count: int) -> Iterator[int]:
        """Yield the time after each validation. Starting, pausing and resuming a trial take no time."""
        running: list[SimulatedTrial] = []
        self.worker_count = worker_count
        while True:
            while len(running) < worker_count and (trial := self.choose_trial()):
                running.append(trial)
            if not running:
                return
            self.time += 1
            for trial in running:
                trial.step += 1
            running = [trial for trial in running if self.report_validation(trial) and not trial.is_complete]
            yield self.time


class RandomSearch(SearchMethod):
    def choose_trial(self) -> SimulatedTrial:
        return self.add_trial({name: self.generator.integers(axis.high + 1) for name, axis in self.task.space.items()})


class OptunaGaussianProcess(SearchMethod):
    """Optuna's `GPSampler` at its defaults. It ignores pruned trials, so it has no pruner."""

    def set_up(self) -> None:
        self.study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GPSampler(seed=self.seed))

    def choose_trial(self) -> SimulatedTrial:
        trial = self.study.ask()
        return self.add_trial({name: trial.suggest_int(name, 0, axis.high) for name, axis in self.task.space.items()})

    def report_validation(self, trial: SimulatedTrial) -> bool:
        if trial.is_complete:
            self.study.tell(trial.number, trial.best_score)
        return True


class TpeWithAsha(OptunaGaussianProcess):
    """Ray's scheduler with Optuna's default TPE, which receives each trial's last value, as in `OptunaSearch`."""

    def set_up(self) -> None:
        from ray.tune.schedulers import ASHAScheduler

        self.scheduler: Any = ASHAScheduler(metric="score", mode="max", max_t=self.task.validation_count)
        self.study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=self.seed))

    def choose_trial(self) -> SimulatedTrial:
        trial = super().choose_trial()
        self.scheduler.on_trial_add(None, SimpleNamespace(trial_id=trial.number))
        return trial

    def report_validation(self, trial: SimulatedTrial) -> bool:
        result = {"training_iteration": trial.step, "score": trial.curve[trial.step - 1]}
        is_stopped = self.scheduler.on_trial_result(None, SimpleNamespace(trial_id=trial.number), result) == "STOP"
        if is_stopped or trial.is_complete:
            self.study.tell(trial.number, result["score"])
        return not is_stopped


class SyneTuneAshaCqr(SearchMethod):
    """ASHA with conformal quantile regression (Salinas et al., 2023), at Syne Tune's defaults."""

    def set_up(self) -> None:
        import peers  # noqa: F401 (puts Syne Tune on the path)

        logging.disable(logging.WARNING)
        from syne_tune.config_space import randint
        from syne_tune.optimizer.baselines import ASHACQR

        space = {name: randint(0, axis.high) for name, axis in self.task.space.items()}
        self.scheduler = ASHACQR(space, "score", "step", self.task.validation_count, False, self.seed)

    def choose_trial(self) -> SimulatedTrial:
        trial = self.add_trial(self.scheduler.suggest().config)
        self.scheduler.on_trial_add(self._convert_trial(trial))
        return trial

    def report_validation(self, trial: SimulatedTrial) -> bool:
        result = {"step": trial.step, "score": trial.curve[trial.step - 1]}
        return self.scheduler.on_trial_result(self._convert_trial(trial), result) != "STOP"

    def _convert_trial(self, trial: SimulatedTrial) -> Any:
        from syne_tune.backend.trial_status import Trial

        return Trial(trial.number, dict(trial.params), datetime.now())


class ConsltSearch(SearchMethod):
    """The product's sampler and scheduler, as under `--time-budget`. Finalists run only where seeds differ."""

    def set_up(self) -> None:
        self.scheduler = Scheduler(dict(self.task.space))
        self.study = optuna.create_study(sampler=GaussianProcessSampler(self.scheduler, self.seed))

    def choose_trial(self) -> SimulatedTrial | None:
        def compute_available_work(trial_count: int) -> float:
            reserved = self._count_finalists(trial_count) * self.task.mean_training_cost
            return (self.end_time - self.time - reserved) / self.task.validation_count

        trial_count = len(self.trials)
        has_time = compute_available_work(trial_count + 1) >= MIN_WORK_FOR_NEW_TRIAL
        can_add_trial = has_time and not self.scheduler.is_space_exhausted
        number = self.scheduler.choose_trial_to_resume(
            can_add_trial, self._count_finalists(trial_count) or 1, compute_available_work(trial_count)
        )
        if number is None and not can_add_trial:
            return None
        if number is None:
            number = self.add_trial(suggest_params(self.study.ask(), dict(self.task.space))).number
        self._record_trial(self.trials[number], JobState.RUNNING)
        return self.trials[number]

    def report_validation(self, trial: SimulatedTrial) -> bool:
        state = JobState.PAUSED if is_at_rung(self._get_curve(trial)) else JobState.RUNNING
        self._record_trial(trial, JobState.COMPLETE if trial.is_complete else state)
        for number in self.scheduler.list_trials_to_prune(self.worker_count):
            self._record_trial(self.trials[number], JobState.PRUNED)
        return state == JobState.RUNNING

    def select_model(self) -> int:
        ranked = [self.trials[number].model_index for number in self.scheduler.rank_trials()]
        finalists = ranked[: self._count_finalists(len(self.trials))]
        scores = {index: [self.task.sample_curve(index, self.generator).max()] for index in finalists}
        return [*rank_by_mean_score(scores), *ranked, super().select_model()][0]

    def _count_finalists(self, trial_count: int) -> int:
        """The replay has no control, so a single finalist would be compared with nothing."""
        top_k, _ = FinalistConfig().resolve_counts(trial_count)
        return top_k if self.task.seed_noise_std and top_k > 1 else 0

    def _get_curve(self, trial: SimulatedTrial) -> list[tuple[float, float]]:
        return [((index + 1) / self.task.validation_count, trial.curve[index]) for index in range(trial.step)]

    def _record_trial(self, trial: SimulatedTrial, state: JobState) -> None:
        curve = self._get_curve(trial)
        if state == JobState.COMPLETE:  # the finished model has the best checkpoint's weights
            curve.append((curve[-1][0], trial.best_score))
        self.scheduler.record_trial(trial.number, dict(trial.params), curve, state)
