"""Progress on standard error: a live table on a terminal, and plain lines otherwise."""

import math
import threading
from statistics import fmean
from typing import Protocol, Self

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from conslt.formatting import escape_control_characters, format_cell, format_duration, format_params, print_to_stderr
from conslt.jobs.job import JobState, JobStatus
from conslt.jobs.results import build_job_table
from conslt.runtime.deadline import Deadline

_STATE_STYLES = {
    "running": "cyan",
    "waiting": "yellow",
    "paused": "yellow",
    "complete": "green",
    "pruned": "dim",
    "fail": "red",
}
_ACTIVE_STATES = (JobState.RUNNING, JobState.WAITING)
_NON_TABLE_LINE_COUNT = 7
_MIN_ROW_COUNT = 3


class Phase(Protocol):
    """A group of jobs that is displayed as one table."""

    slot_count: int  # the number of jobs that run concurrently
    deadline: Deadline

    @property
    def job_count(self) -> int | None: ...


class ProgressConsole:
    def __init__(self, score_label: str) -> None:
        self.score_label = score_label
        self.console = Console(stderr=True, highlight=False, markup=False)
        self.phase: Phase | None = None
        self.title = ""
        self.statuses: dict[str, JobStatus] = {}
        self.lock = threading.Lock()  # rich renders from its own thread
        self.live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_live_table()

    @property
    def job_count(self) -> int | None:
        return self.phase.job_count if self.phase else None

    def start_phase(self, phase: Phase, title: str) -> None:
        self._stop_live_table()
        self.phase, self.title, self.statuses = phase, title, {}
        if self.console.is_terminal:
            self.live = Live(
                console=self.console, get_renderable=self._render, refresh_per_second=1, redirect_stdout=False
            )
            self.live.start(refresh=True)
        else:
            print_to_stderr(title)

    def show_status(self, status: JobStatus, is_change: bool = True) -> None:
        with self.lock:
            previous = self.statuses.get(status.job.name)
            self.statuses[status.job.name] = status
        if is_change and status.progress.error:
            self.warn(f"{status.job.name} failed: {status.progress.error}")
        elif is_change and not self.live:
            print_to_stderr(self._format_line(status, is_start=previous is None or previous.state != JobState.RUNNING))
        if is_change and status.progress.metrics:
            for note in status.progress.metrics.notes:
                self.warn(f"{status.job.name}: {note}")

    def warn(self, message: str) -> None:
        if self.live:
            self.console.print(escape_control_characters(message), style="yellow")
        else:
            print_to_stderr(message)

    def _list_statuses(self) -> list[JobStatus]:
        with self.lock:
            return list(self.statuses.values())

    def _estimate_remaining_seconds(self) -> float | None:
        """Extrapolate the rate so far. A job that has not started is assumed to cost the mean of the stopped ones."""
        assert self.phase
        statuses, estimate = self._list_statuses(), math.inf
        completed_work = sum(status.progress.fraction for status in statuses)
        if completed_work and self.job_count:
            seconds_per_job = sum(status.progress.elapsed_seconds for status in statuses) / completed_work
            ended = [
                status.progress.fraction
                for status in statuses
                if status.state not in _ACTIVE_STATES and not status.progress.error
            ]
            unfinished = [1 - status.progress.fraction for status in statuses if status.state in _ACTIVE_STATES]
            unstarted = [fmean(ended) if ended else 1] * (self.job_count - len(statuses))
            estimate = seconds_per_job * max(
                [sum(unfinished + unstarted) / self.phase.slot_count, *unfinished, *unstarted[:1]]
            )
        remaining = min(estimate, self.phase.deadline.remaining_seconds)
        return None if remaining == math.inf else max(remaining, 0)

    def _format_line(self, status: JobStatus, is_start: bool) -> str:
        name, history = status.job.name, status.progress.history
        if status.state != JobState.RUNNING:
            score = format_cell(status.progress.displayed_score)
            return f"{name}: {status.state.lower()}, {self.score_label} {score}; {self._format_summary()}"
        if is_start or not history:
            return f"{name}: {'resumed' if history else 'started'} {format_params(status.job.params)}".rstrip()
        last = history[-1]
        scores = f"loss {last.loss:.3f}, {self.score_label} {last.displayed_score:.2f}"
        return f"{name}: epoch {last.epoch} ({last.progress:.0%}), {scores}"

    def _format_summary(self) -> str:
        ended_count = sum(status.state.is_terminal for status in self._list_statuses())
        summary = f"{ended_count} of {self.job_count} done" if self.job_count else f"{ended_count} done"
        paused_count = sum(status.state == JobState.PAUSED for status in self._list_statuses())
        summary += f", {paused_count} paused" if paused_count else ""
        remaining = self._estimate_remaining_seconds()
        return (
            f"{summary}, about {format_duration(remaining)} left"
            if remaining and ended_count != self.job_count
            else summary
        )

    def _render(self) -> Group:
        statuses = self._list_statuses()
        # Where the terminal is too short, the stopped jobs with the lowest scores are hidden.
        ranked = sorted(
            statuses, key=lambda status: (status.state not in _ACTIVE_STATES, -(status.progress.displayed_score or 0))
        )
        row_count = max(_MIN_ROW_COUNT, self.console.height - _NON_TABLE_LINE_COUNT)
        visible_names = {status.job.name for status in ranked[:row_count]}
        rows = [
            (
                status.job.name,
                status.state,
                status.job.params,
                status.progress.fraction,
                status.progress.displayed_score,
            )
            for status in statuses
            if status.job.name in visible_names
        ]
        setting_names = dict.fromkeys(name for status in statuses for name in status.job.params)
        table = build_job_table(rows, setting_names, "", self.score_label).render(_STATE_STYLES)
        return Group(Text(escape_control_characters(self.title), "bold"), table, Text(f"{self._format_summary()}\n"))

    def _stop_live_table(self) -> None:
        if self.live:
            self.live.stop()
            self.live = None
