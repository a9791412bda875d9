"""The files of an evaluation, which `conslt evaluate --out` and a cross-validation write and `conslt compare` reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import ValidationError

from conslt.data.corpus import Split
from conslt.data.writing import write_json_lines
from conslt.errors import InputError
from conslt.formatting import Table
from conslt.jobs.records import Scores, aggregate_scores
from conslt.storage.atomic_writes import write_text
from conslt.storage.json_records import OMIT_IF_NONE, Record
from conslt.storage.table_formats import format_csv
from conslt.storage.text_files import read_lines

EVALUATION_FILE = "evaluation.json"
SENTENCES_FILE = "sentences.jsonl"
SENTENCES_TABLE_FILE = "sentences.csv"


class EvaluationRun(Record):
    model: str
    scores: Scores


class EvaluationResult(Record):
    """evaluation.json. `std` is the sample standard deviation, and 0 for one run."""

    references: str  # a description
    runs: list[EvaluationRun]
    mean: Scores
    std: Scores


class SentenceResult(Record):
    """A line of sentences.jsonl. Each run has a consecutive line for each row."""

    model: str
    fold: Annotated[int | None, OMIT_IF_NONE] = None  # that held the row out, in a cross-validation
    name: str
    signer: Annotated[str | None, OMIT_IF_NONE] = None
    input: str  # the glosses, or for features the row's name
    reference: str
    extra_references: Annotated[list[str] | None, OMIT_IF_NONE] = None
    translation: str
    score: float  # the sentence's chrF


def summarize_evaluation(runs: list[EvaluationRun], label: str) -> EvaluationResult:
    mean, std = aggregate_scores([run.scores for run in runs])
    return EvaluationResult(references=label, runs=runs, mean=mean, std=std)


def build_sentence_results(model: str, split: Split, model_input: str, translations: list[str]) -> list[SentenceResult]:
    from conslt.evaluation.metrics import Scorer

    names = [(split.names and split.names[index]) or f"row {index + 1}" for index in range(len(split))]
    inputs = split.glosses if split.glosses and model_input == "glosses" else names
    return [
        SentenceResult(
            model=model,
            name=names[index],
            signer=split.signers[index] if split.signers else None,
            input=inputs[index],
            reference=split.texts[index],
            extra_references=split.references[index][1:] or None,
            translation=translations[index],
            score=score,
        )
        for index, score in enumerate(Scorer(split.references).compute_sentence_chrf(translations))
    ]


def save_evaluation(result: EvaluationResult, sentences: Sequence[SentenceResult], directory: Path) -> None:
    result.save(directory / EVALUATION_FILE)  # first, since it marks the directory as one that a rerun may overwrite
    entries = [sentence.model_dump() for sentence in sentences]
    write_json_lines(directory / SENTENCES_FILE, entries)
    headings = [key for key in entries[0] if key != "extra_references"]
    table = Table(headings, [[entry.get(key) for key in headings] for entry in entries])
    write_text(directory / SENTENCES_TABLE_FILE, format_csv(table))


def read_evaluation(directory: Path) -> tuple[EvaluationResult, list[list[SentenceResult]]]:
    """The result, and the sentences of each of its runs."""
    result, path = EvaluationResult.load(directory / EVALUATION_FILE), directory / SENTENCES_FILE
    error = InputError(f"{path} is truncated or damaged. Rerun the command that wrote it.")
    try:
        sentences = [SentenceResult.model_validate_json(line) for line in read_lines(path)]
    except ValidationError as cause:
        raise error from cause
    row_count, remainder = divmod(len(sentences), len(result.runs))
    if remainder or not row_count:
        raise error
    return result, [sentences[start : start + row_count] for start in range(0, len(sentences), row_count)]
