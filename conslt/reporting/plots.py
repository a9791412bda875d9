"""Plots of a study's trials."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.ensemble import ExtraTreesRegressor

from conslt.config.schema import Scalar
from conslt.formatting import format_setting_name
from conslt.jobs.records import History, get_best_validation, get_validations
from conslt.jobs.results import TrialSummary
from conslt.tuning.search_space import Dimension, Range, Space

_FIGURE_SIZE = (3.7, 3.3)  # in inches: as wide as a phone's page, at 96 pixels each
_MAX_TICK_COUNT = 5
_MIN_SCORE_RANGE = 0.02  # relative
_STYLES: dict[str, dict[str, Any]] = {
    "COMPLETE": {"color": "#1f6fb2", "marker": "o", "label": "complete"},
    "PRUNED": {"color": "#999999", "marker": "x", "label": "pruned (greedy)"},
    "RUNNING": {"color": "#e08a00", "marker": "^", "label": "unfinished (greedy)"},
}
_BELOW_STYLE: dict[str, Any] = {"color": "#999999", "marker": "v", "label": "lower (greedy)"}

type Trials = Sequence[TrialSummary]  # each with a dev score


def plot_progress(trials: Trials, score_label: str) -> Figure:
    axes = _create_axes()
    _scatter_trials(axes, trials, [trial.number for trial in trials])
    complete = [trial for trial in trials if trial.state == "COMPLETE"]
    best_so_far = np.maximum.accumulate([_get_score(trial) for trial in complete])
    axes.step([trial.number for trial in complete], best_so_far, where="post", color="black", lw=1, label="best so far")
    axes.set(title="Search progress", xlabel="trial", ylabel=score_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _add_legend(axes)


def plot_learning_curves(
    trials: Trials, histories: Mapping[int, History], best_number: int | None, score_label: str
) -> Figure:
    axes = _create_axes()
    for trial in trials:
        entries, is_best = get_validations(histories[trial.number]), trial.number == best_number
        style = {"color": _get_style(trial.state)["color"], "lw": 0.8, "marker": "." if len(entries) == 1 else ""}
        style |= {"color": "#c0392b", "lw": 2, "zorder": 3, "label": f"trial {best_number}"} if is_best else {}
        axes.plot([entry.step for entry in entries], [entry.displayed_score for entry in entries], **style)
    axes.set(title="Learning curves", xlabel="step", ylabel=f"{score_label}, greedy")
    return _add_legend(axes)


def plot_hyperparameter(trials: Trials, name: str, dimension: Dimension, score_label: str) -> Figure:
    axes = _create_axes()
    if isinstance(dimension, Range):
        if dimension.log:
            _set_log_scale(axes, dimension)
        axes.update_datalim([(end, _get_score(trials[0])) for end in (dimension.low, dimension.high)], updatey=False)
        _scatter_trials(axes, trials, [cast(float, trial.params[name]) for trial in trials])
    else:
        _scatter_trials(axes, trials, [dimension.index(cast(Scalar, trial.params[name])) for trial in trials])
        axes.set_xticks(range(len(dimension)), map(str, dimension), parse_math=False)
    axes.set(xlabel=format_setting_name(name), ylabel=score_label)
    return _add_legend(axes)


def plot_importance(trials: Trials, histories: Mapping[int, History], space: Space) -> Figure:
    """Each hyperparameter's impurity-based importance in an extra-trees regression of the score."""

    def encode_value(value: Any, dimension: Dimension) -> float:
        return (np.log(value) if dimension.log else value) if isinstance(dimension, Range) else dimension.index(value)

    points = [[encode_value(trial.params[name], dimension) for name, dimension in space.items()] for trial in trials]
    scores = _estimate_final_scores(trials, histories)
    importances = ExtraTreesRegressor(200, random_state=0).fit(points, scores).feature_importances_
    figure = Figure(figsize=(_FIGURE_SIZE[0], 0.9 + 0.3 * len(space)), layout="constrained")
    axes, order = figure.subplots(), np.argsort(importances)
    axes.barh(
        [format_setting_name(list(space)[index]) for index in order],
        importances[order],
        color=_STYLES["COMPLETE"]["color"],
    )
    axes.set(xlabel="fraction of the explained variance", xlim=(0, 1))
    return figure


def _estimate_final_scores(trials: Trials, histories: Mapping[int, History]) -> list[float]:
    """To a pruned trial's score, add what the complete trials gained on average from the point where it stopped."""

    def compute_gain(trial: TrialSummary, progress: float) -> float:
        entries = get_validations(histories[trial.number])
        earlier = [entry for entry in entries if entry.progress <= progress] or entries[:1]
        return _get_score(trial) - get_best_validation(earlier).displayed_score

    complete = [trial for trial in trials if trial.state == "COMPLETE"]
    return [
        _get_score(trial)
        + (
            0
            if trial.state == "COMPLETE"
            else fmean([compute_gain(other, trial.progress) for other in complete] or [0])
        )
        for trial in trials
    ]


def _create_axes() -> Axes:
    return Figure(figsize=_FIGURE_SIZE, layout="constrained").subplots()


def _add_legend(axes: Axes) -> Figure:
    figure = cast(Figure, axes.figure)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=2, fontsize="small", frameon=False, columnspacing=1)
    return figure


def _get_score(trial: TrialSummary) -> float:
    return trial.displayed_score or 0


def _set_log_scale(axes: Axes, dimension: Range) -> None:
    """The densest round ticks that do not overlap. Matplotlib's own do on a short range, such as a small K's."""
    axes.set_xscale("log")
    exponents = range(math.floor(math.log10(dimension.low)), math.ceil(math.log10(dimension.high)) + 1)
    for mantissas in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
        ticks = [float(f"{mantissa}e{exponent}") for exponent in exponents for mantissa in mantissas]
        if len(ticks := [tick for tick in ticks if tick in dimension]) <= _MAX_TICK_COUNT:
            break
    ticks = ticks[:: math.ceil(len(ticks) / _MAX_TICK_COUNT)] if len(ticks) > 1 else [dimension.low, dimension.high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()


def _get_style(state: str) -> dict[str, Any]:
    return _STYLES.get(state, _STYLES["RUNNING"])


def _scatter_trials(axes: Axes, trials: Trials, positions: Sequence[float]) -> None:
    """The complete trials set the y axis. Other trials that score below it are marked along its lower edge."""
    scores = np.array([_get_score(trial) for trial in trials])
    complete = scores[[trial.state == "COMPLETE" for trial in trials]]
    floor = -np.inf
    if len(complete):
        floor = complete.min() - max(np.ptp(complete) / 2, _MIN_SCORE_RANGE * abs(complete.max()))
    styles = [
        _get_style(trial.state) if score >= floor else _BELOW_STYLE for trial, score in zip(trials, scores, strict=True)
    ]
    for style in (*_STYLES.values(), _BELOW_STYLE):
        if indices := [index for index, other in enumerate(styles) if other is style]:
            axes.scatter(np.take(positions, indices), scores[indices].clip(min=floor), s=24, **style)
