"""Scoring finished models on any corpus, and scoring given translations."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conslt.config.plugins import describe_plugins, trust_plugins
from conslt.data.corpus import Corpus, Split, format_data_label
from conslt.data.corpus_file import CORPUS_FILE
from conslt.data.datasets.phoenix14t import NAMED_CORPORA
from conslt.data.layout import YAML_SUFFIXES
from conslt.data.loading import CorpusSource
from conslt.data.readers.parallel import read_hypotheses, read_references
from conslt.data.split_names import SPLITS
from conslt.data.writing import DataArgument, check_new_directory, store_data, write_corpus_file
from conslt.errors import CorpusError, InputError
from conslt.evaluation.metrics import References, Scorer
from conslt.evaluation.plugin_metrics import PluginMetrics
from conslt.experiments.manifest import RUN_FILE
from conslt.experiments.model_loading import ModelArgument, list_model_directories, locate_model_corpus
from conslt.formatting import print_to_stderr
from conslt.jobs.evaluations import (
    EVALUATION_FILE,
    EvaluationRun,
    SentenceResult,
    build_sentence_results,
    save_evaluation,
    summarize_evaluation,
)
from conslt.jobs.records import Scores, read_translations

if TYPE_CHECKING:
    from conslt.inference.model_io import TrainedModel


def evaluate_model(
    model: ModelArgument | Sequence[ModelArgument],
    data: DataArgument | Iterable[Any] | None = None,
    *,
    split: str = "test",
    output_directory: str | Path | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> dict[str, Any]:
    """Translate a split with each seed of `model`, and score the translations, as `conslt evaluate` does.

    Args:
        model: A model directory, a directory of seeds, a study's name, or a list of these.
        data: A corpus, as for `conslt.train_model`; or one split's table file or rows. The default is the corpus that
            the first model was trained on.
        split: `train`, `dev` or `test`.
        output_directory: Where evaluation.json, sentences.jsonl and sentences.csv are written.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        trust_code: Run a model's plug-in code: its encoder, and its metrics, which are otherwise omitted.

    Returns:
        The content of evaluation.json: `runs`, with each seed's `model` and `scores`, and their `mean` and `std`.
        `sentences` has a dict for each seed and row.

    Example:
        >>> conslt.evaluate_model("five", [("TOMORROW RAIN", "tomorrow it will rain .")])["mean"]["chrf"]
    """
    if split not in SPLITS:
        raise InputError(f"--split must be train, dev or test, not '{split}'.")
    directories = list_model_directories(*([model] if isinstance(model, str | PathLike) else model))
    if not directories:
        raise InputError("give at least one model to evaluate.")
    output_path = None if output_directory is None else Path(output_directory)
    if output_path and ((output_path / RUN_FILE).exists() or not (output_path / EVALUATION_FILE).exists()):
        check_new_directory(output_path)
    from conslt.inference.translator import load_translator

    runs, sentences = [], list[SentenceResult]()
    with tempfile.TemporaryDirectory() as temporary_name:
        scratch = Path(temporary_name)
        location = _locate_corpus(locate_model_corpus(directories[0]) if data is None else data, split, scratch)
        for number, directory in enumerate(directories, start=1):
            translator = load_translator([directory], device, trust_code)
            (trained,) = translator.models
            source = CorpusSource(location, trained.config.data)
            corpus = _load_split(source, split, trained.config.data.input, directory)
            translator.clip_loader.check_corpus(corpus)
            for line in corpus.sources[:1] if number == 1 and isinstance(data, str | PathLike) else []:
                print_to_stderr(line)
            rows, train = corpus.splits[split], _find_train_split(trained, directory, source)
            plugin_metrics = _load_plugin_metrics(trained, directory, trust_code)
            scores, translations = _score_model(trained, rows, train, plugin_metrics, scratch)
            print_to_stderr(f"{directory}: BLEU {scores.bleu:.2f}; {number} of {len(directories)} done")
            runs.append(EvaluationRun(model=str(directory), scores=scores))
            sentences += build_sentence_results(str(directory), rows, trained.config.data.input, translations)
    label = format_data_label(corpus.name, corpus.synthetic, trained.config.data.input, corpus.gloss_kind)
    result = summarize_evaluation(runs, f"the {split} split of {label}")
    if output_path:
        save_evaluation(result, sentences, output_path)
    return result.model_dump() | {"sentences": [sentence.model_dump() for sentence in sentences]}


def _locate_corpus(data: DataArgument | Iterable[Any], split: str, scratch: Path) -> str | Path:
    """`data` as a value of `--data`. One table or list of rows becomes a corpus in `scratch` with only `split`."""
    if not isinstance(data, str | PathLike):
        return store_data(data if isinstance(data, Mapping) else {split: data}, scratch)
    path = Path(data).expanduser()
    if not path.is_file() or path.suffix.lower() in YAML_SUFFIXES:
        return data
    write_corpus_file(scratch / path.name, {split: str(path.absolute())})
    return scratch / path.name / CORPUS_FILE


def _load_split(source: CorpusSource, split: str, model_input: str, model_directory: Path) -> Corpus:
    try:
        return source.load([split], model_input)
    except CorpusError as error:
        # The loader would advise changing data.input, which a finished model cannot.
        rows = source.read_rows(split)
        has_glosses, has_features = any(row.glosses for row in rows.rows), rows.default_input == "features"
        if has_glosses != has_features and model_input != rows.default_input:
            cause = rows.no_features_reason if has_glosses else "it has only features"
            raise InputError(f"{model_directory} needs {model_input}, which {rows.origin} lacks: {cause}.") from error
        raise


def _find_train_split(model: "TrainedModel", directory: Path, evaluated: CorpusSource) -> Split | None:
    """The split that `model` was trained on, if its manifest or the evaluated corpus has it unchanged."""
    # Another corpus's features are not converted only to compare their fingerprint.
    sources = [evaluated] if evaluated.name == model.data.name or model.data.input == "glosses" else []
    with suppress(InputError):
        if (location := locate_model_corpus(directory)) not in NAMED_CORPORA:  # which might have to be downloaded
            sources.insert(0, CorpusSource(location, model.config.data))
    for source in sources:
        with suppress(InputError):
            train = source.load(["train"], model.config.data.input).splits["train"]
            if train.fingerprint == model.data.fingerprints["train"]:
                return train
    return None


def _load_plugin_metrics(model: "TrainedModel", directory: Path, trust_code: bool) -> PluginMetrics:
    metrics = model.config.metrics
    if metrics and not trust_code:
        print_to_stderr(
            f"{directory}: add --trust-code to compute its plug-in metrics too: {describe_plugins(metrics)}."
        )
        return PluginMetrics({})
    trust_plugins(metrics, directory, trust_code)
    return PluginMetrics(metrics)


def _score_model(
    model: "TrainedModel", rows: Split, train: Split | None, plugin_metrics: PluginMetrics, scratch: Path
) -> tuple[Scores, list[str]]:
    """The scores and translations of `rows`, computed as a training computes those of its test split."""
    from conslt.training.validation import score_split

    corpus = Corpus("", {"train": train or Split("", []), "test": rows})
    scores = score_split(model, corpus, "test", scratch, plugin_metrics)
    if train is None:
        scores = Scores.model_validate(scores.model_dump(exclude={"train_overlap_percent"}))
    return scores, read_translations(scratch, "test", len(rows))


def score_translations(
    hypotheses: str | Path | Sequence[str], references: str | Path | References
) -> dict[str, float | str]:
    """Score translations, as `conslt score` does.

    Args:
        hypotheses: A list of sentences, or a file with one on each line.
        references: Likewise. An item of the list may be a list of several references.

    Returns:
        Each score from 0 to 100 by name, and BLEU's `signature`.

    Example:
        >>> conslt.score_translations(["it will rain ."], ["tomorrow it will rain ."])["chrf"]
    """
    reference_rows, label = load_references(references)
    return Scores.model_validate(
        Scorer(reference_rows).compute_scores(load_hypotheses(hypotheses, len(reference_rows), label))
    ).model_dump()


def load_references(references: str | Path | References) -> tuple[list[list[str]], str]:
    """All references of each sentence, and a description of their origin."""
    if isinstance(references, str | PathLike):
        return [[line] for line in read_references(Path(references))], str(references)
    rows = [list(row) if isinstance(row, list | tuple) else [row] for row in references]
    for number, row in enumerate(rows, start=1):
        if not (row and all(isinstance(text, str) and text.strip() for text in row)):
            raise InputError(f"reference {number} must be a sentence or a list of sentences, not {row!r:.60}.")
    return rows, "the given references"  # type: ignore[return-value]


def load_hypotheses(hypotheses: str | Path | Sequence[str], row_count: int, references_label: str) -> list[str]:
    if isinstance(hypotheses, str | PathLike):
        return read_hypotheses(Path(hypotheses), row_count, references_label)
    for number, text in enumerate(hypotheses := list(hypotheses), start=1):
        if not isinstance(text, str):
            raise InputError(f"hypothesis {number} must be a sentence, not {text!r:.60}.")
    return hypotheses
