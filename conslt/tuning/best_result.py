"""Selects a search's winner, and notes the limits of the evidence for it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from conslt.config.loss_terms import list_loss_terms
from conslt.config.schema import Config, Settings
from conslt.data.corpus import Corpus
from conslt.evaluation.metrics import Scorer
from conslt.evaluation.significance import compare_seed_scores, compare_systems
from conslt.formatting import format_setting_value
from conslt.inference.model_files import WEIGHTS_FILE
from conslt.jobs.job import JobStatus, Progress
from conslt.jobs.records import (
    History,
    average_dev_scores,
    get_best_validation,
    get_dev_score_label,
    get_validations,
    read_translations,
)
from conslt.jobs.results import BestResult, FinalistResult, FinalistRun
from conslt.storage.paths import format_relative_path
from conslt.tuning.finalists import Finalist, collect_scores, get_trial_number, rank_by_mean_score
from conslt.tuning.search_space import Range, Space

_MIN_INFORMATIVE_BLEU = 2
_EDGE_FRACTION = 0.05  # of a range, on its own scale
_FINAL_FRACTION, _MIN_FINAL_GAIN = 0.2, 0.01  # still improving: the last fifth of training added over 1% to the score


def select_best_result(
    ranked_trials: Sequence[JobStatus],
    finalists: Sequence[Finalist],
    results: Mapping[str, Progress],
    space: Space,
    corpus: Corpus,
    directory: Path,
) -> BestResult:
    """`results` has the finalists' jobs by name. A finalist that failed on any seed cannot win."""
    runs_by_name = {finalist.name: [results[job.name] for job in finalist.jobs] for finalist in finalists}
    ranked = [finalists[index] for index in rank_by_mean_score(collect_scores(finalists, results))]
    is_confirmed = bool(ranked)
    if not is_confirmed:
        ranked = [Finalist(trial.job.name, trial, trial.job.params, trial.job, 0) for trial in ranked_trials[:2]]
        runs_by_name = {finalist.name: [finalist.trial.progress] for finalist in ranked}
    summaries = [_summarize_finalist(finalist, runs_by_name[finalist.name], directory) for finalist in ranked]
    winner, winner_runs = ranked[0], runs_by_name[ranked[0].name]
    config = winner.trial.job.config.apply_overrides(winner.params)

    notes = [f"Finalist {name} failed: {run.error}" for name, run in results.items() if run.error]
    if len(ranked) > 1 and all(run.metrics for run in winner_runs + runs_by_name[ranked[1].name]):
        notes += _describe_lead(summaries[0], summaries[1], config.train.metric, corpus, directory)
    notes += _describe_range_edges(winner.params, space, config)
    notes += winner_runs[0].metrics.notes if winner_runs[0].metrics else []
    if winner_runs[0].metrics and _is_still_improving(get_validations(winner_runs[0].history)):
        notes.append("The winner was still improving at its last epoch: a larger train.max_epochs may score higher.")
    if config.train.metric == "bleu" and all(run.dev_bleu < _MIN_INFORMATIVE_BLEU for run in summaries[0].runs):
        notes.append(
            "Dev BLEU is too near zero to rank trials. Search again with --set train.metric=chrf and another --name."
        )
    model_directory = summaries[0].runs[0].directory
    return BestResult(
        study=directory.name,
        trial=summaries[0].trial,
        winner=winner.name,
        params=winner.params,
        **average_dev_scores(summaries[0].runs),
        trial_dev_bleu=winner.trial.progress.dev_bleu or 0,
        confirmed=is_confirmed,
        signature=Scorer(corpus.splits["dev"].references, corpus.bleu_tokenizer).signature,
        model=model_directory if (directory / model_directory / WEIGHTS_FILE).exists() else None,
        finalists=summaries if is_confirmed else [],
        notes=notes,
        versions=[],
        train_overlap_percent=corpus.sample_train(config.data.train_fraction).train_overlap_percent,
        data=corpus.describe(config.data.input),
        config=config,
    )


def _summarize_finalist(finalist: Finalist, results: list[Progress], directory: Path) -> FinalistResult:
    runs = [
        FinalistRun(
            seed=job.config.train.seed,
            directory=format_relative_path(job.directory, directory),
            **average_dev_scores([entry]),
            score=entry.score,
        )
        for job, result in zip(finalist.jobs or [finalist.trial.job], results, strict=True)
        if (entry := result.best_entry)
    ]
    return FinalistResult(
        name=finalist.name,
        trial=get_trial_number(finalist.trial),
        params=finalist.params,
        uses_loss=bool(finalist.template.config.contrastive.weight),
        **average_dev_scores(runs),
        runs=runs,
    )


def _describe_lead(
    winner: FinalistResult, runner_up: FinalistResult, metric: str, corpus: Corpus, directory: Path
) -> list[str]:
    """Test the winner's lead in the `metric` that selected it."""
    pair, dev = (runner_up, winner), corpus.splits["dev"]
    label = "less dev loss" if metric == "loss" else get_dev_score_label(metric)
    if metric in ("bleu", "chrf"):
        systems = [
            [read_translations(directory / run.directory, "dev", len(dev)) for run in finalist.runs]
            for finalist in pair
        ]
        (lead,) = compare_systems(systems, dev.references, corpus.bleu_tokenizer, metric)
    elif len(winner.runs) > 1:
        lead = compare_seed_scores(*([run.score for run in finalist.runs] for finalist in pair))
    else:
        return [
            f"The winner's lead in dev {metric} rests on one seed. Use --finalist-seeds 3 to estimate seed variance."
        ]
    description = f"{lead.difference:+.2f} {label}, 95% interval {lead.low:+.2f} to {lead.high:+.2f}"
    if lead.low <= 0:
        return [f"The winner is within noise of the runner-up, {runner_up.name}: {description}."]
    if len(winner.runs) == 1:
        return [
            f"The winner's lead ({description}) rests on one seed. Use --finalist-seeds 3 to estimate seed variance."
        ]
    return []


def _describe_range_edges(params: Settings, space: Space, config: Config) -> list[str]:
    disabled = tuple(
        term.weight_setting.removesuffix("weight") for term in list_loss_terms(config) if not term.is_enabled(config)
    )
    notes = []
    for name, dimension in space.items():
        # A control's weight of 0 may lie outside the range.
        if isinstance(dimension, Range) and params[name] in dimension and not name.startswith(disabled):
            points = (dimension.low, cast(float, params[name]), dimension.high)
            low, value, high = map(math.log, points) if dimension.log else points
            if min(value - low, high - value) <= _EDGE_FRACTION * (high - low):
                bounds = f"{dimension.low:g} to {dimension.high:g}"
                notes.append(
                    f"{name} = {format_setting_value(params[name])} is at the edge of its range, {bounds}. "
                    "Search a wider one with --warm-start."
                )
    return notes


def _is_still_improving(history: History) -> bool:
    early_scores = [entry.score for entry in history if entry.progress <= 1 - _FINAL_FRACTION]
    best = get_best_validation(history)
    return best is history[-1] and (
        not early_scores or best.score - max(early_scores) > _MIN_FINAL_GAIN * abs(best.score)
    )
