"""The commands that train: search, train and ablate."""

import shlex
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from conslt.cli import options
from conslt.errors import RunError
from conslt.formatting import print_to_stdout


def search(
    space: Annotated[
        str, Option(metavar="NAME|FILE", help="contrastive, full, sign, pretrained, or a YAML file.")
    ] = "contrastive",
    data: options.Data = None,
    preset: options.Preset = None,
    trials: Annotated[
        int | None,
        Option(
            metavar="N", help="Total number of trials. [default: 20, more with many workers, or by the time budget]"
        ),
    ] = None,
    name: Annotated[str | None, Option(metavar="NAME", help="The study's name. [default: SPACE-DATA]")] = None,
    time_budget: Annotated[str | None, Option(metavar="TIME", help="End within this time, such as 2h.")] = None,
    finalists: Annotated[
        int | None, Option(metavar="N", help="Top trials to train again on new seeds; 0 is none.")
    ] = None,
    finalist_seeds: Annotated[int | None, Option(metavar="N", help="New seeds for each finalist.")] = None,
    warm_start: Annotated[
        str | None,
        Option(
            metavar="STUDY",
            help="Start from this study's trials; --trials counts the new ones.",
            autocompletion=options.complete_study_name,
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only print the space as YAML, with the resources, time and disk space.")
    ] = False,
    settings: options.Overrides = None,
    gpus_per_trial: options.Gpus = "auto",
    cpus_per_trial: options.Cpus = None,
    address: options.Address = None,
) -> None:
    """Search for the hyperparameters with the best dev BLEU. Rerun it to resume; a larger --trials extends."""
    start_time = time.monotonic()  # the imports count against the time budget
    from conslt.cli.printing import print_best
    from conslt.config.overrides import parse_assignments
    from conslt.execution.resources import ResourceRequest
    from conslt.experiments.search import build_budget, plan_search, run_search
    from conslt.tuning.finalists import FinalistConfig

    seconds = None if time_budget is None else options.parse_duration(time_budget) - (time.monotonic() - start_time)
    budget = build_budget(trials, FinalistConfig(finalists, finalist_seeds), seconds)
    request = ResourceRequest(options.parse_gpu_fraction(gpus_per_trial), cpus_per_trial, address)
    plan = plan_search(space, data or "demo", preset, parse_assignments(settings or []), name, warm_start)
    if dry_run:
        from conslt.reporting.search_plan import describe_search_plan

        return print_to_stdout(describe_search_plan(plan, budget, request))
    best = run_search(plan, budget, request)
    print_best(best)
    print_to_stdout(f"Next: python -m conslt.train --from-best --name {shlex.quote(best.study)}")


def train(
    from_best: Annotated[
        bool, Option("--from-best", help="Train a study's winner on new seeds, and score test.")
    ] = False,
    name: options.Name = None,
    data: options.Data = None,
    preset: options.Preset = None,
    seeds: Annotated[
        int | None, Option(metavar="N", help="A model for each of N seeds. [default: 10 with --from-best]")
    ] = None,
    test: Annotated[bool, Option("--test", help="Score the test split too.")] = False,
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate over K folds of the train split.")] = None,
    by_signer: Annotated[bool, Option("--by-signer", help="Keep each signer within one fold.")] = False,
    out: Annotated[Path | None, Option(metavar="DIRECTORY", help="Where the models are written.")] = None,
    init_from: Annotated[
        str | None, Option(metavar="MODEL", help="Train this finished model further, adding any new words.")
    ] = None,
    teacher: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="Distil this model, or the ensemble of its seeds, into the new one. Repeatable."),
    ] = None,
    trust_code: options.TrustCode = False,
    settings: options.Overrides = None,
    gpus_per_trial: options.Gpus = "auto",
    cpus_per_trial: options.Cpus = None,
    address: options.Address = None,
) -> None:
    """Train a study's winner over ten seeds, or one config. Rerun it to resume."""
    from conslt.cli.printing import print_final, print_scores
    from conslt.config.overrides import parse_assignments
    from conslt.experiments.training import train_model
    from conslt.jobs.records import JobMetrics
    from conslt.jobs.results import FINAL_FILE, FinalResult

    result = train_model(
        data,
        out,
        preset=preset,
        settings=parse_assignments(settings or []),
        seeds=seeds,
        test=test,
        folds=folds,
        by_signer=by_signer,
        from_best=from_best,
        name=name,
        init_from=init_from,
        teachers=teacher or (),
        trust_code=trust_code,
        gpus_per_trial=options.parse_gpu_fraction(gpus_per_trial),
        cpus_per_trial=cpus_per_trial,
        address=address,
    )
    if "runs" not in result:
        metrics = JobMetrics.model_validate(result)
        print_to_stdout(f"Model {out} on {metrics.data.label}")
        return print_scores(metrics.by_split)
    final, directory = FinalResult.model_validate(result), out or Path(result["model"]).relative_to(Path.cwd())
    print_final(final)
    print_to_stdout(f"Saved in {directory / FINAL_FILE}")
    first_model = directory / Path(final.runs[0].model).relative_to(result["model"])
    print_to_stdout(f"Next: conslt translate {shlex.quote(str(first_model))}")
    if final.failed:
        raise RunError(f"{len(final.failed)} of the trainings failed.")


def ablate(
    kind: Annotated[
        str, Argument(metavar="loss|negatives|controls", help="The paper's Table 4, its Table 5, or controls.")
    ],
    from_best: Annotated[bool, Option("--from-best", help="Start from a study's winner instead of a preset.")] = False,
    name: options.Name = None,
    data: options.Data = None,
    preset: options.Preset = None,
    seeds: Annotated[int, Option(metavar="N", help="Seeds for each arm.")] = 5,
    temperature: Annotated[
        list[str] | None,
        Option(metavar="DISTANCE=τ", help="Such as cosine=0.1: use this τ instead of choosing on dev."),
    ] = None,
    test: Annotated[bool, Option("--test", help="Score the test split too, and compare on it.")] = False,
    out: Annotated[Path | None, Option(metavar="DIRECTORY", help="[default: mlruns/ablations/KIND-DATA]")] = None,
    settings: options.Overrides = None,
    gpus_per_trial: options.Gpus = "auto",
    cpus_per_trial: options.Cpus = None,
    address: options.Address = None,
) -> None:
    """Train variants of the loss over several seeds, and compare them. Rerun it to resume."""
    from conslt.cli.printing import print_comparison
    from conslt.config.overrides import parse_assignments
    from conslt.execution.resources import ResourceRequest
    from conslt.experiments.ablation import run_ablation
    from conslt.experiments.training import select_spec
    from conslt.jobs.results import ABLATION_FILE, EMBEDDING_PLOT_FILE

    request = ResourceRequest(options.parse_gpu_fraction(gpus_per_trial), cpus_per_trial, address)
    spec = select_spec(data, preset, parse_assignments(settings or []), test, from_best, name)
    result, out = run_ablation(kind.lower(), spec, seeds, parse_assignments(temperature or []), out, request)
    print_comparison(result)
    print_to_stdout(f"Saved in {out / ABLATION_FILE}; the embeddings are plotted in {out / EMBEDDING_PLOT_FILE}")
