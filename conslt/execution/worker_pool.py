"""Runs short, independent tasks on Ray actors that each load their state once."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import ray

from conslt.errors import InputError, RunError
from conslt.execution.allocation import Allocation

_MAX_WORKER_FAILURES = 3  # for one task, or consecutive while starting
_NODE_REFRESH_SECONDS = 2


class Worker[Description, Task, Result](Protocol):
    """A copy is sent to each actor. An InputError or OSError in either method ends the command."""

    def start(self, device: str, thread_count: int) -> Description: ...

    def run(self, task: Task) -> Result: ...


@dataclass(frozen=True)
class LostTask:
    """The result of a task that ended every worker that ran it."""

    reason: str = f"its worker died {_MAX_WORKER_FAILURES} times. If memory ran out, raise --cpus-per-trial."


class _Actor:
    def start(self, worker: Worker, allocation: Allocation) -> Any:
        if problem := allocation.configure_worker():
            raise RunError(problem)
        self.worker, resources = worker, allocation.resources
        return worker.start("cuda" if resources.gpu_bytes else "cpu", max(1, int(resources.cpus)))

    def run(self, task: Any) -> Any:
        return self.worker.run(task)


def run_tasks[Description, Task, Result](
    worker: Worker[Description, Task, Result],
    tasks: Iterable[Task],
    allocation: Allocation,
    on_start: Callable[[Description], None],
) -> Generator[tuple[Task, Result | LostTask]]:
    """Yield the results as they finish. At least one worker starts, and `on_start` precedes a worker's first task.

    The pool grows as nodes join. Only a started actor gets a task, so none waits behind an actor that has no node.
    """
    actor_class: Any = ray.remote(num_cpus=allocation.resources.cpus, num_gpus=allocation.resources.gpus)(_Actor)
    queue, has_started = deque(tasks), False
    calls: dict[ray.ObjectRef, tuple[Any, Task | None]] = {}  # the actor and its task, or None while it starts
    failure_counts: Counter[Task | None] = Counter()
    try:
        while (open_count := len(queue) + sum(task is not None for _, task in calls.values())) or not has_started:
            if len(calls) < max(open_count, 1):
                for _ in range(min(allocation.count_slots(), max(open_count, 1)) - len(calls)):
                    actor = actor_class.remote()
                    calls[actor.start.remote(worker, allocation)] = actor, None
            for call in ray.wait(list(calls), timeout=_NODE_REFRESH_SECONDS)[0]:
                actor, task = calls.pop(call)  # Ray ends an actor once its handle is released
                try:
                    result = ray.get(call)
                except ray.exceptions.RayTaskError as error:
                    raise error.cause if isinstance(error.cause, InputError | RunError | OSError) else error from None
                except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                    failure_counts[task] += 1
                    if failure_counts[task] < _MAX_WORKER_FAILURES:
                        queue.extendleft([] if task is None else [task])
                    elif task is None:
                        raise RunError(f"cannot start: {LostTask().reason}") from error
                    else:
                        yield task, LostTask()
                    continue
                if task is None:
                    has_started, failure_counts[None] = True, 0
                    on_start(result)
                if queue:
                    next_task = queue.popleft()
                    calls[actor.run.remote(next_task)] = actor, next_task
                else:
                    ray.kill(actor)
                if task is not None:
                    yield task, result
    finally:
        for actor, _ in calls.values():
            ray.kill(actor)
