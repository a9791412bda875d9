"""Trains the runs of docs/results.md that have no record yet, without Ray. Rerun it to resume.

python benchmarks/reproduction/train.py PLAN... [--directory runs] [--records DIRECTORY]

A plan may be a pattern, such as 'size-*'. Each worker takes one core, and all share the first GPU if there is one.
The plan size-gksl needs the corpus in DIRECTORY/gksl.
"""

import argparse
import fnmatch
import math
import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path

from plans import PLANS
from records import RECORDS_DIRECTORY, Records, Run, RunRecord, is_recorded, read_records, write_record

from conslt.jobs.records import METRICS_FILE
from conslt.runtime.cpu import get_available_cpu_count
from conslt.runtime.process import configure_process


def execute_run(run: Run, directory: Path, deadline: float, cuda_graph: bool) -> RunRecord | None:
    import worker  # imports torch, which must follow `configure_process`

    return worker.execute_run(run, directory, deadline, cuda_graph)


def iterate_ready_runs(run: Run, directory: Path) -> Iterator[Run]:
    """`run`, or else the models that it needs and `directory` lacks, even if they have a record."""
    missing = [dependency for dependency in run.dependencies if not (directory / dependency.id / METRICS_FILE).exists()]
    for dependency in missing:
        yield from iterate_ready_runs(dependency, directory)
    if not missing:
        yield run


def list_pending_runs(plan_names: list[str], records: Records) -> list[Run]:
    return [run for name in plan_names for run in PLANS[name](records).list_runs() if not is_recorded(run, records)]


def execute_plans(
    plan_names: list[str],
    directory: Path,
    records_directory: Path,
    worker_count: int,
    deadline: float,
    cuda_graph: bool = False,
) -> bool:
    """Return whether every run has a record."""
    records, failed_ids = read_records(records_directory), set[str]()
    running: dict[Future[RunRecord | None], Run] = {}
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), configure_process) as pool:
        while True:
            pending = list_pending_runs(plan_names, records)
            for run in (ready for goal in pending for ready in iterate_ready_runs(goal, directory)):
                is_startable = run.id not in failed_ids | {other.id for other in running.values()}
                if is_startable and len(running) < worker_count and time.time() < deadline:
                    running[pool.submit(execute_run, run, directory, deadline, cuda_graph)] = run
            if not running:
                return not pending
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                run = running.pop(future)
                if error := future.exception():
                    failed_ids.add(run.id)
                    print(f"{run.id} failed: {error}", file=sys.stderr)
                elif (record := future.result()) and not is_recorded(run, records):
                    records[run.id] = record
                    write_record(record, records_directory / f"{run.id}.json")
                    print(f"{run.id}: dev BLEU {record.splits['dev'].scores['bleu']:.2f}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plans", nargs="+", metavar="PLAN", help=", ".join(PLANS))
    parser.add_argument("--directory", type=Path, default=Path("runs"), help="for the models")
    parser.add_argument("--records", type=Path, default=RECORDS_DIRECTORY, help="by default, the repository's")
    parser.add_argument("--workers", type=int, default=get_available_cpu_count())
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop at the first validation after this time")
    parser.add_argument("--cuda-graph", action="store_true", help="set train.cuda_graph")
    arguments = parser.parse_args()
    plan_names = []
    for pattern in arguments.plans:
        plan_names += fnmatch.filter(PLANS, pattern) or parser.error(f"no plan matches '{pattern}'")
    deadline = time.time() + arguments.seconds
    directory = arguments.directory.resolve()
    if not execute_plans(plan_names, directory, arguments.records, arguments.workers, deadline, arguments.cuda_graph):
        sys.exit("Some runs have not finished. Rerun the command to resume.")


if __name__ == "__main__":
    main()
