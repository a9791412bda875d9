"""The commands under `conslt data`."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from conslt.cli import options
from conslt.errors import InputError
from conslt.formatting import Table, print_to_stdout

if TYPE_CHECKING:
    from conslt.config.schema import DataConfig
    from conslt.data.summary import CorpusSummary

_MAX_PRINTED_PROBLEMS = 30

DataSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a data setting, such as data.gloss_separator; may be repeated."),
]
ColumnAssignments = Annotated[
    list[str] | None,
    Option(metavar="ROLE=HEADING", help="Name a column or tier, such as text=Deutsch; ROLE=none ignores one."),
]


def check(
    data: Annotated[str, Argument(metavar="D", help=options.DATA_HELP)],
    settings: DataSettings = None,
    as_json: options.Json = False,
) -> None:
    """Show a corpus's statistics, and the problems that would stop a training."""
    from conslt.cli.printing import print_json, print_table
    from conslt.data.corpus import format_data_label

    summary = _check_corpus(data, *_parse_data_settings(settings))
    if as_json:
        return print_json(summary)
    splits = summary.splits.values()
    print_to_stdout(format_data_label(summary.name, summary.synthetic, summary.input, summary.glosses))
    _print_lines([*(f"  {line}" for line in summary.sources), ""])
    rows: list[list[object]] = [
        ["rows", *(statistics.rows for statistics in splits)],
        ["fingerprint", *(statistics.fingerprint for statistics in splits)],
        ["sentences in train (%)", *(statistics.train_overlap_percent for statistics in splits)],
    ]
    for side in ("text", "glosses", "frames"):
        columns = [dict(getattr(statistics, side) or {}) for statistics in splits]
        keys = dict.fromkeys(key for column in columns for key in column)
        rows += [[f"{side}: {key.replace('_', ' ')}", *(column.get(key) for column in columns)] for key in keys]
    print_table(Table(["", *summary.splits], rows))
    print_to_stdout()
    shared_rows = [[pair, *counts.values()] for pair, counts in summary.shared.items()]
    print_table(Table(["in both", "sentences", "names", "signers"], shared_rows))
    print_to_stdout()
    _print_problems(summary.problems)


def split(
    source: Annotated[
        Path, Argument(help="A table (CSV, TSV, JSON, .xlsx), an ELAN file, a pickle, or a directory of them.")
    ],
    out: Annotated[Path, Option(metavar="DIRECTORY", help="Where the new corpus is written.")],
    dev: Annotated[float, Option(help="Fraction of the rows for dev.")] = 0.1,
    test: Annotated[float, Option(help="Fraction of the rows for test.")] = 0.1,
    seed: int = 0,
    by_signer: Annotated[bool, Option("--by-signer", help="Keep each signer within one split.")] = False,
    column: ColumnAssignments = None,
    settings: DataSettings = None,
) -> None:
    """Divide rows into train, dev and test, keeping each sentence and clip in one. A column 'split' is honoured."""
    from conslt.data.splitting.assignment import SplitRequest
    from conslt.data.splitting.workflow import split_corpus

    data_config, model_input = _parse_data_settings(settings)
    request = SplitRequest({"dev": dev, "test": test}, seed, by_signer, data_config.allow_overlap)
    result = split_corpus(source, out, request, _parse_columns(column or []), data_config)
    _print_lines([*result.sources, *(f"Note: {note}" for note in result.notes)])
    _print_lines([_describe_written_rows(out, result.row_counts)])
    summary = _check_corpus(out, data_config, model_input)
    _print_lines([line for line in summary.sources if line.startswith("input:")])
    overlaps = [
        f"{statistics.train_overlap_percent:.1f}% of {name}"
        for name, statistics in summary.splits.items()
        if name != "train"
    ]
    print(f"Sentences that are also in train: {', '.join(overlaps)}")
    if summary.problems:
        return _print_problems(summary.problems)
    flags = "".join(f" --set {shlex.quote(assignment)}" for assignment in settings or [])
    _print_lines([f"Next: conslt search --data {_format_corpus_argument(out)}{flags}"])


