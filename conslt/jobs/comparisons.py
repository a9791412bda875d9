"""The record of a comparison of systems, and its tables."""

from typing import Annotated

from conslt.config.schema import Settings
from conslt.formatting import Table
from conslt.jobs.identity import Identity
from conslt.jobs.records import get_score_label
from conslt.jobs.results import SeedRun
from conslt.storage.json_records import OMIT_IF_NONE, Record
from conslt.storage.table_formats import SIGNIFICANCE_MARK, Estimate

SIGNIFICANCE_LEVEL = 0.05
TABLE_METRICS = ("bleu1", "bleu2", "bleu3", "bleu", "rouge_l", "chrf")


class MetricResult(Record):
    """A system's mean over its seeds in one metric. The baseline has no `difference`, interval or p-value."""

    score: float
    std: float | None  # None for one seed
    difference: Annotated[float | None, OMIT_IF_NONE] = None
    low: Annotated[float | None, OMIT_IF_NONE] = None
    high: Annotated[float | None, OMIT_IF_NONE] = None
    p_value: Annotated[float | None, OMIT_IF_NONE] = None
    significant: Annotated[bool | None, OMIT_IF_NONE] = None


class SystemResult(MetricResult):
    """One system of a comparison. The inherited fields are in the comparison's `metric`."""

    name: str
    seeds: int
    bleu: float
    train_overlap_percent: float | None = None
    scores: dict[str, MetricResult]  # by metric
    chosen: Annotated[Settings | None, OMIT_IF_NONE] = None  # in an ablation, the settings selected on dev
    runs: Annotated[list[SeedRun] | None, OMIT_IF_NONE] = None  # in an ablation


class ComparisonResult(Record):
    """comparison.json."""

    references: str  # a description
    metric: str
    systems: list[SystemResult]
    signature: str
    notes: list[str]

    def build_table(self) -> Table:
        """The table for a paper: a row for each system, and a column for each metric."""
        rows = [
            [
                system.name,
                system.seeds,
                *(Estimate(result.score, result.std, bool(result.significant)) for result in system.scores.values()),
            ]
            for system in self.systems
        ]
        baseline = self.systems[0]
        adjustment = ", Holm-adjusted in each column" if len(self.systems) > 2 else ""
        caption = [
            f"Scores on {self.references}: mean ± standard deviation over seeds.",
            f"{SIGNIFICANCE_MARK} marks a difference from {baseline.name} with p < {SIGNIFICANCE_LEVEL}{adjustment}.",
        ]
        if any(system.seeds == 1 for system in self.systems):
            caption.append("For a system with one seed, the test does not cover the variance over seeds.")
        if self.systems[1].p_value is None:
            caption.append(f"{get_score_label(self.metric)} was not tested, which needs two seeds of each system.")
        if overlap := max(system.train_overlap_percent or 0 for system in self.systems):
            caption.append(f"{overlap:.1f}% of the sentences also occur in train.")
        caption.append(f"BLEU signature: {self.signature}")
        return Table(["system", "seeds", *map(get_score_label, baseline.scores)], rows, " ".join(caption))

    def build_numeric_table(self) -> Table:
        """The values of `build_table` unrounded, with one number in each cell."""
        suffixes = {"score": "", "std": "_std", "p_value": "_p_value"}
        columns = [(metric, field) for metric in self.systems[0].scores for field in suffixes]
        return Table(
            ["system", "seeds", *(metric + suffixes[field] for metric, field in columns)],
            [
                [system.name, system.seeds, *(getattr(system.scores[metric], field) for metric, field in columns)]
                for system in self.systems
            ],
        )


class AblationResult(ComparisonResult, Identity):
    """ablation.json."""
