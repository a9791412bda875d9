import pytest
import torch
import torch.nn.functional as F

from conslt.losses import cross_entropy
from conslt.losses.cross_entropy import compute_fused_cross_entropy


@pytest.mark.parametrize(("smoothing", "bfloat16"), [(0.0, False), (0.1, False), (0.1, True)])
def test_fused_cross_entropy_in_blocks_matches_torch_value_and_gradients(smoothing, bfloat16):
    torch.manual_seed(0)
    token_count = 40 if bfloat16 else 1100  # three blocks, but emulated bfloat16 is slow
    inputs = states, embeddings = (
        torch.randn(token_count, 8, requires_grad=True),
        torch.randn(5000, 8, requires_grad=True),
    )
    targets, tolerance = torch.randint(5000, (token_count,)), 3e-2 if bfloat16 else 1e-5
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        actual = compute_fused_cross_entropy(states, embeddings, targets, smoothing)
    expected = F.cross_entropy(states @ embeddings.T, targets, label_smoothing=smoothing)
    assert actual.item() == pytest.approx(expected.item(), rel=tolerance)
    for actual_gradient, expected_gradient in zip(
        torch.autograd.grad(3 * actual, inputs), torch.autograd.grad(3 * expected, inputs), strict=True
    ):
        assert (actual_gradient - expected_gradient).abs().max() <= tolerance * expected_gradient.abs().max()


def test_cross_entropy_with_mask_and_aligned_vocabulary_matches_torch_on_real_rows(monkeypatch):
    monkeypatch.setitem(cross_entropy._VOCABULARY_ALIGNMENT, "cpu", 8)
    torch.manual_seed(0)
    inputs = states, embeddings = torch.randn(30, 8, requires_grad=True), torch.randn(21, 8, requires_grad=True)
    targets, mask = torch.randint(21, (30,)), torch.rand(30) < 0.6
    actual = compute_fused_cross_entropy(states, embeddings, targets, 0.1, mask)
    expected = F.cross_entropy(states[mask] @ embeddings.T, targets[mask], label_smoothing=0.1)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, inputs))
