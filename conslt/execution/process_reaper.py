"""A process that outlives the driver, to kill the Ray processes that it started and delete their directory.

After `kill -9` of a driver, Ray's agents and starting workers would otherwise run for another minute or more.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def start_reaper(ray_directory: Path) -> Iterator[None]:
    """The reaper acts when its pipe closes, which happens however this process exits."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, ray_directory], stdin=subprocess.PIPE, start_new_session=True
    ):
        yield


def _uses_directory(process: psutil.Process, prefix: str) -> bool:
    """Ray's processes have its directory in their arguments or, after changing their title, in their open log files."""
    command = process.cmdline()
    if command and command[0].startswith("ray::"):
        return any(file.path.startswith(prefix) for file in process.open_files())
    return any(argument.startswith("--") and prefix in argument for argument in command)


def _reap_processes(ray_directory: str) -> None:
    for _ in range(2):  # a process may start another during the first pass
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if _uses_directory(process, ray_directory + os.sep):
                    process.kill()
    shutil.rmtree(ray_directory, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    _reap_processes(sys.argv[1])
