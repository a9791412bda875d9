import pytest
import torch
import torch.nn.functional as F
from factories import CPU, build_random_model, pack_sentences
from torch import nn

from conslt.config.schema import ModelConfig
from conslt.data.packing import add_row_packings
from conslt.models.transformer.dropout import Dropout
from conslt.models.transformer.embeddings import FrameEmbedding, compute_position_encodings
from conslt.models.transformer.layers import compute_attention
from conslt.models.transformer.model import DataDimensions, Transformer

SOURCES, TARGETS = ([4, 5, 6, 3], [7, 3], [8, 9, 4, 5, 6, 3]), ([2, 4, 5], [2, 6, 7, 8, 9], [2])


def build_reference_layer(layer, is_decoder):
    """torch's Transformer layer with the parameters of `layer`."""
    layer_type = nn.TransformerDecoderLayer if is_decoder else nn.TransformerEncoderLayer
    reference = layer_type(16, 2, 24, dropout=0, batch_first=True, norm_first=True)
    self_attention = layer.self_attention
    reference.self_attn.in_proj_weight, reference.self_attn.in_proj_bias = (
        self_attention.project.weight,
        self_attention.project.bias,
    )
    reference.self_attn.out_proj, reference.norm1 = self_attention.output, self_attention.norm
    reference.linear1, reference.linear2 = layer.feed_forward.expand, layer.feed_forward.output
    setattr(reference, "norm3" if is_decoder else "norm2", layer.feed_forward.norm)
    if is_decoder:
        query, key_value, cross = layer.source_attention.project, layer.source_projection, reference.multihead_attn
        del cross.in_proj_weight, cross.in_proj_bias
        cross.in_proj_weight, cross.in_proj_bias = (
            torch.cat([query.weight, key_value.weight]),
            torch.cat([query.bias, key_value.bias]),
        )
        cross.out_proj, reference.norm2 = layer.source_attention.output, layer.source_attention.norm
    return reference


def compute_reference_states(model, source, target):
    memory = (model.source_embedding.weight[source] * 4 + compute_position_encodings(len(source), 16, CPU))[None]
    for layer in model.encoder:
        memory = build_reference_layer(layer, False)(memory)
    x = (model.target_embedding.weight[target] * 4 + compute_position_encodings(len(target), 16, CPU))[None]
    for layer in model.decoder:
        x = build_reference_layer(layer, True)(
            x, model.encoder_norm(memory), nn.Transformer.generate_square_subsequent_mask(len(target))
        )
    return model.decoder_norm(x)[0]


def test_transformer_packed_batch_matches_torch_states_and_gradients():
    model = build_random_model()
    actual = model(pack_sentences(*SOURCES), pack_sentences(*TARGETS)).decoder_states
    expected = torch.cat([compute_reference_states(model, *pair) for pair in zip(SOURCES, TARGETS, strict=True)])
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    losses = [F.cross_entropy(states @ model.output_embeddings.T, torch.arange(9)) for states in (actual, expected)]
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, list(model.parameters())) for loss in losses), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.95])
def test_dropout_in_training_drops_independently_and_preserves_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(1001, 999, requires_grad=True)
    result = Dropout(rate)(ones)
    dropped = (result == 0).flatten()
    assert dropped.float().mean().item() == pytest.approx(rate, abs=0.002)
    assert (dropped[1:] & dropped[:-1]).float().mean().item() == pytest.approx(rate**2, abs=0.002)
    assert result.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(torch.autograd.grad(result.sum(), ones)[0], result)
    assert Dropout(rate).eval()(ones) is ones


def test_dropout_fused_with_relu_matches_unfused():
    x, gradient, results = torch.randn(30, 7, requires_grad=True), torch.randn(30, 7), []
    for apply_dropout_and_relu in (lambda: Dropout(0.3)(x, relu=True), lambda: Dropout(0.3)(x.relu())):
        torch.manual_seed(0)
        results.append((y := apply_dropout_and_relu(), torch.autograd.grad(y, x, gradient)))
    torch.testing.assert_close(*results)


def test_transformer_two_passes_have_different_dropout():
    output = build_random_model(dropout=0.3).train()(pack_sentences(*SOURCES * 2), pack_sentences(*TARGETS * 2), 2)
    assert (output.decoder_states != output.second_decoder_states).any(1).all()
    assert output.decoder_states.shape == (9, 16) and output.encoder_states.shape == (12, 16)


def test_frame_embedding_single_frame_is_finite():
    assert FrameEmbedding(3, 4)(torch.ones(1, 3)).isfinite().all()


def test_attention_under_cpu_autocast_computes_in_float32():
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 2, 9, 8).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        result = compute_attention(*inputs, None)
    assert torch.equal(result, compute_attention(*inputs.float(), None).bfloat16())


def test_model_output_one_pass_rejects_second_decoder_states():
    output = build_random_model()(pack_sentences(*SOURCES), pack_sentences(*TARGETS))
    with pytest.raises(ValueError, match="pass_count is 1"):
        _ = output.second_decoder_states


@pytest.mark.parametrize("dimensions", [DataDimensions(12, 10), DataDimensions(12, 0, 7), DataDimensions(12, 10, 7)])
def test_expected_shapes_for_each_input_match_state_dict(dimensions):
    config = ModelConfig(width=16, feed_forward=24, heads=2, encoder_layers=3, decoder_layers=2)
    shapes = Transformer.compute_expected_shapes(config, dimensions, True)
    weights = Transformer(config, dimensions).state_dict()
    assert shapes == {key: weights[key].shape for key in shapes}
    assert {size for shape in shapes.values() for size in shape} == {16, 24, *vars(dimensions).values()} - {0}


@pytest.mark.parametrize(("copy_attention", "max_short_length"), [(False, 128), (True, 128), (False, 0)])
def test_row_packing_leaves_log_probabilities_and_gradients_unchanged(copy_attention, max_short_length, monkeypatch):
    monkeypatch.setattr("conslt.models.transformer.layers._MAX_SHORT_ROW_LENGTH", max_short_length)
    model = build_random_model(copy_attention=copy_attention)
    source = pack_sentences([4, 5, 6, 7, 3], [7, 3], [8, 3], [3], [5, 6, 3])
    target = pack_sentences([2, 4], [2, 5, 6, 7, 8, 9], [2, 7], [2], [2, 8, 9])
    packed_source, packed_target = add_row_packings(source, target)
    assert len(packed_target.attention_packing.mask) < len(target.packing.mask)
    results = []
    for inputs in ((source, target), (packed_source, packed_target)):
        log_p = model(*inputs).all_log_probabilities
        results.append((log_p, torch.autograd.grad(log_p[:, 4].sum(), list(model.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_dropout_fused_with_residual_matches_unfused():
    x, residual, gradient = torch.randn(3, 50, 7, requires_grad=True)
    results = []
    for apply_dropout in (lambda: Dropout(0.3)(x, residual=residual), lambda: residual + Dropout(0.3)(x)):
        torch.manual_seed(0)
        results.append((y := apply_dropout(), torch.autograd.grad(y, (x, residual), gradient)))
    torch.testing.assert_close(*results)
