import gc
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from commands import REPOSITORY, run
from factories import CPU, train
from safetensors.torch import load_file

import conslt
from conslt.data.loading import CorpusSource
from conslt.jobs.job import Job
from conslt.jobs.records import CHECKPOINT_FILE, read_history, read_metrics
from conslt.storage.atomic_writes import write_atomically, write_text
from conslt.training.job_runner import run_job
from conslt.training.trainer import Trainer


def have_equal_weights(first, second):
    actual, expected = load_file(first / "model.safetensors"), load_file(second / "model.safetensors")
    return all(torch.equal(actual[name], expected[name]) for name in actual)


def test_training_weights_are_determined_by_seed(tiny_config, tiny_corpus, tmp_path):
    a, b, c = (
        train(
            tiny_config.apply_overrides({"train.seed": seed, "train.max_steps": 3}), tiny_corpus, tmp_path / str(index)
        )
        for index, seed in enumerate((1, 1, 2))
    )
    assert have_equal_weights(a, b)
    assert not have_equal_weights(a, c)


def test_training_creates_no_reference_cycle_with_tensor(tiny_config, tiny_corpus, tmp_path):
    train(tiny_config.apply_overrides({"train.max_steps": 1}), tiny_corpus, tmp_path / "warmup")
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        train(tiny_config, tiny_corpus, tmp_path / "measured")
        gc.collect()
        assert not [item.shape for item in gc.garbage if isinstance(item, torch.Tensor)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train.average_decay": 0.9, "train.validate_every": 4, "train.schedule": "plateau", "train.max_epochs": 2},
        {"train.optimizer": "muon", "train.weight_decay": 0.4},
        {
            "losses.weighted.class_path": "examples.frequency_weighted_loss:FrequencyWeightedLoss",
            "encoder.class_path": "examples.convolutional_encoder:ConvolutionalEncoder",
            "train.optimizer": "muon",
        },
    ],
)
def test_trainer_resumed_at_every_checkpoint_matches_uninterrupted_run(
    tiny_config, tiny_corpus, tmp_path, monkeypatch, settings
):
    monkeypatch.chdir(REPOSITORY)
    config, interrupted = tiny_config.apply_overrides(settings), tmp_path / "interrupted"
    uninterrupted = Trainer(config, tiny_corpus, tmp_path / "uninterrupted")
    while not uninterrupted.is_done:
        uninterrupted.train_until_validation()
    while not (resumed := Trainer(config, tiny_corpus, interrupted)).is_done:
        resumed.train_until_validation()
        torch.rand(5)
    torch.testing.assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0)
    resumed.export_best_model()
    uninterrupted.export_best_model()
    assert have_equal_weights(interrupted, tmp_path / "uninterrupted")
    assert [entry.loss for entry in resumed.history] == [entry.loss for entry in uninterrupted.history]


@pytest.mark.integration
def test_trainer_early_stopping_exports_best_weights(tiny_config, tiny_corpus, tmp_path):
    config = tiny_config.apply_overrides(
        {"train.metric": "loss", "train.patience": 2, "train.max_epochs": 200, "model.dropout": 0}
    )
    *validations, final_entry = read_history(train(config, tiny_corpus, tmp_path))
    losses = [entry.dev_loss for entry in validations]
    assert len(losses) < 200
    assert min(losses) == losses[-3] == pytest.approx(final_entry.dev_loss)


def test_training_learns_and_records_history_and_metrics(tiny_model, tiny_corpus):
    history, metrics = read_history(tiny_model), read_metrics(tiny_model)
    assert history[-1].dev_bleu == metrics.dev.bleu > 15
    assert history[0].contrastive_loss > 0
    token_count = sum(len(text.split()) + 1 for text in tiny_corpus.splits["train"].texts)
    assert [entry.target_tokens for entry in history] == [token_count * epoch for epoch in [*range(1, 31), 30]]
    assert metrics.test is None
    assert not (tiny_model / CHECKPOINT_FILE).exists()


