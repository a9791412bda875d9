import csv
import json
import math
import re
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean
from urllib.parse import quote, urlencode

import pytest
from browser import RenderedPage, measure_page
from commands import (
    CONSLT,
    STUDY,
    create_mlflow_client,
    fetch_text,
    find_free_port,
    invoke,
    read_json,
    read_trials,
    search_mlflow_runs,
    start_process,
    wait_until,
)
from factories import MARKUP
from scripted import build_entry

from conslt.config.loss_terms import CONTRASTIVE_TERM
from conslt.data.corpus import DataDescription
from conslt.data.loading import CorpusSource
from conslt.experiments.manifest import Manifest
from conslt.experiments.status import StudyStatus
from conslt.formatting import Table
from conslt.jobs.loss_activity import describe_inactive_losses
from conslt.jobs.records import Scores, SplitScores, read_history, read_metrics
from conslt.jobs.results import BestResult, FinalResult, SeedRun, TrialSummary
from conslt.reporting.html import build_tables
from conslt.reporting.loss_findings import describe_loss_effect
from conslt.reporting.plots import plot_hyperparameter, plot_importance, plot_progress
from conslt.reporting.result_tables import build_loss_table, compare_loss_pair, find_loss_pair
from conslt.storage.locks import lock_directory
from conslt.storage.table_formats import format_csv, format_latex, format_markdown
from conslt.tuning.search_space import Range


