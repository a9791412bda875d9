"""Comparing systems: files of translations, models, directories of seeds, studies, evaluations or cross-validations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from conslt.data.corpus import Split, compute_digest, compute_train_overlap_percent
from conslt.data.loading import CorpusSource
from conslt.errors import InputError, suggest_correction
from conslt.evaluation.metrics import References, Scorer
from conslt.evaluation.significance import (
    SENTENCE_METRICS,
    Comparison,
    adjust_p_values,
    compare_by_metrics,
    compare_seed_scores,
)
from conslt.experiments.evaluation import load_hypotheses, load_references
from conslt.experiments.model_loading import ModelArgument, list_seed_directories, locate_model, locate_model_corpus
from conslt.jobs.comparisons import (
    SIGNIFICANCE_LEVEL,
    TABLE_METRICS,
    ComparisonResult,
    MetricResult,
    SystemResult,
)
from conslt.jobs.evaluations import EVALUATION_FILE, read_evaluation
from conslt.jobs.records import METRICS_FILE, JobMetrics, read_history, read_translations
from conslt.jobs.results import FINAL_FILE
from conslt.storage.atomic_writes import write_text
from conslt.storage.table_formats import format_csv, format_latex, format_markdown
from conslt.tokenization.normalization import normalize_text

_COMPARISON_FILE = "comparison.json"

type _Seed = Path | Sequence[str]  # a model directory, a file of translations, or the translations


@dataclass(frozen=True)
class SeedOutput:
    translations: Sequence[str]
    scores: Mapping[str, float] = field(default_factory=dict)  # as stored, which a file of translations lacks
    signature: str = ""


@dataclass(frozen=True)
class _LoadedSystems:
    outputs: list[list[SeedOutput]]  # by system and seed
    references: References
    label: str  # describes `references`
    notes: list[str]


def compare_systems(
    systems: Sequence[ModelArgument] | Mapping[str, ModelArgument | Sequence[str]],
    *,
    metric: str = "bleu",
    references: str | Path | References | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    output_directory: str | Path | None = None,
) -> dict[str, Any]:
    """Test each later system against the first, as `conslt compare` does.

    Args:
        systems: Each is a model directory, a directory of seeds, a study's name, a file of translations, or the output
            directory of an evaluation or a cross-validation. A dict gives each system a name for the tables, and its
            values may also be lists of translations.
        metric: The name of any score.
        references: A file or a list of references. The default is the corpus that the models were trained on.
        data: A corpus that supplies the references.
        split: `dev` or `test`. The default is test if every model was scored on it.
        output_directory: Where comparison.json, .md, .tex and .csv are written. Their table has BLEU-1 to BLEU-4,
            ROUGE-L and chrF besides `metric`.

    Returns:
        The content of comparison.json. Each of its `systems` has `score` and `std` in `metric`, and after the first
        also `difference`, `low`, `high`, `p_value` and `significant`.

    Example:
        >>> conslt.compare_systems({"baseline": "runs/a", "ours": "runs/b"}, metric="chrf", output_directory="table")
    """
    if isinstance(systems, str | PathLike) or len(systems) < 2:
        raise InputError("give at least two systems to compare.")
    if split not in (None, "dev", "test"):
        raise InputError(f"--split must be dev or test, not '{split}'.")
    names = list(map(str, systems))
    located: list[_Seed] = [
        locate_model(system) if isinstance(system, str | PathLike) else system
        for system in (systems.values() if isinstance(systems, Mapping) else systems)
    ]
    evaluations = [path for path in located if isinstance(path, Path) and (path / EVALUATION_FILE).exists()]
    if not evaluations:
        loaded = _load_systems(names, located, references, data, split)
    elif len(evaluations) == len(located) and references is None and not (data or split):
        loaded = _load_evaluations(evaluations)
    else:
        raise InputError(
            f"{evaluations[0]} is an evaluation or a cross-validation, which holds its own references. Compare it "
            "with others of its kind, without --references, --data and --split."
        )
    # A model's BLEU tokenizer was chosen from its training split, and its signature records it.
    signatures = " ".join(seed.signature for system in loaded.outputs for seed in system)
    tokenizers = set(re.findall(r"tok:(\w+)", signatures))
    scorer = Scorer(loaded.references, tokenizers.pop() if len(tokenizers) == 1 else None)
    metric = metric.lower() if metric.lower() in SENTENCE_METRICS else metric
    other_metrics = TABLE_METRICS if output_directory else ()
    result = compare_outputs(names, loaded.outputs, scorer, loaded.label, metric, other_metrics)
    result = result.replace(notes=result.notes + loaded.notes)
    if output_directory:
        _write_comparison(result, Path(output_directory))
    return result.model_dump()


def compare_outputs(
    names: Sequence[str],
    systems: Sequence[Sequence[SeedOutput]],
    scorer: Scorer,
    label: str,
    metric: str,
    other_metrics: Sequence[str] = (),
) -> ComparisonResult:
    """Each system's scores over its seeds, and each later one against the first. `label` describes the references."""
    notes = []
    tests = {} if metric in SENTENCE_METRICS else {metric: _compare_stored_scores(names, systems, metric)}
    if tests:
        notes.append(
            f"{metric} has no per-sentence statistics, so the test is Welch's over the seeds. It needs two seeds of "
            "each system, and does not cover the variance over sentences."
        )
    metrics = [name for name in dict.fromkeys([*other_metrics, "bleu", metric]) if name in SENTENCE_METRICS]
    tests = {
        **compare_by_metrics([[seed.translations for seed in system] for system in systems], scorer, metrics),
        **tests,
    }
    results = []
    for index, (name, system) in enumerate(zip(names, systems, strict=True)):
        scores = {
            key: _summarize_metric(values[index], comparisons[index - 1] if index and comparisons else None)
            for key, (values, comparisons) in tests.items()
        }
        results.append(
            SystemResult(
                name=name,
                seeds=len(system),
                bleu=scores["bleu"].score,
                train_overlap_percent=system[0].scores.get("train_overlap_percent"),
                scores=scores,
                **dict(scores[metric]),
            )
        )
    if len(results) > 2:
        notes.append("The p-values are Holm-adjusted for the number of comparisons; the intervals are not.")
    if any(result.seeds == 1 for result in results):
        notes.append(
            "Seed variance cannot be estimated from one seed: the result holds for that model, not for its config."
        )
    return ComparisonResult(references=label, metric=metric, systems=results, signature=scorer.signature, notes=notes)


