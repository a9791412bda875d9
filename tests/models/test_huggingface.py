import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from commands import invoke, read_json
from factories import CPU

import conslt
from conslt.config.presets import load_preset
from conslt.data.loading import CorpusSource
from conslt.data.packing import PackedSequences
from conslt.inference.beam_search import run_beam_search
from conslt.inference.model_io import load_model
from conslt.training.trainer import Trainer

T5 = "google-t5/t5-small"
LANGUAGES = {"mbart": ("en_XX", "de_DE"), "mbart50": ("en_XX", "de_DE"), "nllb": ("eng_Latn", "deu_Latn")}
SHORT = {"train.max_epochs": 2, "train.min_batches": 1, "train.threads": 1, "train.precision": "float32"}


def write_random_model(directory, family, texts):
    """A tiny model of a real architecture, with its real tokenizer class and language codes."""
    import transformers

    characters = sorted({character for text in texts for character in text.lower() + text} - {" "})
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *characters]
    if family == "nllb":
        tokenizer = transformers.NllbTokenizer({piece: index for index, piece in enumerate(pieces)}, [])
    else:
        tokenizer_class = transformers.MBartTokenizer if family == "mbart" else transformers.MBart50Tokenizer
        tokenizer = tokenizer_class([(piece, -1.0) for piece in pieces])
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = (transformers.M2M100Config if family == "nllb" else transformers.MBartConfig)(
        vocab_size=len(tokenizer) + 3,
        d_model=16,
        init_std=0.5,
        scale_embedding=True,
        max_position_embeddings=200,
        decoder_start_token_id=2,
        forced_eos_token_id=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if family == "mbart50":
        model.final_logits_bias.normal_()
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)


@pytest.fixture(scope="session")
def get_random_model(build_once, tiny_corpus):
    train = tiny_corpus.splits["train"]
    return lambda family: build_once(family, lambda path: write_random_model(path, family, train.texts + train.glosses))


def build_config(directory, family, **settings):
    languages = dict(zip(("model.source_language", "model.target_language"), LANGUAGES[family], strict=True))
    return load_preset("pretrained").apply_overrides(
        SHORT | languages | {"model.pretrained": str(directory)} | settings
    )


def assert_greedy_search_equals_generate(trainer, rows, max_length):
    model, processor = trainer.model.eval(), trainer.dataset.processor
    tokenizer, sources = processor.text_tokenizer, processor.encode_sources(rows)
    n_best_lists = run_beam_search([model], PackedSequences.from_sequences(sources, CPU), tokenizer, 1, max_length)
    suppressed = [token_id for token_id in tokenizer.special_ids if token_id != tokenizer.eos_id]
    for source, (hypothesis,) in zip(sources, n_best_lists, strict=True):
        prefix = torch.tensor([tokenizer.decoder_prefix])
        generated = model.network.generate(
            source[None],
            decoder_input_ids=prefix,
            decoder_start_token_id=prefix[0, 0].item(),
            max_new_tokens=max_length,
            suppress_tokens=suppressed,
        )
        expected = [token_id for token_id in generated[0, prefix.size(1) :].tolist() if token_id != tokenizer.eos_id]
        assert hypothesis.token_ids == expected and expected


@pytest.mark.parametrize("family", LANGUAGES)
def test_multilingual_model_matches_transformers(get_random_model, tiny_corpus, tmp_path, family):
    import transformers

    directory = get_random_model(family)
    trainer = Trainer(build_config(directory, family, **{"train.label_smoothing": 0}), tiny_corpus, tmp_path)
    assert trainer.model.has_linear_output == (family != "mbart50")
    source_language, target_language = LANGUAGES[family]
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        directory, src_lang=source_language, tgt_lang=target_language
    )
    train = tiny_corpus.splits["train"]
    inputs = tokenizer(
        [line.lower() for line in train.glosses[:4]], text_target=train.texts[:4], padding=True, return_tensors="pt"
    )
    labels = inputs.pop("labels")
    reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory)
    logits = reference(**inputs, labels=labels).logits
    # The language token is given, not predicted.
    is_scored = (labels != tokenizer.pad_token_id) & (labels != tokenizer.convert_tokens_to_ids(target_language))
    trainer.model.eval()
    loss, _ = trainer.objective(trainer.dataset.build_batch([0, 1, 2, 3], 1, CPU))
    expected = F.cross_entropy(logits[is_scored], labels[is_scored])
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    (loss + expected).backward()
    actual_gradients, expected_gradients = (
        {name: weight.grad for name, weight in model.named_parameters()} for model in (trainer.model.network, reference)
    )
    torch.testing.assert_close(actual_gradients, expected_gradients, rtol=1e-3, atol=1e-4)
    assert_greedy_search_equals_generate(trainer, train.glosses[:3], 8)


