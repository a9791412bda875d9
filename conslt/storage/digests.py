"""Digests of files' content."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from conslt.storage.text_files import report_read_errors


def compute_files_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with report_read_errors(path), path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
