"""Run these on a GPU with `pytest -m cuda`."""

import gc

import pytest
import torch

from conslt.jobs.job import Job
from conslt.training.job_runner import run_job
from conslt.training.trainer import Trainer

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
CONTRASTIVE = {"contrastive.weight": 0.5, "contrastive.temperature": 1, "contrastive.negatives": 10_000}


@pytest.fixture
def gpu_config(tiny_config):
    return tiny_config.apply_overrides(CONTRASTIVE | {"train.device": "cuda", "train.cuda_graph": True})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train.precision": "bfloat16"},
        {"contrastive.weight": 0},
        {"contrastive.weight": 0, "train.rdrop_weight": 2},
        {"model.reverse_layers": 1},
        {"contrastive.distance": "cosine"},
        {"contrastive.pool": "vocabulary"},
        {"contrastive.pool": "batch"},
        {"contrastive.pool": "batch_minus_sentence"},
        {"contrastive.level": "sentence"},
        {"contrastive.level": "sentence", "contrastive.distance": "cosine"},
        {"train.optimizer": "muon", "train.weight_decay": 0.4, "train.average_decay": 0.4},
    ],
    ids=str,
)
def test_captured_step_without_dropout_matches_eager_step(gpu_config, tiny_corpus, tmp_path, settings):
    losses, updates = [], []
    for cuda_graph in (False, True):
        config = gpu_config.apply_overrides(settings | {"model.dropout": 0, "train.cuda_graph": cuda_graph})
        trainer = Trainer(config, tiny_corpus, tmp_path)
        matrices = [weight.detach() for weight in trainer.ema_model.parameters() if weight.dim() == 2]
        initial = torch.nn.utils.parameters_to_vector(matrices)
        batches = trainer.sample_batches(0)
        batches.insert(2, list(range(100)))  # too large for the graph, so one eager step runs between replays
        losses.append(torch.stack([trainer.train_on_examples(batch).clone() for batch in batches]))
        updates.append(torch.nn.utils.parameters_to_vector(matrices) - initial)
    assert trainer.captured_step.graph is not None and trainer.captured_step.batcher.plan_layout(batches[2]) is None
    tolerance = 3e-2 if trainer.training_step.use_bfloat16 else 1e-3
    torch.testing.assert_close(*losses, rtol=tolerance, atol=1e-4)
    assert (updates[1] - updates[0]).norm() < 10 * tolerance * updates[0].norm()


@pytest.mark.parametrize(
    ("dropout", "negative_count", "expected_distinct_count"), [(0, 10_000, 1), (0.3, 10_000, 4), (0, 3, 4)]
)
def test_captured_step_replayed_draws_new_dropout_and_negatives(
    gpu_config, tiny_corpus, tmp_path, dropout, negative_count, expected_distinct_count
):
    config = gpu_config.apply_overrides({"model.dropout": dropout, "contrastive.negatives": negative_count})
    step = Trainer(config, tiny_corpus, tmp_path).captured_step
    layout = step.batcher.plan_layout([0, 1, 2])
    losses = torch.stack([step(layout, 0.0, 1)[0].clone() for _ in range(4)])
    assert 1 + (losses.sort().values.diff() > 1e-5).sum() == expected_distinct_count


def test_captured_step_at_capture_keeps_random_state(gpu_config, tiny_corpus, tmp_path):
    step = Trainer(gpu_config.apply_overrides({"model.dropout": 0.3}), tiny_corpus, tmp_path).captured_step
    layout, losses = step.batcher.plan_layout([0, 1, 2]), []
    for _ in range(2):  # the first call also warms up and captures
        torch.manual_seed(1)
        losses.append(step(layout, 0.0, 1).clone())
    torch.testing.assert_close(*losses)


def test_captured_step_replayed_does_not_synchronize(gpu_config, tiny_corpus, tmp_path):
    trainer = Trainer(gpu_config, tiny_corpus, tmp_path)
    trainer.train_on_examples([0, 1])
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.train_on_examples([2, 3, 4])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


@pytest.mark.parametrize("pruned", [False, True])
def test_run_job_in_reused_process_releases_graph_memory(gpu_config, tiny_corpus, tmp_path, pruned):
    def get_graph_pool_bytes():
        torch.cuda.empty_cache()
        return sum(segment["total_size"] for segment in torch.cuda.memory_snapshot() if any(segment["segment_pool_id"]))

    gc.collect()
    gc.disable()  # workers seldom collect, so reference counting alone must release the graph
    try:
        initial_bytes, allocated_bytes = get_graph_pool_bytes(), []
        for trial in range(3):
            reports = run_job(Job("trial", gpu_config, tmp_path / str(trial)), tiny_corpus)
            next(reports)
            assert get_graph_pool_bytes() > initial_bytes
            assert pruned or list(reports)[-1].metrics
            del reports
            assert get_graph_pool_bytes() == initial_bytes
            allocated_bytes.append(torch.cuda.memory_allocated())
        assert allocated_bytes[2] == allocated_bytes[1]
    finally:
        gc.enable()
