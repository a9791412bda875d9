"""The location of MLflow's store, and the environment in which MLflow contacts nothing else."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from conslt.runtime.process import override_environment, silence_loggers

DATABASE_PATH = Path("mlflow.db")  # the default of `mlflow ui`
ARTIFACT_DIRECTORY = Path("mlruns/artifacts")
DEFAULT_EXPERIMENT = "trainings"  # for jobs that belong to no study
OFFLINE_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
UI_ENVIRONMENT = OFFLINE_ENVIRONMENT | {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}
_CLIENT_DEFAULTS = {
    # The writer retries after reading the store: blindly repeating a request to create a run could create two.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@contextmanager
def import_mlflow() -> Iterator[None]:
    """Import MLflow, and keep it offline and silent until exit. All use of MLflow happens inside this block."""
    defaults = {name: os.environ.get(name, value) for name, value in _CLIENT_DEFAULTS.items()}
    with override_environment(defaults | OFFLINE_ENVIRONMENT):
        import mlflow  # noqa: F401 (sets its loggers' levels, so it precedes silence_loggers)

        with silence_loggers("mlflow", "alembic", "urllib3"):
            yield


def get_configured_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def get_tracking_uri() -> str:
    return get_configured_uri() or f"sqlite:///{DATABASE_PATH}"


def build_sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path.absolute()), safe='/ ')}"


def redact_passwords(text: str) -> str:
    """Replace the password of each URI in `text`."""
    return re.sub(r"(://[^\s:/]*):\S*@", r"\1:***@", text)
