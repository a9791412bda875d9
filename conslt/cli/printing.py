"""Results on standard output. Commands import this module when they run."""

from collections.abc import Iterable, Mapping

from rich.console import Console

from conslt.cli.json_output import format_json
from conslt.formatting import (
    Table,
    describe_train_overlap,
    format_cell,
    format_params,
    format_setting_value,
    print_to_stdout,
)
from conslt.jobs.comparisons import ComparisonResult
from conslt.jobs.evaluations import EvaluationResult
from conslt.jobs.records import SCORE_LABELS, Scores, get_score_label
from conslt.jobs.results import BestResult, FinalResult, format_run_name
from conslt.storage.json_records import Record

_PIPE_WIDTH = 1000  # so that a table in a file is not wrapped


def print_json(content: object) -> None:
    print(format_json(content.model_dump() if isinstance(content, Record) else content, indent=2))


def print_table(table: Table) -> None:
    Console(width=None if Console().is_terminal else _PIPE_WIDTH).print(table.render())


def print_scores(scores_by_heading: Mapping[str, Scores]) -> None:
    columns = [scores.values for scores in scores_by_heading.values()]
    rows = [
        [get_score_label(key), *(column.get(key) for column in columns)]
        for key in dict.fromkeys([*SCORE_LABELS, *columns[0]])
        if any(key in column for column in columns)
    ]
    print_table(Table(["", *scores_by_heading], rows))
    _print_footer(next(iter(scores_by_heading.values())).signature, {}, [])


def print_best(best: BestResult) -> None:
    if best.finalists:
        rows = [
            [
                finalist.name,
                format_params(finalist.params),
                " ".join(format_cell(run.displayed_score) for run in finalist.runs),
                finalist.displayed_score,
            ]
            for finalist in best.finalists
        ]
        print_table(Table(["finalist", "hyperparameters", "by seed", best.displayed_label], rows))
        print_to_stdout()
    print_to_stdout(f"Winner: {best.winner}, {best.displayed_label} {best.displayed_score:.2f} on {best.data.label}")
    for name, value in best.params.items():
        print_to_stdout(f"  {name} = {format_setting_value(value)}")
    if best.confirmed:
        print_to_stdout(best.describe_score())
    _print_footer(best.signature, best.train_overlap_percent, best.notes)


def print_final(final: FinalResult) -> None:
    third_score = {"exact_match": "exact match"} if final.config.train.metric == "chrf" else {"rouge_l": "ROUGE F1"}
    title = f"{len(final.folds)}-fold cross-validation" if final.folds else "Final models"
    print_to_stdout(f"{title} on {final.data.label}")
    for fold in final.folds or []:
        signers = f", of the signers {', '.join(fold.signers):.200}" if fold.signers else ""
        print_to_stdout(f"  fold {fold.fold} holds out {fold.row_counts['test']:,} rows{signers}")
    print_table(final.build_table({"bleu": "BLEU", "chrf": "chrF", **third_score, "wer": "WER"}))
    if pooled := final.pooled:
        print_to_stdout(f"All held-out rows together: BLEU {pooled.bleu:.2f}, chrF {pooled.values['chrf']:.2f}")
    notes = [f"these seeds mix versions of the code: {', '.join(final.versions)}."] if len(final.versions) > 1 else []
    notes += [f"{format_run_name(failure)} failed, and is not in the mean: {failure.error}" for failure in final.failed]
    _print_footer(final.mean.dev.signature, final.train_overlap_percent, notes)


def print_evaluation(evaluation: EvaluationResult) -> None:
    print_to_stdout(f"Scores on {evaluation.references}")
    if len(evaluation.runs) == 1:
        return print_scores({evaluation.runs[0].model: evaluation.mean})
    keys = [key for key in evaluation.mean.values if key in ("bleu", "chrf", "rouge_l") or key not in SCORE_LABELS]
    rows = [[run.model, *(run.scores.values[key] for key in keys)] for run in evaluation.runs]
    print_table(Table(["model", *map(get_score_label, keys)], rows))
    print_to_stdout()
    print_scores({"mean": evaluation.mean, "std": evaluation.std})


def print_comparison(comparison: ComparisonResult) -> None:
    label = get_score_label(comparison.metric)
    print_to_stdout(f"{label} on {comparison.references}, against {comparison.systems[0].name}")
    rows = []
    for system in comparison.systems:
        row: list[object] = [system.name, system.train_overlap_percent, system.seeds, system.score, system.std]
        if system.p_value is not None:
            p_value = "<0.001" if system.p_value < 0.001 else f"{system.p_value:.3f}"
            interval = f"{system.low:+.2f} to {system.high:+.2f}"
            row += [f"{system.difference:+.2f}", interval, p_value, "yes" if system.significant else "no"]
        rows.append(row)
    print_table(
        Table(["", "% in train", "seeds", label, "std", "difference", "95% interval", "p", "significant"], rows)
    )
    _print_footer(comparison.signature, {}, comparison.notes)


def _print_footer(signature: str, train_overlap_percent: Mapping[str, float], notes: Iterable[str]) -> None:
    lines = [
        f"BLEU signature: {signature}",
        describe_train_overlap(train_overlap_percent),
        *(f"Note: {note}" for note in notes),
    ]
    print_to_stdout("\n".join(filter(None, lines)))
