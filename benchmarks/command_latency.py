"""The commands' startup latency, and how their time and memory scale with the input size.

python benchmarks/command_latency.py
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from measurement import CONSLT, measure_command, print_machine_description

from conslt.data.datasets.demo import generate_demo_rows
from conslt.data.datasets.phoenix14t import fetch_split
from conslt.storage.atomic_writes import write_lines
from conslt.storage.text_files import read_lines

REPEAT_COUNT = 5
CORPUS_DIRECTORY = Path("corpus")

measure_quietly = partial(measure_command, stderr=subprocess.DEVNULL)


def write_corpus() -> None:
    """PHOENIX14T's train split, with one row as dev, because validating an untrained model is slow."""
    for role, path in fetch_split("phoenix14t", "train").items():
        suffix = "de" if role == "text" else "gloss"
        write_lines(CORPUS_DIRECTORY / f"train.{suffix}", read_lines(path))
        write_lines(CORPUS_DIRECTORY / f"dev.{suffix}", read_lines(path)[:1])


def measure_first_line_latency(model: str, input_path: Path) -> float:
    start_time = time.perf_counter()
    with subprocess.Popen([CONSLT, "translate", model, "--input", input_path], stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        process.kill()
        return time.perf_counter() - start_time


def print_startup_latencies() -> None:
    two_steps = ["--set", "train.max_steps=2"]
    measure_quietly([CONSLT, "search", "--trials", 20, "--finalists", 0, *two_steps, "--set", "decode.beam=1"])
    measure_quietly(
        [CONSLT, "train", "--data", CORPUS_DIRECTORY, "--preset", "compact-adam", *two_steps, "--out", "compact"]
    )
    commands = {
        # os._exit skips torch's teardown, which the first line of a translation does not wait for either.
        "import torch": [sys.executable, "-c", "import os, torch; os._exit(0)"],
        "--help": [CONSLT, "--help"],
        "status": [CONSLT, "status"],
    }
    for name, command in commands.items():
        print(f"{name}: {median(measure_command(command).seconds for _ in range(REPEAT_COUNT)):.2f} s")
    latencies = [measure_first_line_latency("compact", CORPUS_DIRECTORY / "train.gloss") for _ in range(REPEAT_COUNT)]
    print(f"first line of translate, `compact-adam`: {median(latencies):.2f} s")


def print_translation_scaling() -> None:
    measure_quietly([CONSLT, "train", "--out", "demo"])
    glosses = [row.glosses or "" for row in generate_demo_rows("demo", "train").rows]
    for line_count in (10_000, 100_000):
        write_lines(Path("input"), glosses * (line_count // len(glosses)))
        result = measure_command([CONSLT, "translate", "demo", "--input", "input"])
        output_line_count = result.stdout.count("\n")
        print(
            f"translate {output_line_count:,} synthetic lines, `demo`: {result.seconds:.1f} s, "
            f"peak {result.peak_gb:.2f} GB"
        )


def print_training_scaling() -> None:
    flags = ["--preset", "demo", "--set", "train.max_epochs=1", "--set", "contrastive.weight=0"]
    for scale in (1, 10):
        for path in CORPUS_DIRECTORY.iterdir():
            write_lines(Path(f"corpus{scale}", path.name), read_lines(path) * (scale if path.stem == "train" else 1))
        result = measure_quietly([CONSLT, "train", "--data", f"corpus{scale}", *flags, "--out", f"model{scale}"])
        print(f"one epoch of `demo` on {scale} × PHOENIX14T: {result.seconds:.1f} s, peak {result.peak_gb:.2f} GB")


def main() -> None:
    print_machine_description()
    write_corpus()
    print_startup_latencies()
    print_translation_scaling()
    print_training_scaling()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        main()
