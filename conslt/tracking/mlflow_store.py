"""Writes run snapshots to MLflow, identifying each run by its tags so that none is duplicated.

Import and use this module inside `import_mlflow`.
"""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from conslt.storage.atomic_writes import remove_partial_files, write_atomically
from conslt.storage.text_files import read_text
from conslt.tracking.mlflow_errors import classify_error
from conslt.tracking.mlflow_model import log_model
from conslt.tracking.mlflow_settings import ARTIFACT_DIRECTORY, DATABASE_PATH, build_sqlite_uri, get_configured_uri
from conslt.tracking.run_snapshot import PARENT_KEY, RunSnapshot

_CREATOR_TAG = "conslt.created"  # on the experiments that ConSLT created
_LIVE_STATUSES = ("RUNNING", "SCHEDULED")
_INCOMPLETE_DIGEST = "incomplete"  # equals no snapshot's digest, so the next write retries the artifacts


@dataclass
class _StoredRun:
    run_id: str
    status: str
    digest: str = ""
    is_deleted: bool = False  # by the user, in the UI
    logged_metric_count: int = 0


class RunStore:
    """The runs of one owner: a study, or an `--out` directory."""

    def __init__(self, experiment: str, owner_id: str, warn: Callable[[str], None]) -> None:
        self.experiment, self.owner_id, self.warn = experiment, owner_id, warn
        self.live_keys: set[str] = set()  # of the runs that this process writes
        self.has_artifact_error = False
        self.database = None if get_configured_uri() else DATABASE_PATH.absolute()
        self.uri = get_configured_uri() or build_sqlite_uri(DATABASE_PATH)
        self.stored_runs: dict[str, _StoredRun] | None = None

    def write_run(self, snapshot: RunSnapshot) -> None:
        self.live_keys.add(snapshot.key)
        try:
            if self.stored_runs is None:
                self.stored_runs = self._load_runs()
            self._write_snapshot(snapshot, self.stored_runs)
        except BaseException:
            self.stored_runs = None  # the request may have taken effect despite the error
            raise

    def log_parent_artifact(self, path: Path) -> None:
        self._connect()
        for run in self.client.search_runs(
            [self.experiment_id], f"{self._owner_filter} and tags.`conslt.key` = '{PARENT_KEY}'"
        ):
            self.client.log_artifact(run.info.run_id, str(path))

    def delete_runs(self) -> None:
        """Mark the runs as deleted. MLflow can restore them, and keeps their artifacts and registered models."""
        if self.database is None or self.database.exists():
            for run in self._load_runs().values():
                if not run.is_deleted:
                    self.client.delete_run(run.run_id)

    @property
    def _owner_filter(self) -> str:
        return f"tags.`conslt.owner` = '{self.owner_id}'"

    def _connect(self) -> None:
        if self.database is None:
            self._open_experiment()
            return
        lock = self.database.parent / "mlruns" / ".mlflow.lock"
        lock.parent.mkdir(exist_ok=True)
        with FileLock(lock):  # two studies may start concurrently
            if not self.database.exists():
                create_database(self.database)
            if not self._open_experiment():
                return
            # MLflow stores artifact locations as absolute paths, which break when the directory moves.
            with closing(sqlite3.connect(self.database, timeout=60)) as connection, connection:
                connection.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                    (f"{ARTIFACT_DIRECTORY.as_posix()}/{self.experiment_id}", self.experiment_id),
                )

    def _open_experiment(self) -> bool:
        """Find or create the experiment. Return whether ConSLT created it, now or earlier."""
        self.client = MlflowClient(self.uri)
        found = self.client.get_experiment_by_name(self.experiment)
        if found and found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        tags = {"mlflow.experimentKind": "custom_model_development", _CREATOR_TAG: "true"}  # the other kind is GenAI
        self.experiment_id = found.experiment_id if found else self.client.create_experiment(self.experiment, tags=tags)
        return not found or _CREATOR_TAG in found.tags

    def _load_runs(self) -> dict[str, _StoredRun]:
        self._connect()
        stored_runs, token = {}, None
        while True:
            page = self.client.search_runs(
                [self.experiment_id], self._owner_filter, ViewType.ALL, 200, page_token=token
            )
            for run in page:
                tags, info, is_deleted = run.data.tags, run.info, run.info.lifecycle_stage == "deleted"
                stored_runs[tags["conslt.key"]] = _StoredRun(
                    info.run_id, info.status, tags.get("conslt.digest", ""), is_deleted
                )
            if not (token := page.token):
                break
        # This process holds the directory's lock, so any other running run belongs to a killed command.
        for key, stored in stored_runs.items():
            if stored.status in _LIVE_STATUSES and not stored.is_deleted and key not in self.live_keys:
                self._set_status(stored, "KILLED", time.time())
        return stored_runs

    def _write_snapshot(self, snapshot: RunSnapshot, stored_runs: dict[str, _StoredRun]) -> None:
        times = [timestamp for _, _, timestamp, _ in snapshot.metrics] or [time.time()]
        if snapshot.key not in stored_runs:
            tags = {"conslt.owner": self.owner_id, "conslt.key": snapshot.key, **snapshot.tags}
            tags |= {"mlflow.parentRunId": stored_runs[PARENT_KEY].run_id} if snapshot.is_nested else {}
            created = self.client.create_run(self.experiment_id, int(1000 * min(times)), tags, snapshot.name)
            stored_runs[snapshot.key] = _StoredRun(created.info.run_id, "RUNNING")
        run = stored_runs[snapshot.key]
        if run.is_deleted:
            return
        if run.digest != snapshot.digest:
            stored = [self._log_artifact(run.run_id, path) for path in snapshot.artifacts if path.exists()]
            stored += [self._log_artifact(run.run_id, snapshot.model_directory)] if snapshot.model_directory else []
            digest = snapshot.digest if all(stored) else _INCOMPLETE_DIGEST
            # A running run's metrics are append-only. Their timestamps make a repeated point a no-op.
            new_points = snapshot.metrics[run.logged_metric_count if snapshot.status in _LIVE_STATUSES else 0 :]
            metrics = [Metric(name, value, int(1000 * timestamp), step) for name, value, timestamp, step in new_points]
            params = [] if run.digest else [Param(name, str(value)) for name, value in snapshot.params.items()]
            self.client.log_batch(
                run.run_id, metrics, params, [RunTag(*tag) for tag in snapshot.tags.items()], synchronous=True
            )
            self.client.set_tag(run.run_id, "conslt.digest", digest, synchronous=True)
            run.digest, run.logged_metric_count = digest, len(snapshot.metrics)
        if run.status != snapshot.status:
            self._set_status(run, snapshot.status, time.time() if snapshot.key == PARENT_KEY else max(times))

    def _log_artifact(self, run_id: str, path: Path) -> bool:
        """Return whether the file or model directory was stored. A failure must not keep metrics from being logged."""
        try:
            if path.is_dir():
                log_model(self.client, self.experiment_id, run_id, path)
            else:
                self.client.log_artifact(run_id, str(path))
                if path.suffix == ".hyp":  # MLflow's page shows a file only if it knows the suffix
                    self.client.log_text(run_id, read_text(path), f"{path.name}.txt")
        except Exception as error:
            if not self.has_artifact_error:
                self.warn(
                    f"MLflow could not store the artifact {path} ({classify_error(error).cause}). Metrics are still "
                    "logged. Fix the experiment's artifact store and rerun the command to add the missing artifacts."
                )
            self.has_artifact_error = True
            return False
        return True

    def _set_status(self, run: _StoredRun, status: str, end_time: float) -> None:
        if status in _LIVE_STATUSES:
            self.client.update_run(run.run_id, status)
        else:
            self.client.set_terminated(run.run_id, status, int(1000 * end_time))
        run.status = status


def create_database(path: Path) -> None:
    """Create it atomically, since MLflow cannot open a database whose migrations were interrupted."""
    remove_partial_files(path.parent)
    with tempfile.TemporaryDirectory() as temporary_directory, write_atomically(path) as partial:
        MlflowClient(build_sqlite_uri(Path(temporary_directory, path.name))).search_experiments()
        shutil.copyfile(Path(temporary_directory, path.name), partial)
