"""The overhead of Ray, Optuna and MLflow: a search against the same trainings as standalone processes, one a core.

python benchmarks/search_overhead.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measurement import CONSLT, measure_command, print_machine_description

from conslt.config.presets import load_preset
from conslt.data.loading import CorpusSource
from conslt.jobs.job import Job
from conslt.jobs.records import read_metrics
from conslt.runtime.cpu import get_available_cpu_count
from conslt.runtime.process import configure_process
from conslt.training.job_runner import run_job

PRESET_PATH, SPACE_PATH = Path("preset.yaml"), Path("space.yaml")
SCRIPT_PATH = Path(__file__).resolve()


def train_standalone(directory: Path) -> None:
    configure_process()
    config = load_preset(PRESET_PATH).apply_overrides({"train.threads": 1, "train.device": "cpu"})
    *_, progress = run_job(Job("standalone", config, directory), CorpusSource("phoenix14t").load(["train", "dev"]))
    sys.exit(progress.error)


def measure_standalone_training(index: int) -> float:
    return measure_command([sys.executable, SCRIPT_PATH, "--standalone", f"standalone{index}"]).seconds


def compare_search_with_standalone(trial_count: int, step_count: int) -> None:
    print_machine_description()
    PRESET_PATH.write_text(f"preset: compact-adam\ncontrastive.weight: 0\ntrain.max_steps: {step_count}\n")
    # Early stopping never triggers in this range, so all trials are identical and none is pruned.
    SPACE_PATH.write_text("train.patience: {low: 100, high: 10000}\n")
    command = [CONSLT, "search", "--space", SPACE_PATH, "--preset", PRESET_PATH, "--data", "phoenix14t"]
    flags = ["--trials", trial_count, "--finalists", 0, "--gpus-per-trial", 0]
    search_seconds = measure_command([*command, *flags], stderr=subprocess.DEVNULL).seconds
    completed_count = sum(bool(read_metrics(directory)) for directory in Path("mlruns/studies").glob("*/trials/*"))
    print(
        f"search, with a new MLflow database: {search_seconds:.0f} s for {completed_count} completed trials", flush=True
    )

    start_time = time.perf_counter()
    with ThreadPoolExecutor(get_available_cpu_count()) as pool:
        durations = list(pool.map(measure_standalone_training, range(trial_count)))
    standalone_seconds = time.perf_counter() - start_time
    print(
        f"standalone processes: {standalone_seconds:.0f} s, {durations[0]:.0f} s each; "
        f"search overhead {search_seconds / standalone_seconds - 1:+.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--steps", type=int, default=260, help="of each trial; about two minutes on one AVX2 core")
    parser.add_argument("--standalone", type=Path, help=argparse.SUPPRESS)  # a subprocess's job directory
    arguments = parser.parse_args()
    if arguments.standalone:
        return train_standalone(arguments.standalone)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        compare_search_with_standalone(arguments.trials, arguments.steps)


if __name__ == "__main__":
    main()
