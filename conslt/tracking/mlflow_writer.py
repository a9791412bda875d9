"""Writes to MLflow from a thread, so that a slow or unavailable server never blocks training."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from conslt.formatting import print_to_stderr
from conslt.tracking.mlflow_errors import classify_error
from conslt.tracking.mlflow_settings import import_mlflow
from conslt.tracking.run_snapshot import RunSnapshot

_RETRY_SECONDS = 3

logger = logging.getLogger(__name__)


class MlflowWriter:
    """Use inside `import_mlflow`. Snapshots are idempotent, so after a failure they are written again."""

    def __init__(self, experiment: str, owner_id: str, warn: Callable[[str], None]) -> None:
        from conslt.tracking.mlflow_store import RunStore

        self.store, self.warn = RunStore(experiment, owner_id, warn), warn
        self.pending: dict[str, RunSnapshot] = {}
        self.condition = threading.Condition()
        self.is_closing = False
        self.permanent_failure: str | None = None
        self.thread = threading.Thread(target=self._write_pending, name="mlflow", daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self.condition:
            self.is_closing = True
            self.condition.notify()
        self.thread.join()
        if self.permanent_failure:  # repeated, since the first warning has scrolled out of view
            self.warn(self.permanent_failure)

    def enqueue(self, snapshot: RunSnapshot) -> None:
        with self.condition:
            self.pending[snapshot.key] = snapshot
            self.condition.notify()

    def _write_pending(self) -> None:
        is_unavailable = is_confirming = False
        while True:
            with self.condition:
                self.condition.wait_for(lambda: self.pending or self.is_closing)
                if not self.pending:
                    return
                # An unwritten parent stays first, so that it exists before its children.
                snapshot, is_last_attempt = next(iter(self.pending.values())), self.is_closing
            try:
                self.store.write_run(snapshot)
            except Exception as error:
                failure = classify_error(error)
                logger.debug("writing run %s failed: %s", snapshot.key, failure.cause)
                if failure.remedy and not is_confirming:
                    is_confirming = True  # reconnecting resolves a rejection caused by a run deleted in the UI
                    continue
                if failure.remedy:
                    self.permanent_failure = (
                        f"MLflow cannot be written: {failure.cause}. {failure.remedy} "
                        "Results are saved without it; after that fix, rerun the command to log them."
                    )
                    return None if self.is_closing else self.warn(self.permanent_failure)
                if is_last_attempt:
                    return self.warn(
                        f"MLflow lacks {len(self.pending)} runs ({failure.cause}). "
                        "Once it is available, rerun the command to log them."
                    )
                if not is_unavailable:
                    self.warn(f"MLflow cannot be written ({failure.cause}). Training continues; logging is retried.")
                is_unavailable = True
                with self.condition:
                    self.condition.wait_for(lambda: self.is_closing, _RETRY_SECONDS)
            else:
                is_unavailable = is_confirming = False
                with self.condition:
                    if self.pending[snapshot.key] is snapshot:
                        del self.pending[snapshot.key]


def attach_artifact(experiment: str, owner_id: str, path: Path) -> None:
    """Add `path` to the parent run, or print why that failed. Safe while another command writes the runs."""
    with import_mlflow():
        from conslt.tracking.mlflow_store import RunStore

        try:
            RunStore(experiment, owner_id, print_to_stderr).log_parent_artifact(path)
        except Exception as error:
            failure = classify_error(error)
            remedy = failure.remedy or "Rerun the command once MLflow is available."
            print_to_stderr(f"{path} is not in MLflow: {failure.cause}. {remedy}")


def delete_runs(experiment: str, owner_id: str) -> None:
    """Delete the runs of one output directory, or print why that failed."""
    with import_mlflow():
        from conslt.tracking.mlflow_store import RunStore

        try:
            RunStore(experiment, owner_id, print_to_stderr).delete_runs()
        except Exception as error:
            print_to_stderr(f"Its runs remain in MLflow's experiment {experiment}: {classify_error(error).cause}.")
