import math

import numpy as np
import optuna
import pytest

from conslt.jobs.job import JobState
from conslt.tuning.sampler import GaussianProcessSampler, suggest_params
from conslt.tuning.scheduler import Scheduler, is_at_rung
from conslt.tuning.search_space import Range

SPACE = {"x": Range(0.0, 1.0), "y": Range(0.0, 1.0)}
EPOCH_COUNT = 10


def compute_reliable_score(params, progress):
    return 25 - 8 * (params["x"] - 0.8) ** 2 - 2 * (params["y"] - 0.5) ** 2 - 5 * math.exp(-5 * progress)


def compute_misleading_score(params, progress):
    """The best region trails the median until 40% of the training."""
    return compute_reliable_score(params, progress) - 2 * (params["x"] > 0.6 and progress < 0.4)


def simulate_search(compute_score, trial_count, seed=0, worker_count=1):
    """The scheduler and each trial's params at the end."""
    scheduler, params, curves, running = Scheduler(SPACE), [], [], []
    study = optuna.create_study(sampler=GaussianProcessSampler(scheduler, seed))
    while True:
        while len(running) < worker_count:
            number = scheduler.choose_trial_to_resume(len(params) < trial_count, 1)
            if number is None and len(params) == trial_count:
                break
            if number is None:
                number = len(params)
                params.append(suggest_params(study.ask(), SPACE))
                curves.append([])
            scheduler.record_trial(number, params[number], curves[number], JobState.RUNNING)
            running.append(number)
        if not running:
            return scheduler, params
        for number in list(running):
            progress = (len(curves[number]) + 1) / EPOCH_COUNT
            curves[number].append((progress, compute_score(params[number], progress)))
            if progress == 1 or is_at_rung(curves[number]):
                running.remove(number)
                state = JobState.COMPLETE if progress == 1 else JobState.PAUSED
                scheduler.record_trial(number, params[number], curves[number], state)


def compute_work(scheduler):
    return sum(trial.progress for trial in scheduler.trials.values())


@pytest.mark.parametrize("compute_score", [compute_reliable_score, compute_misleading_score])
@pytest.mark.parametrize("seed", range(3))
def test_scheduler_finds_best_region_with_fraction_of_work(compute_score, seed):
    scheduler, params = simulate_search(compute_score, 20, seed)
    winner = scheduler.rank_trials()[0]
    assert scheduler.trials[winner].state == JobState.COMPLETE and compute_work(scheduler) < 13
    assert params[winner]["x"] == pytest.approx(0.8, abs=0.12)
    assert scheduler.list_eliminated_trials(1) == scheduler.list_paused()


@pytest.mark.parametrize(("gains", "is_reliable"), [((1, 1, 1, 1, 1, 1), True), ((1, 6, 1, 1, 6, 1), False)])
def test_scheduler_resumes_more_where_early_scores_misled(gains, is_reliable):
    scheduler = Scheduler(SPACE)
    for number in range(16):
        curve = [(0.1, number % 6), *([(0.5, number + gains[number])] if number < 6 else [])]
        scheduler.record_trial(number, {"x": number % 6 / 5, "y": number / 16}, curve, JobState.PAUSED)
    assert (scheduler.surrogate.forecast.unreliability < 0.5) == is_reliable
    assert (scheduler.choose_trial_to_resume(True, 1) is None) == is_reliable


def test_scheduler_with_many_workers_proposes_from_model_and_prunes():
    scheduler, params = simulate_search(compute_reliable_score, 80, worker_count=32)
    first, later = (np.mean([abs(trial["x"] - 0.8) for trial in part]) for part in (params[:32], params[32:]))
    assert later < first / 2
    assert len(scheduler.list_paused()) > 20


def test_scheduler_near_deadline_finishes_leader_and_keeps_contenders():
    scheduler = Scheduler(SPACE)
    for number in range(8):
        scheduler.record_trial(number, {"x": number / 8, "y": 0.5}, [(0.1, number), (0.5, number + 1)], JobState.PAUSED)
    assert scheduler.choose_trial_to_resume(True, 1, available_work=0.7) == 7
    assert scheduler.choose_trial_to_resume(False, 1, available_work=0.4) is None
    assert {0, 1} <= set(scheduler.list_eliminated_trials(2)) <= set(range(6))


def test_scheduler_large_study_bounds_model_and_checkpoints():
    scheduler, generator = Scheduler(SPACE), np.random.default_rng(0)
    for number in range(500):
        params = dict(zip(SPACE, generator.random(2), strict=True))
        state = JobState.PAUSED if number < 40 else JobState.PRUNED
        scheduler.record_trial(number, params, [(0.1, params["x"])], state)
    pruned = scheduler.list_trials_to_prune(slot_count=2)
    assert len(scheduler.surrogate.points) <= 170
    assert sorted(pruned) == sorted(sorted(range(40), key=lambda number: scheduler.trials[number].best_score)[:10])


@pytest.mark.parametrize(
    ("progresses", "expected"),
    [([0.05], False), ([0.05, 0.1], True), ([0.1, 0.2], False), ([0.34, 0.67], True), ([0.4, 0.8], False), ([], False)],
)
def test_is_at_rung_after_first_validation_past_it(progresses, expected):
    assert is_at_rung([(progress, 0) for progress in progresses]) == expected


def test_rank_trials_orders_unfinished_trials_by_score_so_far():
    scheduler = Scheduler(SPACE)
    curves = [[(0.1, 1), (0.5, 9), (1, 9)], [(0.1, 8)], [(0.1, 9), (0.5, 10)], [(0.1, 9.5)]]
    for number, curve in enumerate(curves):
        state = JobState.PAUSED if number else JobState.COMPLETE
        scheduler.record_trial(number, {"x": number / 4, "y": 0.5}, curve, state)
    assert scheduler.rank_trials() == [2, 3, 0]