def read_seed_output(directory: Path, split: str, row_count: int) -> SeedOutput:
    """What the finished job in `directory` stored for `split`. `loss` is the dev loss, if that selected the model."""
    scores, dev_loss = JobMetrics.load(directory / METRICS_FILE).by_split[split], None
    if split == "dev":
        dev_loss = read_history(directory)[-1].dev_loss
    values = scores.values | ({} if dev_loss is None else {"loss": dev_loss})
    return SeedOutput(read_translations(directory, split, row_count), values, scores.signature)


def _compare_stored_scores(
    names: Sequence[str], systems: Sequence[Sequence[SeedOutput]], metric: str
) -> tuple[list[list[float]], list[Comparison]]:
    for name, system in zip(names, systems, strict=True):
        if any(metric not in seed.scores for seed in system):
            known = [*SENTENCE_METRICS, *(key for key in system[-1].scores if key not in (*SENTENCE_METRICS, metric))]
            raise InputError(
                f"{name} has no score '{metric:.60}'. --metric must be one of: {', '.join(known)}."
                f"{suggest_correction(metric.lower(), known)}"
            )
    values = [[seed.scores[metric] for seed in system] for system in systems]
    if min(map(len, values)) < 2:
        return values, []
    return values, adjust_p_values([compare_seed_scores(values[0], other) for other in values[1:]])


def _summarize_metric(values: list[float], test: Comparison | None) -> MetricResult:
    result = MetricResult(score=fmean(values), std=stdev(values) if len(values) > 1 else None)
    return result.replace(**asdict(test), significant=test.p_value < SIGNIFICANCE_LEVEL) if test else result


