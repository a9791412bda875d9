"""Which config a command's arguments select, for a new directory and for a resumed one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import TINY_DATA, invoke, read_json

from conslt.config import presets
from conslt.config.presets import load_preset
from conslt.experiments.spec import build_spec

ONE_STEP = ["--data", "corpus", "--set", "train.max_steps=1", "--set", "decode.beam=1", "--set", "model.width=8"]


def test_build_spec_loss_setting_changes_that_setting_alone(project):
    spec = build_spec("corpus", None, {"contrastive.negatives": 1621}, False)
    assert spec.config == build_spec("corpus", None, {}, False).config.apply_overrides({"contrastive.negatives": 1621})
    assert (spec.config.contrastive.weight, spec.config.contrastive.temperature) == (0, 0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --out m --set contrastive.negatives=1621", "Add --set contrastive.weight=0.5"),
        ("train --out m --preset cosine.yaml", "contrastive.distance has no effect"),
        ("train --out m --set contrastive.weight=0 --set contrastive.temperature=1", "no effect with"),
        ("train --out m --preset demo --set contrastive.level=sentence --set contrastive.pool=batch", "pool has no"),
        ("search --set contrastive.weight=0", "contrastive.temperature has no effect"),
        ("search --space temperature.yaml", "Add --set contrastive.weight=0.5"),
        ("ablate loss --set contrastive.temperature=1", "Use --temperature"),
    ],
)
def test_command_ineffective_loss_setting_is_refused(project, arguments, message):
    Path("cosine.yaml").write_text("contrastive: {distance: cosine}")
    Path("temperature.yaml").write_text("contrastive.temperature: [1, 2]")
    assert message in invoke(*arguments.split(), "--data", "corpus", status=2).stderr
    assert not Path("m").exists() and not Path("mlruns").exists()


def test_train_prints_preset_loss_and_decoding(project):
    log = invoke("train", *ONE_STEP, "--set", "contrastive.weight=0.2", "--out", "m").stderr
    assert "Preset compact: τ=0.1 α=0.2 K=500; decoding: beam 1, lexicon weight 0.6, minimum Bayes risk" in log
    assert "train.gloss" in log and "tokenizer: text and glosses by subwords, with copying" in log


@pytest.mark.parametrize("is_format_1", [False, True])
def test_train_resume_with_another_preset_is_refused(project, is_format_1):
    invoke("train", *ONE_STEP, "--preset", "compact-adam", "--out", "m")
    if is_format_1:
        manifest = Path("m/run.json")
        manifest.write_text(manifest.read_text().replace('"arguments"', '"unknown"'))
    assert "cannot resume m" in invoke("train", *ONE_STEP, "--preset", "compact", "--out", "m", status=2).stderr


def test_train_resume_after_preset_changed_keeps_stored_config(project, tmp_path, monkeypatch):
    first = invoke("train", *ONE_STEP, "--out", "m")
    monkeypatch.setattr(presets, "PRESET_DIRECTORY", shutil.copytree(presets.PRESET_DIRECTORY, tmp_path / "presets"))
    compact = presets.PRESET_DIRECTORY / "compact.yaml"
    compact.write_text(compact.read_text().replace("init_gain: 0.5", "init_gain: 0.7"))
    again = invoke("train", *ONE_STEP, "--out", "m", "--set", "train.threads=1")
    assert again.stdout == first.stdout and "as stored in m/run.json" in again.stderr
    assert (
        "train.seed differs (stored 0"
        in invoke("train", *ONE_STEP, "--out", "m", "--set", "train.seed=1", status=2).stderr
    )


def test_train_resume_after_preset_file_edited_is_refused(project):
    invoke("train", *TINY_DATA, "--set", "train.max_steps=1", "--out", "m")
    Path("tiny.yaml").write_text(Path("tiny.yaml").read_text() + "model.dropout: 0.4\n")
    log = invoke("train", *TINY_DATA, "--set", "train.max_steps=1", "--out", "m", status=2).stderr
    assert "model.dropout differs (stored 0.1, requested 0.4)" in log


def test_model_config_as_preset_does_not_pin_device_or_threads(tiny_model):
    train = load_preset(tiny_model / "config.yaml").train
    assert (train.device, train.threads, train.max_epochs) == ("auto", None, 30)


def test_search_ctc_weight_without_glosses_is_refused(project):
    Path("signs").mkdir()
    for seed, split in enumerate(("train", "dev")):
        names = [f"{split}{index}" for index in range(4)]
        Path(f"signs/{split}.csv").write_text(
            "name,text\n" + "".join(f"{name},it will rain {name}\n" for name in names)
        )
        for name, frames in zip(names, np.random.default_rng(seed).normal(size=(4, 9, 3)), strict=True):
            np.save(f"signs/{name}.npy", frames)
    Path("ctc.yaml").write_text("train.ctc_weight: [0, 1]")
    assert "needs glosses" in invoke("search", "--space", "ctc.yaml", "--data", "signs", status=2).stderr


def test_train_short_sentences_are_selected_by_chrf_unless_metric_is_given(project):
    for path in Path("corpus").glob("*.en"):
        path.write_text("".join(" ".join(line.split()[:3]) + "\n" for line in path.read_text().splitlines()))
    arguments = ["train", *TINY_DATA, "--set", "data.allow_overlap=true"]
    result = invoke(*arguments, "--out", "m")
    assert "Selecting by dev chrF" in result.stderr and "exact match" in result.stdout
    metrics = read_json("m/metrics.json")
    assert metrics["score"] == metrics["dev"]["chrf"] > 0
    assert build_spec("corpus", None, {"train.metric": "bleu"}, False).config.train.metric == "bleu"
