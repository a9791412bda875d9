"""States whether an auxiliary loss helped, and whether it acted on the training at all."""

from pathlib import Path

from conslt.config.loss_terms import CONTRASTIVE_TERM, LossTermSpec
from conslt.jobs.comparisons import ComparisonResult
from conslt.jobs.records import METRICS_FILE, JobMetrics, get_score_label, get_validations, read_history


def describe_loss_effect(term: LossTermSpec, comparison: ComparisonResult, directory: Path) -> str:
    """`comparison` is of the runs without and with `term`, and `directory` holds one with it."""
    without_loss, with_loss = comparison.systems
    difference = with_loss.score - without_loss.score
    name = "The contrastive loss" if term == CONTRASTIVE_TERM else term.label[0].upper() + term.label[1:]
    conclusion = "made no measurable difference"
    if with_loss.significant:
        conclusion = "helped" if difference > 0 else "lowered the score"
    text = f"{name} {conclusion}: {difference:+.2f} dev {get_score_label(comparison.metric)}"
    if with_loss.p_value is not None:
        text += f" (95% interval {with_loss.low:+.2f} to {with_loss.high:+.2f}, p = {with_loss.p_value:.2g})"
    if min(without_loss.seeds, with_loss.seeds) == 1:
        text += ", on one seed"
    return f"{text}. {_describe_activity(term, directory)}".rstrip()


def _describe_activity(term: LossTermSpec, directory: Path) -> str:
    """Empty for R-Drop and CTC, whose values the history does not hold."""
    history, section = get_validations(read_history(directory)), term.weight_setting.removesuffix(".weight")
    is_contrastive = term == CONTRASTIVE_TERM
    prefix = "The contrastive loss " if is_contrastive else f"{section} "
    for note in JobMetrics.load(directory / METRICS_FILE).notes:
        if note.startswith(prefix):
            return f"It did not act: it {note.removeprefix(prefix)}"
    if not (is_contrastive or section in history[0].plugin_losses):
        return ""
    values = [entry.contrastive_loss if is_contrastive else entry.plugin_losses[section] for entry in history]
    return f"Its value went from {values[0]:.3g} at the first validation to {values[-1]:.3g} at the last."