def _write_comparison(result: ComparisonResult, directory: Path) -> None:
    path = directory / _COMPARISON_FILE
    tables = {
        path.with_suffix(".md"): format_markdown(result.build_table()),
        path.with_suffix(".tex"): format_latex(result.build_table()),
        path.with_suffix(".csv"): format_csv(result.build_numeric_table()),
    }
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--out must be a directory, and {directory} is a file.")
    if not ComparisonResult.load_if_exists(path) and (existing := next(filter(Path.exists, tables), None)):
        raise InputError(f"{existing} exists, and conslt compare did not write it. Give another --out.")
    result.save(path)
    for table_path, text in tables.items():
        write_text(table_path, text)


def _load_evaluations(directories: Sequence[Path]) -> _LoadedSystems:
    outputs, labels, first_references = [], [], None
    for directory in directories:
        result, sentences_by_run = read_evaluation(directory)
        references = [[row.reference, *(row.extra_references or [])] for row in sentences_by_run[0]]
        if references != (first_references := first_references or references):
            raise InputError(f"{directory} was scored on other sentences than {directories[0]}.")
        labels.append(result.references)
        outputs.append(
            [
                SeedOutput([row.translation for row in sentences], run.scores.values, run.scores.signature)
                for run, sentences in zip(result.runs, sentences_by_run, strict=True)
            ]
        )
    notes = [
        f"{directory} was scored on {label}."
        for directory, label in zip(directories, labels, strict=True)
        if label != labels[0]
    ]
    return _LoadedSystems(outputs, references, labels[0], notes)


def _load_systems(
    names: Sequence[str],
    systems: Sequence[_Seed],
    references: str | Path | References | None,
    data: str | Path | None,
    split: str | None,
) -> _LoadedSystems:
    seeds_by_system = [_list_seeds(system) for system in systems]
    models = {
        seed: JobMetrics.load(seed / METRICS_FILE)
        for seeds in seeds_by_system
        for seed in seeds
        if isinstance(seed, Path) and seed.is_dir()
    }
    default_scores = {}
    if references is not None:
        reference_rows, label = load_references(references)
        texts = [normalize_text(row[0]) for row in reference_rows]
        evaluation = Split(label, texts, extra_references=[row[1:] for row in reference_rows])
        is_dev = any(metrics.dev_references == compute_digest(texts) for metrics in models.values())
        split = split or ("dev" if is_dev else "test")
    else:
        if not (models or (data and split)):
            raise InputError(
                "files of translations need their references: give --references FILE, or --data with --split."
            )
        split = split or ("test" if all(metrics.test for metrics in models.values()) else "dev")
        source = CorpusSource(data or locate_model_corpus(next(iter(models))))
        label = f"the {split} split of {source.name}{' (synthetic)' if source.synthetic else ''}"
        evaluation = source.read_split(split)
        if not models and "train" in source.splits:
            overlap = compute_train_overlap_percent(source.read_split("train"), evaluation)
            default_scores = {"train_overlap_percent": overlap}
    for path, metrics in models.items():
        _check_model_references(path, metrics, split, evaluation, label)
    outputs = [
        [
            read_seed_output(seed, split, len(evaluation))
            if isinstance(seed, Path) and seed in models
            else SeedOutput(load_hypotheses(seed, len(evaluation), label), default_scores)
            for seed in seeds
        ]
        for seeds in seeds_by_system
    ]
    notes = [
        f"{name} was trained on {models[first].data.label}."
        for name, (first, *_) in zip(names, seeds_by_system, strict=True)
        if isinstance(first, Path) and first in models
    ]
    return _LoadedSystems(outputs, evaluation.references, label, notes)


def _check_model_references(path: Path, metrics: JobMetrics, split: str, evaluation: Split, label: str) -> None:
    hint = "Run conslt evaluate with --out for each system, and compare those directories."
    if split not in metrics.by_split:
        raise InputError(f"{path} has not been scored on test (--test). {hint}")
    if (metrics.dev_references if split == "dev" else metrics.test_references) != compute_digest(evaluation.texts):
        raise InputError(f"{path} was scored on other sentences than {label}. {hint}")


def _list_seeds(system: _Seed) -> Sequence[_Seed]:
    if not (isinstance(system, Path) and system.is_dir()):
        return [system]
    if not (paths := list_seed_directories(system) or sorted(system.glob("*.hyp"))):
        raise InputError(f"{system} holds no finished model, no {FINAL_FILE} and no .hyp files.")
    return paths
