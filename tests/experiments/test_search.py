"""Whole searches on real Ray, Optuna and MLflow."""

import gc
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path
from statistics import fmean, stdev

import psutil
import pytest
from commands import (
    SEARCH,
    SHARED_STUDY_ARGUMENTS,
    STUDY,
    TINY_DATA,
    assert_stores_agree,
    invoke,
    list_workers,
    read_json,
    read_trials,
    require_resource,
    run,
    search_mlflow_runs,
    wait_until,
)

from conslt.execution.resources import ResourceRequest
from conslt.experiments.search import build_budget, plan_search, run_search
from conslt.runtime.deadline import Deadline
from conslt.tuning.finalists import FinalistConfig
from conslt.tuning.trial_source import SearchBudget


def test_search_output_has_result_and_no_library_messages(study_project):
    stdout, stderr = (Path(f"{name}.log").read_text() for name in ("stdout", "stderr"))
    assert "Winner: trial" in stdout and "python -m conslt.train --from-best" in stdout
    progress = stderr.partition("\nPreset tiny.yaml: τ=varied")[2].splitlines()[1:]
    assert progress and all(re.match("Search|Finalists|trial ", line) for line in progress)
    assert list(json.loads(invoke("status", "--json").stdout)["trials"][0]["params"].values())[:2] == [0.1, 0.5]


def test_search_moved_project_extends(study_project, shared_ray):
    before = read_trials()
    invoke("search", *SHARED_STUDY_ARGUMENTS, "--trials", "5", "--finalists", "0")
    assert_stores_agree(5)
    assert read_trials()[:4] == before
    assert len(list(STUDY.glob("trials/*/*.safetensors"))) == 1
    log = invoke("search", *SHARED_STUDY_ARGUMENTS, "--set", "train.max_epochs=4", status=2).stderr
    assert "train.max_epochs differs (stored 5, requested 4)" in log


def test_train_from_best_reports_every_seed(study_project, shared_ray):
    assert re.search(r"seed 1.*\n.*seed 2.*\n.*mean.*\n.*std", invoke("train", "--from-best", "--seeds", "2").stdout)
    final = read_json(STUDY / "final.json")
    scores = [seed["test"]["bleu"] for seed in final["runs"]]
    assert (final["mean"]["test"]["bleu"], final["std"]["test"]["bleu"]) == pytest.approx(
        (fmean(scores), stdev(scores))
    )
    model = STUDY / final["runs"][0]["model"]
    expected = run([sys.executable, "-m", "sacrebleu", "corpus/test.en", "-i", model / "test.hyp", "-b", "-w", "4"])
    assert float(expected.stdout) == pytest.approx(scores[0], abs=1e-4)
    assert invoke("translate", model, "--input", "corpus/test.gloss").stdout == (model / "test.hyp").read_text()
    assert "Give --out" in invoke("train", "--from-best", "--set", "model.dropout=0", status=2).stderr

    assert "started" not in invoke("train", "--from-best", "--seeds", "1").stderr
    assert read_json(STUDY / "final.json") == final
    shutil.rmtree(model)  # as if the first seed had failed: the second must still be reported
    assert "seed 2" in invoke("train", "--from-best", "--seeds", "1").stdout
    runs = {run.data.tags["conslt.seed"]: run for run in search_mlflow_runs() if "conslt.seed" in run.data.tags}
    assert [runs[seed].data.metrics["test_bleu"] for seed in "12"] == scores
    assert_stores_agree(4)


def test_search_opens_no_test_file_and_contacts_only_loopback(project, namespaces, tmp_path, monkeypatch):
    require_resource(shutil.which("strace"), "strace")
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    for name in ("CI", "PYTEST_CURRENT_TEST", "MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI"):
        monkeypatch.delenv(name, raising=False)  # each would disable MLflow's requests regardless of ConSLT
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg,open,openat",
    ]
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    run([*isolated, *trace, *SEARCH, *TINY_DATA, "--trials", "2", "--finalists", "0"])
    calls = Path("trace").read_text()
    assert "corpus/dev.en" in calls and "corpus/test." not in calls
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls
    assert not list(home.iterdir())


