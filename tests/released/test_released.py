"""What earlier releases stored must open, whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import STUDY, assert_stores_agree, invoke, read_json, read_trials

import conslt
from conslt.config.presets import load_preset
from conslt.jobs.records import read_history
from conslt.storage.text_files import read_lines

ARGUMENTS = ["--data", "corpus", "--preset", "small.yaml"]  # small.yaml changes `compact`, whatever that then was
ARCHIVES = sorted(path.name for path in Path(__file__).parent.glob("*.tar.xz"))
only_10d54a1 = pytest.mark.parametrize("released", ["10d54a1.tar.xz"], indirect=True)


@pytest.fixture(params=ARCHIVES)
def released(request, project):
    shutil.unpack_archive(Path(__file__).parent / request.param, project)


def assert_same_losses(resumed, whole):
    first, second = ([entry.loss for entry in read_history(Path(name))] for name in (resumed, whole))
    assert first == pytest.approx(second, rel=1e-3)


def test_model_translates_as_before(released):
    for model in (Path("whole"), *STUDY.glob("final/*/seed-1")):
        assert conslt.load(model).translate(read_lines(Path("corpus/dev.gloss"))) == read_lines(model / "dev.hyp")
        assert load_preset(model / "config.yaml").train.threads is None


@only_10d54a1
def test_features_model_translates_and_recognizes_as_before(released):
    model, clips = conslt.load("features"), [np.load(path) for path in sorted(Path("signs/clips").glob("dev-*"))]
    assert model.translate(clips) == read_lines(Path("features/dev.hyp"))
    assert model.recognize(clips) == read_lines(Path("features.dev.gloss"))
    log = invoke("train", "--data", "signs", "--preset", "features/config.yaml", "--out", "features").stderr
    assert "started" not in log


@only_10d54a1
def test_features_training_with_former_default_preset_resumes(released):
    settings = (
        "data.frame_stride=2 model.width=16 model.feed_forward=16 model.encoder_layers=1 model.decoder_layers=1 "
        "model.dropout=0.05 contrastive.weight=0 train.max_epochs=200 train.min_batches=3 train.learning_rate=0.02 "
        "train.ctc_weight=1 train.validate_every=200"
    )
    flags = [f"--set={setting}" for setting in settings.split()]
    assert (
        "Preset compact-sign-adam, as stored" in invoke("train", "--data", "signs", "--out", "features", *flags).stderr
    )


def test_stopped_training_resumes_with_stored_config(released):
    arguments = ["train", *ARGUMENTS, "--out", "stopped"]
    assert "cannot resume" in invoke(*arguments, "--set", "train.max_epochs=9", status=2).stderr
    invoke(*arguments, "--set", "train.threads=1")
    assert_same_losses("stopped", "whole")


@only_10d54a1
def test_stopped_training_with_implied_loss_weight_resumes(released):
    arguments = ["train", *ARGUMENTS, "--out", "stopped-with-loss", "--set", "train.threads=1"]
    invoke(*arguments, status=2)
    assert "τ=50 α=0.5" in invoke(*arguments, "--set", "contrastive.temperature=50").stderr
    assert_same_losses("stopped-with-loss", "whole-with-loss")


def test_study_rerun_keeps_winner_and_finalists(released):
    before = read_json(STUDY / "best.json")
    invoke("search", *ARGUMENTS, "--trials", "2")
    after = read_json(STUDY / "best.json")
    assert [after[key] for key in ("winner", "params", "finalists")] == [
        before[key] for key in ("winner", "params", "finalists")
    ]


def test_study_reports_gains_seeds_and_extends(released, shared_ray):
    trials, (first_seed,) = read_trials(), read_json(STUDY / "final.json")["runs"]
    invoke("report")
    assert f"{first_seed['test']['bleu']:.2f}" in (STUDY / "tables" / "seeds.md").read_text()
    invoke("train", "--from-best", "--seeds", "2")
    assert [seed == first_seed for seed in read_json(STUDY / "final.json")["runs"]] == [True, False]
    invoke("search", *ARGUMENTS, "--trials", "3", "--finalists", "0")
    assert read_trials()[:2] == trials
    assert_stores_agree(3)
