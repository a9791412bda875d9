"""Stored results are reused only for the config and data that produced them, and damage is reported."""

import inspect
import re
import shutil
from pathlib import Path

import pytest
from commands import SHARED_STUDY_ARGUMENTS, STUDY, invoke, read_json
from factories import train

import conslt
from conslt.jobs.job import Job
from conslt.training.job_runner import run_job
from conslt.training.trainer import Trainer


def truncate_file(path, byte_count):
    path.write_bytes(path.read_bytes()[:-byte_count])


def test_search_rerun_without_finalist_flags_keeps_winner_and_weights(study_project):
    best, weights = read_json(STUDY / "best.json"), set(STUDY.rglob("model.safetensors"))
    invoke("search", *SHARED_STUDY_ARGUMENTS)
    assert read_json(STUDY / "best.json") == best
    invoke("report")
    assert "--finalists 2 --finalist-seeds 2" in (STUDY / "report.html").read_text()
    invoke("search", *SHARED_STUDY_ARGUMENTS, "--finalists", "1")
    assert len(read_json(STUDY / "best.json")["finalists"]) == 2 < len(best["finalists"])
    assert set(STUDY.rglob("model.safetensors")) == weights


def test_search_api_returns_loadable_model_and_has_no_test_hook(study_project):
    best = conslt.search(data="corpus", preset="tiny.yaml", trials=4, settings={"train.max_epochs": 5})
    translations = conslt.load(best["model"]).translate(Path("corpus/dev.gloss").read_text().splitlines())
    assert translations == Path(best["model"], "dev.hyp").read_text().splitlines()
    assert "train" not in inspect.signature(conslt.search).parameters


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("optuna.db", Path.unlink, "optuna.db is missing"),
        ("optuna.db", lambda path: path.write_text(""), "optuna.db is empty"),
        ("optuna.db", lambda path: path.write_text("junk" * 999), "optuna.db is damaged"),
        ("trials/4", Path.mkdir, "optuna.db lacks the trial in .*trials/4"),
        ("trials", shutil.rmtree, "missing from .*trials/0"),
        ("trials/0/history.jsonl", lambda path: truncate_file(path, 20), "trials/0/history.jsonl is truncated"),
        ("trials/0/history.jsonl", lambda path: path.write_text(""), "trials/0/history.jsonl is truncated"),
    ],
)
def test_search_damaged_study_names_file_and_remedy(study_project, name, damage, message):
    best = read_json(STUDY / "best.json")
    damage(STUDY / name)
    assert re.search(f"{message}.*--name", invoke("search", *SHARED_STUDY_ARGUMENTS, status=2).stderr)
    assert read_json(STUDY / "best.json") == best


def test_status_and_report_without_trial_directories_use_optuna(study_project):
    shutil.rmtree(STUDY / "trials")
    assert "Winner" in invoke("status").stdout
    invoke("report")
    assert "complete" in (STUDY / "tables" / "trials.md").read_text()


@pytest.mark.parametrize("command", [["search", *SHARED_STUDY_ARGUMENTS], ["report"]], ids=["search", "report"])
@pytest.mark.parametrize("byte_count", [2, 100])
def test_command_truncated_translations_names_file(study_project, command, byte_count):
    for path in STUDY.glob("finalists/*/*/dev.hyp"):
        truncate_file(path, byte_count)
    assert "dev.hyp is truncated" in invoke(*command, status=2).stderr


def test_search_swapped_trial_directories_are_refused(study_project):
    for source, target in (("0", "swap"), ("1", "0"), ("swap", "1")):
        (STUDY / "trials" / source).rename(STUDY / "trials" / target)
    assert re.search("another job's results.*temperature", invoke("search", *SHARED_STUDY_ARGUMENTS, status=2).stderr)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_run_job_directory_of_another_config_is_refused(tiny_model, tiny_config, tiny_corpus, tmp_path, is_format_1):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    if is_format_1:
        (directory / "job.json").unlink()
    *_, progress = run_job(Job("other", tiny_config, directory), tiny_corpus)
    assert progress.metrics is None and "train.max_epochs differs (stored 30, requested 3)" in progress.error


def test_run_job_truncated_history_resumes_once_deleted(tiny_config, tiny_corpus, tmp_path):
    Trainer(tiny_config, tiny_corpus, tmp_path).train_until_validation()
    truncate_file(tmp_path / "history.jsonl", 20)
    with pytest.raises(conslt.InputError, match=r"history.jsonl is truncated.*Delete it"):
        train(tiny_config, tiny_corpus, tmp_path)
    (tmp_path / "history.jsonl").unlink()
    train(tiny_config, tiny_corpus, tmp_path)


def test_train_another_test_split_keeps_stored_test_scores(project):
    other = shutil.copytree("corpus", Path("other"))
    (other / "test.en").write_text("now " + (other / "test.en").read_text())
    arguments = ["train", "--preset", "tiny.yaml", "--out", "m"]
    invoke(*arguments, "--data", "corpus")
    assert "Model m on other" in invoke(*arguments, "--data", "other", "--test").stdout
    metrics = read_json("m/metrics.json")
    assert "test data has changed" in invoke(*arguments, "--data", "corpus", "--test", status=2).stderr
    assert read_json("m/metrics.json") == metrics
