import shutil
from pathlib import Path

import pytest
import torch
from commands import REPOSITORY, TINY_DATA, invoke, read_json

import conslt
from conslt.jobs.records import read_history
from conslt.training.trainer import Trainer


@pytest.fixture
def renamed_corpus(project):
    """The same corpus, with a new gloss and a new word."""
    directory = shutil.copytree("corpus", Path("renamed"))
    for path in directory.iterdir():
        path.write_text(path.read_text().replace("RAIN", "DRIZZLE").replace("rain", "drizzle"))
    return directory


def test_init_from_keeps_weights_and_learns_new_words(tiny_model, renamed_corpus):
    shutil.copytree(tiny_model, "base")
    arguments = ["train", "--init-from", "base", "--data", renamed_corpus, "--set", "train.max_epochs=40"]
    arguments += ["--set", "train.validate_every=1000"]  # dev lacks the new word, so it must not select the weights
    invoke(*arguments, "--out", "tuned")
    base_words = Path("base/words.vocab").read_text()
    assert "drizzle" not in base_words and Path("tuned/words.vocab").read_text().startswith(base_words)
    inputs = [line for line in (renamed_corpus / "train.gloss").read_text().splitlines() if "DRIZZLE" in line]
    assert "drizzle" in " ".join(conslt.load("tuned").translate(inputs))
    invoke(*arguments, "--out", "start", "--set", "train.max_epochs=1")
    assert read_history(Path("start"))[0].loss < 0.6 * read_history(tiny_model)[0].loss
    assert "model.width is 32" in invoke(*arguments, "--out", "wide", "--set", "model.width=64", status=2).stderr

    Path("base/config.yaml").write_text(Path("base/config.yaml").read_text() + "\n")
    assert "train.init_digest differs" in invoke(*arguments, "--out", "tuned", status=2).stderr
    shutil.rmtree("base")
    assert conslt.load("tuned").translate(["DRIZZLE"])


def test_init_from_runs_stored_plugin_only_if_trusted(project, monkeypatch):
    shutil.copy(REPOSITORY / "examples/convolutional_encoder.py", "encoder.py")
    plugin = ["--set", "encoder.class_path=encoder:ConvolutionalEncoder", "--set", "train.max_steps=2"]
    invoke("train", *TINY_DATA, "--out", "base", *plugin)
    Path("encoder.py").unlink()
    monkeypatch.setattr("conslt.config.plugin_sources._sources", {})
    assert "--trust-code" in invoke("train", "--init-from", "base", "--out", "tuned", status=2).stderr
    invoke("train", "--init-from", "base", "--out", "tuned", "--trust-code")
    assert list(Path("tuned/plugins").rglob("encoder.py"))


def test_train_fractions_are_nested_and_determine_vocabulary(tiny_corpus, project):
    small, large = (tiny_corpus.sample_train(fraction).splits["train"] for fraction in (0.2, 0.5))
    assert (len(small), len(large)) == (30, 75) and set(small.texts) < set(large.texts)
    assert small.texts != tiny_corpus.splits["train"].texts[:30]
    invoke("train", *TINY_DATA, "--out", "model", "--set", "data.train_fraction=0.2", "--set", "train.max_steps=1")
    assert set(Path("model/glosses.vocab").read_text().split()) == set(" ".join(small.glosses).split())
    overlap_count = sum(text in small.texts for text in tiny_corpus.splits["dev"].texts)
    assert read_json("model/metrics.json")["dev"]["train_overlap_percent"] == 100 * overlap_count / 20


def test_accumulated_gradients_equal_those_of_one_batch(tiny_config, tiny_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("conslt.training.step.TrainingStep.update_weights", lambda *_: None)
    results = []
    for step_count in (1, 3):
        settings = {"train.accumulation_steps": step_count, "model.dropout": 0, "contrastive.weight": 0}
        trainer = Trainer(tiny_config.apply_overrides(settings), tiny_corpus, tmp_path)
        losses = trainer.train_on_examples(list(range(10)))
        results.append([losses, *(parameter.grad for parameter in trainer.model.parameters())])
    torch.testing.assert_close(*results)


def test_gradient_is_clipped_before_update(tiny_config, tiny_corpus, tmp_path, monkeypatch):
    trainer = Trainer(tiny_config.apply_overrides({"train.max_gradient_norm": 0.01}), tiny_corpus, tmp_path)
    norms = []
    monkeypatch.setattr(
        trainer.training_step.optimizers["adam"],
        "step",
        lambda _: norms.append(torch.nn.utils.get_total_norm([weight.grad for weight in trainer.model.parameters()])),
    )
    trainer.train_on_examples([0, 1, 2])
    assert norms == [pytest.approx(0.01, rel=1e-3)]
