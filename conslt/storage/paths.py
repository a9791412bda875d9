"""Paths as they are stored in records."""

import os
from pathlib import Path


def format_relative_path(path: Path, directory: Path) -> str:
    # The target of a link to a file may lack the suffix that says its format.
    target = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return Path(os.path.relpath(target, directory.resolve())).as_posix()