SEARCH_AND_COMPARE_STATE = """
import gc, logging, os, signal, sys
from functools import partial

import mlflow, optuna, ray.tune, scripted
import conslt
from conslt.execution import runner


def get_state():
    names = ("", "mlflow", "optuna", "ray", "ray.tune", "urllib3", "alembic")
    levels = [logging.getLogger(name).level for name in names]
    return dict(os.environ), levels, gc.get_threshold(), signal.getsignal(signal.SIGTERM), sys.excepthook


runner.run_job = partial(scripted.train, scripted.Script())
before = get_state()
conslt.search(data="corpus", preset="tiny.yaml", trials=1, finalists=0)
assert get_state() == before, (get_state()[1:], before[1:], get_state()[0].items() ^ before[0].items())
assert not ray.is_initialized() and "torch" not in sys.modules
"""


@pytest.mark.integration
def test_search_api_leaves_process_state_unchanged(project):
    Path("notebook.py").write_text(SEARCH_AND_COMPARE_STATE)
    assert run([sys.executable, "notebook.py"]).stdout == ""
    assert read_trials()[0]["state"] == "COMPLETE"


def test_search_diverged_or_invalid_trial_fails_alone(project, shared_ray):
    Path("risky.yaml").write_text("train.learning_rate: [0.008, 1.0e+30]\nmodel.heads: [2, 3]\n")
    invoke("search", "--space", "risky.yaml", *TINY_DATA, "--trials", "8", "--finalists", "0")
    study = STUDY.with_name("risky-corpus")
    assert_stores_agree(4, study)
    assert "All 4 combinations" in read_json(study / "best.json")["notes"][0]
    assert read_json(study / "best.json")["params"] == {"train.learning_rate": 0.008, "model.heads": 2}
    status = invoke("status").stdout
    assert "diverged" in status and "must divide" in status


def test_search_prunes_poor_trials_and_keeps_only_best_weights(project, shared_ray, use_script, monkeypatch):
    use_script(crashing_jobs=["trial 2"])
    monkeypatch.setattr("conslt.execution.ray_tune._MAX_WORKER_FAILURES", 2)
    log = invoke("search", *TINY_DATA, "--trials", "10", "--set", "train.max_epochs=10").stderr
    assert "trial 2 lost its worker" in log
    assert_stores_agree(10)
    trials = read_trials()
    assert "worker died" in trials[2]["error"]
    assert re.search(r"(trial \d+): paused(?s:.*)\1: resumed", log)
    assert {trial["state"] for trial in trials} == {"COMPLETE", "PRUNED", "FAIL"}
    assert all(trial["progress"] in (0.1, 0.5) for trial in trials if trial["state"] == "PRUNED")
    (weights,) = STUDY.glob("trials/*/model.safetensors")
    assert int(weights.parent.name) == max(trials, key=lambda trial: trial["dev_bleu"] or 0)["number"]
    assert weights.read_text() == os.environ["HOME"], "a trial has the user's HOME"
    assert read_json(STUDY / "best.json")["params"]["contrastive.weight"] == 0  # which the script favors


def test_search_warm_start_imports_trials_and_counts_only_new_ones(study_project, shared_ray, use_script):
    use_script()
    arguments = [*SHARED_STUDY_ARGUMENTS, "--space", "wider.yaml", "--warm-start", STUDY.name, "--finalists", "0"]
    plan = invoke("search", *SHARED_STUDY_ARGUMENTS, "--name", "unused", "--dry-run").stdout
    assert re.search(r"# Resources: 1 at once.*\n# Time: about .*\n# Disk: ", plan) and "high: 100.0" in plan
    assert not STUDY.with_name("unused").exists()
    Path("wider.yaml").write_text(plan.replace("high: 100.0", "high: 1000.0"))
    assert "train.seed differs" in invoke("search", *arguments, "--set", "train.seed=5", status=2).stderr
    before = read_trials()
    invoke("search", *arguments, "--trials", "2")
    shutil.rmtree(STUDY)
    invoke("search", *arguments, "--trials", "2")
    study = STUDY.with_name("wider-corpus")
    assert_stores_agree(6, study)
    assert read_trials(study)[:4] == [trial | {"is_imported": True} for trial in before]
    assert "Give another --name" in invoke("search", *arguments, "--warm-start", study.name, status=2).stderr