def extract(
    source: Annotated[
        Path, Argument(metavar="D", help="A corpus whose rows name videos, or such a table without splits.")
    ],
    extractor: Annotated[
        str,
        Option(
            metavar="NAME",
            help="pose; a Hugging Face image or video encoder, such as facebook/dinov2-small; or module:Class.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIRECTORY", help="Where the corpus of features is written.")],
    videos: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Where the videos are. [default: the table's directory]")
    ] = None,
    fps: Annotated[float, Option(help="The frame rate to which every video is resampled.")] = 25,
    init_arg: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An argument of the extractor, such as stride=2; may be repeated."),
    ] = None,
    column: ColumnAssignments = None,
    time_unit: Annotated[
        Literal["seconds", "milliseconds", "frames"] | None, Option(help="The unit of the columns start and end.")
    ] = None,
    gpus_per_trial: Annotated[
        str, Option(metavar="F|auto", help="Fraction of a GPU for each worker; 0 uses the CPU.")
    ] = "auto",
    cpus_per_trial: Annotated[float | None, Option(metavar="N", help="Cores for each worker. [default: 1]")] = None,
    address: options.Address = None,
) -> None:
    """Extract features from videos with a frozen model. Run the same command again to resume."""
    from conslt.data.layout import UNSPLIT
    from conslt.execution.resources import ResourceRequest
    from conslt.experiments.extraction import VideoSource, extract_corpus
    from conslt.extraction.base import MAX_FPS, ExtractorRecord

    if not 0 < fps <= MAX_FPS:
        raise InputError(f"--fps must be above 0 and at most {MAX_FPS}, not {fps:g}.")
    record = ExtractorRecord(name=extractor, init_args=_parse_init_args(init_arg or []), fps=fps)
    request = ResourceRequest(options.parse_gpu_fraction(gpus_per_trial), cpus_per_trial, address)
    result = extract_corpus(VideoSource(source, videos, _parse_columns(column or []), time_unit), record, out, request)
    _print_lines([_describe_written_rows(out, result.row_counts), *result.failures])
    if result.failures:
        raise InputError(
            f"{len(result.failures):,} of {sum(result.row_counts.values()):,} rows have no features. Replace their "
            "videos or remove the rows, and rerun the command; or train with --set data.skip_missing=true"
        )
    if UNSPLIT in result.row_counts or "dev" not in result.row_counts:
        return _print_lines([f"Next: conslt data split {_format_corpus_argument(out)} --out DIRECTORY"])
    _print_lines([f"Next: conslt train --data {_format_corpus_argument(out)} --out DIRECTORY"])


def _describe_written_rows(directory: Path, row_counts: dict[str, int]) -> str:
    from conslt.data.layout import UNSPLIT

    counts = [str(count) if name == UNSPLIT else f"{count} {name}" for name, count in row_counts.items()]
    return f"Wrote {directory}: {', '.join(counts)} rows."


def _format_corpus_argument(directory: Path) -> str:
    from conslt.data.loading import BUILT_IN

    return shlex.quote(f"./{directory}" if str(directory) in BUILT_IN else str(directory))


def _parse_init_args(assignments: list[str]) -> dict[str, Any]:
    from conslt.storage.yaml_files import parse_yaml

    init_args = {}
    for name, _, value in (assignment.partition("=") for assignment in assignments):
        if not (name.strip().isidentifier() and value.strip()):
            raise InputError(f"--init-arg {name:.60}: write NAME=VALUE, such as stride=2.")
        parsed = parse_yaml(value, f"--init-arg {name}")
        init_args[name.strip()] = json.loads(json.dumps(parsed, default=str))  # JSON has no dates
    return init_args


def _parse_data_settings(assignments: list[str] | None) -> tuple["DataConfig", str | None]:
    """The data settings, and `data.input` if it was given."""
    from conslt.config.overrides import parse_assignments
    from conslt.config.schema import Config

    overrides = parse_assignments(assignments or [])
    data_config = (
        Config().apply_overrides({name: value for name, value in overrides.items() if name.startswith("data.")}).data
    )
    if name := next((name for name in overrides if not name.startswith("data.")), None):
        raise InputError(f"--set {name:.80}: this command takes only the data settings, such as data.tokenizer.")
    return data_config, data_config.input if "data.input" in overrides else None


def _parse_columns(assignments: list[str]) -> dict[str, list[str]]:
    from conslt.data.readers.columns import ROLE_HEADINGS, parse_headings

    columns: dict[str, list[str]] = {}
    for role, _, heading in (assignment.partition("=") for assignment in assignments):
        if role.strip().lower() not in ROLE_HEADINGS or not heading.strip():
            raise InputError(f"--column must be ROLE=HEADING, where the role is one of: {', '.join(ROLE_HEADINGS)}.")
        columns.setdefault(role.strip().lower(), []).extend(parse_headings([heading]))
    return columns


def _check_corpus(data: str | Path, data_config: "DataConfig", model_input: str | None) -> "CorpusSummary":
    from conslt.data.loading import CorpusSource
    from conslt.data.summary import check_corpus

    return check_corpus(CorpusSource(data, data_config), model_input)


def _print_problems(problems: list[str]) -> None:
    print(f"Problems: {len(problems) or 'none'}")
    _print_lines([f"  {problem}" for problem in problems[:_MAX_PRINTED_PROBLEMS]])
    if len(problems) > _MAX_PRINTED_PROBLEMS:
        print("  conslt data check --json lists the rest.")


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        print_to_stdout(line)


COMMANDS: dict[str, Callable[..., None]] = {"check": check, "split": split, "extract": extract}
