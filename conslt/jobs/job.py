"""A job is a config and a directory. Trials, finalists, seeds and ablation arms are all jobs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from conslt.config.schema import Config, Settings
from conslt.data.corpus import Corpus
from conslt.data.splitting.folds import Fold
from conslt.jobs.identity import JOB_FILE, Identity, validate_job_directory
from conslt.jobs.records import History, HistoryEntry, JobMetrics, get_best_validation, read_history, read_metrics


class JobState(StrEnum):
    """Optuna's trial states and PAUSED, used for every kind of job."""

    RUNNING = "RUNNING"
    PAUSED = "PAUSED"  # a trial that its search may resume
    WAITING = "WAITING"  # interrupted, and resumable
    COMPLETE = "COMPLETE"
    PRUNED = "PRUNED"
    FAIL = "FAIL"

    @property
    def is_terminal(self) -> bool:
        return self not in (JobState.RUNNING, JobState.PAUSED, JobState.WAITING)


@dataclass(frozen=True)
class Job:
    name: str
    config: Config
    directory: Path
    test_fingerprint: str | None = None  # set if the finished model is to be scored on test
    tags: dict[str, str] = field(default_factory=dict)
    params: Settings = field(default_factory=dict)  # the settings in which it differs from related jobs
    is_final: bool = False  # its model is a command's result, and is logged as an MLflow model
    fold: Fold | None = None  # in a cross-validation, the rows of the corpus that this job uses
    pause_fractions: tuple[float, ...] = ()  # of its steps; the first validation after each writes a checkpoint

    def resolve_fold(self, corpus: Corpus) -> tuple["Job", Corpus]:
        """The equivalent job without a fold, and the corpus that it runs on."""
        return (replace(self, fold=None), self.fold.select_rows(corpus)) if self.fold else (self, corpus)

    def get_identity(self, corpus: Corpus) -> Identity:
        _, corpus = self.resolve_fold(corpus)
        return Identity(data=corpus.describe(self.config.data.input), config=self.config)


@dataclass(frozen=True)
class Progress:
    history: History
    metrics: JobMetrics | None = None  # set once the job is complete
    error: str | None = None

    @property
    def state(self) -> JobState:
        return JobState.FAIL if self.error else JobState.COMPLETE if self.metrics else JobState.RUNNING

    @property
    def fraction(self) -> float:
        return self.history[-1].progress if self.history else 0.0

    @property
    def curve(self) -> list[tuple[float, float]]:
        """The progress and score of each history entry."""
        return [(entry.progress, entry.score) for entry in self.history]

    @property
    def elapsed_seconds(self) -> float:
        return self.history[-1].train_seconds + self.history[-1].validation_seconds if self.history else 0.0

    @property
    def best_entry(self) -> HistoryEntry | None:
        """The finished model's entry, or else the best validation so far. None if the job failed or has neither."""
        if self.error or not self.history:
            return None
        return self.history[-1] if self.history[-1].final else get_best_validation(self.history)

    @property
    def dev_bleu(self) -> float | None:
        return self.best_entry.dev_bleu if self.best_entry else None

    @property
    def displayed_score(self) -> float | None:
        return self.best_entry.displayed_score if self.best_entry else None


@dataclass(frozen=True)
class JobStatus:
    job: Job
    state: JobState
    progress: Progress
    worker: str = ""  # the node's address, and the GPU


type JobFunction = Callable[[Job, Corpus], Iterator[Progress]]


def load_progress(job: Job, corpus: Corpus) -> Progress:
    """The results in the job's directory. Raises InputError if another config or other data produced them."""
    validate_job_directory(job.directory, job.get_identity(corpus), job.test_fingerprint)
    metrics = read_metrics(job.directory)
    is_test_pending = metrics and job.test_fingerprint and not metrics.test
    return Progress(read_history(job.directory), None if is_test_pending else metrics)


def open_job(job: Job, corpus: Corpus) -> Progress:
    """`load_progress`, which also binds a new directory to the job."""
    progress = load_progress(job, corpus)
    if not (job.directory / JOB_FILE).exists():
        job.get_identity(corpus).save(job.directory / JOB_FILE)
    return progress
