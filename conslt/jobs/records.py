"""The records in a job's directory, besides the model."""

import json
import operator
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError

from conslt.data.corpus import DataDescription
from conslt.errors import InputError
from conslt.inference.model_files import CONFIG_FILE, WEIGHTS_FILE
from conslt.storage.atomic_writes import remove_partial_files, write_lines
from conslt.storage.json_records import OMIT_IF_NONE, RESTORE_HINT, Record
from conslt.storage.text_files import read_lines, read_text

CHECKPOINT_FILE = "checkpoint.safetensors"
HISTORY_FILE = "history.jsonl"
METRICS_FILE = "metrics.json"  # written last: a directory that has it is finished
# Every file or subdirectory that a job may write. `conslt delete` removes only these.
JOB_FILE_PATTERNS = (
    *(METRICS_FILE, HISTORY_FILE, CHECKPOINT_FILE, "job.json", "dev.hyp", "test.hyp", "crash.txt"),
    *(
        CONFIG_FILE,
        WEIGHTS_FILE,
        "words.vocab",
        "words.bpe.json",
        "glosses.vocab",
        "pretrained",
        "plugins/" + 8 * "[0-9a-f]" + "*",
    ),
)
SCORE_LABELS = {
    "bleu": "BLEU-4",
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "chrf": "chrF",
    "rouge_l": "ROUGE-L F1",
    "rouge_l_papers": "ROUGE-L signjoey",
    "rouge_l_slrt": "ROUGE-L SLRT",
    "bleu_slrt": "BLEU-4 SLRT",
    "exact_match": "exact match",
    "wer": "gloss WER",
    "train_overlap_percent": "% also in train",
}


def get_score_label(name: str) -> str:
    """A user's metric is labelled by its name."""
    return SCORE_LABELS.get(name, name)


class NamedScore(Record):
    name: str
    value: float


class SelectionScores(Record):
    """Each is recorded only where it is `train.metric`."""

    dev_chrf: Annotated[float | None, OMIT_IF_NONE] = None
    dev_plugin_score: Annotated[NamedScore | None, OMIT_IF_NONE] = None

    @property
    def selection_score(self) -> float | None:
        return self.dev_plugin_score.value if self.dev_plugin_score else self.dev_chrf


class DevScores(SelectionScores):
    dev_bleu: float

    @property
    def displayed_score(self) -> float:
        return self.dev_bleu if self.selection_score is None else self.selection_score

    @property
    def displayed_label(self) -> str:
        built_in = "bleu" if self.dev_chrf is None else "chrf"
        return get_dev_score_label(self.dev_plugin_score.name if self.dev_plugin_score else built_in)


def average_dev_scores(runs: Sequence[DevScores]) -> dict[str, Any]:
    """The mean of each field of `DevScores`, as the arguments of another record."""
    first, mean = runs[0], fmean(run.displayed_score for run in runs)
    return {
        "dev_bleu": fmean(run.dev_bleu for run in runs),
        "dev_chrf": None if first.dev_chrf is None else mean,
        "dev_plugin_score": first.dev_plugin_score and first.dev_plugin_score.replace(value=mean),
    }


def get_dev_score_label(metric: str) -> str:
    """The label of `DevScores.displayed_score` under the setting `train.metric`."""
    return "dev " + {"bleu": "BLEU", "loss": "BLEU", "chrf": "chrF"}.get(metric, metric)


class HistoryEntry(DevScores):
    """One greedy validation, or with `final` the finished model's. Token counts and durations are cumulative."""

    step: int
    epoch: int
    progress: float  # the fraction of the planned steps
    loss: float
    contrastive_loss: float = 0.0  # before weighting
    plugin_losses: dict[str, float] = Field(default_factory=dict, exclude_if=operator.not_)  # likewise, by section
    score: float  # `train.metric`, negated if lower is better
    dev_loss: Annotated[float | None, OMIT_IF_NONE] = None
    dev_wer: Annotated[float | None, OMIT_IF_NONE] = None
    mean_cosine: Annotated[float | None, OMIT_IF_NONE] = None
    effective_rank: Annotated[float | None, OMIT_IF_NONE] = None
    target_tokens: int = 0
    train_seconds: float = 0.0
    validation_seconds: float = 0.0
    time: float
    version: str
    final: bool


