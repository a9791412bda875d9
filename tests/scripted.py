"""A job function that needs no torch, for testing the search around the trainer.

Its score is a known function of the config. `python -m scripted ARGUMENTS` runs `conslt.search` with it, and takes
the fields of `Script` from the JSON object in the environment variable SCRIPT.
"""

import json
import math
import os
import random
import signal
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from conslt.data.corpus import compute_digest
from conslt.jobs.job import Progress, load_progress, open_job
from conslt.jobs.records import METRICS_FILE, HistoryEntry, JobMetrics, Scores, read_metrics, write_history
from conslt.storage.atomic_writes import write_lines, write_text
from conslt.version import get_code_version


@dataclass(frozen=True)
class Script:
    failing_jobs: list[str] | str = ()  # names, or "all"
    crashing_jobs: list[str] = ()  # names of the jobs that kill their worker
    release_file: str | None = None  # until it exists, each job blocks after its first epoch
    epoch_seconds: float = 0
    noise: float = 0


def train(script, job, corpus):
    config, history = job.config, open_job(job, corpus).history
    if job.name in script.crashing_jobs:
        os.kill(os.getpid(), signal.SIGKILL)
    if script.failing_jobs == "all" or job.name in script.failing_jobs:
        yield Progress(history, error="scripted failure")
        return
    final_score = 30 - 40 * (config.model.dropout - 0.2) ** 2 - config.contrastive.weight
    final_score += script.noise * random.Random(job.name).gauss(0, 1)
    epoch_count = config.train.max_epochs
    while read_metrics(job.directory) is None:
        time.sleep(script.epoch_seconds)
        while script.release_file and history and not Path(script.release_file).exists():
            time.sleep(0.1)
        epoch, is_final = min(len(history) + 1, epoch_count), len(history) == epoch_count
        score = final_score * (1 - math.exp(-12 * epoch / epoch_count))
        history = [*history, build_entry(score, epoch / epoch_count, is_final, epoch, epoch * script.epoch_seconds)]
        write_history(job.directory, history)
        write_text(job.directory / "model.safetensors", os.environ["HOME"])
        if is_final:
            write_lines(job.directory / "dev.hyp", corpus.splits["dev"].texts)
            build_metrics(score, corpus).save(job.directory / METRICS_FILE)
        else:
            yield Progress(history)
    yield load_progress(job, corpus)


def build_entry(score, progress=1.0, is_final=False, epoch=1, seconds=0):
    return HistoryEntry(
        step=epoch,
        epoch=epoch,
        progress=progress,
        loss=1 / epoch,
        dev_bleu=score,
        score=score,
        train_seconds=seconds,
        time=time.time(),
        version=get_code_version(),
        final=is_final,
    )


def build_metrics(score, corpus):
    return JobMetrics(
        dev=Scores(bleu=score, signature="scripted"),
        score=score,
        length_penalty=0,
        best_step=1,
        data=corpus.describe("glosses"),
        dev_references=compute_digest(corpus.splits["dev"].texts),
        versions=[get_code_version()],
    )


if __name__ == "__main__":
    import scripted
    import typer

    import conslt
    from conslt.cli.main import configure_command_process, wrap_command
    from conslt.execution import runner

    configure_command_process()
    runner.run_job = partial(scripted.train, scripted.Script(**json.loads(os.environ.get("SCRIPT", "{}"))))
    try:
        wrap_command(conslt.search)(**json.loads(sys.argv[1]))
    except typer.Exit as error:
        sys.exit(error.exit_code)
