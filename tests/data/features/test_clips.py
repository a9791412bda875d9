import json
import os
import pickle
import re
import shutil
import zipfile

import h5py
import numpy as np
import pytest
import torch
from data.factories import (
    SPLIT_ROWS,
    check,
    extract_columns_entry,
    generate_clip,
    get_problem,
    load_split,
    write_clips,
    write_corpus,
    write_files,
    write_pose,
)
from factories import train

import conslt
from conslt.config.schema import DataConfig
from conslt.data.features import arrays
from conslt.data.features.clips import load_feature_file
from conslt.data.features.poses import normalize_pose, parse_skeletons
from conslt.data.loading import CorpusSource
from conslt.data.streaming import read_input_chunks
from conslt.errors import InputError

FRAMES = np.arange(24, dtype=np.float32).reshape(6, 4)
CLIPS = {row["name"]: generate_clip(row["name"]) for rows in SPLIT_ROWS.values() for row in rows}


def write_hdf5(path, arrays_by_key):
    with h5py.File(path, "w") as file:
        file.update(arrays_by_key)


def write_tensors(path, arrays_by_key):
    torch.save({key: torch.as_tensor(array) for key, array in arrays_by_key.items()}, path)


ARCHIVE_WRITERS = {"npz": lambda path, content: np.savez(path, **content), "pt": write_tensors, "h5": write_hdf5}


def assert_clips_match(directory):
    assert not check(directory)["problems"]
    for name, rows in SPLIT_ROWS.items():
        features = load_split(directory, name).features
        assert all(np.array_equal(features[index], CLIPS[row["name"]]) for index, row in enumerate(rows))


def write_how2sign(directory, clips):
    (directory / "features").mkdir(exist_ok=True)
    rows = "".join(f'v\t{name}\t"He said ""{name}""."\n' for name in clips)
    (directory / "how2sign_train.csv").write_text(f"VIDEO_NAME\tSENTENCE_NAME\tSENTENCE\n{rows}")
    for name, frames in clips.items():
        if frames is not None:
            np.save(directory / "features" / f"{name}.npy", frames)
    return directory


def test_join_how2sign_table_matches_files_by_name(tmp_path):
    split = load_split(write_how2sign(tmp_path, {"z": FRAMES, "a.1": FRAMES[:2] + 1}))
    assert split.texts == ['He said "z".', 'He said "a.1".']
    assert np.array_equal(split.features[0], FRAMES) and np.array_equal(split.features[1], FRAMES[:2] + 1)
    assert len(pickle.dumps(split.features)) < 600  # a worker gets the store's path, not its frames


def test_feature_cache_edited_file_converts_again(tmp_path):
    first = load_split(write_how2sign(tmp_path, {"a": FRAMES}))
    written = first.features.path.stat().st_mtime_ns
    assert load_split(tmp_path).features.path.stat().st_mtime_ns == written
    np.save(tmp_path / "features" / "a.npy", FRAMES + 1)
    assert load_split(tmp_path).fingerprint != first.fingerprint


def test_feature_cache_column_mapping_changed_reads_other_frames(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES)
    np.save(tmp_path / "b.npy", FRAMES + 1)
    (tmp_path / "train.csv").write_text("front,side,text\na.npy,b.npy,x\nb.npy,a.npy,y\n")
    for column, expected in (("front", FRAMES), ("side", FRAMES + 1)):
        (tmp_path / "corpus.yaml").write_text(f"columns: {{features: {column}}}")
        assert np.array_equal(load_split(tmp_path).features[0], expected)


def test_feature_cache_span_columns_changed_reads_other_frames(real_data, tmp_path):
    sample = real_data / "feature-samples" / "sample_01.pose"
    (tmp_path / "train.csv").write_text(f"signal,short,long,text\n{sample},200,400,x\n")
    frame_counts = []
    for column in ("short", "long"):
        (tmp_path / "corpus.yaml").write_text(f"columns: {{end: {column}}}")
        frame_counts.append(len(load_split(tmp_path).features[0]))
    assert frame_counts[0] < frame_counts[1]


def test_feature_cache_preprocessing_changed_converts_again(tmp_path, monkeypatch):
    first = load_split(write_how2sign(tmp_path, {"a": FRAMES}))
    monkeypatch.setattr("conslt.data.features.store.compute_preprocessing_version", lambda: "other")
    assert load_split(tmp_path).features.path != first.features.path


