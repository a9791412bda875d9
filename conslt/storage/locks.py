"""The lock that gives one command exclusive use of an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from conslt.errors import InputError
from conslt.storage.atomic_writes import remove_partial_files

_LOCK_FILE = ".lock"
_LOCK_TIMEOUT_SECONDS = 0.3  # `is_locked` holds the lock briefly


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The operating system releases the lock if the process is killed."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / _LOCK_FILE).acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout as error:
        raise InputError(f"another ConSLT command is running in {directory}. Wait for it, or stop it first.") from error
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot use {directory} as a directory: {(error.strerror or '').lower()}.") from error
    with lock:
        remove_partial_files(directory)
        yield


def is_locked(directory: Path) -> bool:
    try:
        with FileLock(directory / _LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False
