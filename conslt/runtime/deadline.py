"""The end of a time budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass


class DeadlineExceeded(Exception):
    """The deadline passed while jobs were running."""


@dataclass(frozen=True)
class Deadline:
    end_time: float = math.inf
    clock: Callable[[], float] = time.monotonic

    @property
    def remaining_seconds(self) -> float:
        return self.end_time - self.clock()

    @property
    def has_passed(self) -> bool:
        return self.remaining_seconds <= 0


NO_DEADLINE = Deadline()
