"""The static-shape step that a CUDA graph captures, run on the CPU against the packed step."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import CPU
from torch.utils._python_dispatch import TorchDispatchMode

from conslt.data.batch_sampler import pack_into_rows
from conslt.training.cuda_graph import is_capturable
from conslt.training.static_batches import StaticBatcher
from conslt.training.trainer import Trainer

CONTRASTIVE = {"contrastive.weight": 0.5, "contrastive.temperature": 1, "contrastive.negatives": 20}
MUON_WITH_EMA = {"train.optimizer": "muon", "train.weight_decay": 0.4, "train.average_decay": 0.15}
OBJECTIVES = [
    {"contrastive.weight": 0},
    {"contrastive.weight": 0, "train.two_passes": True},
    {"contrastive.weight": 0, "train.rdrop_weight": 2},
    CONTRASTIVE,
    CONTRASTIVE | {"model.reverse_layers": 1},
    CONTRASTIVE | {"contrastive.distance": "cosine"},
    CONTRASTIVE | {"contrastive.pool": "vocabulary"},
    CONTRASTIVE | {"contrastive.pool": "batch"},
    CONTRASTIVE | {"contrastive.pool": "batch_minus_sentence"},
    CONTRASTIVE | {"contrastive.level": "sentence"},
    CONTRASTIVE | {"contrastive.level": "sentence", "contrastive.distance": "cosine"},
]


def build_batcher(trainer):
    return StaticBatcher(trainer.dataset, trainer.sample_batches(0), trainer.pass_count, CPU)


def build_static_batch(trainer, example_indices):
    batcher = build_batcher(trainer)
    return batcher.build_batch(batcher.plan_layout(example_indices))


def compute_losses_and_gradients(trainer, batch):
    """A deterministic perturbation of the second pass's states replaces dropout."""

    def run_model(source, decoder_input_ids, pass_count):
        output = trainer.model(source, decoder_input_ids, pass_count)
        first, *second = output.all_decoder_states.chunk(pass_count)
        perturbed = [states + (3 * states).sin() for states in second]
        return replace(output, all_decoder_states=torch.cat([first, *perturbed]))

    trainer.objective.run_model = run_model
    torch.manual_seed(0)
    losses = trainer.objective(batch)
    return losses, torch.autograd.grad(losses[0], list(trainer.model.parameters()))


@pytest.mark.parametrize("settings", OBJECTIVES, ids=str)
def test_objective_on_static_batch_matches_packed_loss_and_gradients(tiny_config, tiny_corpus, tmp_path, settings):
    trainer = Trainer(tiny_config.apply_overrides(settings | {"model.dropout": 0}), tiny_corpus, tmp_path)
    example_indices = trainer.sample_batches(0)[0][:12]
    static = build_static_batch(trainer, example_indices)
    packed = trainer.dataset.build_batch(example_indices, trainer.pass_count, CPU)
    assert len(static.decoder_input_ids.packing.mask) < len(packed.decoder_input_ids.packing.mask)
    assert not static.target_mask.all()
    torch.testing.assert_close(
        compute_losses_and_gradients(trainer, static),
        compute_losses_and_gradients(trainer, packed),
        rtol=1e-4,
        atol=1e-5,
    )


def test_training_step_with_tensor_scalars_matches_python_scalars(tiny_config, tiny_corpus, tmp_path):
    states = []
    for convert in (float, lambda value: torch.tensor(float(value))):
        trainer = Trainer(tiny_config.apply_overrides(MUON_WITH_EMA), tiny_corpus, tmp_path)
        for step in (1, 2, 3):  # the EMA decay reaches its maximum at step 2
            batch = trainer.dataset.build_batch([0, 1, 2], trainer.pass_count, CPU)
            trainer.training_step(batch, convert(0.01 * step), convert(step))
        # Vectors are left out: key biases have zero gradient, whose rounding error Adam amplifies.
        states.append([weight for weight in trainer.ema_model.parameters() if weight.dim() == 2])
    torch.testing.assert_close(*states, rtol=0, atol=1e-4)


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((str(operator), getattr(result, "shape", None)))
        return result


