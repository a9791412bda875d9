"""The report's tables."""

from dataclasses import replace
from pathlib import Path

from conslt.config.loss_terms import LossTermSpec
from conslt.config.schema import Config
from conslt.data.corpus import DataDescription, Split
from conslt.evaluation.metrics import Scorer
from conslt.experiments.comparison import compare_outputs, read_seed_output
from conslt.experiments.status import StudyStatus
from conslt.formatting import Table, describe_train_overlap, format_params
from conslt.jobs.comparisons import ComparisonResult
from conslt.jobs.records import get_score_label, read_translations
from conslt.jobs.results import BestResult, FinalistResult, FinalResult

_SAMPLE_COUNT = 10
_SEED_TABLE_SCORES = ("bleu", "rouge_l", "rouge_l_papers", "rouge_l_slrt", "chrf", "exact_match")
# Dev ROUGE, dev BLEU-4, test ROUGE and test BLEU-4, from STMC's glosses with the final " ." kept.
_PUBLISHED_CASCADE_SCORES: list[list[object]] = [
    ["STMC-Transformer, as Fu et al. (2023) quote it", 46.31, 22.47, 46.77, 24.00],
    ["ConSLT, Fu et al. (2023)", 47.52, 24.27, 47.65, 25.48],
]


def _build_caption(text: str, result: BestResult | FinalResult | None) -> str:
    return f"{text} {describe_train_overlap(result.train_overlap_percent if result else {})}".rstrip()


def build_trials_table(status: StudyStatus) -> Table:
    text = f"Trials on {status.data.label}. A complete trial is scored with beam search, and any other greedily."
    return replace(status.build_trial_table(), caption=_build_caption(text, status.best))


def build_finalists_table(best: BestResult) -> Table:
    return Table(
        ["finalist", "hyperparameters", "seeds", best.displayed_label],
        [
            [finalist.name, format_params(finalist.params), len(finalist.runs), finalist.displayed_score]
            for finalist in best.finalists
        ],
        _build_caption(f"Finalists, by their mean over new seeds, on {best.data.label}.", best),
    )


def build_seeds_table(final: FinalResult) -> Table:
    caption = _build_caption(f"Final models on {final.data.label}.", final)
    table = final.build_table({name: get_score_label(name) for name in _SEED_TABLE_SCORES})
    return replace(table, caption=f"{caption} BLEU signature: {final.mean.dev.signature}")


def build_published_table(final: FinalResult) -> Table:
    scores = [split.values[key] for split in final.mean.by_split.values() for key in ("rouge_l_papers", "bleu")]
    return Table(
        ["system", "dev ROUGE", "dev BLEU-4", "test ROUGE", "test BLEU-4"],
        [*_PUBLISHED_CASCADE_SCORES, [f"this study, mean of {len(final.runs)} seeds", *scores]],
        _build_caption(
            "PHOENIX14T from STMC's glosses. Our ROUGE follows signjoey (β=1.2). Our loss is the paper's as defined in "
            "docs/method.md; the config may differ.",
            final,
        ),
    )


def find_loss_pair(best: BestResult, base: Config, term: LossTermSpec) -> list[FinalistResult]:
    """The best finalist without `term` and the best with it. Empty unless both exist. `base` is the study's config."""
    best_by_loss = {
        term.is_enabled(base.apply_overrides(finalist.params)): finalist for finalist in reversed(best.finalists)
    }
    return [best_by_loss[False], best_by_loss[True]] if len(best_by_loss) == 2 else []


def compare_loss_pair(
    best: BestResult, pair: list[FinalistResult], directory: Path, dev: Split, tokenizer: str | None
) -> ComparisonResult:
    systems = [
        [read_seed_output(directory / run.directory, "dev", len(dev)) for run in finalist.runs] for finalist in pair
    ]
    names, scorer = [finalist.name for finalist in pair], Scorer(dev.references, tokenizer)
    return compare_outputs(
        names, systems, scorer, "dev", "bleu" if (metric := best.config.train.metric) == "loss" else metric
    )


def build_loss_table(best: BestResult, comparison: ComparisonResult) -> Table:
    caption = [
        f"Finalists without and with the loss, on {best.data.label}.",
        *comparison.notes,
        "The run without it keeps the hyperparameters that were tuned with it; see conslt ablate controls.",
    ]
    rows = [[system.name, system.seeds, system.score] for system in comparison.systems]
    headings = ["finalist", "seeds", f"dev {get_score_label(comparison.metric)}"]
    return Table(headings, rows, _build_caption(" ".join(caption), best))


def build_samples_table(model_directory: Path, dev: Split, data: DataDescription) -> Table:
    translations = read_translations(model_directory, "dev", len(dev))
    inputs = dev.glosses if data.input == "glosses" else dev.names
    indices = range(0, len(dev), max(1, len(dev) // _SAMPLE_COUNT))[:_SAMPLE_COUNT]
    return Table(
        ["input", "reference", "translation"],
        [[inputs[index] if inputs else f"row {index + 1}", dev.texts[index], translations[index]] for index in indices],
        f"Evenly spaced dev sentences of {data.label}.",
    )