def test_report_and_mlflow_show_users_markup_as_text(study_project):
    invoke("report")
    page = (STUDY / "report.html").read_text()
    assert "<script" not in page and "://" not in page
    assert page.count("data:image/png") == 9 and "exploratory" in page
    assert r"\textless{}/script\textgreater{} R\&D 100\% a\_b" in (STUDY / "tables" / "samples.tex").read_text()
    assert r"\<script\>" in (STUDY / "tables" / "samples.md").read_text()
    with (STUDY / "tables" / "samples.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["reference"].startswith(f"'{MARKUP}")
    (parent,) = [mlflow_run for mlflow_run in search_mlflow_runs() if "mlflow.parentRunId" not in mlflow_run.data.tags]
    assert "report.html" in [artifact.path for artifact in create_mlflow_client().list_artifacts(parent.info.run_id)]

    report = RenderedPage((STUDY / "report.html").resolve().as_uri())
    assert report.title.startswith("contrastive-corpus") and MARKUP in report.text
    assert re.search(r"The contrastive loss (helped|made no|lowered).*\. (It did not act|Its value went)", report.text)
    assert re.search(r"That is its score on 2 new seeds, on average\. Trial \d itself had", report.text)
    content_width, image_scale = measure_page(STUDY / "report.html", 390)
    assert content_width == 390 and image_scale * 160 * 8 / 72 >= 10  # the height of an 8-point label at 160 dpi

    runs, experiment = search_mlflow_runs(), parent.info.experiment_id
    trials = [mlflow_run.info.run_id for mlflow_run in runs if "conslt.trial" in mlflow_run.data.tags]
    winner = next(
        mlflow_run
        for mlflow_run in runs
        if mlflow_run.data.tags.get("conslt.finalist") == read_json(STUDY / "best.json")["winner"]
    )
    with start_process([*CONSLT, "ui", "--port", port := find_free_port()]) as ui:
        wait_until(lambda: fetch_text(port, "health"), "the UI answered", ui)
        query = urlencode({"runs": json.dumps(trials), "experiments": json.dumps([experiment])}, quote_via=quote)
        # The project has moved since the search, and its artifacts must still be found.
        assert MARKUP in fetch_text(port, f"get-artifact?path=dev.hyp&run_uuid={winner.info.run_id}")
        listings = list(map(RenderedPage, re.findall(r"of contrastive-corpus: (\S+)", Path("driver.log").read_text())))
        comparison = RenderedPage(f"http://127.0.0.1:{port}/#/compare-runs?{query}")
        translations = RenderedPage(
            f"http://127.0.0.1:{port}/#/experiments/{experiment}/runs/{winner.info.run_id}/artifacts/dev.hyp.txt"
        )
    by_score = sorted(read_trials(), key=lambda trial: -trial["dev_bleu"] if trial["state"] == "COMPLETE" else 1)
    expected = [f"trial {trial['number']}" + " (pruned)" * (trial["state"] == "PRUNED") for trial in by_score]
    for listing in listings:
        names = re.findall(r"trial \d(?: \(pruned\)|, seed| without)?", listing.text)
        assert sorted(names) == sorted(expected) and names[0] == expected[0]
    assert "dev_bleu_greedy" in listings[1].text
    trial_run = next(run for run in runs if run.data.tags.get("conslt.trial") == "0")
    assert "dev.hyp.txt" in [artifact.path for artifact in create_mlflow_client().list_artifacts(trial_run.info.run_id)]
    assert all(part in comparison.text for part in ("Comparing 4 Runs", "contrastive.temperature", "dev_bleu"))
    assert translations.title != "ran" and MARKUP in translations.text


def test_build_loss_table_follows_selection_metric(study_project):
    best, dev = BestResult.load(STUDY / "best.json"), CorpusSource("corpus").read_split("dev")
    best = best.replace(config=best.config.apply_overrides({"train.metric": "chrf"}))
    pair = find_loss_pair(best, Manifest.load(STUDY / "study.json").config, CONTRASTIVE_TERM)
    table = build_loss_table(best, compare_loss_pair(best, pair, STUDY, dev, None))
    expected = [
        fmean(read_json(STUDY / run.directory / "metrics.json")["dev"]["chrf"] for run in finalist.runs)
        for finalist in pair
    ]
    assert table.headings[-1] == "dev chrF" and [row[-1] for row in table.rows] == pytest.approx(expected)
    best = best.replace(config=best.config.apply_overrides({"train.metric": "loss"}))
    assert compare_loss_pair(best, pair, STUDY, dev, None).metric == "bleu"


def test_report_running_study_shows_partial_results(study_project):
    (STUDY / "best.json").unlink()
    with lock_directory(STUDY):
        invoke("report")
    page = (STUDY / "report.html").read_text()
    assert "still running" in page and "None yet" in page and page.count("data:image/png") == 7


@pytest.mark.parametrize(
    ("name", "location", "shown"),
    [("phoenix14t", None, True), ("phoenix14t-gold", None, False), ("phoenix14t", "a directory of that name", False)],
)
def test_build_tables_published_scores_require_same_data(tmp_path, name, location, shown):
    dev, test = (Scores(bleu=bleu, rouge_l_papers=rouge, signature="") for rouge, bleu in [(41, 21), (42, 22)])
    data = DataDescription(name=name, input="glosses", synthetic=False, glosses="predicted", fingerprints={})
    runs = [SeedRun(seed=1, model="", seconds=0, dev=dev, test=test)]
    final = FinalResult.model_construct(data=data, runs=runs, mean=SplitScores(dev=dev, test=test))
    status = StudyStatus.model_construct(data=data, trials=[], best=None, final=final)
    tables, _ = build_tables(status, Manifest.model_construct(location=location), tmp_path)
    assert ("published" in tables) == shown
    if shown:
        assert [row[1:] for row in tables["published"].rows[-2:]] == [[47.52, 24.27, 47.65, 25.48], [41, 21, 42, 22]]


def build_trial(number, state, params, dev_bleu):
    return TrialSummary(number=number, state=state, params=params, dev_bleu=dev_bleu, progress=1, error=None)


def test_plot_importance_corrects_greedy_scores_of_pruned_trials():
    space = {"model.width": [8, 16], "train.batch_size": [10, 20]}
    trials, histories = [], {}
    for number, (width, size) in enumerate(product(*space.values())):
        greedy, is_pruned = width / 8, size == 10
        params = {"model.width": width, "train.batch_size": size}
        state, bleu = ("PRUNED", greedy) if is_pruned else ("COMPLETE", greedy + 3)
        trials.append(build_trial(number, state, params, bleu))
        histories[number] = [build_entry(greedy)]
    (axes,) = plot_importance(trials, histories, space).axes
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([0, 1])
    assert "width" in axes.get_yticklabels()[1].get_text()


@pytest.mark.parametrize(("low", "high"), [(16, 28), (16, 150), (16, 2000), (0.05, 100), (1e-9, 1)])
def test_plot_hyperparameter_log_axis_labels_are_round_and_do_not_overlap(low, high):
    trials = [build_trial(0, "COMPLETE", {"a.a": low}, 1)]
    figure = plot_hyperparameter(trials, "a.a", Range(low, high, log=True), "dev BLEU")
    figure.draw_without_rendering()
    labels = [label for label in figure.axes[0].get_xticklabels(which="both") if label.get_text()]
    assert len(labels) > 1 and figure.axes[0].get_xlim()[1] >= high
    assert not any(left.get_window_extent().overlaps(right.get_window_extent()) for left, right in pairwise(labels))
    ticks = [float(label.get_text()) for label in labels]
    assert ticks == [low, high] or ticks == [float(f"{tick:.1g}") for tick in ticks]


def test_plot_progress_pruned_trials_do_not_flatten_y_axis():
    scores = [("COMPLETE", 25.0), ("PRUNED", 9.0), ("COMPLETE", 25.6), ("PRUNED", 24.9)]
    (axes,) = plot_progress([build_trial(n, state, {}, score) for n, (state, score) in enumerate(scores)], "").axes
    assert 24 < axes.get_ylim()[0] < 24.9
    assert sum(len(markers.get_offsets()) for markers in axes.collections) == 4


def test_describe_loss_effect_reports_loss_at_chance(study_project):
    best, dev = BestResult.load(STUDY / "best.json"), CorpusSource("corpus").read_split("dev")
    pair = find_loss_pair(best, Manifest.load(STUDY / "study.json").config, CONTRASTIVE_TERM)
    directory = STUDY / pair[1].runs[0].directory
    history = [entry.replace(contrastive_loss=math.log(11)) for entry in read_history(directory)]
    notes = describe_inactive_losses(best.config.apply_overrides({"contrastive.weight": 1}), history, word_count=10)
    read_metrics(directory).replace(notes=notes).save(directory / "metrics.json")
    text = describe_loss_effect(CONTRASTIVE_TERM, compare_loss_pair(best, pair, STUDY, dev, None), directory)
    assert "It did not act: it stayed at chance" in text


@pytest.mark.parametrize("format_table", [format_markdown, format_latex, format_csv])
def test_table_formats_escape_control_characters(format_table):
    text = format_table(Table(["heading"], [["a\x1b[2Jb\x9b"]], "caption\x07"))
    assert "x1b" in text and not re.search("[\x1b\x9b\x07]", text)
