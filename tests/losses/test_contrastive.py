from itertools import product

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import chisquare

import conslt
from conslt.losses.distances import NormalizedVectors

SPECIAL_IDS = {0, 1, 2, 3}
POOLS = ("vocabulary_minus_sentence", "vocabulary", "batch_minus_sentence", "batch")


def build_inputs(vocabulary_size=40, width=16, scale=1.0):
    torch.manual_seed(0)
    states = scale * torch.randn(4, 6, width)
    positives = states + 0.8 * torch.randn_like(states)
    mask = torch.arange(6) < torch.tensor([6, 3, 1, 4])[:, None]
    targets = torch.randint(
        3, vocabulary_size, (4, 6)
    )  # padding has ordinary token ids too, which the loss must ignore
    return [
        states.requires_grad_(),
        positives.requires_grad_(),
        targets,
        mask,
        torch.randn(vocabulary_size, width).requires_grad_(),
    ]


def compute_reference_distance(a, b, distance):
    if distance == "cosine":
        return 1 - F.cosine_similarity(a, b, dim=0)
    p, q = a.softmax(0), b.softmax(0)
    return ((p * (p / q).log()).sum() + (q * (q / p).log()).sum()) / 2


def compute_reference_term(anchor, positive, negatives, temperature, distance):
    distances = torch.stack(
        [compute_reference_distance(anchor.double(), other.double(), distance) for other in [positive, *negatives]]
    )
    return -(-distances / temperature).log_softmax(0)[0]


def compute_reference_loss(states, positives, mask, embeddings, negative_ids, temperature, distance="kl"):
    terms = [
        compute_reference_term(
            states[row, position],
            positives[row, position],
            embeddings[sorted(negative_ids[row])],
            temperature,
            distance,
        )
        for row, position in mask.nonzero().tolist()
    ]
    return torch.stack(terms).mean()


def build_pools(targets, mask, vocabulary_size, pool):
    ids_by_sentence = [set(row[row_mask].tolist()) for row, row_mask in zip(targets, mask, strict=True)]
    pool_ids = set().union(*ids_by_sentence) if pool.startswith("batch") else set(range(vocabulary_size))
    return [
        pool_ids - SPECIAL_IDS - (sentence_ids if pool.endswith("minus_sentence") else set())
        for sentence_ids in ids_by_sentence
    ]


def sample_negative_ids(loss, targets, mask, vocabulary_size):
    candidates, negative_mask = loss._sample_negative_tokens(
        targets[mask], mask.nonzero()[:, 0], mask.shape, vocabulary_size
    )
    return [candidates[row].tolist() for row in negative_mask]


def assert_values_and_gradients_close(actual, expected, inputs, tolerance=1e-4):
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    for actual_gradient, expected_gradient in zip(
        torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, inputs), strict=True
    ):
        assert expected_gradient.abs().max() > 0
        assert (actual_gradient - expected_gradient).abs().max() <= tolerance * expected_gradient.abs().max()


def test_symmetric_kl_matches_paper_example():
    a, b = (
        NormalizedVectors.from_vectors(torch.tensor([[1.0, 2, 3]]), "kl"),
        NormalizedVectors.from_vectors(torch.tensor([[20.0, 40, 60]]), "kl"),
    )
    assert a.compute_pairwise_distances(b).item() == pytest.approx(4.04, abs=0.005)
    assert a.compute_row_distances(b).item() == pytest.approx(4.04, abs=0.005)


@pytest.mark.parametrize(("distance", "pool"), list(product(("kl", "cosine"), POOLS)))
def test_token_loss_with_entire_pool_matches_definition(distance, pool):
    states, positives, targets, mask, embeddings = inputs = build_inputs()
    actual = conslt.ContrastiveLoss(0.5, 500, distance=distance, pool=pool)(*inputs)
    expected = compute_reference_loss(
        states, positives, mask, embeddings, build_pools(targets, mask, 40, pool), 0.5, distance
    )
    assert_values_and_gradients_close(actual, expected, [states, positives, embeddings])


