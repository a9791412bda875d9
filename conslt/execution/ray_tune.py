"""Runs a source's jobs on Ray Tune. Each call creates a new Tuner, since the source holds all state."""

import math
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from conslt.errors import RunError
from conslt.execution.allocation import Allocation
from conslt.execution.job_source import JobSource
from conslt.execution.trainable import JobTrainable, WorkerContext
from conslt.jobs.job import Job, Progress
from conslt.jobs.records import read_history
from conslt.runtime.deadline import DeadlineExceeded
from conslt.runtime.process import silence_loggers

_MAX_WORKER_FAILURES = 6  # consecutive, for one job, with no validation between them
_NODE_REFRESH_SECONDS = 2


class _TunerAbort(BaseException):
    """Carries an exception out of Tune, which would log an ordinary one and continue."""


def _propagate_errors[**Arguments, Result](method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(method)
    def call_method(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return method(*arguments, **keywords)
        except Exception as error:
            raise _TunerAbort(error) from error

    return call_method


class _SourceSearcher(Searcher):
    """Requests a job only when a slot is free, so that each proposal is based on all available results."""

    def __init__(self, source: JobSource, allocation: Allocation) -> None:
        super().__init__()
        self.source, self.allocation = source, allocation
        self.active_jobs: dict[str, Job] = {}  # by Tune's trial id
        self.retry_queue: deque[Job] = deque()
        self.failure_counts: Counter[str] = Counter()
        self.node_refresh_time = -math.inf

    @_propagate_errors
    def suggest(self, trial_id: str) -> Any:
        if time.monotonic() - self.node_refresh_time > _NODE_REFRESH_SECONDS:
            self.source.slot_count = self.allocation.count_slots()
            self.node_refresh_time = time.monotonic()
        if len(self.active_jobs) >= self.source.slot_count:
            return None
        job = self.retry_queue.popleft() if self.retry_queue else self.source.start_next_job()
        if job is None:
            return None if self.active_jobs else Searcher.FINISHED
        self.active_jobs[trial_id] = job
        return {"job": job}

    @_propagate_errors
    def handle_result(self, trial_id: str, result: Mapping[str, Any]) -> bool:
        """Return whether the job continues."""
        if "fatal_error" in result:
            raise RunError(result["fatal_error"])
        job, step = self.active_jobs[trial_id], result["step"]
        self.failure_counts.pop(job.name, None)
        should_continue = self.source.report_progress(job, step.progress, step.worker)
        if not should_continue:
            del self.active_jobs[trial_id]
        return should_continue

    @_propagate_errors
    def on_trial_complete(self, trial_id: str, result: object = None, error: bool = False) -> None:
        """A job that is still active here has lost its worker or its node."""
        if job := self.active_jobs.pop(trial_id, None):
            self.failure_counts[job.name] += 1
            if self.failure_counts[job.name] < _MAX_WORKER_FAILURES:
                self.source.monitor.console.warn(f"{job.name} lost its worker, and resumes from its last checkpoint.")
                self.retry_queue.append(job)
            else:
                cause = (
                    f"its worker died {_MAX_WORKER_FAILURES} times in a row. If memory ran out, raise --cpus-per-trial."
                )
                self.source.report_progress(job, Progress(read_history(job.directory), error=cause))

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: a resumed command reads the source's own records."""

    def __getstate__(self) -> dict[str, object]:
        return {}  # Tune pickles its searcher for `Tuner.restore`, which is never called


class _SourceScheduler(FIFOScheduler):
    def __init__(self, searcher: _SourceSearcher) -> None:
        super().__init__()
        self.searcher = searcher
        self.controller: Any = None

    def on_trial_add(self, tune_controller: object, trial: Trial) -> None:
        self.controller = tune_controller

    def kill_workers(self) -> None:
        """After an abort, Tune's actors keep training and hold their resources until its controller is collected."""
        if self.controller:
            self.controller._actor_manager.cleanup()

    def on_trial_result(self, tune_controller: object, trial: Trial, result: Mapping[str, Any]) -> str:
        return TrialScheduler.CONTINUE if self.searcher.handle_result(trial.trial_id, result) else TrialScheduler.STOP

    def choose_trial_to_run(self, tune_controller: object) -> Trial | None:
        """Called on every iteration of Tune's loop, which starts pending trials by itself."""
        if self.searcher.source.deadline.has_passed:
            raise _TunerAbort(DeadlineExceeded())
        return None


def run_tuner(source: JobSource, context: WorkerContext) -> None:
    """Raises DeadlineExceeded if jobs are still running at the source's deadline."""
    searcher = _SourceSearcher(source, context.allocation)
    scheduler = _SourceScheduler(searcher)
    resources = {"cpu": context.allocation.resources.cpus, "gpu": context.allocation.resources.gpus}
    with silence_loggers("ray.tune"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="ray")
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(JobTrainable, context=context), resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(context.allocation.temporary_directory / "tune"),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except _TunerAbort as abort:
            (error,) = abort.args
        else:
            return
        finally:
            scheduler.kill_workers()
    raise error
