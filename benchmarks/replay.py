"""Replays searches over recorded learning curves: ConSLT's sampler, scheduler and finalists against other methods.

python benchmarks/replay.py $CONSLT_DATA/learning-curves --plot docs/replay.png
python benchmarks/replay.py $CONSLT_DATA/learning-curves --peer-repeats 10 3    # after `python benchmarks/peers.py`
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
import optuna
from joblib import Parallel, delayed
from learning_curves import Task, load_task
from scipy import stats
from search_methods import ConsltSearch, OptunaGaussianProcess, RandomSearch, SearchMethod, SyneTuneAshaCqr, TpeWithAsha

BUDGETS = (2.5, 5, 10, 20)  # in full trainings
PARALLEL_SCENARIO, WORKER_COUNT = "32 workers", 32
PARALLEL_WALL_TIMES = (0.25, 0.5, 1, 2)  # in full trainings; they replace the budgets
SCENARIOS = ("recorded", "slow starters", "seed noise", "slow starters + seed noise", PARALLEL_SCENARIO)
METHODS = {"ConSLT": ConsltSearch, "TPE + ASHA": TpeWithAsha, "random": RandomSearch}
SLOW_PEERS = {"Optuna GPSampler": OptunaGaussianProcess, "Syne Tune ASHA-CQR": SyneTuneAshaCqr}

type Regrets = dict[str, dict[str, dict[str, list[list[float]]]]]  # by scenario, task, method, repeat and budget


def compute_regrets(task: Task, method: type[SearchMethod], worker_count: int, seed: int) -> list[float]:
    """At each budget, the best true score minus the selected model's, in percent (100 × the difference of logs)."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    search, regrets, scores = method(task, seed), [], task.true_scores
    clock = search.simulate_workers(worker_count)
    for budget in BUDGETS if worker_count == 1 else PARALLEL_WALL_TIMES:
        end_time = int(budget * task.mean_training_cost)
        if method is ConsltSearch and worker_count == 1:  # it plans for the deadline, so each budget is another search
            search = method(task, seed, end_time)
            clock = search.simulate_workers(worker_count)
        next((time for time in clock if time >= end_time), None)
        regrets.append(100 * (scores.max() - scores[search.select_model()]))
    return regrets


def compute_mean_and_margin(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The margin is half the width of the mean's 95% confidence interval."""
    return samples.mean(0), stats.t.ppf(0.975, len(samples) - 1) * samples.std(0, ddof=1) / np.sqrt(len(samples))


def print_regret_table(regrets: Regrets) -> None:
    print("| scenario | task | method |", " | ".join(f"{budget:g} trainings" for budget in BUDGETS), "|")
    print("|---" * (3 + len(BUDGETS)) + "|")
    for scenario, tasks in regrets.items():
        label = f"{scenario}, at wall times {PARALLEL_WALL_TIMES}" if scenario == PARALLEL_SCENARIO else scenario
        for task, methods in tasks.items():
            for method, samples in methods.items():
                means, margins = compute_mean_and_margin(np.array(samples))
                cells = (f"{mean:.1f} ± {margin:.1f}" for mean, margin in zip(means, margins, strict=True))
                print(f"| {label} | {task} | {method} |", " | ".join(cells), "|")


def plot_regrets(regrets: Regrets, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(15, 2.5 * len(regrets)), layout="constrained")
    grid = figure.subplots(len(regrets), len(next(iter(regrets.values()))), squeeze=False)
    for row, (scenario, tasks) in zip(grid, regrets.items(), strict=True):
        budgets = PARALLEL_WALL_TIMES[1:] if scenario == PARALLEL_SCENARIO else BUDGETS[1:]
        for axes, (task, methods) in zip(row, tasks.items(), strict=True):
            for method, samples in methods.items():
                means, margins = compute_mean_and_margin(np.array(samples)[:, 1:])
                axes.errorbar(budgets, means, margins, marker="o", capsize=3, label=method)
            axes.set(title=f"{task}\n{scenario}", xticks=budgets, ylim=(0, None))
    grid[0, 0].legend()
    figure.supxlabel("wall time, in full trainings")
    figure.supylabel("mean regret (%), with 95% intervals; lower is better")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("curves", type=Path, help="a directory of TASK.jsonl files")
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument(
        "--peer-repeats", type=int, nargs=2, metavar="N", help=f"of {' and '.join(SLOW_PEERS)}, which are slow"
    )
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--json", type=Path, help="also write every repeat's regrets")
    arguments = parser.parse_args()
    regrets: Regrets = {}
    with Parallel(arguments.jobs) as parallel:
        for scenario in arguments.scenarios:
            tasks = regrets[scenario] = {}
            worker_count = WORKER_COUNT if scenario == PARALLEL_SCENARIO else 1
            repeat_counts = dict.fromkeys(METHODS, arguments.repeats)
            if arguments.peer_repeats and worker_count == 1:
                repeat_counts |= dict(zip(SLOW_PEERS, arguments.peer_repeats, strict=True))
            for path in sorted(arguments.curves.glob("*.jsonl")):
                build_call = partial(delayed(compute_regrets), load_task(path, scenario))
                tasks[path.stem] = {
                    name: parallel(
                        build_call((METHODS | SLOW_PEERS)[name], worker_count, seed) for seed in range(count)
                    )
                    for name, count in repeat_counts.items()
                }
            tasks["mean of tasks"] = {
                name: np.mean([methods[name] for methods in tasks.values()], axis=0).tolist() for name in repeat_counts
            }
    print_regret_table(regrets)
    if arguments.json:
        arguments.json.write_text(json.dumps(regrets))
    if arguments.plot:
        plot_regrets(regrets, arguments.plot)


if __name__ == "__main__":
    main()
