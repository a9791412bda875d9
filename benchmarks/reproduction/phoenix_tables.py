"""The rows of the tables on PHOENIX14T, and of the one on corpus size."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from estimates import compare_arms, format_comparison, format_mean, format_values, get_scores, select_records
from plans import ABLATION_SEEDS, CORPUS_SIZES, PLANS, UNPLANNED_LEVERS, plan_loss_effect
from records import Records, RunRecord

type Row = dict[str, str]  # by heading

SCORE_COLUMNS = {
    "dev BLEU-4": ("dev", "bleu"),
    "test ROUGE": ("test", "rouge_l_papers"),
    "test BLEU-4": ("test", "bleu"),
    "test, plain beam": ("test", "bleu_plain_beam"),
    "test, without ` .`": ("test", "bleu_no_period"),
}
# In the order of `SCORE_COLUMNS`.
PUBLISHED_SCORES = {
    "STMC-Transformer, as the paper quotes it": ("22.47", "46.77", "24.00", "24.00", ""),
    "ConSLT, the paper's mean of ten seeds": ("24.27", "47.65", "25.48", "25.48", ""),
    "SLTUNET, with extra translation data": ("", "", "", "", "26.00"),
}
# Test BLEU-4 in the paper's Tables 4 and 5.
PAPER_BLEU = {
    "no loss": 24.00,
    "sentence + cosine": 24.36,
    "token + cosine": 24.59,
    "sentence + kl": 25.07,
    "token + kl": 25.48,
    "batch": 24.79,
    "batch minus sentence": 24.92,
    "vocabulary": 25.14,
    "vocabulary minus sentence": 25.48,
}


def _select_arms(plan_name: str, records: Records) -> dict[str, list[RunRecord]]:
    return {name: select_records(runs, records) for name, runs in PLANS[plan_name](records).arms.items()}


def _format_scores(arm: list[RunRecord]) -> Row:
    return {heading: format_mean(get_scores(arm, *column)) for heading, column in SCORE_COLUMNS.items()}


def _average_detail(arm: list[RunRecord], name: str) -> float:
    return fmean(record.details[name] for record in arm)


def build_headline_rows(records: Records) -> Iterator[Row]:
    for name, scores in PUBLISHED_SCORES.items():
        yield {"system": name, "runs": ""} | dict(zip(SCORE_COLUMNS, scores, strict=True))
    for name, arm in _select_arms("headline", records).items():
        yield {"system": name, "runs": str(len(arm))} | _format_scores(arm)


def build_seed_rows(records: Records) -> Iterator[Row]:
    default, recipe, *_ = _select_arms("headline", records).values()
    default_by_seed = {record.settings["train.seed"]: [record] for record in default}
    for record in recipe:
        seed = record.settings["train.seed"]
        default_score = format_mean(get_scores(default_by_seed.get(seed, []), "test"))
        yield {"seed": str(seed), **_format_scores([record]), "`compact`, test BLEU-4": default_score}


def build_lever_rows(records: Records) -> Iterator[Row]:
    arms = _select_arms("levers", records)
    arms |= {name: [records[run_id] for run_id in run_ids] for name, run_ids in UNPLANNED_LEVERS.items()}
    baseline = next(iter(arms.values()))
    for name, arm in arms.items():
        yield {
            "method": name,
            "dev BLEU-4": format_mean(get_scores(arm, "dev")),
            "change": "" if arm is baseline else format_comparison(compare_arms(baseline, arm, "dev")),
            "by seed": format_values(get_scores(arm, "dev")),
            "plain beam": format_mean(get_scores(arm, "dev", "bleu_plain_beam")),
        }


def build_ablation_rows(plan_name: str, records: Records) -> Iterator[Row]:
    arms, selected = _select_arms(plan_name, records), PLANS[plan_name](records).selected
    baseline = next(iter(arms.values()))
    for name, arm in arms.items():
        row = {
            "arm": name,
            "tuned value": ", ".join(f"{value:g}" for value in selected.get(name, {}).values()),
            "dev BLEU-4": format_mean(get_scores(arm, "dev")),
            "test BLEU-4": format_mean(get_scores(arm, "test")),
            "change on test": "" if arm is baseline else format_comparison(compare_arms(baseline, arm, "test")),
            "test, by seed": format_values(get_scores(arm, "test"), 1),
            "test, plain beam": format_mean(get_scores(arm, "test", "bleu_plain_beam")),
        }
        yield row | ({"the paper": f"{PAPER_BLEU[name]:.2f}"} if name in PAPER_BLEU else {})


def select_size_arms(records: Records) -> Iterator[tuple[str, float, list[RunRecord], list[RunRecord]]]:
    """Each corpus's name and τ, and its runs without and with the loss, once all have a record."""
    for name, base in CORPUS_SIZES.items():
        plan = plan_loss_effect(base, records)
        baseline, with_loss = (select_records(runs, records) for runs in plan.arms.values())
        if len(baseline) == len(with_loss) == len(ABLATION_SEEDS):
            (temperature,) = plan.selected["token + kl"].values()
            yield name, temperature, baseline, with_loss


def build_size_rows(records: Records) -> Iterator[Row]:
    for name, temperature, *arms in select_size_arms(records):
        yield {
            "training data": name,
            "τ": f"{temperature:g}",
            "test BLEU-4, no loss": format_mean(get_scores(arms[0], "test")),
            "with the loss": format_mean(get_scores(arms[1], "test")),
            **{f"change on {split}": format_comparison(compare_arms(*arms, split)) for split in ("test", "dev")},
            "mean cosine": " → ".join(f"{_average_detail(arm, 'mean_cosine'):.2f}" for arm in arms),
            "effective rank": " → ".join(f"{_average_detail(arm, 'effective_rank'):.0f}" for arm in arms),
        }


def build_size_seed_rows(records: Records) -> Iterator[Row]:
    for name, _, baseline, with_loss in select_size_arms(records):
        tuning_runs = plan_loss_effect(CORPUS_SIZES[name], records).candidates["token + kl"]
        yield {
            "training data": name,
            "dev BLEU-4 at τ = 0.1, 1, 10": format_values(get_scores(select_records(tuning_runs, records), "dev"), 1),
            "test by seed, no loss": format_values(get_scores(baseline, "test"), 1),
            "with the loss": format_values(get_scores(with_loss, "test"), 1),
        }


TABLES = {
    "headline": build_headline_rows,
    "seeds": build_seed_rows,
    "levers": build_lever_rows,
    "sizes": build_size_rows,
    "size-seeds": build_size_seed_rows,
    **{name: partial(build_ablation_rows, name) for name in PLANS if name.startswith(("compact-", "cascade-"))},
}
