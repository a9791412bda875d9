"""Classifies MLflow's errors as transient, which a retry can resolve, or permanent, which the user must fix."""

import shlex
import sqlite3
from dataclasses import dataclass

from conslt.tracking.mlflow_settings import DATABASE_PATH, get_tracking_uri, redact_passwords

_MAX_CAUSE_LENGTH = 300
_TRANSIENT_CLIENT_STATUSES = (409, 429, 499)


@dataclass(frozen=True)
class TrackingFailure:
    cause: str
    remedy: str | None  # None if the error is transient


def classify_error(error: Exception) -> TrackingFailure:
    message = redact_passwords(str(error)).strip().partition("\n")[0]
    cause = message.partition(". ")[0][:_MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__
    return TrackingFailure(cause, _find_remedy(error))


def _find_remedy(error: Exception) -> str | None:
    uri = redact_passwords(get_tracking_uri())
    status = error.get_http_status_code() if hasattr(error, "get_http_status_code") else 500
    if "out-of-date database schema" in str(error):
        return (
            f"Another MLflow version wrote this database. Back it up and run `mlflow db upgrade {shlex.quote(uri)}`; "
            "if a newer MLflow wrote it, install that version, or set MLFLOW_TRACKING_URI to another database."
        )
    if getattr(error.__cause__, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return f"The database {uri} is damaged. Move its file away, so that a new one is created."
    if status in (401, 403):
        return (
            f"Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, "
            f"to credentials with write access to {uri}."
        )
    if isinstance(error, ImportError):
        return f"Install the package that MLflow needs for {uri}."
    if 400 <= status < 500 and status not in _TRANSIENT_CLIENT_STATUSES:
        return (
            f"Set MLFLOW_TRACKING_URI (now {uri}) to an MLflow server or to a database such as "
            f"sqlite:///{DATABASE_PATH}, or unset it."
        )
    return None
