"""A study's current state, which can be read while its search runs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from conslt.data.corpus import DataDescription
from conslt.errors import InputError
from conslt.experiments.manifest import STUDY_FILE, Manifest
from conslt.experiments.model_loading import load
from conslt.experiments.output_directory import find_study_directory, list_study_names
from conslt.formatting import Table
from conslt.jobs.job import JobState, Progress
from conslt.jobs.records import get_dev_score_label, list_versions, read_history
from conslt.jobs.results import BEST_FILE, FINAL_FILE, BestResult, FinalResult, TrialSummary, build_job_table
from conslt.storage.json_records import Record
from conslt.storage.locks import is_locked
from conslt.tracking.mlflow_pages import build_runs_pages
from conslt.tracking.mlflow_settings import DEFAULT_EXPERIMENT
from conslt.tuning.search_space import Space
from conslt.tuning.study_storage import (
    DATABASE_FILE,
    PAUSED_ATTRIBUTE,
    WARM_START_ATTRIBUTE,
    get_trial_directory,
    open_study,
)

if TYPE_CHECKING:
    import pandas as pd

    from conslt.inference.translator import Translator


class StudyStatus(Record):
    name: str
    running: bool
    data: DataDescription
    space: Space
    metric: str
    trials: list[TrialSummary]
    best: BestResult | None
    final: FinalResult | None
    final_is_stale: bool  # it belongs to an earlier winner
    versions: list[str]

    def build_trial_table(self) -> Table:
        rows = [
            (trial.number, trial.state, trial.params, trial.progress, trial.displayed_score) for trial in self.trials
        ]
        return build_job_table(rows, self.space, "trial", get_dev_score_label(self.metric))


@dataclass(frozen=True)
class Study:
    """A study as it was when `load_study` read it. `status` has the fields of `conslt status --json`."""

    directory: Path
    status: StudyStatus = field(repr=False)

    def get_trials_dataframe(self) -> "pd.DataFrame":
        """A row for each trial: `number`, `state`, each hyperparameter, the dev scores, `progress` and `error`."""
        import pandas as pd

        rows = [
            {"number": trial.number, "state": trial.state.value, **trial.params}
            | ({f"dev_{score.name}": score.value} if (score := trial.dev_plugin_score) else {})
            | trial.model_dump(exclude={"number", "state", "params", "dev_plugin_score"})
            for trial in self.status.trials
        ]
        return pd.DataFrame(rows)

    def load_best_model(self, device: str = "auto", trust_code: bool = False) -> "Translator":
        """Load the winner's model that best.json names. `conslt.load(NAME)` loads the final seeds instead.

        Args:
            device: `auto`, `cpu`, `cuda` or `cuda:N`.
            trust_code: Run the plug-in code that the model needs.
        """
        if not (self.status.best and self.status.best.model):
            raise InputError(f"study {self.status.name} has no finished model. Let its search finish, or rerun it.")
        return load(self.directory / self.status.best.model, device=device, trust_code=trust_code)


def load_study(name: str | None = None) -> Study:
    """Read a study under the working directory, as `conslt status` does. Its search may still be running.

    Args:
        name: The study's name. It may be omitted if there is only one.

    Example:
        >>> conslt.load_study("contrastive-demo").get_trials_dataframe().sort_values("dev_bleu")
    """
    directory = find_study_directory(name)
    return Study(directory.absolute(), load_study_status(directory))


def load_study_status(directory: Path) -> StudyStatus:
    manifest, is_running = Manifest.load(directory / STUDY_FILE), is_locked(directory)
    trials, histories = [], []
    if (directory / DATABASE_FILE).exists():
        with open_study(directory) as storage:
            for trial in storage.trials:
                error = trial.user_attrs.get("error")
                progress = Progress(read_history(get_trial_directory(directory, trial.number)), error=error)
                histories.append(progress.history)
                is_paused = trial.state.name == "RUNNING" and trial.user_attrs.get(PAUSED_ATTRIBUTE)
                trials.append(
                    TrialSummary(
                        number=trial.number,
                        state=JobState.PAUSED if is_paused else JobState(trial.state.name),
                        params=trial.params,
                        dev_bleu=trial.user_attrs.get("dev_bleu", progress.dev_bleu),
                        dev_chrf=progress.best_entry.dev_chrf if progress.best_entry else None,
                        dev_plugin_score=progress.best_entry.dev_plugin_score if progress.best_entry else None,
                        progress=progress.fraction,
                        error=error,
                        is_imported=WARM_START_ATTRIBUTE in trial.user_attrs,
                    )
                )
    best, final = BestResult.load_if_exists(directory / BEST_FILE), FinalResult.load_if_exists(directory / FINAL_FILE)
    return StudyStatus(
        name=directory.name,
        running=is_running,
        data=manifest.data,
        space=manifest.space or {},
        metric=manifest.config.train.metric,
        trials=trials,
        best=best,
        final=final,
        final_is_stale=bool(best and final and best.describe_differences(final)),
        versions=list_versions(*histories),
    )


def list_mlflow_pages(name: str | None) -> dict[str, str]:
    """The paths in MLflow's UI of one study's trials, or of every study's and of the other trainings, by label."""
    pages: dict[str, str] = {}
    for study_name in [name] if name else list_study_names():
        manifest = Manifest.load(find_study_directory(study_name) / STUDY_FILE)
        metric = "bleu" if manifest.config.train.metric == "loss" else manifest.config.train.metric
        labels = (f"Trials of {study_name}", f"Scores and hyperparameters of {study_name}")
        pages.update(zip(labels, build_runs_pages(study_name, f"dev_{metric}", manifest.space), strict=False))
    if not name:
        pages.update(zip(["Trainings"], build_runs_pages(DEFAULT_EXPERIMENT, "dev_bleu"), strict=False))
    return pages
