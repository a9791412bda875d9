"""K-fold cross-validation over the training split. Dev selects each model, so no selection sees a held-out row."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from conslt.data.corpus import Split
from conslt.data.loading import CorpusSource, is_input_missing, make_split
from conslt.data.readers.rows import Row
from conslt.data.splitting.assignment import assign_folds
from conslt.data.splitting.folds import Fold
from conslt.evaluation.metrics import Scorer
from conslt.execution.resources import ResourceRequest
from conslt.experiments.multi_seed import list_reported_seeds, log_parent_results, summarize_seeds
from conslt.experiments.session import open_run_session
from conslt.experiments.spec import ExperimentSpec
from conslt.jobs.evaluations import EvaluationRun, build_sentence_results, save_evaluation, summarize_evaluation
from conslt.jobs.job import Job
from conslt.jobs.records import Scores, read_translations
from conslt.jobs.results import FINAL_FILE, FinalResult, FoldSummary, SeedRun
from conslt.jobs.seeds import build_seed_jobs, check_seed_count, get_first_final_seed


def cross_validate(
    spec: ExperimentSpec, fold_count: int, by_signer: bool, seed_count: int, directory: Path, request: ResourceRequest
) -> FinalResult:
    """Train `seed_count` models for each fold, in fold-K/seed-N. The `test` scores are on the held-out folds."""
    check_seed_count(seed_count, "--seeds")
    source, data_config = CorpusSource(spec.corpus_path or spec.corpus.name, spec.config.data), spec.config.data
    all_rows = source.read_rows("train")
    rows = [row for row in all_rows.rows if not (data_config.skip_missing and is_input_missing(row, data_config.input))]
    train, dev_rows = make_split(replace(all_rows, rows=rows), None), source.read_rows("dev").rows
    folds = assign_folds(spec.corpus, rows, dev_rows, fold_count, by_signer, data_config.allow_overlap)
    first_seed = get_first_final_seed(spec.config) if spec.arguments.study else spec.config.train.seed
    kind = f"{fold_count} folds{' by signer' * by_signer}, seeds from {first_seed}"
    with open_run_session(spec, directory, kind, request, directory.resolve().name) as session:
        seeds = max(
            (list_reported_seeds(_get_fold_directory(directory, fold), first_seed, seed_count) for fold in folds),
            key=len,
        )
        templates = [_build_fold_job(session.spec, fold, directory) for fold in folds]
        # Ordered by seed, so that the first seeds of an interrupted command have covered every row.
        jobs = [job for seed in seeds for template in templates for job in build_seed_jobs(template, [seed])]
        final = summarize_seeds(session.spec, jobs, session.run_jobs("Folds", jobs), directory)
        overlaps = {name: scores.values["train_overlap_percent"] for name, scores in final.mean.by_split.items()}
        final = final.replace(
            folds=[_summarize_fold(fold, rows, by_signer) for fold in folds],
            pooled=_pool_held_out_rows(session.spec, folds, train, final.runs, directory),
            train_overlap_percent={"dev": overlaps["dev"], "held-out": overlaps["test"]},
        )
        final.save(directory / FINAL_FILE)
        log_parent_results(session, final)
    return final


def _get_fold_directory(directory: Path, fold: Fold) -> Path:
    return directory / f"fold-{fold.number}"


def _build_fold_job(spec: ExperimentSpec, fold: Fold, directory: Path) -> Job:
    fingerprint = fold.select_rows(spec.corpus).splits["test"].fingerprint
    tags = {"conslt.fold": str(fold.number)}
    return Job(f"fold {fold.number}", spec.config, _get_fold_directory(directory, fold), fingerprint, tags, fold=fold)


def _summarize_fold(fold: Fold, rows: Sequence[Row], by_signer: bool) -> FoldSummary:
    held_out_count = len(fold.held_out_pairs)
    return FoldSummary(
        fold=fold.number,
        row_counts={"train": len(rows) - held_out_count, "dev": len(fold.dev_indices), "test": held_out_count},
        signers=sorted({rows[index].signer for index in fold.held_out_pairs}) if by_signer else None,
    )


def _pool_held_out_rows(
    spec: ExperimentSpec, folds: Sequence[Fold], train: Split, runs: Sequence[SeedRun], directory: Path
) -> Scores | None:
    """Save an evaluation with a run for each seed that has all folds, and return its mean. None if no seed has."""
    scorer, evaluation_runs, sentences = Scorer(train.references, spec.corpus.bleu_tokenizer), [], []
    fold_numbers = {index: fold.number for fold in folds for index in fold.held_out_pairs}
    row_counts = [len(fold.held_out_pairs) for fold in folds]
    for seed in dict.fromkeys(run.seed for run in runs):
        if len(seed_runs := [run for run in runs if run.seed == seed]) < len(folds):
            continue
        by_index: dict[int, str] = {}
        for fold, run, row_count in zip(folds, seed_runs, row_counts, strict=True):
            by_index.update(
                zip(fold.held_out_pairs, read_translations(directory / run.model, "test", row_count), strict=True)
            )
        translations, name = [by_index[index] for index in range(len(train))], f"seed {seed}"
        # Scores that the translations alone do not determine, such as a user's metric, are averaged over the folds.
        fold_scores = [run.by_split["test"].values for run in seed_runs]
        averages = {key: fmean([scores[key] for scores in fold_scores], row_counts) for key in fold_scores[0]}
        scores = Scores.model_validate({**averages, **scorer.compute_scores(translations)})
        evaluation_runs.append(EvaluationRun(model=name, scores=scores))
        sentences += [
            sentence.replace(fold=fold_numbers[index])
            for index, sentence in enumerate(build_sentence_results(name, train, spec.config.data.input, translations))
        ]
    if not evaluation_runs:
        return None
    label = f"the train split of {spec.identity.data.label}, by {len(folds)}-fold cross-validation"
    evaluation = summarize_evaluation(evaluation_runs, label)
    save_evaluation(evaluation, sentences, directory)
    return evaluation.mean
