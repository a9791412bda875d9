"""The commands that show and manage results: status, list, delete, score, compare, report and ui."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from conslt.cli import options
from conslt.errors import InputError
from conslt.formatting import Table, escape_control_characters, print_to_stdout


def status(name: options.Name = None, as_json: options.Json = False) -> None:
    """Show a study's trials, winner and final scores. It works during a search."""
    from conslt.cli.printing import print_best, print_final, print_json, print_table
    from conslt.experiments.status import load_study

    study = load_study(name).status
    if as_json:
        return print_json(study)
    is_finished = study.best and all(trial.state.is_terminal for trial in study.trials)
    state = "running" if study.running else "finished" if is_finished else "stopped; rerun its command to resume"
    print_to_stdout(f"Study {study.name} on {study.data.label}: {state}")
    print_table(study.build_trial_table())
    for trial in study.trials:
        if trial.error:
            print_to_stdout(f"Trial {trial.number} failed: {trial.error}")
    if study.best:
        print_to_stdout()
        print_best(study.best)
    if len(study.versions) > 1 and not (study.best and study.best.versions == study.versions):
        print_to_stdout(f"Note: the trials mix versions of the code: {', '.join(study.versions)}.")
    if study.final:
        print_to_stdout()
        print_final(study.final)
        if study.final_is_stale:
            print_to_stdout("Note: these belong to an earlier winner. Rerun conslt train --from-best.")


def list_results(as_json: options.Json = False) -> None:
    """List the studies and trainings under the working directory."""
    from conslt.cli.printing import print_json, print_table
    from conslt.experiments.inventory.listing import list_outputs

    outputs = list_outputs()
    if as_json:
        return print_json([output.model_dump() for output in outputs])
    if not outputs:
        return print_to_stdout("There is no study or training under this directory.")
    rows = [
        [output.name, output.kind, output.state, output.data, output.dev_bleu, output.test_bleu] for output in outputs
    ]
    print_table(Table(["name", "kind", "state", "data", "dev BLEU", "test BLEU"], rows))


def delete(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="A study's name, or a training's directory.",
            autocompletion=options.complete_study_name,
        ),
    ],
    yes: Annotated[bool, Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Delete a study or a training, with its models and MLflow runs. Files that ConSLT did not write are kept."""
    from conslt.experiments.inventory.deletion import delete_output

    def confirm_deletion(description: str) -> None:
        if yes:
            return
        if not sys.stdin.isatty():
            raise InputError(f"add --yes to delete {description}: there is no terminal to ask for confirmation.")
        confirm(f"Delete {escape_control_characters(description)}?", abort=True, err=True)

    directory, remaining = delete_output(name, confirm_deletion)
    print_to_stdout(f"Deleted {name}.")
    if remaining:
        names = ", ".join(path.name for path in remaining)
        print_to_stdout(
            f"Kept in {directory}, because ConSLT did not write them or some of their contents: {names:.500}"
        )


def score(hypotheses: Path, references: Path, as_json: options.Json = False) -> None:
    """Score translations against references, one sentence a line."""
    from conslt.cli.printing import print_json, print_scores
    from conslt.experiments.evaluation import score_translations
    from conslt.jobs.records import Scores

    scores = score_translations(hypotheses, references)
    if as_json:
        return print_json(scores)
    print_scores({"score": Scores.model_validate(scores)})


def compare(
    systems: Annotated[
        list[str],
        Argument(
            metavar="A B...",
            help="Models, directories of seeds, studies, evaluations, or files of translations. A is the baseline.",
        ),
    ],
    metric: Annotated[str, Option(metavar="M", help="Any score, such as chrf, rouge_l or bleu1.")] = "bleu",
    out: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Write a table of all systems as Markdown, LaTeX and CSV.")
    ] = None,
    references: Annotated[Path | None, Option(metavar="FILE", help="[default: the models' own corpus]")] = None,
    data: Annotated[str | None, Option(metavar="D", help="Take the references from this corpus.")] = None,
    split: Annotated[str | None, Option(metavar="dev|test", help="[default: test if all have it, else dev]")] = None,
    as_json: options.Json = False,
) -> None:
    """Test whether systems differ by more than the variance over sentences and seeds explains."""
    from conslt.cli.printing import print_comparison, print_json
    from conslt.experiments.comparison import compare_systems
    from conslt.jobs.comparisons import ComparisonResult

    result = compare_systems(
        systems, metric=metric, references=references, data=data, split=split, output_directory=out
    )
    if as_json:
        return print_json(result)
    print_comparison(ComparisonResult.model_validate(result))
    if out:
        print_to_stdout(f"Tables: {out / 'comparison'}.md, .tex and .csv")


def report(name: options.Name = None) -> None:
    """Write a study's results as one HTML page, and its tables as Markdown, LaTeX and CSV."""
    from conslt.experiments.output_directory import find_study_directory
    from conslt.reporting.html import write_report

    path = write_report(find_study_directory(name))
    print_to_stdout(f"Report: {path}\nTables: {path.parent / 'tables'}")


def ui(
    port: Annotated[int, Option(min=1, max=65535, help="Port on 127.0.0.1.")] = 5000, name: options.Name = None
) -> None:
    """Open MLflow's UI on the working directory's runs, on loopback only and without telemetry."""
    from conslt.experiments.status import list_mlflow_pages
    from conslt.tracking.mlflow_settings import (
        DATABASE_PATH,
        UI_ENVIRONMENT,
        get_configured_uri,
        get_tracking_uri,
        redact_passwords,
    )

    uri = get_tracking_uri()
    if not get_configured_uri() and not DATABASE_PATH.exists():
        raise InputError(f"there is no {DATABASE_PATH} here. Run this in the directory where you searched or trained.")
    is_remote = uri.startswith("http")
    server = redact_passwords(uri).rstrip("/") if is_remote else f"http://127.0.0.1:{port}"
    for label, page in list_mlflow_pages(name).items():
        print_to_stdout(f"{label}: {server}{page}")
    if is_remote:
        return print_to_stdout(f"Runs are logged to the MLflow server at {server}.")
    print(f"MLflow will be ready on port {port} in a few seconds. Ctrl-C stops it.", flush=True)
    command = [sys.executable, "-m", "mlflow", "ui", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # The URI may hold a password, which an argument would show to every user of the machine.
    os.execve(sys.executable, command, os.environ | UI_ENVIRONMENT | {"MLFLOW_BACKEND_STORE_URI": uri})
