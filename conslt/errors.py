"""Errors that the command line prints as a message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A file, setting or argument is invalid. Exit status 2."""


class CorpusError(InputError):
    """A corpus was read, but has `problems` that would invalidate a training."""

    def __init__(self, problems: list[str]) -> None:
        suffix = f" ({len(problems) - 1} more: conslt data check lists them.)" if len(problems) > 1 else ""
        super().__init__(problems[0] + suffix)
        self.problems = problems


class RunError(RuntimeError):
    """The input was valid, but the command failed. Exit status 1."""


def suggest_correction(word: str, candidates: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the candidate closest to `word`. Empty if none is close."""
    matches = get_close_matches(word[:200], list(candidates), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def describe_os_error(error: OSError) -> str:
    cause = (error.strerror or str(error)).rstrip(".")
    return f"{cause}{f' ({error.filename})' if error.filename else ''}. Fix the error and rerun the command to resume."


@contextmanager
def report_library_errors(prefix: str) -> Iterator[None]:
    """Convert any exception into an InputError. The libraries raise many classes for a model that does not fit."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{prefix}: {type(error).__name__}: {cause:.400}") from error
