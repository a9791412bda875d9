"""The runs behind each table of docs/results.md. An arm that depends on a tuned value is empty until that is known."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from records import Ensemble, Records, Run, Training

from conslt.config.schema import Settings
from conslt.experiments.ablation import Arm, build_arms
from conslt.jobs.seeds import MAX_SEED_COUNT

ABLATION_SEEDS, LEVER_SEEDS, FINAL_SEEDS = range(1, 6), range(1, 5), range(1, 11)
TEACHER_SEEDS = range(1, 6), range(6, 11)
TUNING_SEED = MAX_SEED_COUNT + 1
COMPACT, CASCADE = Training("phoenix14t", "compact"), Training("phoenix14t", "cascade")
CORPUS_SIZES = {
    **{f"{fraction:.0%}": COMPACT.apply_settings({"data.train_fraction": fraction}) for fraction in (0.1, 0.25, 0.5)},
    "100%": COMPACT,
    "GKSL": Training("gksl", "compact"),
}
# Runs that no plan repeats, by the ids of their records.
UNPLANNED_LEVERS = {
    "`compact`, seeds 101 to 104": [
        "phoenix14t-1caef17647",
        "phoenix14t-cfeea2bba5",
        "phoenix14t-9a880f15f2",
        "phoenix14t-e42c6603ec",
    ],
    "their ensemble": ["phoenix14t-ensemble-c5debacd7e"],
    "that, distilled at weight 0.8 on three times the rows": ["phoenix14t-6d879292bb"],
    "one network for both directions (removed)": [
        "phoenix14t-1982e45fa7",
        "phoenix14t-830fc3f650",
        "phoenix14t-1e7894e07d",
        "phoenix14t-61a2ab9d08",
    ],
    "15% of input tokens masked, 16 epochs (removed)": [
        "phoenix14t-f0b39cc4a5",
        "phoenix14t-586862501c",
        "phoenix14t-f78a23cf6b",
    ],
}


@dataclass
class Plan:
    arms: dict[str, list[Run]] = field(default_factory=dict)  # the baseline first
    candidates: dict[str, list[Training]] = field(default_factory=dict)  # by arm; the best on dev gives its settings
    selected: dict[str, Settings] = field(default_factory=dict)  # by arm

    def list_runs(self) -> list[Run]:
        """Ordered by seed, so that an interrupted plan has covered every arm."""
        ordinals = [(ordinal, run) for runs in self.arms.values() for ordinal, run in enumerate(runs)]
        tuning_runs: list[Run] = [run for runs in self.candidates.values() for run in runs]
        return tuning_runs + [run for _, run in sorted(ordinals, key=lambda pair: pair[0])]


def build_seed_runs(template: Training, seeds: Iterable[int], scores_test: bool = False) -> list[Training]:
    return [replace(template.apply_settings({"train.seed": seed}), scores_test=scores_test) for seed in seeds]


def plan_arms(base: Training, arms: Iterable[Arm], records: Records) -> Plan:
    """Like `conslt ablate`: each arm's candidate is selected on dev, on a seed that the comparison does not use."""
    plan = Plan()
    for arm in arms:
        template, selected = base.apply_settings(arm.settings), arm.candidates[0]
        if len(arm.candidates) > 1:
            runs = [template.apply_settings(candidate | {"train.seed": TUNING_SEED}) for candidate in arm.candidates]
            plan.candidates[arm.name], plan.arms[arm.name] = runs, []
            if any(run.id not in records for run in runs):
                continue
            scores = [records[run.id].splits["dev"].scores["bleu"] for run in runs]
            selected = arm.candidates[scores.index(max(scores))]
        plan.selected[arm.name] = selected
        plan.arms[arm.name] = [*build_seed_runs(template.apply_settings(selected), ABLATION_SEEDS, scores_test=True)]
    return plan


def plan_ablation(base: Training, kind: str, records: Records) -> Plan:
    return plan_arms(base, build_arms(kind, base.config, {}), records)


def plan_loss_effect(base: Training, records: Records) -> Plan:
    """No loss, and the paper's form of the loss."""
    baseline, *_, with_loss = build_arms("loss", base.config, {})
    return plan_arms(base, [baseline, with_loss], records)


def plan_negatives(base: Training, records: Records) -> Plan:
    """Every pool takes the τ that was selected for the paper's."""
    plan = plan_loss_effect(base, records)
    temperature = plan.selected.get("token + kl", {}).get("contrastive.temperature")
    arms = build_arms("negatives", base.config, {"kl": temperature} if temperature else {})
    if temperature is None:
        return Plan({arm.name: [] for arm in arms}, plan.candidates)
    return plan_arms(base, arms, records)


def plan_precision(records: Records) -> Plan:
    """On a GPU with bfloat16, which `train.precision=auto` selects."""
    no_loss = CASCADE.apply_settings({"contrastive.weight": 0})
    return plan_arms(no_loss, [Arm("bfloat16", {}), Arm("float32", {"train.precision": "float32"})], records)


def build_student(teacher_seeds: Iterable[int]) -> Training:
    return Training("phoenix14t", "compact-student", teachers=tuple(build_seed_runs(COMPACT, teacher_seeds)))


def plan_levers(records: Records) -> Plan:
    """On dev only."""
    reverse = COMPACT.apply_settings({"model.reverse_layers": 2, "decode.lexicon_weight": 0, "decode.beam": 64})
    return Plan(
        {
            "`compact`": [*build_seed_runs(COMPACT, FINAL_SEEDS)],
            "a reverse model, and a beam of 64": [*build_seed_runs(reverse, LEVER_SEEDS)],
            "that, distilled: `compact-student`": [*build_seed_runs(build_student(TEACHER_SEEDS[0]), LEVER_SEEDS)],
        }
    )


def plan_headline(records: Records) -> Plan:
    """Each half of the students has its own teachers, which are five of the seeds of `compact`."""
    teachers = build_seed_runs(COMPACT, FINAL_SEEDS, scores_test=True)
    students = [
        run for seeds in TEACHER_SEEDS for run in build_seed_runs(build_student(seeds), seeds, scores_test=True)
    ]
    return Plan(
        {
            "`compact`, the default": [*teachers],
            "`compact-student`": [*students],
            "the ensemble of `compact`": [Ensemble(tuple(teachers), scores_test=True)],
            "the ensemble of `compact-student`": [Ensemble(tuple(students), scores_test=True)],
        }
    )


PLANS: dict[str, Callable[[Records], Plan]] = {
    "headline": plan_headline,
    "levers": plan_levers,
    **{f"size-{name.rstrip('%').lower()}": partial(plan_loss_effect, base) for name, base in CORPUS_SIZES.items()},
    **{
        f"{base.preset}-{kind}": partial(plan_negatives, base)
        if kind == "negatives"
        else partial(plan_ablation, base, kind)
        for base in (COMPACT, CASCADE)
        for kind in ("loss", "negatives", "controls")
    },
    "cascade-precision": plan_precision,
}
