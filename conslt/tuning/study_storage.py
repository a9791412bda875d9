"""The Optuna study, which is the only record of a search's trials."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from conslt.config.schema import Settings
from conslt.errors import InputError, RunError
from conslt.jobs.results import BEST_FILE
from conslt.runtime.process import silence_loggers
from conslt.storage.atomic_writes import write_atomically

DATABASE_FILE = "optuna.db"
PAUSED_ATTRIBUTE = "paused"
WARM_START_ATTRIBUTE = "warm_start"  # the directory that an imported trial came from
_STUDY_NAME = "conslt"
_RESTORE_HINT = "Restore it from a backup, or start a new study with another --name."

type InitialTrials = Sequence[FrozenTrial]


def get_trial_directory(study_directory: Path, number: int) -> Path:
    return study_directory / "trials" / str(number)


class StudyStorage:
    """Any process may read it. Only the holder of the directory's lock writes."""

    def __init__(self, directory: Path, storage: optuna.storages.RDBStorage) -> None:
        self.directory, self.storage, path = directory, storage, directory / DATABASE_FILE
        try:
            self.study = optuna.load_study(study_name=_STUDY_NAME, storage=storage)
        except KeyError as error:
            raise InputError(f"{path} holds no study. {_RESTORE_HINT}") from error
        # Listed before the trials are read, since a running search adds a trial before its directory.
        numbers = [int(entry.name) for entry in directory.glob("trials/*") if entry.name.isdecimal()]
        if max(numbers, default=-1) >= len(self.trials):
            raise InputError(
                f"{path} lacks the trial in {get_trial_directory(directory, max(numbers))}. {_RESTORE_HINT}"
            )

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def requeue_running_trials(self) -> None:
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            self.storage.set_trial_state_values(trial._trial_id, TrialState.WAITING)

    def reopen_trials(self) -> dict[int, optuna.Trial]:
        """Mark each trial that has not ended as running, so that `study.ask` creates a new one. By number."""
        self.requeue_running_trials()
        # Optuna returns every waiting trial, with its hyperparameters, before it creates one.
        reopened = [self.study.ask() for trial in self.trials if trial.state == TrialState.WAITING]
        return {trial.number: trial for trial in reopened}


@contextmanager
def open_study(directory: Path, initial_trials: InitialTrials = ()) -> Iterator[StudyStorage]:
    """With `initial_trials`, a study that does not exist is created atomically."""
    path = directory / DATABASE_FILE
    try:
        with silence_loggers("optuna", "alembic"):
            if initial_trials and not path.exists():
                _create_study(path, initial_trials)
            if not path.stat().st_size:  # Optuna would create its tables in it
                raise InputError(f"{path} is empty. {_RESTORE_HINT}")
            with _open_storage(path) as storage:
                yield StudyStorage(directory, storage)
    except (optuna.exceptions.StorageInternalError, SQLAlchemyError) as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, sqlite3.Error):
            cause = cause.__cause__
        if getattr(cause, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise InputError(f"{path} is damaged: {cause}. {_RESTORE_HINT}") from error
        raise RunError(f"cannot use {path}: {cause}. Fix the error and rerun the command to resume.") from error


def build_waiting_trial(params: Settings) -> FrozenTrial:
    """As `study.enqueue_trial` does."""
    return optuna.trial.create_trial(state=TrialState.WAITING, system_attrs={"fixed_params": params})


def _create_study(path: Path, initial_trials: InitialTrials) -> None:
    if any((path.parent / name).exists() for name in ("trials", "finalists", BEST_FILE)):
        raise InputError(f"{path} is missing, so the trials in {path.parent} cannot be resumed. {_RESTORE_HINT}")
    with write_atomically(path) as temporary_path, _open_storage(temporary_path) as storage:
        optuna.create_study(storage=storage, study_name=_STUDY_NAME, direction="maximize").add_trials(initial_trials)


@contextmanager
def _open_storage(path: Path) -> Iterator[optuna.storages.RDBStorage]:
    url = URL.create("sqlite", database=str(path.absolute())).render_as_string()
    storage = optuna.storages.RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()
