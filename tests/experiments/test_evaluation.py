import csv
import json
import shutil
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import pytest
import sacrebleu
from commands import invoke, read_json

import conslt
from conslt.data.loading import CorpusSource
from conslt.data.writing import store_data
from conslt.execution.runner import Runner
from conslt.storage.text_files import read_lines


def read_pairs(split):
    return list(zip(read_lines(Path(f"corpus/{split}.gloss")), read_lines(Path(f"corpus/{split}.en")), strict=True))


def test_evaluate_dev_reproduces_stored_scores_and_translations(project, tiny_model):
    metrics = read_json(tiny_model / "metrics.json")
    result = conslt.evaluate_model(tiny_model, "corpus", split="dev")
    assert result["runs"] == [{"model": str(tiny_model), "scores": metrics["dev"]}]
    assert [sentence["translation"] for sentence in result["sentences"]] == read_lines(tiny_model / "dev.hyp")


def test_evaluate_study_scores_each_final_seed_on_another_corpus(study_project, monkeypatch):
    monkeypatch.setattr(Runner, "run_on_ray", Runner.run_locally)  # saves starting a worker
    final = conslt.train_model(from_best=True, seeds=2)
    pairs = [*read_pairs("train")[:1], *read_pairs("test")[:3]]
    pd.DataFrame(pairs, columns=["gloss", "text"]).assign(name=list("abcd")).to_csv("other.csv", index=False)
    arguments = ["evaluate", "contrastive-corpus", "--data", "other.csv", "--out", "scores"]
    result = json.loads(invoke(*arguments, "--json").stdout)

    assert [str(Path(run["model"]).absolute()) for run in result["runs"]] == [run["model"] for run in final["runs"]]
    chrf_scores = [run["scores"]["chrf"] for run in result["runs"]]
    assert (result["mean"]["chrf"], result["std"]["chrf"]) == (fmean(chrf_scores), stdev(chrf_scores))
    assert result["mean"]["train_overlap_percent"] == 25
    sentences = [json.loads(line) for line in read_lines(Path("scores/sentences.jsonl"))]
    assert [(row["name"], row["input"], row["reference"]) for row in sentences] == 2 * [
        (name, *pair) for name, pair in zip("abcd", pairs, strict=True)
    ]
    for row in sentences:
        assert row["score"] == pytest.approx(sacrebleu.sentence_chrf(row["translation"], [row["reference"]]).score)
    with Path("scores/sentences.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["reference"] == f"'{pairs[0][1]}"  # it starts like a formula
    assert "std" in invoke(*arguments).stdout
    assert conslt.compare_systems(["scores", "scores"], metric="chrf")["systems"][1]["score"] == pytest.approx(
        fmean(chrf_scores)
    )
    assert len(conslt.load("contrastive-corpus").models) == 2


def test_evaluate_rows_with_unknown_training_split_has_no_overlap(project, tiny_model):
    shutil.copytree(tiny_model, "copy")
    glosses = read_pairs("dev")[0][0]
    (translation,) = conslt.load("copy").translate([glosses])
    result = conslt.evaluate_model("copy", [{"gloss": glosses, "references": ["something else .", translation]}])
    assert result["mean"]["exact_match"] == 100 and "train_overlap_percent" not in result["mean"]
    assert not Path("mlruns").exists()


def test_evaluate_rows_without_the_models_input_are_refused(tiny_model):
    with pytest.raises(conslt.InputError, match=r"needs glosses, which .* lacks: it has only features"):
        conslt.evaluate_model(tiny_model, [(np.ones((3, 4)), "it will rain .")])


def test_evaluate_output_directory_with_other_files_is_refused(project, tiny_model):
    assert "not empty" in invoke("evaluate", tiny_model, "--data", "corpus", "--out", "corpus", status=2).stderr


def test_score_translations_lists_equal_files(project):
    hypotheses, references = Path("corpus/dev.en"), Path("corpus/test.en")
    scores = conslt.score_translations(read_lines(hypotheses), read_lines(references))
    assert scores == json.loads(invoke("score", hypotheses, references, "--json").stdout)
    assert scores["bleu"] == sacrebleu.corpus_bleu(read_lines(hypotheses), [read_lines(references)]).score


def test_store_data_rows_in_any_form_equal_files(project):
    train, dev = read_pairs("train"), read_pairs("dev")
    data = {"train": train, "validation": pd.DataFrame(dev, columns=["gloss", "text"])}
    directory = store_data(data, Path("inputs"))
    stored, expected = (CorpusSource(path).load(["train", "dev"]) for path in (directory, "corpus"))
    assert stored.describe("glosses").fingerprints == expected.describe("glosses").fingerprints
    assert store_data(data, Path("inputs")) == directory != store_data(data | {"train": train[1:]}, Path("inputs"))


def test_store_data_arrays_become_features(tmp_path):
    clips = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")
    directory = store_data({"dev": [(clips[0], "a b"), {"features": clips[1], "text": "c d"}]}, tmp_path)
    assert np.array_equal(CorpusSource(directory).load(["dev"]).splits["dev"].features[1], clips[1])
    assert store_data({"dev": [(clips[0] + 1, "a b"), {"features": clips[1], "text": "c d"}]}, tmp_path) != directory


@pytest.mark.parametrize(
    ("function_name", "arguments", "message"),
    [
        ("train_model", [[("A", "a")], "out"], "a dict from train, dev and test"),
        ("train_model", [{"train": ["A"]}, "out"], "train, row 1 must be a dict or a pair"),
        ("train_model", [{"train": [([[np.nan]], "a")]}, "out"], "train, row 1: its features hold NaN"),
        ("search", [{"model.dropuot": [0.1]}], "Did you mean 'model.dropout'"),
        ("score_translations", [["a", None], ["a", "b"]], "hypothesis 2 must be a sentence"),
        ("score_translations", [["a"], ["a", "b"]], "1 hypotheses for 2 references"),
        ("evaluate_model", ["nowhere"], "no directory or study has that name"),
    ],
)
def test_api_invalid_argument_raises_input_error_and_writes_nothing(project, function_name, arguments, message):
    with pytest.raises(conslt.InputError, match=message):
        getattr(conslt, function_name)(*arguments)
    assert not Path("mlruns").exists() and not Path("out").exists()