def test_check_invalid_clips_names_each_row(tmp_path):
    clips = {"good": FRAMES, "nan": FRAMES * np.nan, "empty": FRAMES[:0], "wide": FRAMES.T, "gone": None}
    problems = (check(write_how2sign(tmp_path, clips | {"object": np.array([{}])})))["problems"][1:]
    causes = ["line 3.*NaN", "line 4", "line 5.*6 wide", "line 6: no feature file .*'gone'", "line 7.*not a valid .npy"]
    assert all(re.search(cause, problem) for problem, cause in zip(problems, causes, strict=True))
    with pytest.raises(InputError, match="4 more"):
        load_split(tmp_path)


def test_normalize_pose_translated_and_scaled_is_unchanged():
    points, detected = np.random.default_rng(0).normal(size=(5, 4, 3)), np.ones((5, 4), bool)
    detected[2, 3] = detected[4, 0] = False
    near, far = normalize_pose(points, detected, (0, 1), ""), normalize_pose(3 * points + 7, detected, (0, 1), "")
    assert near == pytest.approx(far)
    assert np.array_equal(near.reshape(5, 4, 3).any(-1), detected)


def test_parse_skeletons_progress_counter_is_dropped():
    frames = np.random.default_rng(0).normal(size=(3, 151))
    first = parse_skeletons(" ".join(map(str, frames.flat)), "")
    frames[:, -1] += 5
    assert first.shape == (3, 50, 3) and np.array_equal(first, parse_skeletons(" ".join(map(str, frames.flat)), ""))


@pytest.mark.parametrize("suffix", ["npy", "pose"])
def test_real_feature_samples_train_and_translate(real_data, tmp_path, tiny_config, suffix):
    texts, samples = ["the first sample is here", "and a second one follows"], [f"sample_0{n}.{suffix}" for n in (1, 2)]
    rows = "".join(f"{sample}\t0\t0\t\t\t{text}\n" for sample, text in zip(samples, texts, strict=True))
    for sample, split in zip(samples, ("train", "validation"), strict=True):
        shutil.copy(real_data / "feature-samples" / sample, tmp_path)
        (tmp_path / f"{split}.tsv").write_text(
            f"signal\tsignal_start\tsignal_end\tencoder_prompt\tdecoder_prompt\toutput\n{rows}"
        )
    config = tiny_config.apply_overrides({"data.input": "features", "train.max_epochs": 80, "train.validate_every": 40})
    model = train(
        config, CorpusSource(tmp_path, DataConfig(allow_overlap=True)).load(["train", "dev"]), tmp_path / "model"
    )
    assert conslt.load(model).translate([load_feature_file(tmp_path / sample) for sample in samples]) == texts


def test_span_in_milliseconds_matches_pose_format(real_data, tmp_path):
    from pose_format import Pose

    sample = real_data / "feature-samples" / "sample_01.pose"
    (tmp_path / "train.tsv").write_text(f"signal\tsignal_start\tsignal_end\toutput\n{sample}\t200\t600\ta\n")
    expected = Pose.read(sample.read_bytes(), start_time=200, end_time=600).body.data
    assert len(load_split(tmp_path).features[0]) == len(expected) < len(load_feature_file(sample))


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("npz", lambda path, clip: np.savez(path, clip)),
        ("npz", lambda path, clip: np.savez_compressed(path, keypoints=clip, fps=25, times=np.arange(12))),
        ("pt", lambda path, clip: torch.save(torch.tensor(clip, requires_grad=True)[None], path)),
        ("pt", lambda path, clip: write_tensors(path, {"features": clip, "logits": clip.T})),
        ("h5", lambda path, clip: write_hdf5(path, {"data": clip})),
        ("npy", lambda path, clip: np.save(path, clip.reshape(12, 2, 3))),
        ("npy", lambda path, clip: np.save(path, clip.reshape(12, 1, 3, 2))),
    ],
)
def test_join_one_file_for_each_clip_reads_its_frames(tmp_path, suffix, write):
    for name, clip in CLIPS.items():
        write(tmp_path / f"{name}.{suffix}", clip)
    assert_clips_match(write_corpus(tmp_path))


@pytest.mark.parametrize("suffix", ARCHIVE_WRITERS)
@pytest.mark.parametrize("key", ["{}", "{}/features", "videos/{}"])
def test_join_one_archive_reads_each_array_by_name(tmp_path, suffix, key):
    ARCHIVE_WRITERS[suffix](tmp_path / f"i3d.{suffix}", {key.format(name): clip for name, clip in CLIPS.items()})
    assert_clips_match(write_corpus(tmp_path))


