"""Run these on a GPU with `pytest -m cuda`."""

import math

import pytest
import torch
from factories import train

import conslt
from conslt.jobs.records import read_history
from conslt.training.trainer import Trainer

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
GPU = {"train.device": "cuda", "train.precision": "auto"}


def compute_initial_losses(config, corpus, directory):
    trainer = Trainer(config.apply_overrides({"model.dropout": 0, "contrastive.negatives": 10_000}), corpus, directory)
    batches = [trainer.dataset.build_batch(indices, 2, trainer.device) for indices in trainer.sample_batches(0)[:4]]
    return [trainer.train_on_batch(batch)[0].item() for batch in batches]


@pytest.mark.parametrize("compiled", [False, True])
def test_trainer_on_gpu_matches_cpu_losses(tiny_config, tiny_corpus, tmp_path, compiled):
    on_gpu = compute_initial_losses(
        tiny_config.apply_overrides(GPU | {"train.compile": compiled}), tiny_corpus, tmp_path
    )
    assert on_gpu == pytest.approx(compute_initial_losses(tiny_config, tiny_corpus, tmp_path), rel=0.03)


def test_train_on_batch_on_gpu_does_not_synchronize(tiny_config, tiny_corpus, tmp_path):
    trainer = Trainer(tiny_config.apply_overrides(GPU | {"train.average_decay": 0.9}), tiny_corpus, tmp_path)
    trainer.train_on_batch(trainer.dataset.build_batch([0, 1], 2, trainer.device))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.train_on_batch(trainer.dataset.build_batch([2, 3, 4], 2, trainer.device))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_trainer_resumed_on_gpu_matches_uninterrupted_run(tiny_config, tiny_corpus, tmp_path, optimizer, cuda_graph):
    settings = {"train.optimizer": optimizer, "train.cuda_graph": cuda_graph, "train.average_decay": 0.9}
    config = tiny_config.apply_overrides(settings | {"train.device": "cuda", "model.dropout": 0.3})
    uninterrupted = Trainer(config, tiny_corpus, tmp_path / "uninterrupted")
    for _ in range(3):
        uninterrupted.train_until_validation()
    for epoch in range(3):
        resumed = Trainer(config, tiny_corpus, tmp_path / "resumed")
        assert resumed.step == epoch * resumed.steps_per_epoch
        resumed.train_until_validation()
    expected_losses = [entry.loss for entry in uninterrupted.history]
    assert [entry.loss for entry in resumed.history] == pytest.approx(expected_losses, rel=1e-4)
    torch.testing.assert_close(
        resumed.ema_model.output_embeddings, uninterrupted.ema_model.output_embeddings, rtol=0, atol=1e-3
    )


def test_checkpoint_moved_between_cpu_and_gpu_matches_cpu_run(tiny_config, tiny_corpus, tmp_path):
    settings = {"train.optimizer": "muon", "train.average_decay": 0.9, "model.dropout": 0, "contrastive.weight": 0}
    config, losses = tiny_config.apply_overrides(settings | {"train.max_epochs": 4, "train.cuda_graph": True}), []
    for name, devices in {"cpu": ["cpu"] * 4, "moved": ["cpu", "cuda", "cpu", "cuda"]}.items():
        for device in devices:
            trainer = Trainer(config.apply_overrides({"train.device": device}), tiny_corpus, tmp_path / name)
            trainer.train_until_validation()
        losses.append([entry.loss for entry in trainer.history])
    assert len(losses[1]) == 4 and losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_checkpoint_on_gpu_within_interval_is_skipped(tiny_config, tiny_corpus, tmp_path, monkeypatch):
    for interval, expected_epoch in ((math.inf, 1), (0, 2)):
        monkeypatch.setattr("conslt.training.trainer._GPU_CHECKPOINT_INTERVAL_SECONDS", interval)
        arguments = (tiny_config.apply_overrides(GPU), tiny_corpus, tmp_path / str(interval))
        trainer = Trainer(*arguments)
        trainer.train_until_validation()
        trainer.train_until_validation()
        assert len(read_history(trainer.directory)) == 2
        assert len(Trainer(*arguments).history) == expected_epoch


def test_translator_for_gpu_trained_model_matches_on_cpu(tiny_config, tiny_corpus, tmp_path):
    train(tiny_config.apply_overrides(GPU | {"train.max_epochs": 12}), tiny_corpus, tmp_path)
    lines = tiny_corpus.splits["dev"].glosses
    assert conslt.load(tmp_path, device="cpu").translate(lines) == conslt.load(tmp_path, device="cuda").translate(lines)


def test_train_on_batch_on_gpu_avoids_cudnn_attention(tiny_config, tiny_corpus, tmp_path):
    torch.backends.cuda.enable_cudnn_sdp(True)
    trainer = Trainer(tiny_config.apply_overrides(GPU | {"model.width": 128, "model.heads": 4}), tiny_corpus, tmp_path)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        trainer.train_on_batch(trainer.dataset.build_batch([0, 1, 2], 2, trainer.device))
    kernels = {event.name for event in profile.events() if "_scaled_dot_product" in event.name}
    assert kernels and not any("cudnn" in name for name in kernels)
