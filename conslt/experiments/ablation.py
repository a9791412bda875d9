"""The paper's Tables 4 and 5, and the controls that it lacks."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

from conslt.config.schema import Config, Settings, parse_setting_value
from conslt.errors import InputError, RunError
from conslt.evaluation.metrics import Scorer
from conslt.execution.resources import ResourceRequest
from conslt.experiments.comparison import compare_outputs, read_seed_output
from conslt.experiments.multi_seed import summarize_seeds
from conslt.experiments.output_directory import build_directory_name
from conslt.experiments.session import Session, open_run_session
from conslt.experiments.spec import ExperimentSpec
from conslt.formatting import LOSS_SYMBOLS, format_params
from conslt.jobs.comparisons import AblationResult
from conslt.jobs.job import Job, Progress
from conslt.jobs.records import delete_weights
from conslt.jobs.results import ABLATION_FILE, EMBEDDING_PLOT_FILE
from conslt.jobs.seeds import (
    build_seed_jobs,
    check_seed_count,
    get_first_final_seed,
    get_selection_seeds,
)
from conslt.storage.atomic_writes import write_atomically
from conslt.tuning.finalists import rank_by_mean_score

ABLATIONS_DIRECTORY = Path("mlruns/ablations")
# KL divergences reach tens and cosine distances 2, so one τ cannot suit both.
_TEMPERATURES = {"kl": (0.1, 1.0, 10.0), "cosine": (0.03, 0.1, 0.3)}
_PAPER_WEIGHT = 0.5  # α of the arms with the loss, if the config has none
_RDROP_WEIGHTS = (0.5, 1.5, 5.0)
_ONE_PASS: Settings = {"contrastive.weight": 0, "train.rdrop_weight": 0, "train.two_passes": False}


@dataclass(frozen=True)
class Arm:
    name: str
    settings: Settings
    candidates: tuple[Settings, ...] = ({},)  # one is selected on dev


def build_arms(kind: str, config: Config, temperatures: Settings) -> list[Arm]:
    """The baseline comes first, and the paper's own form of the loss last."""
    for distance in temperatures.keys() - _TEMPERATURES.keys():
        raise InputError(f"--temperature must name kl or cosine, not '{distance}'.")

    def list_temperature_candidates(distance: str) -> tuple[Settings, ...]:
        values = [temperatures[distance]] if distance in temperatures else _TEMPERATURES[distance]
        return tuple(
            {"contrastive.temperature": parse_setting_value("contrastive.temperature", value)} for value in values
        )

    with_loss: Settings = {"contrastive.weight": config.contrastive.weight or _PAPER_WEIGHT}
    temperature_candidates = list_temperature_candidates(config.contrastive.distance)
    if kind == "loss":
        variants = [
            Arm(
                f"{level} + {distance}",
                with_loss | {"contrastive.level": level, "contrastive.distance": distance},
                list_temperature_candidates(distance),
            )
            for distance, level in product(("cosine", "kl"), ("sentence", "token"))
        ]
        return [Arm("no loss", _ONE_PASS), *variants]
    if kind == "negatives":
        pools = ("batch", "batch_minus_sentence", "vocabulary", "vocabulary_minus_sentence")
        # One distance, so these share the config's τ.
        shared = temperature_candidates if config.contrastive.distance in temperatures else ({},)
        return [
            Arm(pool.replace("_", " "), with_loss | {"contrastive.level": "token", "contrastive.pool": pool}, shared)
            for pool in pools
        ]
    if kind == "controls":
        without_plugins: Settings = {f"losses.{name}.weight": 0 for name in config.losses}
        one_pass = _ONE_PASS | without_plugins
        return [
            Arm("one pass", one_pass),
            Arm("two passes", one_pass | {"train.two_passes": True}),
            Arm("R-Drop", one_pass, tuple({"train.rdrop_weight": weight} for weight in _RDROP_WEIGHTS)),
            *(
                Arm(f"loss {name}", one_pass | {f"losses.{name}.weight": plugin.weight})
                for name, plugin in config.losses.items()
                if plugin.weight
            ),
            Arm("ConSLT", with_loss | without_plugins | {"train.rdrop_weight": 0}, temperature_candidates),
        ]
    raise InputError(f"no ablation '{kind}'. There are: loss, negatives, controls.")


