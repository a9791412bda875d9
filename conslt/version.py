"""The code version that is recorded with each result."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path


@cache
def get_code_version() -> str:
    """The release plus a digest of the package's files, which distinguishes edited checkouts without git."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.yaml")]):
        digest.update(path.read_bytes())
    return f"{metadata.version('conslt')}+{digest.hexdigest()[:8]}"