@pytest.mark.parametrize("cell", ["a.h5", "a.h5:{name}"])
def test_join_archive_in_features_column_reads_or_skips_each_array(tmp_path, cell):
    write_hdf5(tmp_path / "a.h5", CLIPS)
    assert_clips_match(write_corpus(tmp_path, lambda row: row | {"features": cell.format(**row)}))
    write_hdf5(tmp_path / "a.h5", {name: clip for name, clip in CLIPS.items() if name != "clip7"})
    get_problem(tmp_path, "no array 'clip7'.*data.skip_missing")
    assert len(load_split(tmp_path, skip_missing=True)) == 7


@pytest.mark.parametrize("name", ["train/{}", "{}.mp4", "clips\\{}.npy"])
def test_join_name_with_directory_or_suffix_finds_the_file(tmp_path, name):
    write_clips(tmp_path / "clips")
    assert_clips_match(write_corpus(tmp_path, lambda row: row | {"name": name.format(row["name"])}))


def test_join_same_names_in_each_splits_directory_reads_the_splits_own(tmp_path):
    names = {row["name"]: (split, str(n)) for split, rows in SPLIT_ROWS.items() for n, row in enumerate(rows)}
    for name, (split, stem) in names.items():
        (tmp_path / split).mkdir(exist_ok=True)
        np.save(tmp_path / split / stem, CLIPS[name])
    assert_clips_match(write_corpus(tmp_path, lambda row: row | {"name": names[row["name"]][1]}))


def test_join_two_candidates_advice_selects_one(tmp_path):
    write_clips(tmp_path / "i3d")
    write_clips(tmp_path / "s3d", shape=(3, 3))
    get_problem(write_corpus(tmp_path), "both .*i3d.* and .*s3d.* under 'features' in corpus.yaml")
    assert_clips_match(write_files(tmp_path, {"corpus.yaml": "features: i3d"}))


def test_join_fairseq_zip_offsets_reads_each_member(tmp_path):
    write_clips(tmp_path / "clips")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        cells = {}
        for name in CLIPS:
            archive.write(path := tmp_path / "clips" / f"{name}.npy", name)
            cells[name] = f"all.zip:{archive.fp.tell() - path.stat().st_size}:{path.stat().st_size}"
    shutil.rmtree(tmp_path / "clips")
    assert_clips_match(write_corpus(tmp_path, lambda row: row | {"features": cells[row["name"]]}))


@pytest.mark.parametrize(
    "format_span",
    [
        lambda start: {"signs_file": "talk.npy", "signs_offset": start, "signs_length": 12},
        lambda start: {"name": "talk", "start_frame": start, "end_frame": f"{start + 12}.0"},
        lambda start: {"signal": "talk.npy", "signal_start": 40 * start, "signal_end": 40 * (start + 12)},
        lambda start: {"features": f"talk.npy:{start}:12"},
    ],
)
def test_span_of_one_recording_cuts_each_rows_frames(tmp_path, format_span):
    np.save(tmp_path / "talk.npy", np.concatenate(list(CLIPS.values())))
    write_corpus(tmp_path, lambda row: row | format_span(12 * list(CLIPS).index(row["name"])))
    if "signal" in format_span(0):
        (tmp_path / "corpus.yaml").write_text(get_problem(tmp_path, "no frame rate").partition("as in ")[2])
    assert_clips_match(tmp_path)
    np.save(tmp_path / "talk.npy", np.concatenate(list(CLIPS.values()))[:-2])
    get_problem(tmp_path, "dev.csv, line 4: the span .* is past the end of .*130 frames")


def test_span_in_frames_cuts_a_pose_file(tmp_path):
    write_pose(tmp_path / "talk.pose", generate_clip("talk", (80, 4, 2)))
    rows = "".join(f"talk.pose\t{10 * n}\t10\tsentence {n}\n" for n in range(8))
    split = load_split(write_files(tmp_path, {"train.tsv": f"signs_file\tsigns_offset\tsigns_length\ttext\n{rows}"}))
    expected = normalize_pose(generate_clip("talk", (80, 4, 2))[70:], np.ones((10, 4), bool), (1, 2), "")
    assert split.features.lengths == [10] * 8 and split.features[7] == pytest.approx(expected)


