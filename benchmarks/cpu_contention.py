"""A `compact` training on all cores, alone and beside busy processes, with ConSLT's OpenMP spin count and the default.

python benchmarks/cpu_contention.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measurement import CONSLT, print_machine_description

from conslt.jobs.records import read_history
from conslt.runtime.cpu import get_available_cpu_count

STEP_COUNT = 30
SPIN_ENVIRONMENTS = {"ConSLT": {}, "OpenMP's default": {"GOMP_SPINCOUNT": "300000"}}


def measure_step_seconds(environment: dict[str, str]) -> float:
    flags = ["--set", f"train.max_steps={STEP_COUNT}", "--set", "decode.beam=1"]
    with tempfile.TemporaryDirectory() as directory:
        command = [CONSLT, "train", "--data", "phoenix14t", *flags, "--out", "model"]
        subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, check=True)
        return read_history(Path(directory, "model"))[-1].train_seconds / STEP_COUNT


def main() -> None:
    print_machine_description()
    for process_count in (0, get_available_cpu_count()):
        busy_processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(process_count)]
        try:
            for name, environment in SPIN_ENVIRONMENTS.items():
                print(f"{process_count} busy processes, {name}: {measure_step_seconds(environment):.2f} s a step")
        finally:
            for process in busy_processes:
                process.kill()


if __name__ == "__main__":
    main()
