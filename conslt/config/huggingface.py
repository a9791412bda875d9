"""Access to Hugging Face's libraries: quiet, without telemetry, and with short errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from conslt.errors import InputError, report_library_errors
from conslt.runtime.hub_environment import build_hub_environment
from conslt.runtime.process import override_environment, silence_loggers
from conslt.storage.digests import compute_files_digest


@contextmanager
def use_transformers(description: str) -> Iterator[None]:
    """Import transformers and load a model inside this block. `description` names the model in errors."""
    if not (find_spec("transformers") and find_spec("peft")):
        raise InputError(
            f'{description} needs the extra pretrained. In ConSLT\'s checkout: pip install ".[pretrained]"'
        )
    with override_environment(build_hub_environment()):
        from transformers.utils import logging

        had_progress_bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            with (
                silence_loggers("transformers", "huggingface_hub"),
                report_library_errors(f"cannot load {description}"),
            ):
                yield
        finally:
            if had_progress_bars:
                logging.enable_progress_bar()


def resolve_model(name: str, revision: str | None) -> tuple[str, str]:
    """A directory's absolute path and a digest of its files, or a Hub model's id and the commit of `revision`."""
    if (directory := Path(name).expanduser()).is_dir():
        return str(directory.resolve()), compute_files_digest(sorted(filter(Path.is_file, directory.iterdir())))
    with use_transformers(f"model.pretrained={name}"):
        from transformers.utils import cached_file

        return name, Path(str(cached_file(name, "config.json", revision=revision))).parent.name
