import json
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from commands import invoke, read_json
from factories import TINY

import conslt
from conslt.data.datasets.demo import generate_demo_rows
from conslt.data.loading import CorpusSource
from conslt.data.splitting.assignment import assign_folds
from conslt.data.writing import store_data
from conslt.storage.text_files import read_lines


def build_rows(split, count):
    return [
        {"name": f"{split}-{index}", "signer": f"signer {index % 4}", "gloss": row.glosses, "text": row.text}
        for index, row in enumerate(generate_demo_rows("demo", split).rows[:count])
    ]


def select_fold_corpora(directory, data, fold_count, by_signer):
    source = CorpusSource(store_data(data, directory))
    corpus, rows = source.load(["train", "dev"]), [source.read_rows(name).rows for name in ("train", "dev")]
    return [fold.select_rows(corpus).splits for fold in assign_folds(corpus, *rows, fold_count, by_signer, False)]


def test_assign_folds_keeps_held_out_sentences_out_of_train_and_dev(tmp_path):
    train, dev = build_rows("train", 60), build_rows("dev", 10)
    train += [row | {"name": f"again-{row['name']}", "gloss": "OTHER " + row["gloss"]} for row in train[:10]]
    dev[0]["text"], train[20]["text_2"] = train[0]["text"].upper(), "a second reference ."
    folds = select_fold_corpora(tmp_path, {"train": train, "dev": dev}, 3, by_signer=False)
    assert sorted(name for fold in folds for name in fold["test"].names) == sorted(row["name"] for row in train)
    assert sorted(len(fold["test"]) for fold in folds) == [23, 23, 24]
    assert sorted(len(fold["dev"]) for fold in folds) == [9, 10, 10]
    for fold in folds:
        held_out = {text for references in fold["test"].references for text in references}
        assert held_out.isdisjoint(text.lower() for text in fold["train"].texts + fold["dev"].texts)
        assert len(fold["train"]) + sum(map(len, fold["test"].references)) == len(train) + 1


def test_assign_folds_by_signer_selects_each_rows_features(tmp_path):
    generator = np.random.default_rng(0)
    data = {
        split: [row | {"features": generator.normal(size=(4, 6))} for row in build_rows(split, count)]
        for split, count in (("train", 24), ("dev", 8))
    }
    data["train"][0]["text_2"] = "a second reference ."
    features_by_name = {row["name"]: row["features"] for rows in data.values() for row in rows}
    for fold in select_fold_corpora(tmp_path, data, 4, by_signer=True):
        (signer,) = set(fold["test"].signers)
        assert signer not in fold["train"].signers + fold["dev"].signers and len(fold["dev"]) == 6
        for split in fold.values():
            assert all(np.allclose(split.features[i], features_by_name[name]) for i, name in enumerate(split.names))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--folds 1", "--folds must be from 2"),
        ("--folds 2 --by-signer", "the signer is empty"),
        ("--by-signer", "needs --folds"),
        ("--folds 2 --test", "omit --test"),
    ],
)
def test_train_folds_invalid_flags_are_refused(project, arguments, message):
    assert message in invoke("train", "--data", "corpus", "--out", "cv", *arguments.split(), status=2).stderr
    assert not Path("cv").exists()


def test_train_folds_aggregates_resumes_and_never_reads_test(project, shared_ray):
    train = build_rows("train", 60)
    for row in train:  # a word for each signer, which only that signer's rows can add to a vocabulary
        row["text"] += f" by{row['signer'][-1]}"
    data = store_data({"train": train, "dev": build_rows("dev", 12), "test": []}, Path("inputs"))
    (data / "test.jsonl").write_text("not JSON")
    arguments = {"preset": "demo", "settings": TINY, "folds": 2, "by_signer": True}
    result = conslt.train_model(data, "cv", **arguments)

    assert sorted(signer for fold in result["folds"] for signer in fold["signers"]) == [f"signer {n}" for n in range(4)]
    assert result["mean"]["test"]["chrf"] == fmean(run["test"]["chrf"] for run in result["runs"])
    sentences = [json.loads(line) for line in read_lines(Path("cv/sentences.jsonl"))]
    assert [row["name"] for row in sentences] == [row["name"] for row in train]
    pooled = conslt.score_translations([row["translation"] for row in sentences], [row["text"] for row in train])
    assert result["pooled"]["chrf"] == pooled["chrf"]
    for fold, run in zip(result["folds"], result["runs"], strict=True):
        translator, held_out = conslt.load(run["model"]), [row for row in sentences if row["fold"] == fold["fold"]]
        assert translator.translate([row["input"] for row in held_out]) == [row["translation"] for row in held_out]
        tokenizer = translator.processor.text_tokenizer
        unknown = [f"signer {n}" for n in range(4) if tokenizer.unk_id in tokenizer.encode(f"by{n}")]
        assert unknown == fold["signers"]

    first, second = (Path(run["model"]) / "metrics.json" for run in result["runs"])
    first_time = first.stat().st_mtime_ns
    second.unlink()
    flags = ["--data", data, "--preset", "tiny.yaml", "--by-signer", "--out", "cv"]
    assert "held-out BLEU" in invoke("train", *flags, "--folds", "2").stdout
    assert first.stat().st_mtime_ns == first_time and read_json("cv/final.json")["pooled"] == result["pooled"]
    assert "cannot resume" in invoke("train", *flags, "--folds", "3", status=2).stderr
    assert "only 4 signers" in invoke("train", *flags, "--folds", "5", status=2).stderr
    assert conslt.compare_systems(["cv", "cv"], metric="chrf")["systems"][0]["score"] == pytest.approx(pooled["chrf"])
    invoke("delete", "cv", "--yes")
    assert not Path("cv").exists()