def test_span_on_clips_that_are_already_cut_advice_ignores_the_columns(tmp_path):
    write_clips(write_corpus(tmp_path, lambda row: row | {"start_frame": 100, "end_frame": 112}))
    (tmp_path / "corpus.yaml").write_text(extract_columns_entry(get_problem(tmp_path, "past the end")))
    assert_clips_match(tmp_path)


@pytest.mark.parametrize("span", ["5,2", "-1,2", "x,2", "0.5,2", "1.000,2.000", "0,inf"])
def test_span_invalid_cells_names_the_row(tmp_path, span):
    np.save(tmp_path / "a.npy", FRAMES)
    with pytest.raises(InputError, match="line 2: its span"):
        load_split(write_files(tmp_path, {"train.csv": f"name,start_frame,end_frame,text\na,{span},x"}))


def test_pose_file_coco_point_names_finds_the_shoulders(tmp_path):
    points = generate_clip("a", (12, 4, 2))
    write_pose(tmp_path / "a.pose", points, ("nose", "left_shoulder", "right_shoulder", "left_wrist"))
    frames = load_feature_file(tmp_path / "a.pose")
    assert frames.shape == (12, 8) and np.linalg.norm(frames[:, 2:4] - frames[:, 4:6], axis=1).mean() == pytest.approx(
        1
    )


def test_keypoint_array_nan_point_becomes_zero(tmp_path):
    points = generate_clip("a", (12, 5, 3))
    points[3, 4] = np.nan
    np.save(tmp_path / "a.npy", points)
    split = load_split(write_files(tmp_path, {"train.csv": "name,text\na,x"}))
    assert np.array_equal(split.features[0].reshape(12, 5, 3), np.nan_to_num(points))


@pytest.mark.parametrize("pattern", ["json/a/video_{}_keypoints.json", "json/a_{:012}_keypoints.json", "a.json"])
def test_openpose_frames_are_read_in_order(tmp_path, pattern):
    values, detected = np.abs(generate_clip("a", (12, 46, 3))) + 0.1, np.ones((12, 46), bool)
    parts = {"pose_keypoints_2d": slice(25), "face_keypoints_2d": slice(0), "hand_left_keypoints_2d": slice(25, 46)}
    frames = [{"people": [{key: frame[part].ravel().tolist() for key, part in parts.items()}]} for frame in values]
    frames[4], detected[4] = {"people": []}, False
    contents = {pattern: frames} if "{" not in pattern else {pattern.format(n): frame for n, frame in enumerate(frames)}
    write_files(tmp_path, {name: json.dumps(content) for name, content in contents.items()})
    split = load_split(write_files(tmp_path, {"train.csv": "name,text\na,x"}))
    assert split.features[0] == pytest.approx(normalize_pose(values[..., :2], detected, (2, 5), ""))
    (((_, streamed),),) = read_input_chunks((tmp_path / pattern).parent if "{" in pattern else tmp_path / pattern, True)
    assert np.array_equal(streamed, split.features[0])


class DirectoryMaker:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("pt", lambda path, value: torch.save(value, path)),
        ("npz", lambda path, value: np.savez(path, np.array([value]))),
    ],
)
def test_feature_file_pickled_call_is_refused(tmp_path, suffix, write):
    write(tmp_path / f"a.{suffix}", DirectoryMaker(tmp_path / "ran"))
    with pytest.raises(InputError, match=f"a.{suffix}"):
        load_feature_file(tmp_path / f"a.{suffix}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["link", "external", "virtual"])
def test_hdf5_data_in_another_file_is_refused(tmp_path, kind):
    write_hdf5(tmp_path / "other.h5", {"x": FRAMES})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if kind == "link":
            file["x"] = h5py.ExternalLink(tmp_path / "other.h5", "x")
        elif kind == "external":
            file.create_dataset("x", (6, 4), "u1", external=[(str(tmp_path / "other.h5"), 0, 24)])
        else:
            layout = h5py.VirtualLayout((6, 4), "f4")
            layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "x", (6, 4))
            file.create_virtual_dataset("x", layout)
    with pytest.raises(InputError, match="other files"):
        load_feature_file(tmp_path / "a.h5")


@pytest.mark.parametrize("suffix", ARCHIVE_WRITERS)
def test_feature_file_array_past_the_size_limit_is_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(arrays, "MAX_ARRAY_BYTES", 50)
    ARCHIVE_WRITERS[suffix](tmp_path / f"a.{suffix}", {"x": FRAMES})
    with pytest.raises(InputError, match="the limit is 50"):
        load_feature_file(tmp_path / f"a.{suffix}")
