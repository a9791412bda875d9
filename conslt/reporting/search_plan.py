"""What a search would do, as a space file whose comments give its resources, time and disk space."""

import math
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import yaml

from conslt.execution.resources import ResourceRequest, TrialResources, apply_resources
from conslt.execution.runner import Runner
from conslt.experiments.search import SearchPlan
from conslt.formatting import format_duration, print_to_stderr
from conslt.jobs.job import Job
from conslt.tuning.encoding import SpaceEncoding
from conslt.tuning.scheduler import count_kept_checkpoints
from conslt.tuning.search_space import Range, get_initial_params, get_largest_settings
from conslt.tuning.trial_source import SearchBudget

_WORK_PER_TRIAL = 0.5  # in trainings; typical of a 20-trial search
_VALIDATION_FACTOR = 1.1
_MODELS_PER_CHECKPOINT = 5  # at most: the weights, their average, the best ones and Adam's two moments
_TIMING_SECONDS, _MAX_TIMED_STEP_COUNT = 3, 20


class _TrainingCost(NamedTuple):
    seconds: float
    model_bytes: int


def describe_search_plan(plan: SearchPlan, budget: SearchBudget, request: ResourceRequest) -> str:
    """Starts Ray, and times some steps of trial 0 on this machine. It leaves no file."""
    spec = plan.spec
    with Runner(spec.config, get_largest_settings(plan.space, spec.config), spec.corpus, Path(), request) as runner:
        allocation = runner.start_ray(print_to_stderr).allocation
        resources, slot_count = allocation.resources, allocation.count_slots()
    cost = _measure_training_cost(plan, resources)
    trial_count, seconds = budget.resolve_trial_count(slot_count), budget.deadline.remaining_seconds
    trial_count = trial_count or max(1, int(seconds * slot_count / (_WORK_PER_TRIAL * cost.seconds)))
    trial_count = int(min(trial_count, SpaceEncoding(plan.space).size))
    finalists = replace(budget.finalists, is_adaptive=True)
    finalist_count = finalists.count_jobs(trial_count)
    extra_count = finalists.count_extra_seeds(trial_count) if finalist_count else 0
    round_count = max(1, (1 + _WORK_PER_TRIAL * (trial_count - 1)) / slot_count)
    round_count += math.ceil(finalist_count / slot_count) + math.ceil(extra_count / slot_count)
    checkpoint_count = min(trial_count, count_kept_checkpoints(slot_count) + slot_count)
    disk_bytes = (_MODELS_PER_CHECKPOINT * checkpoint_count + 1 + finalist_count + extra_count) * cost.model_bytes
    imported_count = sum(trial.state.is_finished() for trial in plan.initial_trials)
    comments = [
        f"Study {plan.directory.name} on {spec.identity.data.label}",
        *spec.describe(plan.space),
        f"Trials: {trial_count:,}" + (f", after {imported_count:,} from --warm-start" if imported_count else ""),
        f"Finalists: {finalist_count} to {finalist_count + extra_count} trainings",
        f"Resources: {slot_count} at once, each with {resources.cpus:g} cores and {resources.gpus:g} GPUs",
        f"Time: about {format_duration(min(round_count * cost.seconds, seconds))}, if every trial is as fast as "
        f"trial 0 on this machine ({format_duration(cost.seconds)}) and none stops early",
        f"Disk: up to {disk_bytes / 1e6:,.0f} MB",
        "Edit the space below, and give it as --space FILE.",
    ]
    entries = {
        name: {key: value for key, value in asdict(axis).items() if value is not None}
        if isinstance(axis, Range)
        else axis
        for name, axis in plan.space.items()
    }
    content = yaml.safe_dump(entries, allow_unicode=True, sort_keys=False, default_flow_style=None, width=math.inf)
    return "".join(f"# {line}\n" for comment in comments for line in comment.splitlines()) + content.rstrip()


def _measure_training_cost(plan: SearchPlan, resources: TrialResources) -> _TrainingCost:
    from conslt.training.trainer import Trainer

    config = plan.spec.config.apply_overrides(get_initial_params(plan.space, plan.spec.config))
    with tempfile.TemporaryDirectory() as directory:
        job = apply_resources(Job("trial 0", config, Path(directory)), resources.cpus, resources.gpus)
        trainer = Trainer(job.config, plan.spec.corpus, job.directory)
        warmup_batch, *batches = trainer.sample_batches(0)[:1] + trainer.sample_batches(1)[:_MAX_TIMED_STEP_COUNT]
        trainer.train_on_examples(warmup_batch).tolist()
        start_time = time.perf_counter()
        for batch in batches:
            trainer.train_on_examples(batch).tolist()  # which waits for a GPU
            if (seconds := time.perf_counter() - start_time) > _TIMING_SECONDS:
                break
        weights = trainer.model.get_weights().values()
        return _TrainingCost(
            _VALIDATION_FACTOR * seconds / (trainer.step - 1) * trainer.total_steps,
            sum(weight.nbytes for weight in weights),
        )