@pytest.mark.parametrize(("temperature", "bfloat16"), list(product((0.05, 0.1, 51.2), (False, True))))
def test_token_loss_with_sampled_negatives_matches_definition(temperature, bfloat16):
    states, positives, targets, mask, embeddings = inputs = build_inputs(width=64)
    loss = conslt.ContrastiveLoss(temperature, 7)
    torch.manual_seed(1)
    negatives = sample_negative_ids(loss, targets, mask, 40)
    torch.manual_seed(1)
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        actual = loss(*inputs)
    expected = compute_reference_loss(states, positives, mask, embeddings, negatives, temperature)
    assert_values_and_gradients_close(actual, expected, [states, positives, embeddings], tolerance=1e-3)


def test_contrastive_loss_bfloat16_states_computes_in_float32():
    states, positives, *rest = build_inputs()
    states, positives = states.bfloat16(), positives.bfloat16()
    loss = conslt.ContrastiveLoss()
    assert loss(states, positives, *rest).item() == pytest.approx(loss(states.float(), positives.float(), *rest).item())


@pytest.mark.parametrize("distance", ["kl", "cosine"])
def test_sentence_loss_matches_definition(distance):
    states, positives, _, mask, _ = inputs = build_inputs()
    means, positive_means = (
        [row[row_mask].mean(0) for row, row_mask in zip(view, mask, strict=True)] for view in (states, positives)
    )
    terms = [
        compute_reference_term(means[i], positive_means[i], means[:i] + means[i + 1 :], 0.5, distance) for i in range(4)
    ]
    actual = conslt.ContrastiveLoss(0.5, level="sentence", distance=distance)(*inputs)
    assert_values_and_gradients_close(actual, torch.stack(terms).mean(), [states, positives])


def test_sentence_loss_uses_at_most_k_negatives():
    # As the temperature tends to infinity, exp(loss) tends to 1 + the negative count.
    assert conslt.ContrastiveLoss(1e9, 2, level="sentence")(*build_inputs()).exp().item() == pytest.approx(3)


def test_contrastive_loss_padding_receives_no_gradient():
    states, positives, targets, mask, embeddings = build_inputs()
    nan_padded = states.masked_fill(~mask[..., None], torch.nan)
    conslt.ContrastiveLoss(1.0)(nan_padded, positives, targets, mask, embeddings).backward()
    for gradient in (states.grad, positives.grad):
        assert torch.equal(gradient.abs().sum(-1) > 0, mask)
    assert not embeddings.grad[:4].any()
    assert embeddings.grad[4:].any(1).all()


def test_negative_sampling_is_uniform_distinct_and_excludes_sentence():
    _, _, targets, mask, _ = build_inputs()
    loss, allowed = conslt.ContrastiveLoss(negatives=9), build_pools(targets, mask, 40, POOLS[0])
    counts = torch.zeros(4, 40)
    for _ in range(1500):
        for row, token_ids in enumerate(sample_negative_ids(loss, targets, mask, 40)):
            assert len(set(token_ids)) == len(token_ids) == 9
            assert set(token_ids) <= allowed[row]
            counts[row, token_ids] += 1
    for row in range(4):
        assert chisquare(counts[row, sorted(allowed[row])].double()).pvalue > 0.001


def test_contrastive_loss_extreme_inputs_is_finite():
    states, *rest = build_inputs(scale=100)
    loss = conslt.ContrastiveLoss(0.01)(states, *rest)
    loss.backward()
    assert loss.isfinite() and states.grad.isfinite().all()


def test_contrastive_loss_without_negatives_or_tokens_is_zero():
    states, positives, targets, mask, embeddings = build_inputs()
    assert conslt.ContrastiveLoss(special_ids=range(40))(states, positives, targets, mask, embeddings) == 0
    assert conslt.ContrastiveLoss()(states, positives, targets, mask & False, embeddings) == 0


def test_contrastive_loss_invalid_argument_is_named():
    with pytest.raises(ValueError, match="temperature"):
        conslt.ContrastiveLoss(temperature=0)
    states, positives, targets, mask, embeddings = build_inputs()
    with pytest.raises(ValueError, match=r"\(4, 5\)"):
        conslt.ContrastiveLoss()(states, positives, targets, mask[:, 1:], embeddings)
