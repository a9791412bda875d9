"""Small invented corpora, and the data commands run in-process."""

import csv
import json
import re
import shlex
import zlib
from itertools import product

import numpy as np
import pytest
from typer.testing import CliRunner

from conslt.cli.main import build_application
from conslt.config.schema import DataConfig
from conslt.data.loading import CorpusSource
from conslt.errors import CorpusError

ROWS = [
    {"name": f"clip{index}", "gloss": f"{time} {person} {verb}".upper(), "text": f"the {person} will {verb} {time} ."}
    for index, (time, person, verb) in enumerate(
        product(("now", "soon", "later"), ("baker", "pilot", "nurse", "judge"), ("sing", "cook", "swim", "read", "run"))
    )
]
SPLIT_ROWS = {"train": ROWS[::7][:8], "dev": [ROWS[1], ROWS[22], ROWS[43]]}


def select_keys(rows, *keys):
    return [{key: row[key] for key in keys} for row in rows]


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t" if path.suffix == ".tsv" else ",")
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_corpus(directory, transform=lambda row: row):
    """`SPLIT_ROWS` as train.csv and dev.csv."""
    for split, rows in SPLIT_ROWS.items():
        write_table(directory / f"{split}.csv", [transform(row) for row in rows])
    return directory


def generate_clip(name, shape=(12, 6)):
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, dtype=np.float32)


def write_clips(directory, rows=(*SPLIT_ROWS["train"], *SPLIT_ROWS["dev"]), shape=(12, 6)):
    directory.mkdir(parents=True, exist_ok=True)
    for row in rows:
        np.save(directory / f"{row['name']}.npy", generate_clip(row["name"], shape))


def write_pose(path, points, names=("NOSE", "LEFT_SHOULDER", "RIGHT_SHOULDER", "LEFT_WRIST"), fps=25):
    """`points` is (frame_count, len(names), 2)."""
    from pose_format import Pose
    from pose_format.numpy import NumPyPoseBody
    from pose_format.pose_header import PoseHeader, PoseHeaderComponent, PoseHeaderDimensions

    component = PoseHeaderComponent("BODY", list(names), [], [], "XYC")
    header = PoseHeader(0.2, PoseHeaderDimensions(1, 1, 0), [component])
    body = NumPyPoseBody(fps, points[:, None], np.ones((len(points), 1, len(names)), np.float32))
    with path.open("wb") as file:
        Pose(header, body).write(file)


def load_split(directory, split="train", model_input=None, **settings):
    return CorpusSource(directory, DataConfig(**settings)).load([split], model_input).splits[split]


def run_command(*arguments, status=0):
    """Standard output and standard error of `conslt ARGUMENTS`."""
    result = CliRunner().invoke(build_application(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def check(directory, *flags):
    return json.loads(run_command("data", "check", directory, "--json", *flags))


def split_source(source, *flags, name="corpus", status=0):
    """The new corpus beside `source`, and the command's output."""
    directory = source.parent / name
    return directory, run_command("data", "split", source, "--out", directory, *flags, status=status)


def get_problem(directory, pattern, *flags):
    """The problem that matches `pattern`. Loading for a training must refuse it too."""
    (problem, *_) = [problem for problem in check(directory, *flags)["problems"] if re.search(pattern, problem)]
    if not flags:
        with pytest.raises(CorpusError) as raised:
            CorpusSource(directory).load(["train", "dev"])
        assert problem in raised.value.problems
    return problem


def extract_flags(message, flag="--set"):
    """Each `flag VALUE` that `message` advises, as a shell would split it."""
    advised = re.findall(rf"{flag} (?:'[^']*'|\S+)", message)
    assert advised, message
    return shlex.split(" ".join(advised))


def extract_columns_entry(message):
    return re.search(r"columns: \{.*\}", message)[0]