def test_run_job_divergence_reports_error(tiny_config, tiny_corpus, tmp_path):
    *_, progress = run_job(
        Job("job", tiny_config.apply_overrides({"train.learning_rate": 1e30}), tmp_path), tiny_corpus
    )
    assert "diverged" in progress.error
    assert progress.metrics is None and progress.dev_bleu is None


def test_run_job_unexpected_error_writes_traceback(tiny_config, tiny_corpus, tmp_path):
    *_, progress = run_job(Job("job", tiny_config, tmp_path), replace(tiny_corpus, splits={}))
    assert progress.error.startswith("KeyError") and "Traceback" in (tmp_path / "crash.txt").read_text()


def test_write_atomically_on_error_keeps_old_file(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(OSError), write_atomically(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_trainer_in_bfloat16_approximates_float32_losses(tiny_config, tiny_corpus, tmp_path):
    losses = []
    for precision in ("float32", "bfloat16"):
        trainer = Trainer(tiny_config.apply_overrides({"train.precision": precision}), tiny_corpus, tmp_path)
        losses.append(
            [trainer.train_on_batch(trainer.dataset.build_batch([0, 1, 2], 2, CPU))[0].item() for _ in range(3)]
        )
    assert losses[1] != losses[0] == pytest.approx(losses[1], rel=0.03)


@pytest.mark.parametrize(
    ("extensions", "width", "expected"),
    [
        (["sse4a", "avx512_bf16"], 128, True),
        (["sse4a", "avx512_bf16"], 64, False),
        (["sse4a"], 512, False),
        (["avx512_bf16"], 512, False),
        (["avx512_bf16", "amx_bf16"], 128, True),
    ],
)
def test_trainer_auto_precision_on_cpu_requires_fast_bfloat16_and_width(
    tiny_config, tiny_corpus, tmp_path, monkeypatch, extensions, width, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(extensions, True))
    config = tiny_config.apply_overrides({"train.precision": "auto", "model.width": width})
    assert Trainer(config, tiny_corpus, tmp_path).training_step.use_bfloat16 == expected


@pytest.mark.integration
def test_trainer_compiled_matches_eager_losses(tiny_config, tiny_corpus, tmp_path):
    losses = []
    with torch.compiler.set_stance(force_backend="eager"):  # traces the model, without minutes in a C++ compiler
        for compiled in (False, True):
            trainer = Trainer(
                tiny_config.apply_overrides({"train.compile": compiled, "model.dropout": 0}), tiny_corpus, tmp_path
            )
            batches = [trainer.dataset.build_batch(indices, 2, CPU) for indices in trainer.sample_batches(0)[:3]]
            losses.append([trainer.train_on_batch(batch)[0].item() for batch in batches])
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.integration
def test_trainer_import_excludes_ray_optuna_and_mlflow():
    run(
        [
            sys.executable,
            "-c",
            "import sys, conslt.training.trainer; assert not {'ray', 'optuna', 'mlflow'} & set(sys.modules)",
        ]
    )


def test_training_on_real_skeletons_overfits(real_data, tiny_config, tmp_path):
    corpus = CorpusSource(real_data / "phoenix14t-skeletons").load(["train"])
    corpus.splits["dev"] = split = corpus.splits["train"]
    settings = {"data.input": "features", "data.frame_stride": 4, "train.ctc_weight": 1, "model.dropout": 0}
    config = tiny_config.apply_overrides(
        settings | {"train.max_epochs": 300, "train.validate_every": 100, "contrastive.weight": 0}
    )
    translator = conslt.load(train(config, corpus, tmp_path))
    clips = [split.features[row] for row in range(5)]
    assert translator.translate(clips) == split.texts
    assert translator.recognize(clips) == split.glosses


def test_training_disables_cudnn_attention_only_while_running(tiny_config, tiny_corpus, tmp_path, monkeypatch):
    attention, flags = F.scaled_dot_product_attention, set()

    def record_flag(*arguments, **options):
        flags.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attention(*arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", record_flag)
    train(tiny_config.apply_overrides({"train.max_steps": 1, "train.metric": "loss"}), tiny_corpus, tmp_path)
    assert flags == {False} and torch.backends.cuda.cudnn_sdp_enabled()
