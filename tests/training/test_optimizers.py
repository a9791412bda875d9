import math
from functools import partial

import pytest
import torch
from factories import build_random_model

from conslt.config.presets import load_preset
from conslt.training import muon
from conslt.training.optimizers import Adam, AdamW, Muon, build_optimizers


@pytest.mark.parametrize(
    ("build_optimizer", "build_reference", "tolerance"),
    [
        # torch's Muon iterates in bfloat16.
        (lambda weights: Muon(weights, 0.4), partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw"), 0.04),
        (lambda weights: Adam([weights], [0.4]), partial(torch.optim.Adam, betas=(0.9, 0.998)), 1e-5),
        (lambda weights: AdamW([weights], [0.4]), partial(torch.optim.AdamW, betas=(0.9, 0.998)), 1e-5),
    ],
)
def test_optimizer_steps_match_torch(build_optimizer, build_reference, tolerance):
    torch.manual_seed(0)
    initial_matrices = [0.1 * torch.randn(shape) for shape in ((8, 24), (24, 8), (8, 24))]
    actual, expected = ([matrix.clone().requires_grad_() for matrix in initial_matrices] for _ in range(2))
    optimizer, reference = build_optimizer(actual), build_reference(expected, lr=0.1, weight_decay=0.4)
    for _ in range(5):
        for a, b in zip(actual, expected, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        optimizer.step(0.1)
        reference.step()
    for initial, a, b in zip(initial_matrices, actual, expected, strict=True):
        assert (a - b).norm() < tolerance * (b - initial).norm()


def test_build_optimizers_partitions_parameters_with_embeddings_in_adam():
    model = build_random_model()
    parameter_ids = {
        name: [id(parameter) for parameter in optimizer.parameters]
        for name, optimizer in build_optimizers(model, load_preset("compact").train).items()
    }
    assert sorted(parameter_ids["adam"] + parameter_ids["muon"]) == sorted(map(id, model.parameters()))
    assert id(model.target_embedding.weight) in parameter_ids["adam"]
    assert id(model.decoder[0].feed_forward.expand.weight) in parameter_ids["muon"]


@pytest.mark.parametrize("rank", [3, 32])
def test_orthogonalization_on_gram_matrix_matches_direct_iteration(monkeypatch, rank):
    torch.manual_seed(0)
    matrices = torch.randn(2, 32, rank) @ torch.randn(2, rank, 128)
    actual = muon.orthogonalize_matrices(matrices)
    monkeypatch.setattr(muon, "_MIN_GRAM_ASPECT_RATIO", math.inf)
    expected = muon.orthogonalize_matrices(matrices.double())
    assert (actual - expected).norm() < 1e-3 * expected.norm()
