import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import CONSLT, get_descendants, invoke, is_process_alive, start_process, wait_until
from extraction.video_files import generate_random_frames, read_frames, write_video

import conslt
from conslt.data.loading import CorpusSource
from conslt.errors import InputError

# Needs no torch, whose import would take most of each worker's time. A white video blocks or kills its worker.
EXTRACTOR_SOURCE = """
import os, signal, time
import shutil
from pathlib import Path

class Colors:
    batch_size, frame_size = 4, (2, 3)

    def __init__(self, scale=255):
        self.scale = scale

    def __call__(self, frames):
        while frames.min() > 250 and Path("block").exists():
            time.sleep(0.1)
        if frames.min() > 250 and Path("crash").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return frames.reshape(len(frames), -1) / self.scale
"""
TEXTS = ["rain in the north", "sun in the south", "snow tomorrow", "wind tonight", "fog in the valley"]
WHITE_FRAMES = [np.full((32, 48, 3), 255, np.uint8)] * 3
EXTRACT = ["data", "extract", "videos", "--extractor", "colors:Colors", "--gpus-per-trial", "0"]


@pytest.fixture
def videos(project):
    """A corpus of three training clips and two dev clips, the last of which is white."""
    Path("colors.py").write_text(EXTRACTOR_SOURCE.replace('Path("', f'Path("{project}/'))
    for index in range(4):
        write_video(Path(f"videos/{index}.mp4"), generate_random_frames(10 + index, index))
    write_video(Path("videos/4.mp4"), WHITE_FRAMES)
    for split, indices in (("train", range(3)), ("dev", range(3, 5))):
        Path(f"videos/{split}.csv").write_text("video,text\n" + "".join(f"{i}.mp4,{TEXTS[i]}\n" for i in indices))
    return Path("videos")


def read_features(directory):
    return {path.name: path.read_bytes() for path in Path(directory, "features").glob("*.npy")}


def read_modification_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in Path(directory, "features").glob("*.npy")}


def test_extract_killed_command_resumes_with_identical_features(videos, shared_ray):
    invoke(*EXTRACT, "--out", "whole")
    Path("block").touch()
    with start_process([*CONSLT, *EXTRACT, "--out", "killed"]) as driver:
        wait_until(lambda: len(read_features("killed")) == 4, "four clips are extracted", driver)
        descendants = get_descendants(driver)
        driver.kill()
        wait_until(lambda: not any(map(is_process_alive, descendants)), "Ray's processes end")
    Path("block").unlink()
    times = read_modification_times("killed")
    assert "Extracting 1 of 5 clips" in invoke(*EXTRACT, "--out", "killed").stderr
    assert times.items() < read_modification_times("killed").items()
    assert read_features("killed") == read_features("whole")
    for name in ("corpus.yaml", "train.jsonl", "dev.jsonl"):
        assert Path("killed", name).read_text() == Path("whole", name).read_text()

    assert (
        "scale=2, 25 fps) was requested" in invoke(*EXTRACT, "--out", "whole", "--init-arg", "scale=2", status=2).stderr
    )
    Path("colors.py").write_text(EXTRACTOR_SOURCE + "# edited")
    assert "its source has changed" in invoke(*EXTRACT, "--out", "whole", status=2).stderr


def test_extract_bad_videos_are_listed_and_retried_alone(videos, shared_ray, monkeypatch):
    monkeypatch.setattr("conslt.execution.worker_pool._MAX_WORKER_FAILURES", 2)
    (videos / "0.mp4").write_text("not a video")
    (videos / "1.mp4").unlink()
    Path("crash").touch()
    result = invoke(*EXTRACT, "--out", "out", status=2)
    _, damaged, missing, crashed = result.stdout.splitlines()
    assert "train.csv, line 2" in damaged and "0.mp4: it is damaged" in damaged
    assert "train.csv, line 3" in missing and "'1.mp4'" in missing
    assert "4.mp4: its worker died" in crashed
    assert "3 of 5 rows have no features" in result.stderr
    with pytest.raises(InputError, match=r"data\.skip_missing"):
        CorpusSource("out").load(["train"])

    Path("crash").unlink()
    for index in (0, 1, 2):  # the last replaces a video that has features
        write_video(videos / f"{index}.mp4", generate_random_frames(20, 10 + index))
    assert "Extracting 4 of 5 clips" in invoke(*EXTRACT, "--out", "out").stderr
    assert len(read_features("out")) == 5
    assert CorpusSource("out").load(["train"]).splits["train"].features.lengths == [20] * 3


