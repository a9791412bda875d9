"""Logging to a real MLflow store that fails in various ways."""

import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from commands import TINY_DATA, create_mlflow_client, invoke, search_mlflow_runs, wait_until

from conslt.tracking.mlflow_settings import import_mlflow
from conslt.tracking.mlflow_writer import MlflowWriter
from conslt.tracking.run_snapshot import PARENT_KEY, RunSnapshot


def log_snapshots(*snapshots):
    warnings = []
    with import_mlflow(), MlflowWriter("experiment", "owner", warnings.append) as writer:
        for snapshot in snapshots:
            writer.enqueue(snapshot)
    return "\n".join(warnings)


def build_snapshot(key, status="FINISHED", artifacts=()):
    return RunSnapshot(key, key, status, {"a": 1}, {}, [("dev_bleu", 1.0, 1.0, 1)], list(artifacts))


def test_writer_artifact_failure_blocks_no_run_and_is_retried(project):
    Path("mlruns").mkdir()
    Path("mlruns/artifacts").write_text("a file where MLflow needs a directory")
    snapshots = build_snapshot("first", artifacts=[project / "tiny.yaml"]), build_snapshot("second")
    assert "could not store the artifact" in log_snapshots(*snapshots)
    runs = {run.info.run_name: run for run in search_mlflow_runs("experiment")}
    assert [(run.info.status, run.data.metrics) for run in runs.values()] == [("FINISHED", {"dev_bleu": 1})] * 2
    Path("mlruns/artifacts").unlink()
    assert log_snapshots(*snapshots) == ""
    assert [file.path for file in create_mlflow_client().list_artifacts(runs["first"].info.run_id)] == ["tiny.yaml"]


def test_writer_transient_error_leaves_parent_running(project, monkeypatch):
    from mlflow import MlflowClient

    log_batch, errors = MlflowClient.log_batch, [ConnectionError("reset"), None]

    def log_batch_failing_once(*arguments, **keywords):
        if errors and (error := errors.pop()):
            raise error
        return log_batch(*arguments, **keywords)

    monkeypatch.setattr(MlflowClient, "log_batch", log_batch_failing_once)
    monkeypatch.setattr("conslt.tracking.mlflow_writer._RETRY_SECONDS", 0)
    with import_mlflow(), MlflowWriter("experiment", "owner", lambda _: None) as writer:
        writer.enqueue(build_snapshot(PARENT_KEY, "RUNNING"))
        writer.enqueue(build_snapshot("child"))
        wait_until(lambda: not writer.pending, "both runs were written")
    assert not errors
    assert {run.info.run_name: run.info.status for run in search_mlflow_runs("experiment")} == {
        PARENT_KEY: "RUNNING",
        "child": "FINISHED",
    }


def test_writer_run_deleted_during_training_does_not_stop_logging(project):
    warnings = []
    with import_mlflow(), MlflowWriter("experiment", "owner", warnings.append) as writer:
        writer.enqueue(build_snapshot("deleted", "RUNNING"))
        wait_until(lambda: not writer.pending, "the run was written")
        create_mlflow_client().delete_run(search_mlflow_runs("experiment")[0].info.run_id)
        writer.enqueue(build_snapshot("deleted"))
        writer.enqueue(build_snapshot("kept"))
    assert not warnings and [run.info.run_name for run in search_mlflow_runs("experiment")] == ["kept"]


class UnauthorizedHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)


@pytest.fixture
def unauthorized_uri():
    with HTTPServer(("127.0.0.1", 0), UnauthorizedHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://user:secret@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        ("schema", "mlflow db upgrade sqlite:///mlflow.db"),
        ("damaged", "Move its file away"),
        ("unauthorized", "MLFLOW_TRACKING_USERNAME"),
        ("file", "Set MLFLOW_TRACKING_URI"),
    ],
)
def test_writer_permanent_error_prints_remedy(project, monkeypatch, request, fault, remedy):
    if fault == "schema":
        with closing(sqlite3.connect("mlflow.db")) as connection, connection:
            connection.execute("UPDATE alembic_version SET version_num = 'other'")
    elif fault == "damaged":
        Path("mlflow.db").write_text("junk" * 999)
    else:
        uri = (project / "store").as_uri() if fault == "file" else request.getfixturevalue("unauthorized_uri")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    warnings = log_snapshots(build_snapshot("run"))
    assert remedy in warnings and "secret" not in warnings


def test_train_existing_experiment_keeps_its_artifact_location(project):
    location = (project / "my artifacts").as_uri()
    create_mlflow_client().create_experiment("trainings", location)
    invoke("train", *TINY_DATA, "--set", "train.max_steps=1", "--out", "m")
    assert create_mlflow_client().get_experiment_by_name("trainings").artifact_location == location
    assert list((project / "my artifacts").rglob("metrics.json"))


def test_ui_hides_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://user:se@cret@127.0.0.1:5000")
    assert "http://user:***@127.0.0.1:5000" in invoke("ui").stdout
