"""A count of finished items on standard error: a bar on a terminal, and a line for each percent otherwise."""

from typing import Self

from rich import progress
from rich.console import Console

from conslt.formatting import escape_control_characters, format_duration, print_to_stderr

_RATE_WINDOW_SECONDS = 600


class ProgressBar:
    def __init__(self, unit: str, total: int, completed: int = 0) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            unit,
            progress.TimeRemainingColumn(),
            console=self._console,
            refresh_per_second=1,
            speed_estimate_period=_RATE_WINDOW_SECONDS,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._unit, self._total, self._task_id = unit, total, self._bar.add_task(unit, total=total, completed=completed)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def advance(self) -> None:
        self._bar.advance(self._task_id)
        (task,) = self._bar.tasks
        count = int(task.completed)
        if not self._console.is_terminal and 100 * count // self._total > 100 * (count - 1) // self._total:
            remaining = f", about {format_duration(task.time_remaining)} left" if task.time_remaining else ""
            print_to_stderr(f"{count:,} of {self._total:,} {self._unit} done{remaining}")

    def warn(self, message: str) -> None:
        self._console.print(escape_control_characters(message), style="yellow", soft_wrap=True)