def test_extract_unsplit_table_of_spans_then_split(videos, shared_ray):
    frames = np.stack(read_frames(write_video(Path("talk.mkv"), generate_random_frames(50)), size=(2, 3)))
    rows = [f"talk.mkv,{0.4 * index:.1f},{0.4 * index + 0.4:.1f},{text}\n" for index, text in enumerate(TEXTS)]
    Path("all.csv").write_text("video,start,end,text\n" + "".join(rows))
    assert "Next: conslt data split out" in invoke("data", "extract", "all.csv", *EXTRACT[3:], "--out", "out").stdout
    invoke("data", "split", "out", "--out", "divided", "--dev", "0.2", "--test", "0.2")
    for split in CorpusSource("divided").load(["train", "dev", "test"]).splits.values():
        assert split.features.extractor["name"] == "colors:Colors"
        for row, text in enumerate(split.texts):
            assert split.features[row] == pytest.approx(frames.reshape(5, 10, -1)[TEXTS.index(text)] / 255)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "videos"], "already holds other files"),
        (["--out", "out", "--fps", "0"], "--fps must be above 0"),
        (["--out", "out", "--init-arg", "scale"], "write NAME=VALUE"),
        (["--out", "out", "--videos", "corpus"], "names videos under corpus"),
        (["--out", "out", "--extractor", "absent:Colors"], "there is no absent.py"),
    ],
)
def test_extract_invalid_flag_is_refused_before_ray_starts(videos, monkeypatch, flags, message):
    monkeypatch.setattr("conslt.execution.allocation.allocate_workers", lambda *_: pytest.fail("Ray was started"))
    assert message in invoke(*EXTRACT, *flags, status=2).stderr


def test_translate_video_needs_trust_and_own_extractor(videos, shared_ray):
    invoke(*EXTRACT, "--out", "out")
    invoke("train", "--data", "out", "--set", "train.max_epochs=1", "--out", "model")
    assert "--trust-code" in invoke("translate", "model", "--input", "videos/0.mp4", status=2).stderr
    translator, feature_path = conslt.load("model", trust_code=True), next(Path("out/features").glob("0-*.npy"))
    assert np.array_equal(translator.validate_row(Path("videos/0.mp4"), "row"), np.load(feature_path))
    assert translator.translate(["videos/0.mp4"]) == translator.translate([feature_path])

    shutil.copytree("out", "other")
    for path in (Path("other/features/extractor.json"), Path("other/corpus.yaml")):
        path.write_text(path.read_text().replace("25.0", "10.0"))
    other_path = Path("other/features", feature_path.name)
    for command in (
        ["translate", "model", "--input", other_path],
        ["evaluate", "model", "--data", "other", "--split", "dev"],
    ):
        assert "has features from colors:Colors (10 fps" in invoke(*command, status=2).stderr


def test_real_videos_to_features_to_translation(project, real_data, shared_ray):
    """At one frame per second and with one dev row, since DINOv2 takes a fraction of a second for each frame."""
    directory = real_data / "phoenix14t-videos"
    Path("real").mkdir()
    shutil.copy(directory / "train.tsv", "real")
    Path("real/dev.tsv").write_text("\n".join((directory / "dev.tsv").read_text().splitlines()[:2]))
    flags = ["--extractor", "facebook/dinov2-small", "--videos", directory, "--fps", "1", "--gpus-per-trial", "0"]
    invoke("data", "extract", "real", *flags, "--out", "features")
    # One validation, so that the last weights are kept: dev's unrelated sentence cannot select a checkpoint.
    settings = ["validate_every=1000", "max_epochs=120", "min_batches=1", "warmup_steps=5"]
    invoke("train", "--data", "features", *(f"--set=train.{setting}" for setting in settings), "--out", "model")
    train = CorpusSource("features").read_split("train")
    Path("clips.txt").write_text("".join(f"{directory / name}.mp4\n" for name in train.names))
    assert invoke("translate", "model", "--input", "clips.txt").stdout.splitlines() == train.texts
