"""Running ConSLT's commands, and reading what they stored."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from conslt.cli.main import build_application
from conslt.tracking.mlflow_settings import DATABASE_PATH, build_sqlite_uri

REPOSITORY = Path(__file__).parent.parent
CONSLT = [sys.executable, "-c", "from conslt.cli.main import main; main()"]
SEARCH = [sys.executable, str(REPOSITORY / "tune" / "search.py")]
TRAIN = [sys.executable, "-m", "conslt.train"]
TINY_DATA = ["--data", "corpus", "--preset", "tiny.yaml"]
SHARED_STUDY_ARGUMENTS = [*TINY_DATA, "--trials", "4", "--set", "train.max_epochs=5"]
STUDY = Path("mlruns/studies/contrastive-corpus")


def require_resource(resource, description):
    """Return `resource`. If it is missing, skip the test, or fail it under CI."""
    if not resource:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")
    return resource


def run(command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def invoke(*arguments, status=0, **options):
    """Run `conslt` in this process, which saves the seconds of importing torch and MLflow."""
    from typer.testing import CliRunner

    result = CliRunner().invoke(build_application(), list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.stderr
    return result


def build_scripted_search(**arguments):
    """The command of a search whose trainer is `scripted.train`. Ray, Optuna and MLflow are real."""
    return [sys.executable, "-m", "scripted", json.dumps({"data": "corpus", "preset": "tiny.yaml", **arguments})]


@contextmanager
def start_process(command, log="driver.log", **options):
    # A shell's background jobs ignore Ctrl-C, and would pass that on.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with Path(log).open("a") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, start_new_session=True, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_processes([process, *get_descendants(process)])
            process.wait()


def get_descendants(process):
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def get_command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def list_workers(driver):
    return [process for process in get_descendants(driver) if re.match(r"ray::\w*Trainable", get_command_line(process))]


def is_process_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, description, driver=None):
    for _ in range(3000):
        if result := condition():
            return result
        assert driver is None or driver.poll() is None, f"the command ended before {description}"
        time.sleep(0.1)
    pytest.fail(f"timed out waiting until {description}")


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def fetch_text(port, path):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}", timeout=20) as response:
        return response.read().decode()
    return None


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_trials(study=STUDY):
    from conslt.experiments.status import load_study_status  # imports Optuna, which the GPU tests lack

    return load_study_status(study).model_dump()["trials"] if (study / "study.json").exists() else []


def create_mlflow_client(uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or build_sqlite_uri(DATABASE_PATH))


def search_mlflow_runs(experiment=STUDY.name, uri=None):
    client = create_mlflow_client(uri)
    stored = client.get_experiment_by_name(experiment)
    return client.search_runs([stored.experiment_id]) if stored else []


def assert_stores_agree(count, study=STUDY, uri=None):
    """Every trial has ended, and is there exactly once in Optuna and in MLflow; best.json names one of them."""
    trials, runs = read_trials(study), search_mlflow_runs(study.name, uri)
    assert [trial["number"] for trial in trials] == list(range(count))
    assert {trial["state"] for trial in trials} <= {"COMPLETE", "PRUNED", "FAIL"}
    assert set(Counter(run.data.tags["conslt.key"] for run in runs).values()) == {1}
    assert all(run.info.status != "RUNNING" for run in runs)
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    logged = {int(run.data.tags["conslt.trial"]): run for run in runs if "conslt.trial" in run.data.tags}
    assert sorted(logged) == list(range(count))
    for trial in trials:
        run = logged[trial["number"]]
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.data.tags["conslt.state"] == trial["state"]
        assert run.info.status == ("FAILED" if trial["state"] == "FAIL" else "FINISHED")
        assert {name: run.data.params[name] for name in trial["params"]} == {
            k: str(v) for k, v in trial["params"].items()
        }
        if trial["state"] != "FAIL":
            history = (study / "trials" / str(trial["number"]) / "history.jsonl").read_text().splitlines()
            points = create_mlflow_client(uri).get_metric_history(run.info.run_id, "dev_bleu_greedy")
            assert len(points) == len(history) - (trial["state"] == "COMPLETE")
            assert run.info.run_name.endswith("(pruned)") == (trial["state"] == "PRUNED")
        if trial["state"] == "COMPLETE":
            assert run.data.metrics["dev_bleu"] == pytest.approx(trial["dev_bleu"])
    best = read_json(study / "best.json")
    assert trials[best["trial"]]["state"] == "COMPLETE"
    assert trials[best["trial"]]["dev_bleu"] == best["trial_dev_bleu"]
    assert parent.data.metrics["best_dev_bleu"] == pytest.approx(best["dev_bleu"])
    assert not list(study.rglob("*partial"))