def test_search_close_finalists_get_more_seeds_and_rerun_keeps_them(project, shared_ray, use_script, monkeypatch):
    use_script(noise=1)
    monkeypatch.setattr("conslt.tuning.finalists._CONTENDER_MARGIN", 100)
    Path("flat.yaml").write_text("train.label_smoothing: {low: 0, high: 0.4}")  # which the script ignores
    arguments = ["search", "--space", "flat.yaml", *TINY_DATA, "--trials", "10", "--finalists", "2"]
    assert "within seed noise" in invoke(*arguments).stderr
    best = read_json(path := STUDY.with_name("flat-corpus") / "best.json")
    assert sorted(len(finalist["runs"]) for finalist in best["finalists"]) == [1, 2, 2]
    assert "started" not in invoke(*arguments).stderr and read_json(path) == best


def test_search_budget_default_trial_count_grows_with_slots():
    default, explicit = (build_budget(count, FinalistConfig(), None) for count in (None, 7))
    assert [default.resolve_trial_count(count) for count in (1, 8, 32)] == [20, 20, 80]
    assert explicit.resolve_trial_count(32) == 7


def test_search_in_ray_working_directory_cache_is_refused(project, monkeypatch):
    cache = shutil.copytree(project, project.parent / "session_1/runtime_resources/working_dir_files/_ray_pkg_1")
    monkeypatch.chdir(cache)
    assert "which Ray deletes" in invoke("search", *TINY_DATA, status=2).stderr


def test_search_all_trials_failing_stops_early_with_cause(project, shared_ray, use_script):
    use_script(failing_jobs="all")
    assert "scripted failure" in invoke("search", *TINY_DATA, "--trials", "100", status=1).stderr.splitlines()[-1]
    assert len(read_trials()) < 30 and not (STUDY / "best.json").exists()
    assert {run.info.status for run in search_mlflow_runs()} == {"FAILED"}


def test_search_deadline_stops_endless_trial_with_usable_result(project, shared_ray, use_script):
    use_script(release_file=str(project / "never"))
    readings = []

    def read_clock():
        """Stands still until a trial has reported a validation, then advances by one second for each reading."""
        has_validated = any(readings) or any(run.data.metrics for run in search_mlflow_runs())
        readings.append(max(readings, default=0) + has_validated)
        assert readings[-1] < 15, "the search ran past its deadline"
        return readings[-1]

    budget = SearchBudget(None, FinalistConfig(), Deadline(10, read_clock))
    gc.disable()  # which would also release the worker, at an arbitrary time
    try:
        best = run_search(plan_search("contrastive", "corpus", "tiny.yaml", {}, None), budget, ResourceRequest())
        wait_until(lambda: not list_workers(psutil.Process()), "the worker had ended")
    finally:
        gc.enable()
    assert readings[-1] >= 10
    assert "No trial finished" in best.notes[0] and best.config.train.max_epochs == 3
    assert {trial["state"] for trial in read_trials()} == {"WAITING"}


def test_build_budget_deadline_is_within_time_budget():
    start_time = time.monotonic()
    budget = build_budget(None, FinalistConfig(), 3600)
    assert budget.trial_count is None
    assert start_time + 3590 < budget.deadline.end_time < time.monotonic() + 3600


@pytest.mark.integration
def test_train_features_then_recognize_then_cascade(project):
    settings = ["--set", "train.max_steps=150", "--set", "contrastive.weight=0", "--set", "decode.beam=1"]
    assert "synthetic" in invoke("train", "--data", "demo-sign", *settings, "--out", "signs").stdout
    assert read_json("signs/metrics.json")["dev"]["wer"] < 50
    invoke("recognize", "signs", "--data", "demo-sign", "--out", "predicted")
    result = invoke("train", "--data", "predicted", "--preset", "demo", *settings, "--out", "cascade", "--test")
    assert "predicted (synthetic), from predicted glosses" in result.stdout
    assert read_json("cascade/metrics.json")["test"]["bleu"] > 10
    runs = search_mlflow_runs("trainings")
    assert sorted((run.info.run_name, run.info.status) for run in runs) == [
        ("cascade", "FINISHED"),
        ("signs", "FINISHED"),
    ]
    assert all({"conslt.data_fingerprint", "conslt.version"} <= run.data.tags.keys() for run in runs)
