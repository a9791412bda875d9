import shutil

import pytest
import torch
from commands import TINY_DATA, invoke
from factories import CPU, train

import conslt
from conslt.data.packing import PackedSequences
from conslt.evaluation.metrics import Scorer
from conslt.inference.model_io import load_model
from conslt.inference.reverse_scoring import compute_reverse_log_probabilities

REVERSE = {"model.reverse_layers": 1, "contrastive.weight": 0, "decode.beam": 8, "decode.reverse_weight": 2}


@pytest.fixture(scope="module")
def reverse_model(build_once, tiny_config, tiny_corpus):
    config = tiny_config.apply_overrides(REVERSE | {"train.max_epochs": 12, "train.validate_every": 1000})
    return build_once("reverse", lambda directory: train(config, tiny_corpus, directory))


def test_reverse_scores_match_stepwise_decoding_and_skip_unknown_glosses(reverse_model, tiny_corpus):
    model, dev = load_model(reverse_model), tiny_corpus.splits["dev"]
    network, processor = model.network.get_reverse_model(), model.processor
    tokenizer = processor.gloss_tokenizer
    glosses = [tokenizer.encode(line) for line in (dev.glosses[0], f"UNSEEN {dev.glosses[1]}", dev.glosses[2])]
    sentences = [processor.text_tokenizer.encode(text) for text in (dev.texts[0], dev.texts[1], "")]
    expected = []
    for gloss_ids, sentence in zip(glosses, sentences, strict=True):
        source = PackedSequences.from_sequences([torch.tensor([processor.text_tokenizer.bos_id, *sentence])], CPU)
        with torch.inference_mode():
            state = network.start_decoding(source)
            steps = zip([tokenizer.bos_id, *gloss_ids], [*gloss_ids, tokenizer.eos_id], strict=True)
            scores = [
                (target, network.decode_step(torch.tensor([[last]]), state)[0, 0, target]) for last, target in steps
            ]
        expected.append(sum(score.item() for target, score in scores if target != tokenizer.unk_id))
    actual = compute_reverse_log_probabilities([network, network], glosses, sentences, processor)
    assert actual == pytest.approx(expected, rel=1e-4)


def test_loaded_reverse_model_reproduces_scored_translations_and_improves_bleu(reverse_model, tiny_model, tiny_corpus):
    translator, dev = conslt.load(reverse_model), tiny_corpus.splits["dev"]
    scored = (reverse_model / "dev.hyp").read_text().splitlines()
    assert translator.translate([*dev.glosses, ""]) == [*scored, ""]
    assert all(conslt.load(reverse_model, tiny_model).translate(dev.glosses))  # the second member has no reverse model
    translator.channel_models = []
    assert Scorer(dev.texts).compute_bleu(translator.translate(dev.glosses)) < Scorer(dev.texts).compute_bleu(scored)


def test_greedy_translation_skips_rescoring_with_same_result(reverse_model, tiny_corpus, monkeypatch):
    translator, glosses = conslt.load(reverse_model), tiny_corpus.splits["dev"].glosses
    expected = [n_best[0]["text"] for n_best in translator.translate_n_best(glosses, 1, beam=1)]
    monkeypatch.setattr(translator, "channel_models", [(1, lambda *_: pytest.fail("a hypothesis was rescored"))])
    assert translator.translate(glosses, beam=1) == expected


def test_reverse_model_trains_with_shared_vocabulary_and_after_new_words(reverse_model, project):
    flags = ["--set", "train.max_steps=2", "--set", "model.reverse_layers=1"]
    invoke("train", *TINY_DATA, *flags, "--set", "model.copy_attention=true", "--out", "copying")
    for path in shutil.copytree(project / "corpus", project / "renamed").iterdir():
        path.write_text(path.read_text().replace("RAIN", "DRIZZLE").replace("rain", "drizzle"))
    invoke("train", "--init-from", reverse_model, "--data", "renamed", *flags, "--out", "tuned")
    assert conslt.load("copying").translate(["RAIN"]) and conslt.load("tuned").translate(["DRIZZLE"])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--set", "decode.reverse_weight=1"], "no effect without a reverse model"),
        (["--data", "demo-sign", "--set", "model.reverse_layers=1"], "needs data.input=glosses"),
    ],
)
def test_inapplicable_reverse_setting_is_refused(project, arguments, expected):
    assert expected in invoke("train", "--out", "model", *arguments, status=2).stderr
