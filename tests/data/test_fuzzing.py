"""Whatever a file holds, it is read or refused with an InputError. For a long run: --hypothesis-profile fuzz."""

import io
import json
import pickle
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from data.factories import write_files
from data.table_writers import WRITERS
from hypothesis import given
from hypothesis import strategies as st

from conslt.config.presets import load_preset
from conslt.data.loading import CorpusSource
from conslt.data.streaming import read_input_chunks
from conslt.data.summary import check_corpus
from conslt.errors import InputError
from conslt.tuning.search_space import load_space

np.save(ARRAY := io.BytesIO(), np.ones((2, 3), np.float32))
CORPUS = {"a.npy": ARRAY.getvalue(), "train.tsv": b"signal\tsignal_start\tsignal_end\toutput\na.npy\t0\t0\tan a\n"}
PICKLED = [{"name": "a", "gloss": ["A"], "text": "a", "sign": sign} for sign in (torch.ones(2, 2), np.ones((2, 2)))]


def find_problems(path):
    summary = check_corpus(CorpusSource(path.parent))
    return [problem for problem in summary.problems if problem != "there is no dev split."]


def serialize(write, suffix):
    with tempfile.TemporaryDirectory() as directory:
        write(path := Path(directory, f"sample.{suffix}"))
        return path.read_bytes()


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["a"] = np.ones((2, 3))


PAIRS = [("A B", "a b"), ("C", "c")]
NAMES = {"train.csv": b"name,text\na,an a\n"}
OPENPOSE = {"people": [{"pose_keypoints_2d": list(range(1, 19))}]}


SAMPLES = {
    "train.csv": (b'name,gloss,text\n1,A B,"a, b"\n2,C,c\n', {}, find_problems),
    "train.jsonl": (b'{"gloss": ["A"], "text": "a", "id": 1}\n{"gloss": "B", "text": "b"}\n', {}, find_problems),
    "train.tsv": (CORPUS["train.tsv"], CORPUS, find_problems),
    "a.npy": (CORPUS["a.npy"], CORPUS, find_problems),
    "train.pkl": (pickle.dumps(PICKLED, 3), {}, find_problems),
    "train.gloss": (b"A B\nC\n", {"train.de": b"a\nb\n"}, find_problems),
    "train.skels": (" ".join(map(str, range(151))).encode(), {"train.text": b"a\n"}, find_problems),
    "corpus.yaml": (
        b"train: train.tsv\ndev: {text: [a], names: b}\ncolumns: {text: output}\nfeatures: .\nfps: 25\n",
        CORPUS | {"a": b"the b\n", "b": b"c\n", "c.npy": serialize(lambda path: np.save(path, np.eye(3)), "npy")},
        find_problems,
    ),
    **{
        WRITERS[name][0]: (serialize(partial(WRITERS[name][1], pairs=PAIRS), "bin"), {}, find_problems)
        for name in ("json", "xlsx", "eaf", "elan_tier_rows")
    },
    "x.train.tsv": (serialize(partial(WRITERS["elan_tier_columns"][1], pairs=PAIRS), "tsv"), {}, find_problems),
    "a.npz": (serialize(lambda path: np.savez(path, np.ones((2, 3))), "npz"), NAMES, find_problems),
    "a.pt": (serialize(lambda path: torch.save(torch.ones(2, 3), path), "pt"), NAMES, find_problems),
    "a.h5": (serialize(write_hdf5, "h5"), NAMES, find_problems),
    "a_0_keypoints.json": (json.dumps(OPENPOSE).encode(), NAMES, find_problems),
    "preset.yaml": (b"preset: demo\nmodel: {width: 8, dropout: 0.1}\ntrain.seed: 1\n", {}, load_preset),
    "space.yaml": (b"model.dropout: {low: 0.1, high: 0.2, log: true}\nmodel: {width: [8, 16]}\n", {}, load_space),
    "input.txt": (b"a.npy\n\na.npy\n", CORPUS, lambda path: list(read_input_chunks(path, as_features=True))),
}
PIECES = st.binary(max_size=3) | st.sampled_from(
    [piece.encode() for piece in (*'\n\r\t,;|"[]{}:-?&*!0 ', "null", "1e999", "!!int ", "x" * 300)]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), PIECES), min_size=1, max_size=4)


def read_sample(name, content):
    _, companions, read = SAMPLES[name]
    with tempfile.TemporaryDirectory() as directory:
        return read(write_files(Path(directory), companions | {name: content}) / name)


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_unedited_loads_without_problems(name):
    content, _, read = SAMPLES[name]
    result = read_sample(name, content)
    assert result == [] if read is find_problems else result


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
@given(edits=EDITS)
def test_sample_edited_gives_a_result_or_an_input_error(name, edits):
    content = SAMPLES[name][0]
    for position, removed_count, inserted in edits:
        offset = int(position * len(content))
        content = content[:offset] + inserted + content[offset + removed_count :]
    with suppress(InputError):
        read_sample(name, content)
