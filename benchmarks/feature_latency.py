"""Each feature through the command line and the Python API, on a small and on a large input.

python benchmarks/feature_latency.py [FEATURE...]

A training runs two steps and decodes greedily, so its time is that of everything around the steps, which
benchmarks/training.py measures. The API runs in this process, after a first call has paid for the imports.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from itertools import count
from pathlib import Path

from measurement import CONSLT, measure_command, print_machine_description

import conslt
from conslt.data.datasets.phoenix14t import fetch_split
from conslt.runtime.process import configure_process
from conslt.storage.atomic_writes import write_lines
from conslt.storage.text_files import read_lines

DATA_DIRECTORY = Path(os.environ["CONSLT_DATA"]).resolve()
EXAMPLES_DIRECTORY = Path(__file__).resolve().parents[1] / "examples"
ROW_COUNTS = {"small": 100, "large": 7096}
TWO_STEPS = {"train.max_steps": 2, "decode.beam": 1}
SETTINGS = {
    "built-in": {},
    "plug-in": {"losses.weighted.class_path": "frequency_weighted_loss:FrequencyWeightedLoss"},
    "subwords": {"data.tokenizer": "subword", "model.copy_attention": True},
    "pretrained": {"model.pretrained": "google-t5/t5-small"},
}
EXTRACTOR = "facebook/dinov2-small"
OUTPUT_NAMES = (f"output{index}" for index in count())

type Workload = tuple[list[object], Callable[[], object] | None]  # a command's arguments, and the equivalent call


def write_corpora() -> None:
    """Their test split is the rest of dev."""
    for role, path in fetch_split("phoenix14t", "train").items():
        suffix, dev_lines = "de" if role == "text" else "gloss", read_lines(fetch_split("phoenix14t", "dev")[role])
        for size, row_count in ROW_COUNTS.items():
            write_lines(Path(size, f"train.{suffix}"), read_lines(path)[:row_count])
            write_lines(Path(size, f"dev.{suffix}"), dev_lines[:4])
            write_lines(Path(size, f"test.{suffix}"), dev_lines[4:][: row_count // 10])


def build_training(data: str | Path, settings: dict[str, object]) -> Workload:
    flags = [f"--set={name}={value}" for name, value in (TWO_STEPS | settings).items()]
    return (
        ["train", "--data", data, "--out", next(OUTPUT_NAMES), *flags],
        lambda: conslt.train_model(data, next(OUTPUT_NAMES), settings=TWO_STEPS | settings),
    )


def build_workload(feature: str, size: str) -> Workload:
    if feature in SETTINGS:
        return build_training(size, SETTINGS[feature])
    if feature == "poses":
        return build_training(DATA_DIRECTORY / "lsa64-poses", {"data.train_fraction": 0.05 if size == "small" else 1})
    if feature == "evaluate":
        if not Path("model").exists():
            conslt.train_model("large", "model", settings=TWO_STEPS)
        return ["evaluate", "model", "--data", size], partial(conslt.evaluate_model, "model", size)
    flags = ["--extractor", EXTRACTOR, "--fps", 0.5 if size == "small" else 3, "--out", next(OUTPUT_NAMES)]
    return ["data", "extract", DATA_DIRECTORY / "phoenix14t-videos", *flags], None  # it has no Python API


def main() -> None:
    configure_process()
    print_machine_description()
    write_corpora()
    shutil.copy(EXAMPLES_DIRECTORY / "frequency_weighted_loss.py", ".")
    with Path(os.devnull).open("w") as null, redirect_stderr(null):
        conslt.train_model("small", "warm-up", settings=TWO_STEPS)
        for feature in sys.argv[1:] or [*SETTINGS, "poses", "evaluate", "extraction"]:
            for size in ROW_COUNTS:
                arguments, call = build_workload(feature, size)
                seconds = measure_command([CONSLT, *arguments], stderr=subprocess.DEVNULL).seconds
                line, start_time = f"{feature}, {size}: {seconds:.1f} s", time.perf_counter()
                if call:
                    call()
                    line += f"; API {time.perf_counter() - start_time:.1f} s"
                print(line, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        main()
