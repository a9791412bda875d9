"""The names and locations of output directories."""

import re
from pathlib import Path

from conslt.errors import InputError, suggest_correction
from conslt.experiments.manifest import STUDY_FILE

STUDIES_DIRECTORY = Path("mlruns/studies")
INPUTS_DIRECTORY = Path("mlruns/inputs")  # the rows and spaces that the Python API was given in memory


def get_study_directory(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.+-]{0,79}", name):
        raise InputError(f"--name '{name:.90}' must be up to 80 letters, digits, dots, hyphens and underscores.")
    return STUDIES_DIRECTORY / name


def build_directory_name(*parts: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", "-".join(parts)).strip("-.+")[:80]


def list_study_names() -> list[str]:
    return sorted(path.parent.name for path in STUDIES_DIRECTORY.glob(f"*/{STUDY_FILE}"))


def find_study_directory(name: str | None) -> Path:
    """The named study, or the only one under the working directory."""
    names = list_study_names()
    if not names:
        raise InputError(f"there is no study under {STUDIES_DIRECTORY}. Start one: conslt search --space contrastive")
    if name is None and len(names) > 1:
        raise InputError(f"there are {len(names)} studies here. Choose one with --name: {', '.join(names)}.")
    if name is not None and name not in names:
        raise InputError(f"no study '{name}'. There are: {', '.join(names)}.{suggest_correction(name, names)}")
    return STUDIES_DIRECTORY / (name or names[0])
