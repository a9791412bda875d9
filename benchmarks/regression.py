"""Speed of `compact` on PHOENIX14T on one core in float32, against another checkout of ConSLT, such as 10d54a1.

python benchmarks/regression.py OTHER_CHECKOUT steps              # training steps, interleaved
python benchmarks/regression.py OTHER_CHECKOUT translate MODEL    # `conslt translate` of 2,000 lines
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from conslt.data.datasets.phoenix14t import fetch_split
from conslt.storage.atomic_writes import write_lines
from conslt.storage.text_files import read_lines

# Prints the seconds of one step for each line that it reads. 10d54a1 has other names.
STEP_PROGRAM = """
import sys, time, training
settings = {"contrastive.weight": 0, "train.threads": 1}
if hasattr(training, "our_steps"):
    steps = training.our_steps(settings, preset="compact")
else:
    steps = training.run_conslt_steps(settings, "compact")
for _ in sys.stdin:
    start_time = time.perf_counter()
    next(steps)
    print(time.perf_counter() - start_time, flush=True)
"""
COMMAND_PROGRAM = """
import tomllib, pkgutil, os
project = tomllib.load(open(os.environ["PYTHONPATH"] + "/pyproject.toml", "rb"))["project"]
pkgutil.resolve_name(project["scripts"]["conslt"])()
"""
WARMUP_STEP_COUNT, STEP_COUNT = 3, 60
LINE_COUNT = 2000


def start_program(checkout: Path, program: str, *arguments: object) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=checkout / "benchmarks",
        env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure_steps(checkouts: Sequence[Path]) -> list[float]:
    processes, totals = [start_program(checkout, STEP_PROGRAM) for checkout in checkouts], [0.0, 0.0]
    for step in range(-WARMUP_STEP_COUNT, STEP_COUNT):
        for index, process in enumerate(processes):
            print(file=process.stdin, flush=True)
            seconds = float(process.stdout.readline())
            totals[index] += seconds if step >= 0 else 0
    for process in processes:
        process.communicate()
    return totals


def measure_translation(checkouts: Sequence[Path], model: Path) -> list[float]:
    lines = list(dict.fromkeys(read_lines(fetch_split("phoenix14t", "train")["glosses"])))[:LINE_COUNT]
    seconds, outputs = [], []
    with tempfile.TemporaryDirectory() as directory:
        write_lines(path := Path(directory, "input"), lines)
        for checkout in checkouts:
            start_time = time.perf_counter()
            process = start_program(checkout, COMMAND_PROGRAM, "translate", model.absolute(), "--input", path)
            outputs.append(process.communicate()[0].splitlines())
            seconds.append(time.perf_counter() - start_time)
    print(f"{sum(map(str.__eq__, *outputs))} of {len(lines)} translations are equal")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("measurement", choices=("steps", "translate"))
    parser.add_argument("model", type=Path, nargs="?", help="a `compact` model that both checkouts can load")
    arguments = parser.parse_args()
    checkouts = [Path(__file__).absolute().parents[1], arguments.checkout.absolute()]
    if arguments.measurement == "steps":
        seconds, other_seconds = measure_steps(checkouts)
    else:
        seconds, other_seconds = measure_translation(checkouts, arguments.model)
    print(f"{seconds:.1f} s against {other_seconds:.1f} s: {other_seconds / seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
