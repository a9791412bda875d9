"""The interface through which a runner gets jobs and reports their progress."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

from conslt.data.corpus import Corpus
from conslt.jobs.job import Job, JobState, JobStatus, Progress, load_progress
from conslt.runtime.deadline import NO_DEADLINE, Deadline
from conslt.tracking.monitor import Monitor


class JobSource(ABC):
    def __init__(self, monitor: Monitor, deadline: Deadline) -> None:
        self.monitor, self.deadline = monitor, deadline
        self.slot_count = 1  # the number of jobs that can run concurrently, which the runner updates

    @property
    @abstractmethod
    def job_count(self) -> int | None:
        """Of all jobs, including those that have ended. None if only the deadline limits it."""

    @property
    @abstractmethod
    def max_concurrency(self) -> float:
        """An upper bound on the jobs that could run at once."""

    @property
    @abstractmethod
    def has_pending_jobs(self) -> bool: ...

    @abstractmethod
    def start_next_job(self) -> Job | None:
        """Mark the next job as running and return it. Return None if there is none to start now."""

    @abstractmethod
    def report_progress(self, job: Job, progress: Progress, worker: str = "") -> bool:
        """Record `progress` for `job`. Return False if the job completed, failed or was paused."""


class JobList(JobSource):
    """Jobs that are known in advance. A job whose directory holds its result is not run again."""

    def __init__(
        self, title: str, jobs: Sequence[Job], corpus: Corpus, monitor: Monitor, deadline: Deadline = NO_DEADLINE
    ) -> None:
        super().__init__(monitor, deadline)
        self.progress = {job.name: load_progress(job, corpus) for job in jobs}
        self.pending = deque(job for job in jobs if not self.progress[job.name].metrics)
        monitor.start_phase(self, title)
        for job in jobs:
            if (progress := self.progress[job.name]).history:
                monitor.restore_status(
                    JobStatus(job, JobState.COMPLETE if progress.metrics else JobState.WAITING, progress)
                )

    @property
    def job_count(self) -> int:
        return len(self.progress)

    @property
    def max_concurrency(self) -> float:
        return len(self.pending)

    @property
    def has_pending_jobs(self) -> bool:
        return bool(self.pending) and not self.deadline.has_passed

    def start_next_job(self) -> Job | None:
        if not self.has_pending_jobs:
            return None
        job = self.pending.popleft()
        self.report_progress(job, self.progress[job.name])
        return job

    def report_progress(self, job: Job, progress: Progress, worker: str = "") -> bool:
        self.progress[job.name] = progress
        self.monitor.update_status(JobStatus(job, progress.state, progress, worker))
        return not progress.state.is_terminal
