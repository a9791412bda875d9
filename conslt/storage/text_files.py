"""Reading text files, with errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conslt.errors import InputError

ENCODING = "utf-8-sig"


@contextmanager
def report_read_errors(path: Path | str) -> Iterator[None]:
    """Convert a failure to open or decode `path` into an InputError that names it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {(error.strerror or str(error)).lower()}.") from error


def read_text(path: Path) -> str:
    with report_read_errors(path):
        text = path.read_text(encoding=ENCODING)
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def read_lines(path: Path) -> list[str]:
    text = read_text(path)
    # Not splitlines(): it also breaks at form feeds and U+2028, which would shift every later sentence.
    return text.removesuffix("\n").split("\n") if text else []
