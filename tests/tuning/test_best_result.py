import pytest
from scripted import build_entry, build_metrics

from conslt.config.schema import Config
from conslt.jobs.job import Job, JobState, JobStatus, Progress
from conslt.storage.atomic_writes import write_lines
from conslt.tuning.best_result import select_best_result
from conslt.tuning.finalists import FinalistConfig, add_contender_seeds, choose_finalists, rank_trials
from conslt.tuning.search_space import Range

SPACE = {"model.dropout": Range(0.05, 0.5)}


def complete_job(job, score, corpus, curve=(1, 1), wrong_count=0):
    texts = corpus.splits["dev"].texts
    write_lines(job.directory / "dev.hyp", ["x"] * wrong_count + texts[wrong_count:])
    history = [build_entry(curve[0] * score, 0.5), build_entry(curve[1] * score), build_entry(score, is_final=True)]
    return Progress(history, build_metrics(score, corpus))


def build_trial(number, params, corpus, directory, metric="bleu"):
    """A completed trial that scored 25 − `number`."""
    config = Config().apply_overrides(params | {"train.metric": metric})
    job = Job(f"trial {number}", config, directory / str(number), None, {"conslt.trial": str(number)}, params)
    return JobStatus(job, JobState.COMPLETE, complete_job(job, 25 - number, corpus))


@pytest.fixture
def select_best(tmp_path, tiny_corpus):
    def run_selection(finalist_scores, dropouts=(0.2, 0.3, 0.4), curve=(1, 1), seed_count=2, metric="bleu"):
        """`finalist_scores` has each finalist's score on new seeds, or None for a failure."""
        trials = [
            build_trial(number, {"model.dropout": dropout}, tiny_corpus, tmp_path, metric)
            for number, dropout in enumerate(dropouts)
        ]
        finalists = choose_finalists(rank_trials(reversed(trials)), 2, seed_count, tmp_path)
        results = {
            job.name: complete_job(job, score + index / 100, tiny_corpus, curve, 12 * (score < 10))
            if score
            else Progress([], error="NaN")
            for finalist, score in zip(finalists, finalist_scores, strict=True)
            for index, job in enumerate(finalist.jobs)
        }
        return select_best_result(trials, finalists, results, SPACE, tiny_corpus, tmp_path)

    return run_selection


def test_select_best_result_top_trial_loses_to_better_mean(select_best):
    best = select_best([22, 23, 21])
    assert (best.trial, best.dev_bleu, best.trial_dev_bleu) == pytest.approx((1, 23.005, 24))
    assert [[run.seed for run in finalist.runs] for finalist in best.finalists] == [[1001, 1002]] * 3


def test_select_best_result_control_can_win(select_best):
    best = select_best([22, 22, 23])
    assert best.params == {"model.dropout": 0.2, "contrastive.weight": 0}
    assert best.config.contrastive.weight == 0


def test_select_best_result_failed_finalist_cannot_win(select_best):
    best = select_best([None, 5, None])
    assert best.trial == 1 and "failed: NaN" in best.notes[0]


def test_select_best_result_notes_appear_only_where_they_apply(select_best):
    assert select_best([23, 5, 5]).notes == []
    assert "rests on one seed" in select_best([23, 5, 5], seed_count=1).notes[0]
    noise, edge, improving = select_best([23, 22, 5], dropouts=(0.49, 0.3, 0.4), curve=(0.8, 1)).notes
    assert "within noise of the runner-up, trial 1" in noise
    assert "edge of its range" in edge and "still improving" in improving


@pytest.mark.parametrize(("metric", "label"), [("chrf", "dev chrF"), ("loss", "dev loss")])
@pytest.mark.parametrize("seed_count", [1, 2])
def test_select_best_result_noise_note_tests_selection_metric(select_best, metric, label, seed_count):
    assert label in select_best([23, 22.999, 5], metric=metric, seed_count=seed_count).notes[0]


def test_choose_finalists_searched_loss_term_gets_control(tiny_corpus, tmp_path):
    trial = build_trial(0, {"train.rdrop_weight": 2.0}, tiny_corpus, tmp_path)
    configs = {finalist.name: finalist.jobs[0].config for finalist in choose_finalists([trial], 1, 1, tmp_path)}
    assert {name: (config.contrastive.weight, config.train.rdrop_weight) for name, config in configs.items()} == {
        "trial 0": (0.5, 2),
        "trial 0 without the loss": (0, 2),
        "trial 0 without R-Drop": (0.5, 0),
    }


@pytest.mark.parametrize(
    ("scores", "max_count", "expected"),
    [
        ([24.6, 24.4, 20], 4, [2, 2, 1]),  # the trials scored 25 and 24, so seeds differ by about 0.3
        ([24.6, 24.4, 24.5], 2, [2, 1, 2]),
        ([24.6, 24.4, 20], 1, [1, 1, 1]),
        ([25.01, 24.01, 20], 4, [1, 1, 1]),
    ],
)
def test_add_contender_seeds_only_where_winner_could_change(tiny_corpus, tmp_path, scores, max_count, expected):
    trials = [build_trial(number, {"model.dropout": number / 10}, tiny_corpus, tmp_path) for number in range(2)]
    finalists = choose_finalists(trials, 2, 1, tmp_path)
    jobs = [finalist.jobs[0] for finalist in finalists]
    results = {job.name: complete_job(job, score, tiny_corpus) for job, score in zip(jobs, scores, strict=True)}
    assert [finalist.seed_count for finalist in add_contender_seeds(finalists, results, max_count)] == expected


def test_finalist_config_has_extra_seeds_only_by_default_in_new_study():
    configs = [FinalistConfig(is_adaptive=True), FinalistConfig(seed_count=3, is_adaptive=True), FinalistConfig()]
    counts = [(*config.resolve_counts(40), config.count_extra_seeds(40)) for config in configs]
    assert counts == [(3, 1, 8), (3, 3, 0), (3, 2, 0)]
