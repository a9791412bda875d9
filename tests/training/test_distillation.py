import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from commands import REPOSITORY, TINY_DATA, invoke, read_json
from factories import CPU, train

import conslt
from conslt.data.corpus import Split
from conslt.inference.model_io import load_model
from conslt.jobs.external_models import bind_teachers
from conslt.training.distillation.recombination import recombine_glosses
from conslt.training.static_batches import StaticBatcher
from conslt.training.trainer import Trainer

ONE_STEP = ["--set", "train.max_steps=1"]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONSLT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def build_student_config(tiny_config, tiny_model):
    def build_config(settings, teachers=(tiny_model,)):
        return bind_teachers(tiny_config.apply_overrides({"contrastive.weight": 0, **settings}), teachers, False)

    return build_config


@pytest.mark.parametrize("settings", [{}, {"train.rdrop_weight": 1}], ids=["fused", "two passes"])
def test_student_loss_matches_dense_cross_entropy_with_ensemble(
    build_student_config, tiny_model, tiny_config, tiny_corpus, tmp_path, monkeypatch, settings
):
    monkeypatch.setattr("conslt.training.distillation.teachers._CANDIDATE_COUNT", 10_000)
    teachers = [tiny_model, train(tiny_config.apply_overrides({"train.max_steps": 3}), tiny_corpus, tmp_path / "weak")]
    settings = settings | {"distillation.weight": 0.7, "distillation.synthetic_ratio": 0.2, "model.dropout": 0}
    trainer = Trainer(build_student_config(settings, teachers), tiny_corpus, tmp_path)
    assert len(trainer.dataset.lengths) == 180
    example_indices = [170, 3, 149, 150, 40]
    batch = trainer.dataset.build_batch(example_indices, trainer.pass_count, CPU)
    inputs = batch.source, batch.decoder_input_ids
    ensemble = sum(load_model(teacher).network(*inputs).all_log_probabilities.exp() for teacher in teachers) / 2
    targets = 0.7 * ensemble.detach() + 0.3 * F.one_hot(batch.all_target_ids, ensemble.size(1))
    smoothing = trainer.config.train.label_smoothing
    expected = F.cross_entropy(trainer.model(*inputs).all_log_probabilities, targets, label_smoothing=smoothing)
    parameters = list(trainer.model.parameters())
    expected_gradients = torch.autograd.grad(expected, parameters)

    batcher = StaticBatcher(trainer.dataset, trainer.sample_batches(0), trainer.pass_count, CPU)
    for student_batch in (batch, batcher.build_batch(batcher.plan_layout(example_indices))):
        actual = trainer.objective(student_batch)[1]["cross_entropy"]
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(torch.autograd.grad(actual, parameters), expected_gradients, rtol=1e-4, atol=1e-5)


def test_student_learns_from_teacher_without_usable_references(build_student_config, tiny_corpus, tmp_path):
    split = tiny_corpus.splits["train"]
    mismatched = Split(split.origin, split.texts[::-1], split.glosses)
    corpus = replace(tiny_corpus, splits=tiny_corpus.splits | {"train": mismatched})
    scores = []
    for ratio, epoch_count in ((0, 20), (3, 5)):
        settings = {"distillation.weight": ratio / 3, "distillation.synthetic_ratio": ratio}
        config = build_student_config(settings | {"train.max_epochs": 2 * epoch_count, "train.validate_every": 1000})
        scores.append(read_json(train(config, corpus, tmp_path / str(ratio)) / "metrics.json")["dev"]["bleu"])
    assert scores[1] > scores[0] + 10, scores


def test_cached_teacher_output_gives_same_student(build_student_config, tiny_corpus, tmp_path, monkeypatch):
    config = build_student_config({"distillation.synthetic_ratio": 0.5, "train.max_steps": 4})
    first = train(config, tiny_corpus, tmp_path / "first")
    monkeypatch.delattr("conslt.training.distillation.dataset.load_teachers")
    second = train(config, tiny_corpus, tmp_path / "second")
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()


def test_recombined_rows_are_new_and_within_limits(tiny_corpus):
    lines = tiny_corpus.splits["train"].glosses
    rows = recombine_glosses(lines, 300)
    assert rows[:100] == recombine_glosses(lines, 100) and len(set(rows) - set(lines)) > 100
    assert all(0 < len(row.split()) <= max(len(line.split()) for line in lines) for row in rows)
    assert set(" ".join(rows).split()) <= set(" ".join(lines).split())


def test_teacher_option_binds_student_to_teachers(tiny_model, project):
    for seed in (0, 1):
        shutil.copytree(tiny_model, f"Teachers/seed-{seed}")
    arguments = ["train", *TINY_DATA, *ONE_STEP, "--teacher", "Teachers", "--set", "distillation.synthetic_ratio=0.1"]
    invoke(*arguments, "--out", "student")
    teachers = load_model(Path("student")).config.distillation.teachers
    assert teachers == tuple(str(project / "Teachers" / f"seed-{seed}") for seed in (0, 1))
    invoke(*arguments, "--out", "student")

    Path("Teachers/seed-1/config.yaml").write_text(Path("Teachers/seed-1/config.yaml").read_text() + "\n")
    assert "distillation.digest differs" in invoke(*arguments, "--out", "student", status=2).stderr
    shutil.rmtree("Teachers")
    assert conslt.load("student").translate(["RAIN"])
    conslt.train_model(None, "further", init_from="student")
    assert not load_model(Path("further")).config.distillation.teachers


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--teacher", "corpus"], "corpus is not a finished model"),
        (["--teacher", "teacher", "--set", "data.train_fraction=0.05"], "has another text vocabulary"),
        (["--teacher", "teacher", "--folds", "2"], "rows that --folds would hold out. Omit --teacher"),
        (["--set", "distillation.weight=0.5"], "distillation.weight has no effect without a teacher"),
        (["--set", "distillation.synthetic_ratio=1"], "needs models that translate its rows"),
    ],
)
def test_unusable_teacher_or_setting_is_refused(tiny_model, project, arguments, expected):
    shutil.copytree(tiny_model, "teacher")
    assert expected in invoke("train", *TINY_DATA, "--out", "student", *arguments, status=2).stderr


def test_teacher_plugin_runs_only_if_trusted(project, monkeypatch):
    shutil.copy(REPOSITORY / "examples/convolutional_encoder.py", "encoder.py")
    invoke(
        "train", *TINY_DATA, *ONE_STEP, "--out", "Teacher", "--set", "encoder.class_path=encoder:ConvolutionalEncoder"
    )
    Path("encoder.py").unlink()
    monkeypatch.setattr("conslt.config.plugin_sources._sources", {})
    arguments = ["train", *TINY_DATA, *ONE_STEP, "--out", "student", "--set", "distillation.teachers=Teacher"]
    assert "--trust-code" in invoke(*arguments, status=2).stderr
    invoke(*arguments, "--trust-code")
    assert conslt.load("student").translate(["RAIN"])
