import csv
import json
from pathlib import Path

import pytest
from commands import STUDY, invoke
from scipy.stats import ttest_ind
from scripted import build_entry, build_metrics

import conslt
from conslt.evaluation.metrics import Scorer
from conslt.evaluation.significance import SENTENCE_METRICS, compare_by_metrics
from conslt.jobs.records import METRICS_FILE, Scores, write_history
from conslt.jobs.results import BEST_FILE, BestResult
from conslt.storage.atomic_writes import write_lines


def drop_words(sentences, period):
    return [" ".join(word for index, word in enumerate(text.split(), 1) if index % period) for text in sentences]


@pytest.fixture
def write_system(project, tiny_corpus):
    """A function that writes a directory of seeds, each with its value of the user's metric `fluency`."""

    def write_seeds(name, period, fluencies):
        for seed, fluency in enumerate(fluencies):
            directory = Path(name, f"seed-{seed}")
            write_lines(directory / "dev.hyp", drop_words(tiny_corpus.splits["dev"].texts, period + seed))
            write_history(directory, [build_entry(1, is_final=True)])
            scores = Scores(bleu=1, fluency=fluency, signature="")
            build_metrics(1, tiny_corpus).replace(dev=scores).save(directory / METRICS_FILE)
        return name

    return write_seeds


def test_compare_by_metrics_scores_equal_scorer(tiny_corpus):
    references = tiny_corpus.splits["dev"].texts
    scorer = Scorer(references)
    for hypotheses in ([*references[:3], *drop_words(references[3:], 6)], drop_words(references, 3)):
        results = compare_by_metrics([[hypotheses]], scorer, list(SENTENCE_METRICS))
        expected = scorer.compute_scores(hypotheses)
        del expected["signature"]
        assert {metric: scores[0][0] for metric, (scores, _) in results.items()} == pytest.approx(expected)


def test_compare_out_writes_one_table_in_three_formats(write_system):
    names = [write_system("base", 2, [1, 2]), write_system("=R&D_1", 7, [1, 2]), write_system("same", 2, [1, 2])]
    arguments = ["compare", *names, "--data", "corpus", "--metric", "chrF", "--out", "table", "--json"]
    _, better, same = json.loads(invoke(*arguments).stdout)["systems"]
    assert better["score"] == better["scores"]["chrf"]["score"] != better["bleu"]
    assert same["p_value"] == 1

    latex = Path("table/comparison.tex").read_text()
    assert r"system & seeds & BLEU-1 & BLEU-2 & BLEU-3 & BLEU-4 & ROUGE-L F1 & chrF \\" in latex
    better_row, same_row = [line for line in latex.splitlines() if line.startswith((r"=R\&D\_1 & 2", "same & 2"))]
    assert rf"{better['score']:.2f} $\pm$ {better['std']:.2f}" in better_row
    assert better_row.count("dagger") == sum(score["significant"] for score in better["scores"].values()) > 0
    assert "dagger" not in same_row
    assert f"{better['score']:.2f} ± {better['std']:.2f}" in Path("table/comparison.md").read_text()
    with Path("table/comparison.csv").open(encoding="utf-8-sig", newline="") as file:
        _, row, _ = csv.DictReader(file)
    assert (row["system"], float(row["chrf_p_value"])) == ("'=R&D_1", better["p_value"])

    invoke(*arguments)
    Path("table/comparison.json").unlink()
    assert "did not write it" in invoke(*arguments, status=2).stderr


def test_compare_stored_metric_uses_welch_test_over_seeds(write_system):
    names = [write_system("a", 3, [1, 2, 3]), write_system("b", 3, [7, 9]), write_system("c", 3, [5])]
    _, system = conslt.compare_systems(names[:2], metric="fluency", data="corpus")["systems"]
    assert (system["score"], system["difference"]) == (8, 6)
    assert system["p_value"] == pytest.approx(ttest_ind([1, 2, 3], [7, 9], equal_var=False).pvalue)
    assert "needs two seeds" in invoke("compare", "a", "c", "--data", "corpus", "--metric", "fluency").stdout
    assert "mean 'fluency'" in invoke("compare", "a", "b", "--data", "corpus", "--metric", "fluent", status=2).stderr


def test_compare_systems_takes_named_translations(tiny_corpus):
    references = tiny_corpus.splits["dev"].texts
    systems = {"half": drop_words(references, 2), "all": references}
    _, system = conslt.compare_systems(systems, metric="exact_match", references=references)["systems"]
    assert (system["name"], system["difference"], system["significant"]) == ("all", 100, True)


def test_compare_study_without_final_seeds_uses_winner_and_says_so(study_project):
    best = BestResult.load(STUDY / BEST_FILE)
    result = invoke("compare", STUDY.name, STUDY / best.model, "--json")
    assert "has no final seeds" in result.stderr
    assert json.loads(result.stdout)["systems"][1]["difference"] == 0
