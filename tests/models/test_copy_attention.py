import random
from pathlib import Path

import pytest
import torch
from commands import invoke, read_json
from factories import pack_sentences

import conslt
from conslt.config.schema import ModelConfig
from conslt.experiments.spec import build_spec
from conslt.inference.beam_search import run_beam_search
from conslt.models.transformer.model import DataDimensions, Transformer
from conslt.tokenization.word import WordTokenizer


def test_beam_scores_equal_teacher_forced_scores():
    torch.manual_seed(0)
    config = ModelConfig(width=16, feed_forward=16, heads=2, copy_attention=True)
    tokenizer = WordTokenizer(list("abcde"), "spaces")
    model, sources = Transformer(config, DataDimensions(len(tokenizer))).eval(), [[4, 5, 4, 6, 3], [7, 3], [8, 8, 3]]
    for source, n_best in zip(
        sources, run_beam_search([model], pack_sentences(*sources), tokenizer, 3, 9), strict=True
    ):
        for token_ids, score in n_best:
            log_p = model(pack_sentences(source), pack_sentences([tokenizer.bos_id, *token_ids])).all_log_probabilities
            torch.testing.assert_close(log_p.exp().sum(1), torch.ones(len(log_p)))
            assert score == pytest.approx(
                log_p[range(len(log_p)), [*token_ids, tokenizer.eos_id]].sum().item(), abs=1e-4
            )


def test_default_settings_copy_unseen_names(project):
    generator = random.Random(0)
    Path("names").mkdir()
    for split, size in (("train", 500), ("dev", 20)):
        names = ["".join(generator.choices("abdegiklmnoprstu", k=5)) for _ in range(size)]
        Path(f"names/{split}.gloss").write_text("".join(f"THANK MR-{name.upper()}\n" for name in names))
        Path(f"names/{split}.en").write_text("".join(f"I thank Mr {name.title()}.\n" for name in names))
    settings = ["--set", "contrastive.weight=0", "--set", "train.max_epochs=6"]
    stderr = invoke("train", "--data", "names", "--preset", "demo", "--out", "model", *settings).stderr
    assert "by subwords, with copying" in stderr and "with copying" in invoke("data", "check", "names").stdout
    assert read_json("model/metrics.json")["dev"]["exact_match"] >= 70
    assert conslt.load("model").translate(["THANK MR-AUDIS"]) == ["I thank Mr Audis."]
    assert not build_spec("names", None, {"data.tokenizer": "word"}, False).config.model.copy_attention


def test_phoenix_files_keep_words(real_data):
    config = build_spec(real_data / "phoenix14t-official", None, {}, False).config
    assert (config.data.tokenizer, config.model.copy_attention) == ("auto", False)
