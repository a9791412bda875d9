"""A search loses no results when its processes are killed, its disk fills or its MLflow server stops."""

import json
import os
import random
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from commands import (
    SEARCH,
    STUDY,
    TINY_DATA,
    TRAIN,
    assert_stores_agree,
    build_scripted_search,
    fetch_text,
    find_free_port,
    get_command_line,
    get_descendants,
    invoke,
    is_process_alive,
    kill_processes,
    list_workers,
    read_json,
    read_trials,
    run,
    search_mlflow_runs,
    start_process,
    wait_until,
)

from conslt.jobs.records import read_history
from conslt.tracking.mlflow_settings import UI_ENVIRONMENT

KILL_COUNT = int(os.environ.get("CONSLT_CHAOS_KILLS", 3))


pytestmark = pytest.mark.integration


def stop_driver(driver, signal_number):
    """Signal the driver, or for SIGINT its process group. Check that no child survives, and return the exit status."""
    children = get_descendants(driver)
    reapers = [child for child in children if "reaper.py" in get_command_line(child)]
    os.killpg(driver.pid, signal_number) if signal_number == signal.SIGINT else driver.send_signal(signal_number)
    status = driver.wait(120)
    try:
        wait_until(lambda: not any(map(is_process_alive, reapers)), "the reaper had exited")
        psutil.wait_procs([child for child in children if is_process_alive(child)], 3)
        assert not [child for child in children if is_process_alive(child)]
    finally:
        kill_processes(children)
    return status


def read_histories():
    return {path.parent: read_history(path.parent) for path in STUDY.rglob("history.jsonl")}


def test_search_random_kills_of_driver_and_workers_lose_no_result(project, two_workers):
    generator, trials = random.Random(0), 3 + KILL_COUNT
    command = [*SEARCH, *TINY_DATA, "--trials", trials, "--set", "train.max_epochs=20"]
    targets = [("driver", "worker", "starting driver")[kill % 3] for kill in range(KILL_COUNT)]
    generator.shuffle(targets)
    if KILL_COUNT > 3:
        (project / "mlflow.db").unlink()  # so that a kill can also interrupt its creation
    else:
        command += ["--finalists", "0"]  # the few kills all fall in the trials
    saved_histories = {}
    while targets:
        with start_process(command) as driver:
            while targets and driver.poll() is None:
                target, before = targets.pop(), read_histories()
                if target != "starting driver":
                    wait_until(
                        lambda before=before: read_histories() != before and list_workers(driver),
                        "a trial had progressed",
                        driver,
                    )
                time.sleep(generator.uniform(0, 8 if target == "starting driver" else 1.5))
                if target == "worker":
                    kill_processes(
                        [generator.choice(wait_until(lambda: list_workers(driver), "there was a worker", driver))]
                    )
                else:
                    assert stop_driver(driver, signal.SIGKILL) == -signal.SIGKILL
                    saved_histories |= read_histories()
    run(command)
    assert_stores_agree(trials)
    assert "FAIL" not in {trial["state"] for trial in read_trials()}
    assert saved_histories and all(
        read_histories()[directory][: len(history)] == history for directory, history in saved_histories.items()
    )


def test_train_from_best_killed_driver_resumes(study_project, shared_ray):
    command = [*TRAIN, "--from-best", "--seeds", "3"]
    with start_process(command) as driver:
        wait_until(lambda: list(STUDY.glob("final/*/*/checkpoint.safetensors")), "a seed had a checkpoint", driver)
        stop_driver(driver, signal.SIGKILL)
    assert "resumed" in invoke("train", "--from-best", "--seeds", "3").stderr
    assert [seed_run["seed"] for seed_run in read_json(STUDY / "final.json")["runs"]] == [1, 2, 3]
    assert sorted(run.data.tags["conslt.seed"] for run in search_mlflow_runs() if "conslt.seed" in run.data.tags) == [
        "1",
        "2",
        "3",
    ]
    assert_stores_agree(4)


def test_search_interrupted_resumes_beside_another_study(project, use_script):
    use_script(release_file=str(project / "release"))
    command, other = (
        build_scripted_search(trials=3, finalists=0),
        build_scripted_search(trials=2, finalists=0, name="other"),
    )
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        with start_process(command, log := f"{signal_number}.log") as driver:
            wait_until(lambda: read_histories() and list_workers(driver), "a trial had started", driver)
            assert stop_driver(driver, signal_number) == 130
        assert "Traceback" not in Path(log).read_text()
        assert {trial["state"] for trial in read_trials()} == {"WAITING"}
        assert {run.info.status for run in search_mlflow_runs()} == {"KILLED"}
    with start_process(command) as driver, start_process(other, "other.log") as other_driver:
        wait_until(lambda: list_workers(driver) and list_workers(other_driver), "both studies ran", driver)
        assert "another ConSLT command is running" in invoke("search", *TINY_DATA, status=2).stderr
        assert json.loads(invoke("status", "--name", STUDY.name, "--json").stdout)["running"]
        assert "RUNNING" in {run.info.status for run in search_mlflow_runs()}
        (project / "release").touch()
        assert driver.wait(300) == other_driver.wait(300) == 0
    assert_stores_agree(3)
    assert_stores_agree(2, STUDY.with_name("other"))
    assert "Choose one with --name" in invoke("status", status=2).stderr


def test_search_mlflow_outage_is_backfilled(project, use_script, monkeypatch):
    pass

    (project / "mlflow.db").rename("server.db")
    uri = f"http://127.0.0.1:{(port := find_free_port())}"
    server = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", "sqlite:///server.db"]
    server += ["--host", "127.0.0.1", "--port", port, "--workers", "1"]
    environment, command = os.environ | UI_ENVIRONMENT, build_scripted_search(trials=4, finalists=0)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    use_script(release_file=str(project / "release"))
    with start_process(command) as driver:
        wait_until(
            lambda: "MLflow cannot be written" in Path("driver.log").read_text(), "the outage was reported", driver
        )
        with start_process(server, "server.log", env=environment) as first_server:
            wait_until(lambda: fetch_text(port, "health"), "the server answered", first_server)
            wait_until(lambda: len(search_mlflow_runs(uri=uri)) >= 2, "the running search caught up", driver)
        (project / "release").touch()
        assert driver.wait(300) == 0
    assert "rerun the command to log them" in Path("driver.log").read_text()
    with start_process(server, "server.log", env=environment) as second_server:
        wait_until(lambda: fetch_text(port, "health"), "the server answered", second_server)
        invoke("search", *TINY_DATA, "--trials", "4")
        assert_stores_agree(4, uri=uri)
    assert not (project / "mlflow.db").exists()


def test_search_full_disk_stops_without_failing_trials(project, namespaces):
    (project / "mlruns").mkdir()
    # The real trainer fills the disk. The rerun tests the driver's records, so the scripted trainer suffices.
    search = shlex.join([*SEARCH, *TINY_DATA, "--trials", "3", "--finalists", "0"])
    rerun = shlex.join(build_scripted_search(trials=3, finalists=0))
    steps = f"""
        mount -t tmpfs -o size=400k tmpfs mlruns; {search}; echo "status $?"
        mount -o remount,size=100m mlruns && {rerun} && cp -a mlruns kept
    """
    result = run(["unshare", "--mount", "sh", "-c", steps])
    assert "status 1" in result.stdout and "error: No space left on device" in result.stderr
    (project / "kept").replace(project / "mlruns")
    assert_stores_agree(3)
    assert "FAIL" not in {trial["state"] for trial in read_trials()}