def test_training_step_on_different_static_batches_runs_same_operators(tiny_config, tiny_corpus, tmp_path):
    trainer = Trainer(tiny_config.apply_overrides(CONTRASTIVE | {"train.rdrop_weight": 1}), tiny_corpus, tmp_path)
    batcher, traces = build_batcher(trainer), []
    for example_indices in ([0], [1, 2], trainer.sample_batches(0)[0]):  # the first step allocates optimizer state
        layout = batcher.plan_layout(example_indices)
        with OperatorRecorder() as recorder:
            trainer.training_step(batcher.build_batch(layout), 0.01, 1)
        traces.append(recorder.calls)
    assert traces[1] == traces[2]


@pytest.mark.parametrize("prior_step_count", [0, 2])
def test_preserve_state_after_warmup_leaves_training_unchanged(tiny_config, tiny_corpus, tmp_path, prior_step_count):
    states = []
    for warmup_step_count in (0, 2):
        trainer = Trainer(tiny_config.apply_overrides(CONTRASTIVE | MUON_WITH_EMA), tiny_corpus, tmp_path)
        batch = trainer.dataset.build_batch([0, 1, 2], 2, CPU)
        for _ in range(prior_step_count):
            trainer.train_on_batch(batch)
        with trainer.training_step.preserve_state(CPU):
            for _ in range(warmup_step_count):
                trainer.training_step(batch, 0.1, 1)
        trainer.train_on_batch(batch)
        states.append(copy.deepcopy([trainer.model.state_dict(), trainer.ema_model.state_dict()]))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_plan_layout_for_sample_batches_holds_each_target_token_once(tiny_config, tiny_corpus, tmp_path):
    trainer = Trainer(tiny_config.apply_overrides({"contrastive.weight": 0}), tiny_corpus, tmp_path)
    for example_indices in trainer.sample_batches(0):
        batch = build_static_batch(trainer, example_indices)
        sentence_indices = batch.target_sentence_indices
        actual = [batch.target_ids[sentence_indices == index].tolist() for index in range(len(example_indices))]
        assert actual == [trainer.dataset.target_ids[index].tolist() for index in example_indices]
        assert batch.target_mask.sum() == sum(map(len, actual))


def test_plan_layout_for_oversized_batch_returns_none(tiny_config, tiny_corpus, tmp_path):
    split = tiny_corpus.splits["train"]
    split = replace(split, texts=["rain " * 300, *split.texts * 10], glosses=["RAIN", *split.glosses * 10])
    corpus = replace(tiny_corpus, splits=tiny_corpus.splits | {"train": split})
    batcher = build_batcher(Trainer(tiny_config, corpus, tmp_path))
    longest, shortest = 1 + int(batcher.lengths[1:, 1].argmax()), int(batcher.lengths[:, 1].argmin())
    assert batcher.plan_layout([longest]) is not None
    assert batcher.plan_layout([0]) is None  # longer than a row
    assert batcher.plan_layout([longest] * (batcher.sentence_count - 1)) is None  # too many rows
    batcher.row_count = batcher.sentence_count
    assert batcher.plan_layout([shortest] * batcher.sentence_count) is None  # no index left for the padding


def test_pack_into_rows_with_random_lengths_never_overlaps():
    lengths = np.random.default_rng(0).integers(1, (13, 21), (200, 2))
    placements = pack_into_rows(lengths, (24, 40))
    for side, row_length in enumerate((24, 40)):
        occupancy = np.zeros((placements[:, 0].max() + 1, row_length))
        for (row, *offsets), length in zip(placements, lengths[:, side], strict=True):
            occupancy[row, offsets[side] : offsets[side] + length] += 1
        assert occupancy.max() == 1 and occupancy.sum() == lengths[:, side].sum()
        assert occupancy.mean() > 0.8


@pytest.mark.parametrize("settings", [{"train.cuda_graph": False}, {"data.input": "features"}, {"train.compile": True}])
def test_is_capturable_with_eager_setting_returns_false(tiny_config, settings):
    config = tiny_config.apply_overrides({"train.cuda_graph": True})
    assert is_capturable(config, torch.device("cuda")) and not is_capturable(config, CPU)
    assert not is_capturable(config.apply_overrides(settings), torch.device("cuda"))
