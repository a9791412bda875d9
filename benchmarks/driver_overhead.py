"""The driver's time and memory for each trial, early and late in a long search with a stub trainer.

python benchmarks/driver_overhead.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from measurement import print_machine_description

TESTS_DIRECTORY = Path(__file__).resolve().parent.parent / "tests"  # contains the stub trainer, scripted.py
WARMUP_TRIAL_COUNT = 20  # excluded, since they include the startup of Ray and MLflow


class DriverSample(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    resident_bytes: int


def sample_driver(trial_count: int) -> list[DriverSample]:
    """Run a search, and sample its driver at the end of each trial."""
    search_arguments = json.dumps({"trials": trial_count, "finalists": 0, "settings": {"train.max_epochs": 3}})
    environment = os.environ | {"PYTHONPATH": str(TESTS_DIRECTORY), "SCRIPT": json.dumps({"noise": 0.3})}
    with psutil.Popen(
        [sys.executable, "-m", "scripted", search_arguments], stderr=subprocess.PIPE, text=True, env=environment
    ) as driver:
        samples = [
            DriverSample(time.perf_counter(), sum(driver.cpu_times()[:2]), driver.memory_info().rss)
            for line in driver.stderr
            if f" of {trial_count} done" in line
        ]
    if driver.returncode:
        sys.exit(f"The search exited with status {driver.returncode}.")
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trial_count = parser.parse_args().trials
    print_machine_description()
    samples = sample_driver(trial_count)
    print(f"shutdown after the last trial: {time.perf_counter() - samples[-1].wall_seconds:.0f} s")
    tenth = trial_count // 10
    for start, stop in (
        (WARMUP_TRIAL_COUNT, tenth),
        (WARMUP_TRIAL_COUNT, trial_count),
        (trial_count - tenth, trial_count),
    ):
        first, last = samples[start - 1], samples[stop - 1]
        wall_seconds, cpu_seconds, resident_bytes = (
            (after - before) / (stop - start) for before, after in zip(first, last, strict=True)
        )
        print(
            f"trials {start}–{stop}, for each: {1000 * wall_seconds:.0f} ms, {1000 * cpu_seconds:.0f} ms of CPU, "
            f"{resident_bytes / 1e3:+.0f} kB; total {last.resident_bytes / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        main()