def test_beam_scores_equal_teacher_forced_scores(get_random_model, tiny_corpus, tmp_path):
    trainer = Trainer(build_config(get_random_model("nllb"), "nllb"), tiny_corpus, tmp_path)
    while not trainer.is_done:
        trainer.train_until_validation()
    model, processor = trainer.model.eval(), trainer.dataset.processor
    tokenizer, sources = processor.text_tokenizer, processor.encode_sources(tiny_corpus.splits["dev"].glosses[:6])
    n_best_lists = run_beam_search([model], PackedSequences.from_sequences(sources, CPU), tokenizer, 3, 10)
    for source, n_best in zip(sources, n_best_lists, strict=True):
        for token_ids, score in n_best:
            inputs = (
                PackedSequences.from_sequences([ids], CPU)
                for ids in (source, torch.tensor([tokenizer.bos_id, *token_ids]))
            )
            targets = torch.tensor([*token_ids, tokenizer.eos_id])
            loss = F.nll_loss(model(*inputs).all_log_probabilities, targets, reduction="sum")
            assert score == pytest.approx(-loss.item(), rel=1e-4)


@pytest.mark.parametrize("rank", [0, 2])
def test_resumed_fine_tuning_matches_uninterrupted_run(get_random_model, tiny_corpus, tmp_path, rank):
    config = build_config(get_random_model("nllb"), "nllb", **{"model.lora_rank": rank, "contrastive.weight": 0.5})
    uninterrupted = Trainer(config, tiny_corpus, tmp_path / "uninterrupted")
    initial = {key: weight.clone() for key, weight in uninterrupted.model.state_dict().items()}
    while not uninterrupted.is_done:
        uninterrupted.train_until_validation()
    while not (resumed := Trainer(config, tiny_corpus, tmp_path / "resumed")).is_done:
        resumed.train_until_validation()
    weights = resumed.model.state_dict()
    torch.testing.assert_close(weights, uninterrupted.model.state_dict(), rtol=0, atol=0)
    assert {"lora_" in key for key in weights if not torch.equal(weights[key], initial[key])} == {bool(rank)}

    batch = resumed.dataset.build_batch([0, 1], 1, CPU)
    resumed.model.load_weights(resumed.best_weights)
    expected = resumed.model.eval()(batch.source, batch.decoder_input_ids).all_log_probabilities
    resumed.export_best_model()
    actual = load_model(tmp_path / "resumed").network(batch.source, batch.decoder_input_ids).all_log_probabilities
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("data", ["corpus", "demo-sign"])
def test_saved_model_stands_alone_and_trains_further(project, get_random_model, data):
    shutil.copytree(get_random_model("mbart"), "Base")
    settings = {"model.pretrained": "Base", "model.target_language": "en_XX", "model.lora_rank": 2, "decode.beam": 2}
    settings |= {"train.max_steps": 1, "train.batch_size": 50} | (
        {"train.ctc_weight": 1} if data == "demo-sign" else {}
    )
    conslt.train_model(data, "model", settings=settings)
    assert read_json("model/run.json")["preset_label"] == "pretrained-lora"
    Path("Base/README.md").write_text("edited")
    with pytest.raises(conslt.InputError, match="pretrained_revision differs"):
        conslt.train_model(data, "model", settings=settings)

    shutil.rmtree("Base")
    translator = conslt.load("model")
    rows = translator.processor.get_inputs(CorpusSource(data).load(["train", "dev"]).splits["dev"])
    assert translator.translate(rows) == Path("model/dev.hyp").read_text().splitlines()
    if data == "corpus":
        assert conslt.train_model(None, "further", init_from="model")["best_step"] == 1
        config = read_json(path := Path("model/pretrained/config.json"))
        path.write_text(json.dumps(config | {"encoder_layers": 10**9}))
        assert "pretrained/config.json has changed" in invoke("translate", "model", input="", status=2).stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["model.pretrained=Base"], "is multilingual. Set model.target_language to a code such as de_DE"),
        (["model.pretrained=Base", "model.target_language=de_de"], "has no language 'de_de'"),
        (["model.pretrained=Base", "model.width=64"], "model.width has no effect"),
        (["model.pretrained=corpus"], "cannot load model.pretrained="),
        (["model.pretrained=Base", "model.copy_attention=true"], "cannot be combined with model.pretrained"),
        (["model.lora_rank=4"], "has no effect without model.pretrained"),
    ],
)
def test_invalid_pretrained_settings_are_refused(project, get_random_model, settings, expected):
    shutil.copytree(get_random_model("mbart"), "Base")
    flags = [word for setting in settings for word in ("--set", setting)]
    assert expected in invoke("train", "--data", "corpus", "--out", "model", *flags, status=2).stderr


@pytest.mark.integration
def test_t5_decoding_equals_generate_and_default_loss_acts(tiny_corpus, tmp_path):
    config = load_preset("pretrained").apply_overrides(SHORT | {"model.pretrained": T5, "contrastive.weight": 0.5})
    trainer = Trainer(config, tiny_corpus, tmp_path)
    rows = ["translate English to German: tomorrow it rains", "translate English to French: a strong wind in the north"]
    assert_greedy_search_equals_generate(trainer, rows, 20)
    trainer.model.train()
    _, values = trainer.objective(trainer.dataset.build_batch([0, 1, 2], 2, CPU))
    assert 1 < values["contrastive"] < 5  # chance is 6.2
