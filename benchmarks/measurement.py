"""Runs a command, and measures its wall time and peak memory."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CONSLT = str(Path(sys.executable).with_name("conslt"))
_BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class CommandMeasurement:
    seconds: float
    peak_gb: float
    stdout: str


def measure_command(command: Sequence[object], **popen_options: Any) -> CommandMeasurement:
    """Exit with an error if `command` fails."""
    start_time = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **popen_options) as process:
        assert process.stdout
        stdout = process.stdout.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"{command} exited with status {os.waitstatus_to_exitcode(wait_status)}.")
    return CommandMeasurement(time.perf_counter() - start_time, usage.ru_maxrss * _BYTES_PER_MAXRSS_UNIT / 1e9, stdout)


def print_machine_description() -> None:
    import torch

    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    print(f"{os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}, {versions}")
