"""A self-contained HTML report of a study, finished or not."""

import base64
import io
import json
import platform
import shlex
from importlib import metadata
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from conslt.config.loss_terms import CONTRASTIVE_TERM, list_loss_terms
from conslt.config.schema import SettingValue
from conslt.data.corpus import Split, compute_digest
from conslt.data.loading import CorpusSource
from conslt.errors import InputError
from conslt.evaluation.embedding_plot import plot_embeddings
from conslt.experiments.manifest import STUDY_FILE, Manifest
from conslt.experiments.status import StudyStatus, load_study_status
from conslt.formatting import (
    Table,
    describe_train_overlap,
    escape_control_characters,
    format_cell,
    format_setting_value,
    print_to_stderr,
)
from conslt.inference.model_io import WEIGHTS_FILE, load_word_embeddings
from conslt.jobs.records import METRICS_FILE, JobMetrics, get_dev_score_label, read_history
from conslt.reporting.loss_findings import describe_loss_effect
from conslt.reporting.plots import plot_hyperparameter, plot_importance, plot_learning_curves, plot_progress
from conslt.reporting.result_tables import (
    build_finalists_table,
    build_loss_table,
    build_published_table,
    build_samples_table,
    build_seeds_table,
    build_trials_table,
    compare_loss_pair,
    find_loss_pair,
)
from conslt.storage.atomic_writes import write_text
from conslt.storage.table_formats import write_table
from conslt.tracking.mlflow_writer import attach_artifact
from conslt.tuning.study_storage import get_trial_directory

_LIBRARIES = ("torch", "ray", "optuna", "mlflow", "sacrebleu", "rouge-score")
_OPTIONAL_TABLES = ("seeds", "published", "finalists", "samples")
_MIN_TRIALS_FOR_IMPORTANCE, _MIN_TRIALS_FOR_RELIABLE_IMPORTANCE = 4, 50


def write_report(directory: Path) -> Path:
    """Write report.html and tables/ in the study's `directory`, and attach the report to its MLflow run."""
    status, manifest = load_study_status(directory), Manifest.load(directory / STUDY_FILE)
    if status.final_is_stale:
        status = status.replace(final=None)
    (tables, loss_findings), plots = (
        build_tables(status, manifest, directory),
        _build_plots(status, manifest, directory),
    )
    loss_tables = [term.table_name for term in list_loss_terms(manifest.config)]
    for path in (directory / "tables").glob("*.*"):
        if path.stem in (*_OPTIONAL_TABLES, *loss_tables) and path.stem not in tables:
            path.unlink()
    for name, table in tables.items():
        write_table(table, directory / "tables" / name)
    result = status.final or status.best
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    html = templates.get_template("report.html").render(
        status=status,
        tables=tables,
        loss_tables=[name for name in loss_tables if name in tables],
        plots=plots,
        encode_data_uri=_encode_data_uri,
        loss_findings=loss_findings,
        is_exploratory=len(status.trials) < _MIN_TRIALS_FOR_RELIABLE_IMPORTANCE,
        commands=_build_commands(status, manifest),
        libraries={"Python": platform.python_version(), **{name: metadata.version(name) for name in _LIBRARIES}},
        overlap=describe_train_overlap(result.train_overlap_percent) if result else "",
        format_cell=format_cell,
        format_setting_value=format_setting_value,
    )
    write_text(path := directory / "report.html", escape_control_characters(html))
    attach_artifact(directory.name, manifest.id, path)
    return path


