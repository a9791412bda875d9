import pytest
import torch
import torch.nn.functional as F
from factories import CPU

import conslt
from conslt.data.loading import CorpusSource
from conslt.training.trainer import Trainer


def run_objective_and_model(trainer):
    """The objective's results, and the model's output under the same dropout masks."""
    batch = trainer.dataset.build_batch([0, 1, 2], trainer.pass_count, CPU)
    torch.manual_seed(0)
    loss, term_values = trainer.objective(batch)
    torch.manual_seed(0)
    return batch, loss, term_values, trainer.model(batch.source, batch.decoder_input_ids, batch.pass_count)


def assert_objective_matches(trainer, loss, term_values, expected_values, weights):
    expected_loss = sum(weights[name] * value for name, value in expected_values.items())
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close(term_values, expected_values)
    gradients = (torch.autograd.grad(value, list(trainer.model.parameters())) for value in (loss, expected_loss))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("rdrop_weight", [0, 2])
@pytest.mark.parametrize("contrastive_weight", [0, 0.3])
def test_objective_equals_weighted_sum_of_reference_terms(
    tiny_config, tiny_corpus, tmp_path, rdrop_weight, contrastive_weight
):
    settings = {"train.rdrop_weight": rdrop_weight, "contrastive.weight": contrastive_weight}
    config = tiny_config.apply_overrides(settings | {"contrastive.temperature": 1, "train.label_smoothing": 0.2})
    trainer = Trainer(config, tiny_corpus, tmp_path)
    batch, loss, term_values, output = run_objective_and_model(trainer)
    logits, packing = output.all_log_probabilities, batch.decoder_input_ids.packing
    expected = {"cross_entropy": F.cross_entropy(logits, batch.all_target_ids, label_smoothing=0.2)}
    if rdrop_weight:
        p, q = logits.log_softmax(-1).chunk(2)
        expected["rdrop"] = sum(F.kl_div(a, b, log_target=True, reduction="batchmean") for a, b in ((p, q), (q, p))) / 2
    if contrastive_weight:
        views, targets = packing.pad(output.all_decoder_states).chunk(2), packing.pad(batch.all_target_ids)[:3]
        expected["contrastive"] = conslt.ContrastiveLoss(1)(*views, targets, packing.mask[:3], output.output_embeddings)
    weights = {"cross_entropy": 1, "rdrop": rdrop_weight, "contrastive": contrastive_weight}
    assert_objective_matches(trainer, loss, term_values, expected, weights)


def test_objective_with_ctc_adds_recognition_loss_per_target_token(tiny_config, tmp_path):
    config = tiny_config.apply_overrides({"data.input": "features", "train.ctc_weight": 0.3, "contrastive.weight": 0})
    trainer = Trainer(config, CorpusSource("demo-sign").load(["train", "dev"], "features"), tmp_path)
    batch, loss, term_values, output = run_objective_and_model(trainer)
    log_probabilities = output.all_gloss_logits.log_softmax(-1).split(batch.source.packing.lengths.tolist())
    expected = {
        "cross_entropy": F.cross_entropy(output.all_log_probabilities, batch.target_ids, label_smoothing=0.1),
        "ctc": sum(
            F.ctc_loss(log_p, gloss_ids, [len(log_p)], [len(gloss_ids)], reduction="sum")
            for log_p, gloss_ids in zip(log_probabilities, trainer.dataset.gloss_ids[:3], strict=True)
        ),
    }
    weights = {"cross_entropy": 1, "ctc": 0.3 / batch.target_token_count}
    assert_objective_matches(trainer, loss, term_values, expected, weights)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 1), ({"contrastive.weight": 1}, 2), ({"train.rdrop_weight": 1}, 2), ({"train.two_passes": True}, 2)],
)
def test_pass_count_follows_loss_terms_and_matches_config(tiny_config, tiny_corpus, tmp_path, settings, expected):
    config = tiny_config.apply_overrides({"contrastive.weight": 0} | settings)
    assert Trainer(config, tiny_corpus, tmp_path).pass_count == expected