type History = list[HistoryEntry]


class Scores(Record):
    """The scores on one split. Their keys vary with the model and the release."""

    model_config = ConfigDict(frozen=True, extra="allow")

    bleu: float
    signature: str

    @property
    def values(self) -> dict[str, float]:
        return self.model_dump(exclude={"signature"})


def aggregate_scores(runs: Sequence[Scores]) -> tuple[Scores, Scores]:
    """The mean and the sample standard deviation, which is 0 for one run, of the scores that all `runs` have."""
    rows, signature = [run.values for run in runs], runs[0].signature
    columns = {key: [row[key] for row in rows] for key in rows[0] if all(key in row for row in rows)}
    mean = {key: fmean(values) for key, values in columns.items()}
    std = {key: stdev(values) if len(values) > 1 else 0.0 for key, values in columns.items()}
    return Scores(signature=signature, **mean), Scores(signature=signature, **std)


class SplitScores(Record):
    dev: Scores
    test: Annotated[Scores | None, OMIT_IF_NONE] = None

    @property
    def by_split(self) -> dict[str, Scores]:
        return {"dev": self.dev} | ({"test": self.test} if self.test else {})


class JobMetrics(SplitScores):
    """metrics.json."""

    score: float
    length_penalty: float
    notes: list[str] = Field(default_factory=list, exclude_if=operator.not_)  # on losses that had no effect
    best_step: int
    data: DataDescription
    dev_references: str  # a digest
    versions: list[str]
    test_fingerprint: Annotated[str | None, OMIT_IF_NONE] = None
    test_references: Annotated[str | None, OMIT_IF_NONE] = None


def write_history(directory: Path, history: History) -> None:
    write_lines(directory / HISTORY_FILE, [json.dumps(entry.model_dump()) for entry in history])


def read_history(directory: Path) -> History:
    path = directory / HISTORY_FILE
    is_finished = (directory / METRICS_FILE).exists()  # checked first: the final entry is written before that file
    try:
        history = [HistoryEntry.model_validate_json(line) for line in read_lines(path)] if path.exists() else []
    except ValidationError as error:
        can_resume = not is_finished and (directory / CHECKPOINT_FILE).exists()
        hint = "Delete it and rerun the command to resume from the checkpoint." if can_resume else RESTORE_HINT
        raise InputError(f"{path} is truncated or damaged. {hint}") from error
    if is_finished and not (history and history[-1].final):
        raise InputError(f"{path} is truncated or missing. {RESTORE_HINT}")
    return history if is_finished else get_validations(history)


def read_translations(directory: Path, split: str, row_count: int) -> list[str]:
    """The translations of `split` that were scored. Raises InputError unless there are `row_count` complete lines."""
    path = directory / f"{split}.hyp"
    *lines, partial_line = (read_text(path) if path.exists() else "").split("\n")
    if partial_line or len(lines) != row_count:
        raise InputError(
            f"{path} is truncated or missing: it has {len(lines)} complete lines, expected {row_count}. {RESTORE_HINT}"
        )
    return lines


def read_metrics(directory: Path) -> JobMetrics | None:
    return JobMetrics.load_if_exists(directory / METRICS_FILE)


def get_validations(history: History) -> History:
    """The greedy validations, without the finished model's entry."""
    return [entry for entry in history if not entry.final]


def get_best_validation(history: History) -> HistoryEntry:
    """Ties go to the latest, so that a score stuck at zero neither stops training nor keeps the first weights."""
    return max(reversed(get_validations(history)), key=lambda entry: entry.score)


def list_versions(*histories: History) -> list[str]:
    """Every code version that contributed to `histories`."""
    return sorted({entry.version for history in histories for entry in history})


def delete_weights(directory: Path) -> None:
    remove_partial_files(directory)
    for path in directory.glob("*.safetensors"):
        path.unlink(missing_ok=True)
