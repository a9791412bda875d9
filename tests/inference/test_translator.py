import shutil

import numpy as np
import pytest
from factories import train
from safetensors.torch import save_file

import conslt
from conslt.errors import InputError
from conslt.evaluation.metrics import Scorer


def test_translate_is_independent_of_batch(tiny_model, tiny_corpus):
    translator, lines = conslt.load(tiny_model), tiny_corpus.splits["train"].glosses
    combined = translator.translate(lines, beam=5)
    assert len(set(combined)) > 10
    assert combined[:40] == [translator.translate([line], beam=5)[0] for line in lines[:40]]
    assert combined == translator.translate(lines[::-1], beam=5)[::-1]


def test_load_moved_model_reproduces_scored_translations(tiny_model, tiny_corpus, tmp_path):
    translator = conslt.load(shutil.copytree(tiny_model, tmp_path / "moved"))
    assert translator.translate(tiny_corpus.splits["dev"].glosses) == (tiny_model / "dev.hyp").read_text().splitlines()


def test_translate_ignores_case_and_spacing_and_keeps_blank_lines(tiny_model):
    canonical, irregular, blank = conslt.load(tiny_model).translate(["TODAY NORTH RAIN", " today\tNorth  RAIN ", " "])
    assert canonical == irregular != blank == ""


def test_ensemble_of_identical_models_equals_single_model(tiny_model, tiny_corpus):
    lines = tiny_corpus.splits["dev"].glosses
    assert conslt.load(tiny_model, tiny_model).translate(lines) == conslt.load(tiny_model).translate(lines)


def test_ensemble_of_different_inputs_is_refused(tiny_model, tiny_config, tiny_corpus, tmp_path):
    other = train(
        tiny_config.apply_overrides({"data.normalize_glosses": True, "train.max_steps": 1}), tiny_corpus, tmp_path
    )
    with pytest.raises(InputError, match="cannot form an ensemble"):
        conslt.load(tiny_model, other)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("RAIN", "list of sentences"), (["A " * 1001], "limit is 1,000"), ([np.ones((3, 4))], "lines of glosses")],
)
def test_translate_invalid_input_is_named(tiny_model, rows, message):
    with pytest.raises(InputError, match=message):
        conslt.load(tiny_model).translate(rows)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "junk", "is damaged"),
        ("words.vocab", "one\n", "does not fit"),
        ("config.yaml", "format: 99\n", "Upgrade ConSLT"),
        ("config.yaml", "a: !!python/object/apply:os.getpid []\n", "not valid YAML"),
    ],
)
def test_load_damaged_or_newer_model_is_refused(tiny_model, tmp_path, name, content, message):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    (directory / name).write_text(content)
    with pytest.raises(InputError, match=message):
        conslt.load(directory)


@pytest.mark.parametrize("name", ["words.vocab", "glosses.vocab"])
def test_load_reordered_vocabulary_is_refused(tiny_model, tmp_path, name):
    path = shutil.copytree(tiny_model, tmp_path / "model") / name
    path.write_text("".join(sorted(path.read_text().splitlines(keepends=True))))
    with pytest.raises(InputError, match=f"{name} has changed"):
        conslt.load(path.parent)


@pytest.mark.parametrize(
    ("stored", "edited"),
    [("width: 32", "width: 4096"), ("encoder_layers: 1", "encoder_layers: 48"), ("heads: 2", "heads: 4")],
)
def test_load_edited_architecture_is_refused_before_allocation(tiny_model, tmp_path, monkeypatch, stored, edited):
    path = shutil.copytree(tiny_model, tmp_path / "model") / "config.yaml"
    path.write_text(path.read_text().replace(stored, edited))
    monkeypatch.setattr("conslt.inference.model_io.build_model", lambda *_: pytest.fail("the model was built"))
    with pytest.raises(InputError, match=r"config\.yaml"):
        conslt.load(path.parent)


@pytest.fixture(scope="module")
def reranking_model(tiny_config, tiny_corpus, tmp_path_factory):
    decoding = {"decode.beam": 8, "decode.lexicon_weight": 2, "decode.ranking": "consensus"}
    config = tiny_config.apply_overrides(decoding | {"train.max_epochs": 12, "contrastive.weight": 0})
    return train(config, tiny_corpus, tmp_path_factory.mktemp("reranking"))


@pytest.mark.integration
def test_load_lexicon_reproduces_scored_translations_and_improves_bleu(reranking_model, tiny_corpus):
    translator, dev = conslt.load(reranking_model), tiny_corpus.splits["dev"]
    scored = (reranking_model / "dev.hyp").read_text().splitlines()
    assert translator.translate([*dev.glosses, ""]) == [*scored, ""]
    assert [translator.translate([line])[0] for line in dev.glosses] == scored
    translator.channel_models = []
    assert Scorer(dev.texts).compute_bleu(translator.translate(dev.glosses)) < Scorer(dev.texts).compute_bleu(scored)


@pytest.mark.integration
def test_ensemble_of_different_rankings_uses_first_ranking(reranking_model, tiny_model):
    for first, second in ((reranking_model, tiny_model), (tiny_model, reranking_model)):
        single, combined = conslt.load(first), conslt.load(first, second)
        assert (combined.config, combined.length_penalty) == (single.config, single.length_penalty)


@pytest.mark.parametrize(
    ("metadata", "message"), [("{", "is damaged"), ('{"format": 2}', "is damaged at metadata key 'splitting'")]
)
def test_load_damaged_metadata_is_refused_with_cause(tmp_path, metadata, message):
    save_file({}, tmp_path / "model.safetensors", {"conslt": metadata})
    with pytest.raises(InputError, match=message) as raised:
        conslt.load(tmp_path)
    assert raised.value.__cause__
