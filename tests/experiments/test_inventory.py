import json
import shutil
from pathlib import Path

import pytest
from commands import STUDY, TINY_DATA, invoke, read_json, search_mlflow_runs

from conslt.storage.locks import lock_directory


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("*") if not path.is_dir())


def test_list_and_delete_cover_studies_and_trainings(study_project):
    invoke("train", *TINY_DATA, "--set", "train.max_steps=1", "--test", "--out", "runs/one")
    Path("corpus/run.json").write_text("{}")
    study, model = json.loads(invoke("list", "--json").stdout)
    assert (study["name"], study["state"]) == (STUDY.name, "finished")
    assert study["dev_bleu"] == read_json(STUDY / "best.json")["dev_bleu"]
    assert (model["name"], model["kind"]) == ("runs/one", "model")
    assert model["test_bleu"] == read_json("runs/one/metrics.json")["test"]["bleu"]
    with lock_directory(STUDY):
        assert "running" in invoke("list").stdout

    invoke("delete", STUDY.name, "--yes")
    assert not STUDY.exists() and not search_mlflow_runs() and search_mlflow_runs("trainings")
    invoke("delete", "runs/one", "--yes")
    assert not Path("runs/one").exists() and not search_mlflow_runs("trainings")
    assert json.loads(invoke("list", "--json").stdout) == []


def test_delete_keeps_files_that_conslt_did_not_write(study_project):
    for name in ("notes.txt", "trials/0/notes.txt"):
        (STUDY / name).write_text("mine")
    shutil.move(STUDY / "trials/1", "elsewhere")
    (STUDY / "trials/1").symlink_to(Path("elsewhere").absolute())
    linked_files = list_files("elsewhere")
    assert "notes.txt" in invoke("delete", STUDY, "--yes").stdout
    assert list_files(STUDY) == ["notes.txt", "trials/0/notes.txt"] and list_files("elsewhere") == linked_files


@pytest.mark.parametrize("name", ["corpus", ".", "..", "", "mlruns", str(STUDY / "trials/0")])
def test_delete_other_directory_is_refused(project, name):
    assert "neither a study" in invoke("delete", name, "--yes", status=2).stderr


def test_delete_running_or_unconfirmed_study_is_refused(study_project):
    files = list_files(STUDY)
    assert "add --yes" in invoke("delete", STUDY.name, status=2).stderr
    with lock_directory(STUDY):
        assert "is running" in invoke("delete", STUDY.name, "--yes", status=2).stderr
    assert list_files(STUDY) == files and search_mlflow_runs()
