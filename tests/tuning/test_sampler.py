import numpy as np
import optuna
import pytest
from scipy.optimize import check_grad

from conslt.jobs.job import JobState
from conslt.tuning import gaussian_process
from conslt.tuning.encoding import SpaceEncoding
from conslt.tuning.sampler import GaussianProcessSampler, suggest_params
from conslt.tuning.scheduler import Scheduler
from conslt.tuning.search_space import Range

MIXED_SPACE = {"a": Range(0.05, 100.0, log=True), "b": Range(16, 2000, log=True), "c": ["kl", "cosine"], "d": [4, 1, 2]}


def run_trials(space, objective, trial_count, seed=0):
    """An `objective` of None fails the trial."""
    scheduler, proposals = Scheduler(space), []
    study = optuna.create_study(sampler=GaussianProcessSampler(scheduler, seed))
    while len(proposals) < trial_count and not scheduler.is_space_exhausted:
        proposals.append(params := suggest_params(trial := study.ask(), space))
        if (score := objective(params)) is None:
            scheduler.record_trial(trial.number, params, [], JobState.FAIL)
        else:
            scheduler.record_trial(trial.number, params, [(1, score)], JobState.COMPLETE)
    return proposals


def test_suggest_params_depends_on_seed_and_is_idempotent():
    first, again, other = (run_trials(MIXED_SPACE, lambda params: params["d"], 5, seed) for seed in (0, 0, 1))
    assert first == again != other
    study = optuna.create_study(sampler=GaussianProcessSampler(Scheduler(MIXED_SPACE), 9))
    params = suggest_params(study.ask(), MIXED_SPACE)
    study.sampler = GaussianProcessSampler(Scheduler(MIXED_SPACE), 0)
    assert suggest_params(optuna.Trial(study, 0), MIXED_SPACE) == params


def test_sampler_tries_each_combination_of_finite_space_once():
    space = {"a": Range(1, 4, log=True), "b": [0.5, 0.1], "c": [True, False], "d": ["x"]}
    proposals = run_trials(space, lambda params: params["a"], 100)
    assert len(proposals) == len({tuple(params.values()) for params in proposals}) == 16


def test_sampler_does_not_repeat_corner_of_continuous_space():
    proposals = run_trials(
        {"x": Range(0.1, 0.7), "y": Range(0.02, 2.0, log=True)}, lambda params: sum(params.values()), 15
    )
    assert len({tuple(params.values()) for params in proposals}) == 15


def test_sampler_finds_interior_optimum_of_mixed_space():
    def compute_score(params):
        return -(np.log(params["a"] / 2) ** 2) - np.log(params["b"] / 100) ** 2 - 3 * (params["c"] == "kl")

    # A random proposal is this close with probability 0.004.
    assert max(map(compute_score, run_trials(MIXED_SPACE, compute_score, 30))) > -0.1


def test_sampler_avoids_region_where_trials_fail():
    proposals = run_trials(
        {"x": Range(0.0, 1.0)}, lambda params: None if params["x"] > 0.5 else -abs(params["x"] - 0.4), 30
    )
    assert sum(params["x"] > 0.5 for params in proposals[10:]) <= 3  # of 20; a random sampler puts 10 there


def test_sampler_concurrent_proposals_are_far_apart():
    space = {"x": Range(0.0, 1.0), "y": Range(0.0, 1.0)}
    scheduler = Scheduler(space)
    study = optuna.create_study(sampler=GaussianProcessSampler(scheduler, 0))
    for number in range(8):
        params = suggest_params(study.ask(), space)
        curve = [(0.1, -abs(params["x"] - 0.5))] if number < 4 else []
        scheduler.record_trial(number, params, curve, JobState.RUNNING)
    points = np.array([trial.point for trial in scheduler.trials.values()])[4:]
    assert (scheduler.encoding.compute_distances(points, points).sum(0) + np.eye(4)).min() > 0.05**2


def test_encoding_round_trips_sampled_points():
    encoding = SpaceEncoding(MIXED_SPACE)
    for point in encoding.sample_points(50, np.random.default_rng(0)):
        params = encoding.decode_point(point)
        assert all(value in MIXED_SPACE[name] for name, value in params.items())
        assert encoding.encode_params(params) == pytest.approx(point)


def test_fit_kernel_gradient_matches_finite_differences(monkeypatch):
    generator, calls, minimize = np.random.default_rng(0), [], gaussian_process.minimize
    monkeypatch.setattr(
        gaussian_process,
        "minimize",
        lambda *arguments, **options: calls.append(arguments) or minimize(*arguments, **options),
    )
    points = generator.random((12, 4))
    distances = SpaceEncoding(MIXED_SPACE).compute_distances(points, points)
    gaussian_process.fit_kernel(distances, generator.normal(size=12), np.zeros(12))
    ((function, start),) = calls
    assert check_grad(lambda x: function(x)[0], lambda x: function(x)[1], start + 0.3) < 1e-3