def build_tables(status: StudyStatus, manifest: Manifest, directory: Path) -> tuple[dict[str, Table], list[str]]:
    """The tables by name, and for each loss that has one, a statement of whether it helped and acted."""
    best, final, findings = status.best, status.final, []
    tables = {"trials": build_trials_table(status)} if status.trials else {}
    if final:
        tables["seeds"] = build_seeds_table(final)
        if manifest.location is None and status.data.name == "phoenix14t":
            tables["published"] = build_published_table(final)
    if best and best.finalists:
        tables["finalists"] = build_finalists_table(best)
    model = final.runs[0].model if final else best.model if best else None
    if model and (dev := _load_dev_split(manifest, directory, directory / model)):
        tables["samples"] = build_samples_table(directory / model, dev, status.data)
        for term in list_loss_terms(manifest.config):
            if best and (pair := find_loss_pair(best, manifest.config, term)):
                comparison = compare_loss_pair(best, pair, directory, dev, manifest.bleu_tokenizer)
                tables[term.table_name] = build_loss_table(best, comparison)
                findings.append(describe_loss_effect(term, comparison, directory / pair[1].runs[0].directory))
    return tables, findings


def _load_dev_split(manifest: Manifest, directory: Path, model_directory: Path) -> Split | None:
    """The study's dev split. None, with a warning, if it is unavailable or has changed."""
    try:
        metrics = JobMetrics.load(model_directory / METRICS_FILE)
        dev = CorpusSource(manifest.locate_corpus(directory), manifest.config.data).read_split("dev")
        if compute_digest(dev.texts) == metrics.dev_references:
            return dev
        cause = "the dev sentences have changed since the search."
    except InputError as error:
        cause = str(error)
    print_to_stderr(f"The report lacks sample translations and the test of the loss: {cause}")
    return None


def _build_plots(status: StudyStatus, manifest: Manifest, directory: Path) -> dict[str, dict[str, Figure]]:
    """By section and description."""
    best, score_label, plots = status.best, get_dev_score_label(status.metric), {}
    histories = {trial.number: read_history(get_trial_directory(directory, trial.number)) for trial in status.trials}
    trials = [trial for trial in status.trials if trial.displayed_score is not None and histories[trial.number]]
    if trials:
        curves = plot_learning_curves(trials, histories, best.trial if best else None, score_label)
        plots["progress"] = {"Dev score by trial": plot_progress(trials, score_label), "Learning curves": curves}
        plots["settings"] = {
            f"Dev score against {name}": plot_hyperparameter(trials, name, dimension, score_label)
            for name, dimension in status.space.items()
        }
    ended = [trial for trial in trials if trial.state.is_terminal]
    if len(ended) >= _MIN_TRIALS_FOR_IMPORTANCE and len(status.space) > 1:
        plots["importance"] = {"Importance of each hyperparameter": plot_importance(ended, histories, status.space)}
    if best:
        pair = find_loss_pair(best, manifest.config, CONTRASTIVE_TERM)
        paths: dict[str, str | None] = {finalist.name: finalist.runs[0].directory for finalist in pair}
        plots["embeddings"] = {
            f"t-SNE of the word embeddings of {name}": plot_embeddings({name: load_word_embeddings(directory / path)})
            for name, path in (paths or {best.winner: best.model}).items()
            if path and (directory / path / WEIGHTS_FILE).exists()
        }
    return plots


def _build_commands(status: StudyStatus, manifest: Manifest) -> list[str]:
    """The commands that reproduce the study and its final models."""
    arguments = manifest.arguments
    assert arguments
    flags = {
        "--space": arguments.space,
        "--data": arguments.data,
        "--warm-start": arguments.warm_start,
        "--trials": sum(not trial.is_imported for trial in status.trials) or 1,
        "--finalists": arguments.finalists,
        "--finalist-seeds": arguments.finalist_seeds,
        "--preset": arguments.preset,
    }
    words = [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
    for name, value in arguments.settings.items():
        words += ["--set", f"{name}={_format_flag_value(value)}"]
    seed_flag = ["--seeds", str(len(status.final.runs))] if status.final else []
    return [
        shlex.join(["conslt", "search", *words, "--name", status.name]),
        shlex.join(["conslt", "train", "--from-best", *seed_flag, "--name", status.name]),
    ]


def _format_flag_value(value: SettingValue) -> str:
    """As `--set` parses it."""
    return json.dumps(value) if value is None or isinstance(value, tuple) else str(value)


def _encode_data_uri(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=160)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