def run_ablation(
    kind: str,
    spec: ExperimentSpec,
    seed_count: int,
    temperatures: Settings,
    directory: Path | None,
    request: ResourceRequest,
) -> tuple[AblationResult, Path]:
    """Return the result and its directory. `temperatures` fixes τ by distance."""
    check_seed_count(seed_count, "--seeds")
    if spec.arguments.settings.get("contrastive.weight") == 0:
        raise InputError("contrastive.weight is 0, so the arms would not differ. Give a weight above 0, or omit it.")
    last_arm = build_arms(kind, spec.config, temperatures)[-1]
    varied = [*last_arm.settings, *last_arm.candidates[0]]
    for name in spec.arguments.settings.keys() & set(varied) - {"contrastive.weight"}:
        if name.startswith("losses."):  # the weight of that plug-in's own arm
            continue
        hint = "Use --temperature DISTANCE=τ." if name == "contrastive.temperature" else "Omit it."
        raise InputError(f"{name} has no effect, because each arm of ablation {kind} sets it. {hint}")
    directory = directory or ABLATIONS_DIRECTORY / build_directory_name(kind, spec.corpus.name)
    fixed = format_params({f"τ.{distance}": value for distance, value in sorted(temperatures.items())})
    label, parent_name = f"ablation {kind} {fixed}".strip(), f"ablation {directory.resolve().name}"
    with open_run_session(spec, directory, label, request, parent_name, varied) as session:
        arms = build_arms(kind, session.spec.config, temperatures)  # a resumed ablation has its stored config
        selected = _select_candidates_on_dev(arms, session)
        jobs = {arm.name: _build_arm_jobs(arm, selected[arm.name], seed_count, session) for arm in arms}
        # Ordered by seed, so that an interrupted ablation has covered every arm.
        progress = session.run_jobs(
            f"Ablation {kind}", [job for row in zip(*jobs.values(), strict=True) for job in row]
        )
        result = _compare_arms(session, jobs, selected, progress)
        result.save(directory / ABLATION_FILE)
        _save_embedding_plot({arm.name: jobs[arm.name][0] for arm in (arms[0], arms[-1])}, result.data.label, directory)
        session.monitor.set_parent_results({}, [directory / ABLATION_FILE, directory / EMBEDDING_PLOT_FILE])
    return result, directory


def _get_arm_directory_name(name: str) -> str:
    return build_directory_name(name.replace(" + ", "-"))


def _build_arm_jobs(arm: Arm, candidate: Settings, seed_count: int, session: Session) -> list[Job]:
    config = session.spec.config.apply_overrides(arm.settings | candidate)
    params = {name: config.get_settings()[name] for name in LOSS_SYMBOLS}
    directory = session.directory / _get_arm_directory_name(arm.name)
    template = Job(arm.name, config, directory, session.spec.test_fingerprint, {"conslt.arm": arm.name}, params)
    first_seed = get_first_final_seed(config)
    return build_seed_jobs(template, range(first_seed, first_seed + seed_count))


def _select_candidates_on_dev(arms: list[Arm], session: Session) -> dict[str, Settings]:
    """Each arm's best candidate, on a seed that the comparison does not use."""
    (seed,) = get_selection_seeds(session.spec.config, 1)
    jobs_by_arm = {
        arm.name: [
            Job(
                f"{arm.name}, {format_params(candidate)}",
                session.spec.config.apply_overrides(arm.settings | candidate | {"train.seed": seed}),
                session.directory.absolute()
                / "tuning"
                / _get_arm_directory_name(f"{arm.name} {next(iter(candidate.values()))}"),
                tags={"conslt.tuning": arm.name},
                params=candidate,
            )
            for candidate in arm.candidates
        ]
        for arm in arms
        if len(arm.candidates) > 1
    }
    selected = {arm.name: arm.candidates[0] for arm in arms}
    if jobs_by_arm:
        progress = session.run_jobs(
            "Selecting each arm's scale on dev", [job for jobs in jobs_by_arm.values() for job in jobs]
        )
        for arm_name, jobs in jobs_by_arm.items():
            scores = {
                index: [metrics.score] for index, job in enumerate(jobs) if (metrics := progress[job.name].metrics)
            }
            selected[arm_name] = jobs[next(iter(rank_by_mean_score(scores)), 0)].params
            for job in jobs:
                delete_weights(job.directory)
    return selected


def _compare_arms(
    session: Session, jobs: dict[str, list[Job]], selected: dict[str, Settings], progress: dict[str, Progress]
) -> AblationResult:
    for name, result in progress.items():
        if result.error:
            raise RunError(f"{name} failed, so the arms cannot be compared: {result.error}")
    spec, corpus = session.spec, session.spec.corpus
    split_name = "test" if spec.test_fingerprint else "dev"
    split, data = corpus.splits[split_name], spec.identity.data
    # The loss is computed on dev only.
    metric = "bleu" if (spec.config.train.metric, split_name) == ("loss", "test") else spec.config.train.metric
    comparison = compare_outputs(
        [f"{name} ({format_params(selected[name])})" if selected[name] else name for name in jobs],
        [[read_seed_output(job.directory, split_name, len(split)) for job in arm_jobs] for arm_jobs in jobs.values()],
        Scorer(split.references, corpus.bleu_tokenizer),
        f"the {split_name} split of {data.label}",
        metric,
    )
    systems = [
        system.replace(
            chosen=selected[name],
            runs=summarize_seeds(spec, arm_jobs, progress, session.directory).runs,
            train_overlap_percent=spec.train_overlap_percent[split_name],
        )
        for system, (name, arm_jobs) in zip(comparison.systems, jobs.items(), strict=True)
    ]
    return AblationResult(**dict(comparison.replace(systems=systems)), data=data, config=spec.config)


def _save_embedding_plot(jobs: dict[str, Job], data_label: str, directory: Path) -> None:
    from conslt.evaluation.embedding_plot import plot_embeddings
    from conslt.inference.model_io import load_word_embeddings

    figure = plot_embeddings({name: load_word_embeddings(job.directory) for name, job in jobs.items()}, data_label)
    with write_atomically(directory / EMBEDDING_PLOT_FILE) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=110)
