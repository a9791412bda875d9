"""The `conslt` command. Commands import what they need when they run, so that `--help` starts quickly."""

import inspect
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

import conslt
from conslt.cli import data, inference, results, training
from conslt.errors import InputError, RunError, describe_os_error
from conslt.formatting import print_to_stderr
from conslt.runtime.process import configure_process, enable_verbose_logging

_TYPER_OPTIONS: dict[str, Any] = {"rich_markup_mode": None, "pretty_exceptions_enable": False}
_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"]}
_COMMANDS: dict[str, Callable[..., None]] = {
    "search": training.search,
    "train": training.train,
    "status": results.status,
    "list": results.list_results,
    "delete": results.delete,
    "translate": inference.translate,
    "evaluate": inference.evaluate,
    "recognize": inference.recognize,
    "score": results.score,
    "compare": results.compare,
    "ablate": training.ablate,
    "report": results.report,
    "ui": results.ui,
}
_Verbose = Annotated[bool, typer.Option("--verbose", help="Log details, libraries' messages and tracebacks.")]

logger = logging.getLogger(__name__)


def wrap_command(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--verbose`, and convert each expected error into a line on standard error and an exit status."""

    @wraps(command)
    def run_wrapped_command(verbose: bool = False, **arguments: object) -> None:
        _set_verbosity(verbose)
        try:
            return command(**arguments)
        except BrokenPipeError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(1) from error
        except KeyboardInterrupt as error:
            print_to_stderr("interrupted")
            raise typer.Exit(130) from error
        except (InputError, RunError, OSError) as error:
            logger.debug("the command failed", exc_info=True)
            print_to_stderr(f"error: {describe_os_error(error) if isinstance(error, OSError) else error}")
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from error

    signature = inspect.signature(command)
    flag = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Verbose)
    run_wrapped_command.__signature__ = signature.replace(parameters=[*signature.parameters.values(), flag])  # type: ignore[attr-defined]
    run_wrapped_command.__annotations__ = {**inspect.get_annotations(command), "verbose": _Verbose}
    return run_wrapped_command


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"conslt {conslt.__version__}")
        raise typer.Exit


def _apply_global_flags(
    verbose: _Verbose = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    _set_verbosity(verbose)


def _set_verbosity(verbose: bool) -> None:
    if verbose:
        enable_verbose_logging()


def configure_command_process() -> None:
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # regardless of locale, since results contain τ and any language
    # A scheduler's SIGTERM and a closed terminal's SIGHUP act as Ctrl-C, unless they are ignored (nohup).
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)


def _build_group(commands: dict[str, Callable[..., None]], **options: Any) -> typer.Typer:
    group = typer.Typer(**_TYPER_OPTIONS, context_settings=_CONTEXT_SETTINGS, **options)
    for name, command in commands.items():
        group.command(name, context_settings=_CONTEXT_SETTINGS)(wrap_command(command))
    return group


def build_application() -> typer.Typer:
    description = "Search, train and evaluate sign language translation models with a token-level contrastive loss."
    root = _build_group(_COMMANDS, help=description, no_args_is_help=True, callback=_apply_global_flags)
    data_help = "Check or split a corpus, or extract its features."
    root.add_typer(_build_group(data.COMMANDS, help=data_help, no_args_is_help=True), name="data")
    return root


def run_command(name: str, program_name: str) -> None:
    """Run one command as a program."""
    configure_command_process()
    _build_group({name: _COMMANDS[name]}, add_completion=False)(prog_name=program_name)


def main() -> None:
    configure_command_process()
    build_application()(prog_name="conslt")
