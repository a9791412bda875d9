"""The records that summarize several jobs. Paths in them are relative to the record's directory."""

import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated

from pydantic import ConfigDict, Field

from conslt.config.schema import Settings
from conslt.formatting import Table, format_setting_name, format_setting_value
from conslt.jobs.identity import Identity
from conslt.jobs.job import JobState
from conslt.jobs.records import SCORE_LABELS, DevScores, Scores, SelectionScores, SplitScores
from conslt.storage.json_records import OMIT_IF_NONE, Record

BEST_FILE = "best.json"
FINAL_FILE = "final.json"
ABLATION_FILE = "ablation.json"
EMBEDDING_PLOT_FILE = "embeddings.png"


class FinalistRun(DevScores):
    seed: int
    directory: Annotated[str, Field(alias="folder")]
    score: float

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class FinalistResult(DevScores):
    name: str
    trial: int
    params: Settings
    uses_loss: bool  # the contrastive one
    runs: list[FinalistRun]


class BestResult(Identity, DevScores):
    """best.json. Its dev scores are means over the winner's finalist runs, if it is `confirmed`."""

    study: str
    trial: int
    winner: str
    params: Settings
    trial_dev_bleu: float
    confirmed: bool
    signature: str
    model: str | None  # None if the winner has no weights
    finalists: list[FinalistResult]
    notes: list[str]
    versions: list[str]
    train_overlap_percent: dict[str, float] = Field(default_factory=dict)  # by split

    def describe_score(self) -> str:
        """Why the winner's score differs from its trial's. Empty if it is the trial's."""
        if not self.confirmed:
            return ""
        seed_count = len(self.finalists[0].runs)
        seeds = "a new seed" if seed_count == 1 else f"{seed_count} new seeds, on average"
        trial_score = f"Trial {self.trial} itself had dev BLEU {self.trial_dev_bleu:.2f}"
        is_control = self.winner != f"trial {self.trial}"
        cause = "with that loss" if is_control else "which is biased upward, since it was selected for that score"
        return f"That is its score on {seeds}. {trial_score}, {cause}."


class SeedRun(SplitScores):
    seed: int
    fold: Annotated[int | None, OMIT_IF_NONE] = None  # in a cross-validation, where `test` is the held-out fold
    model: str
    seconds: float


class SeedFailure(Record):
    seed: int
    fold: Annotated[int | None, OMIT_IF_NONE] = None
    error: str


class FoldSummary(Record):
    fold: int
    row_counts: dict[str, int]  # of train, dev and test, which is the held-out fold
    signers: Annotated[list[str] | None, OMIT_IF_NONE] = None  # held out, with --by-signer


def format_run_name(run: SeedRun | SeedFailure) -> str:
    return f"fold {run.fold}, seed {run.seed}" if run.fold else f"seed {run.seed}"


class FinalResult(Identity):
    """final.json. `std` is the sample standard deviation, and 0 for one seed."""

    runs: list[SeedRun]
    mean: SplitScores
    std: SplitScores
    failed: list[SeedFailure]
    versions: list[str]
    test_fingerprint: str | None
    train_overlap_percent: dict[str, float] = Field(default_factory=dict)  # by split
    folds: Annotated[list[FoldSummary] | None, OMIT_IF_NONE] = None
    pooled: Annotated[Scores | None, OMIT_IF_NONE] = None  # on all folds' held-out rows together, averaged over seeds

    def build_table(self, score_labels: Mapping[str, str]) -> Table:
        """A row for each seed, then their mean and deviation. The columns are `score_labels` and users' metrics."""
        score_labels = {**score_labels, **{key: key for key in self.mean.dev.values if key not in SCORE_LABELS}}
        split_labels = {"dev": "dev", "test": "held-out" if self.folds else "test"}
        columns = [
            (split, key) for split, scores in self.mean.by_split.items() for key in score_labels if key in scores.values
        ]
        rows: dict[str, SplitScores] = {format_run_name(run): run for run in self.runs}
        if len(rows) > 1:
            rows |= {"mean": self.mean, "std": self.std}
        return Table(
            ["", *(f"{split_labels[split]} {score_labels[key]}" for split, key in columns)],
            [[label, *(row.by_split[split].values[key] for split, key in columns)] for label, row in rows.items()],
        )


class TrialSummary(SelectionScores):
    number: int
    state: JobState
    params: Settings
    dev_bleu: float | None
    progress: float
    error: str | None
    is_imported: bool = Field(default=False, exclude_if=operator.not_)  # by --warm-start

    @property
    def displayed_score(self) -> float | None:
        return self.dev_bleu if self.selection_score is None else self.selection_score


def build_job_table(
    rows: Iterable[tuple[object, JobState, Settings, float, float | None]],
    setting_names: Collection[str],
    label_heading: str,
    score_heading: str,
) -> Table:
    """The table of trials or other jobs. Each row is a label, state, params, completed fraction and dev score."""
    return Table(
        [label_heading, "state", *map(format_setting_name, setting_names), "done", score_heading],
        [
            [
                label,
                state.lower(),
                *(format_setting_value(params.get(name)) for name in setting_names),
                f"{fraction:.0%}",
                score,
            ]
            for label, state, params, fraction, score in rows
        ],
    )
