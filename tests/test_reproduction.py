"""The scripts in benchmarks/reproduction, which train and tabulate the runs of docs/results.md."""

import importlib
import math
import shutil
import sys
from types import SimpleNamespace

import pytest
from commands import REPOSITORY, read_json, run

import conslt

SCRIPT_DIRECTORY = REPOSITORY / "benchmarks" / "reproduction"


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT_DIRECTORY)
    names = ("records", "plans", "estimates", "train")
    yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    for name in names:
        del sys.modules[name]


def test_results_page_matches_records(tmp_path):
    page = REPOSITORY / "docs" / "results.md"
    without_tables = [line for line in page.read_text().splitlines(keepends=True) if not line.startswith("|")]
    (tmp_path / "page.md").write_text("".join(without_tables))
    run([sys.executable, SCRIPT_DIRECTORY / "tables.py", "--page", tmp_path / "page.md"])
    assert (tmp_path / "page.md").read_text() == page.read_text()


@pytest.mark.integration
def test_plan_trains_dependencies_resumes_and_agrees_with_compare(scripts, project, monkeypatch):
    plans, records_directory = scripts.plans, project / "records"
    base = scripts.records.Training("corpus", "tiny.yaml", {"contrastive.weight": 0, "train.max_epochs": 6})
    teachers = plans.build_seed_runs(base, [1, 2], scores_test=True)
    student = scripts.records.Training(base.data, base.preset, base.settings, tuple(teachers))
    students = plans.build_seed_runs(student, [1, 2], scores_test=True)
    ensemble = scripts.records.Ensemble(tuple(students), scores_test=True)
    monkeypatch.setitem(plans.PLANS, "tiny", lambda _: plans.Plan({"ensemble": [ensemble]}))

    assert not scripts.train.execute_plans(["tiny"], project, records_directory, 1, deadline=0)
    assert scripts.train.execute_plans(["tiny"], project, records_directory, 1, math.inf)
    records = scripts.records.read_records(records_directory)
    assert len(records) == 5 and str(project) not in "".join(path.read_text() for path in records_directory.iterdir())
    assert records[students[0].id].dependency_ids == [teacher.id for teacher in teachers]
    stored_score = read_json(project / students[0].id / "metrics.json")["test"]["bleu"]
    assert records[students[0].id].splits["test"].scores["bleu"] == pytest.approx(stored_score, abs=1e-4)

    for name, runs in (("teachers", teachers), ("students", students)):
        for seed, training in enumerate(runs):
            shutil.move(project / training.id, project / name / f"seed-{seed}")
    arms = (scripts.estimates.select_records(runs, records) for runs in (teachers, students))
    actual = scripts.estimates.compare_arms(*arms, "test")
    expected = conslt.compare_systems(["teachers", "students"], data="corpus")
    assert [actual.low, actual.high] == pytest.approx([expected["systems"][1][key] for key in ("low", "high")])
    assert scripts.train.execute_plans(["tiny"], project, records_directory, 1, deadline=0)


def test_tuned_arm_takes_best_candidate_on_dev(scripts):
    plan = scripts.plans.PLANS["compact-negatives"]({})
    assert not any(plan.arms.values())
    records = {
        training.id: SimpleNamespace(splits={"dev": SimpleNamespace(scores={"bleu": score})})
        for training, score in zip(plan.list_runs(), (20, 22, 21), strict=True)
    }
    arms = scripts.plans.PLANS["compact-negatives"](records).arms
    assert {training.config.contrastive.temperature for runs in arms.values() for training in runs} == {1}
    assert arms["vocabulary minus sentence"][0].id == scripts.plans.PLANS["size-100"](records).arms["token + kl"][0].id
