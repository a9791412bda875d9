import re

import numpy as np
import pytest
from data.factories import check, load_split, write_clips, write_corpus, write_files
from factories import train

import conslt
from conslt.data.features.clips import ClipReader, FileClip
from conslt.data.features.keypoints import infer_array_layout, resolve_keypoint_entry
from conslt.data.loading import CorpusSource
from conslt.errors import InputError


def write_array_corpus(directory, shape, corpus_file=None):
    write_clips(write_corpus(directory), shape=shape)
    return write_files(directory, {"corpus.yaml": corpus_file} if corpus_file else {})


@pytest.mark.parametrize(
    ("shape", "name"),
    [
        ((12, 75, 3), "mediapipe_hands"),
        ((12, 1, 133, 2), "coco_wholebody"),
        ((12, 543, 3), None),
        ((12, 225), None),
        ((75, 3), None),
    ],
)
def test_array_layout_is_inferred_only_from_an_unambiguous_shape(tmp_path, shape, name):
    keypoints = load_split(write_array_corpus(tmp_path, shape)).features.keypoints
    assert (keypoints and keypoints.name) == name


def test_declared_parts_give_offsets_in_their_order():
    layout = resolve_keypoint_entry(["mediapipe_face", "hand", 2, "mediapipe_body", "hand"], 545 * 3, "")
    assert (layout.hands, layout.shoulders, layout.face["chin"]) == ([468, 524], (502, 503), 152)


def test_declared_layout_changes_the_fingerprint_only_if_it_differs(tmp_path):
    inferred = load_split(write_array_corpus(tmp_path, (12, 75, 3)))
    same = load_split(write_files(tmp_path, {"corpus.yaml": "keypoints: mediapipe_hands"}))
    disabled = load_split(write_files(tmp_path, {"corpus.yaml": "keypoints: none"}))
    assert inferred.fingerprint == same.fingerprint != disabled.fingerprint and disabled.features.keypoints is None


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("mediapipe_hand", "Did you mean 'mediapipe_hands'"),
        ("coco_wholebody", "133 points of 2 to 4 numbers, but a frame has 225"),
        ("[hand, hand, 33]", "must include a body"),
        ("[hand, -1]", "'keypoints' must name a layout"),
    ],
)
def test_declared_layout_invalid_is_refused(tmp_path, entry, message):
    with pytest.raises(InputError, match=message):
        load_split(write_array_corpus(tmp_path, (12, 225), f"keypoints: {entry}"))


def test_pose_header_gives_the_layout_of_the_same_array(real_data):
    with ClipReader() as reader:
        frames = reader.read_file_clip(FileClip(real_data / "feature-samples" / "sample_01.pose"))
    expected = resolve_keypoint_entry("mediapipe_holistic_iris", frames.shape[1], "")
    assert reader.keypoints.replace(name=expected.name) == expected


def test_real_skeletons_have_a_layout(real_data):
    features = load_split(real_data / "phoenix14t-skeletons").features
    assert features.keypoints == infer_array_layout((50, 3)) and np.shape(features[0])[1] == 150


def test_saved_model_records_extractor_and_layout(tmp_path, tiny_config):
    write_array_corpus(tmp_path, (12, 150), "keypoints: mediapipe_hands\nextractor: {name: Pose, size: [1, 2.5]}")
    corpus = CorpusSource(tmp_path).load(["train", "dev"])
    config = tiny_config.apply_overrides({"data.input": "features", "train.max_epochs": 1})
    processor = conslt.load(train(config, corpus, tmp_path / "model")).processor
    assert processor.extractor == {"name": "Pose", "size": [1, 2.5]}
    assert processor.keypoints == infer_array_layout((75, 2))


def test_flattened_array_advice_declares_its_layout(tmp_path):
    (line,) = [line for line in check(write_array_corpus(tmp_path, (12, 225)))["sources"] if "keypoints:" in line]
    write_files(tmp_path, {"corpus.yaml": re.search(r"add (keypoints: \w+)", line)[1]})
    assert load_split(tmp_path).features.keypoints == infer_array_layout((75, 3))
