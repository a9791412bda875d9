"""The splits, and how file names and table cells spell them."""

import re

SPLITS = ("train", "dev", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | {"training": "train", "val": "dev", "valid": "dev", "validation": "dev"}


def split_file_name(name: str) -> list[str]:
    """The lower-case words of a file name or path."""
    return re.split(r"[\W_]+", name.lower())


def find_split_name(name: str) -> str | None:
    """The split that a file name or path mentions. The last mention counts, since a prefix may contain one too."""
    return next((SPLIT_NAMES[word] for word in reversed(split_file_name(name)) if word in SPLIT_NAMES), None)
