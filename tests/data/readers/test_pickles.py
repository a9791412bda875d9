import gzip
import os
import pickle

import numpy as np
import pytest
import torch
from data.factories import ROWS, SPLIT_ROWS, check, generate_clip, load_split, write_clips
from factories import train

from conslt.config.schema import DataConfig
from conslt.data.loading import CorpusSource
from conslt.data.readers import pickles
from conslt.errors import InputError
from conslt.jobs.records import read_metrics

FRAMES = np.arange(24, dtype=np.float32).reshape(6, 4)


def write_pickles(directory, convert_rows):
    for split, rows in SPLIT_ROWS.items():
        (directory / f"labels.{split}").write_bytes(gzip.compress(pickle.dumps(convert_rows(rows))))
    return directory


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickle_tensors_and_arrays_are_read_exactly(tmp_path, protocol):
    tensor = torch.from_numpy(FRAMES)
    signs = [
        tensor,
        tensor[2:],
        tensor.T.contiguous().T,
        tensor.half(),
        FRAMES,
        np.asfortranarray(FRAMES),
        FRAMES.astype(">f8"),
    ]
    entries = [{"signer": np.int64(n), "gloss": "A", "text": "a", "sign": sign} for n, sign in enumerate(signs)]
    (tmp_path / "corpus.pami0.train").write_bytes(gzip.compress(pickle.dumps(entries, protocol)))
    split = load_split(tmp_path)
    assert split.signers == list("0123456")
    assert all(np.array_equal(split.features[row], np.asarray(sign)) for row, sign in enumerate(signs))


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("nested", [False, True])
def test_pickle_function_call_is_refused(tmp_path, nested):
    sign = Call(os.mkdir, str(tmp_path / "ran"))
    sign = Call(torch.storage._load_from_bytes, pickle.dumps(sign)) if nested else sign
    (tmp_path / "train.pkl").write_bytes(pickle.dumps([{"text": "a", "sign": sign}]))
    with pytest.raises(InputError, match=r"mkdir.*runs no code"):
        load_split(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("layout", ["signjoey", "dict"])
def test_pickle_like_csl_daily_trains_and_scores(tmp_path, tiny_config, layout):
    pairs = [
        (["今天", "天气", "好"], "今天的天气很好。"),
        (["我", "学校", "去"], "我明天要去学校。"),
        (["他", "水", "喝"], "他想喝一杯热水。"),
    ]
    if layout == "dict":
        content = {f"S{n}": {"gloss": gloss, "text": text, "length": 9} for n, (gloss, text) in enumerate(pairs)}
    else:
        content = [
            {"name": f"S{n}", "signer": n, "gloss": " ".join(gloss), "text": text, "sign": torch.eye(4)[n].repeat(5, 1)}
            for n, (gloss, text) in enumerate(pairs)
        ]
    for split in ("train", "dev"):
        (tmp_path / f"csl-daily.{split}").write_bytes(gzip.compress(pickle.dumps(content)))
    corpus = CorpusSource(tmp_path, DataConfig(allow_overlap=True)).load(["train", "dev"])
    settings = {
        "data.input": "glosses" if layout == "dict" else "features",
        "train.max_epochs": 80,
        "train.validate_every": 40,
    }
    model = train(tiny_config.apply_overrides(settings), corpus, tmp_path / "model")
    assert (model / "dev.hyp").read_text().splitlines() == [text for _, text in pairs]
    assert [read_metrics(model).dev.values[key] for key in ("bleu", "rouge_l")] == pytest.approx([100, 100])


@pytest.mark.parametrize("create_frames", [lambda n: torch.zeros(1, 1), lambda n: np.zeros((n + 1, 8))])
def test_pickle_placeholder_frames_input_is_glosses(tmp_path, create_frames):
    write_pickles(tmp_path, lambda rows: [row | {"sign": create_frames(n)} for n, row in enumerate(rows)])
    summary = check(tmp_path)
    assert (summary["input"], summary["problems"]) == ("glosses", [])
    assert any("placeholders" in source for source in summary["sources"])
    with pytest.raises(InputError, match="cannot train Sign2Text"):
        load_split(tmp_path, model_input="features")


@pytest.mark.parametrize("extra", [{}, {"sign": np.zeros((1, 1))}])
def test_pickle_with_features_entry_joins_files_by_name(tmp_path, extra):
    write_clips(tmp_path / "clips")
    (tmp_path / "corpus").mkdir()
    write_pickles(tmp_path / "corpus", lambda rows: {row["name"]: row | extra for row in rows})
    (tmp_path / "corpus" / "corpus.yaml").write_text("features: ../clips")
    assert np.array_equal(load_split(tmp_path / "corpus").features[1], generate_clip("clip7"))


@pytest.mark.parametrize(("words", "expected"), [("it rains .", "it rains ."), ("今天 下雨 。", "今天下雨。")])
def test_pickle_official_csl_daily_reads_its_labels(tmp_path, words, expected):
    labels = {"label_gloss": ["A", "B"], "label_word": words.split(), "label_char": list(words.replace(" ", ""))}
    content = {"info": [{"name": "S0", "signer": 0, "length": 9, **labels}], "gloss_map": ["A", "B"]}
    (tmp_path / "train.pkl").write_bytes(pickle.dumps(content))
    split = load_split(tmp_path)
    assert (split.texts, split.glosses, split.signers) == ([expected], ["A B"], ["0"])


def test_pickle_gzip_past_the_expansion_limit_is_refused_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr(pickles, "EXPANSION_ALLOWANCE_BYTES", 2**20)
    # Parsing would fail at the first byte, with another message.
    (tmp_path / "train.pkl").write_bytes(gzip.compress(bytes(2**23)))
    with pytest.raises(InputError, match="limit of 100 times"):
        load_split(tmp_path)
    entries = [row | {"sign": generate_clip(row["name"], (100, 100))} for row in ROWS]
    (tmp_path / "train.pkl").write_bytes(gzip.compress(pickle.dumps(entries), 1))
    assert len(load_split(tmp_path).features) == 60


def test_large_pickle_is_unpickled_only_when_changed_or_frames_are_needed(tmp_path, monkeypatch):
    def write_pickle(text):
        entries = [{"gloss": "A", "text": f"{text} {n}", "sign": generate_clip(str(n), (600, 256))} for n in range(2)]
        (tmp_path / "train.pkl").write_bytes(pickle.dumps(entries))

    write_pickle("rain")
    assert (tmp_path / "train.pkl").stat().st_size > pickles.MIN_CACHED_BYTES
    calls, load_pickle = [], pickles._load_pickle
    monkeypatch.setattr(pickles, "_load_pickle", lambda path: calls.append(path) or load_pickle(path))
    first_rows = CorpusSource(tmp_path).read_rows("train")
    assert (CorpusSource(tmp_path).read_rows("train"), len(calls)) == (first_rows, 1)
    for _ in range(2):  # the first load converts the frames, and the second finds them in the cache
        assert np.array_equal(load_split(tmp_path).features[1], generate_clip("1", (600, 256)).astype(np.float32))
        assert len(calls) == 2
    write_pickle("sunshine")
    assert load_split(tmp_path).texts == ["sunshine 0", "sunshine 1"]
    assert len(calls) == 3
