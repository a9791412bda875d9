"""Runs one job to completion. This module imports torch lazily, so that a driver can send `run_job` to workers."""

import logging
import traceback
from collections.abc import Iterator

from conslt.data.corpus import Corpus, compute_digest
from conslt.data.validation import check_recognizable
from conslt.errors import InputError, RunError
from conslt.jobs.job import Job, Progress, load_progress, open_job
from conslt.jobs.records import METRICS_FILE, read_history, read_metrics
from conslt.storage.atomic_writes import write_text

logger = logging.getLogger(__name__)


def run_job(job: Job, corpus: Corpus) -> Iterator[Progress]:
    """Resume from the job's directory, and yield its progress after each validation and at the end.

    An exception ends the job with an error, except an OSError such as a full disk, which propagates.
    """
    job, corpus = job.resolve_fold(corpus)
    try:
        yield from _run_training(job, corpus)
        _score_test_split(job, corpus)
    except OSError:
        raise
    except Exception as error:
        logger.debug("%s failed", job.name, exc_info=True)
        yield Progress(read_history(job.directory), error=describe_job_error(error, job))
    else:
        yield load_progress(job, corpus)


def _run_training(job: Job, corpus: Corpus) -> Iterator[Progress]:
    from conslt.training.trainer import Trainer

    open_job(job, corpus)
    if read_metrics(job.directory):
        return
    if job.config.train.ctc_weight:
        check_recognizable(corpus.splits["train"], job.config.data)
    trainer = Trainer(job.config, corpus, job.directory)
    logger.debug("%s: training on %s from step %d of %d", job.name, trainer.device, trainer.step, trainer.total_steps)
    while not trainer.is_done:
        trainer.train_until_validation(job.pause_fractions)
        yield Progress(list(trainer.history))
    trainer.export_best_model()


def _score_test_split(job: Job, corpus: Corpus) -> None:
    from conslt.evaluation.plugin_metrics import PluginMetrics
    from conslt.inference.model_io import load_model
    from conslt.runtime.device import choose_device
    from conslt.training.validation import score_split

    metrics = read_metrics(job.directory)
    if not (job.test_fingerprint and metrics and not metrics.test):
        return
    model = load_model(job.directory, trust_code=True)  # this job trained it
    model.network.to(choose_device(job.config.train.device))
    metrics.replace(
        test=score_split(model, corpus, "test", job.directory, PluginMetrics(job.config.metrics)),
        test_fingerprint=job.test_fingerprint,
        test_references=compute_digest(corpus.splits["test"].texts),
        # Train and dev are unchanged, but the test split may come from a corpus of another name.
        data=corpus.describe(job.config.data.input),
    ).save(job.directory / METRICS_FILE)


def describe_job_error(error: Exception, job: Job) -> str:
    """A one-line message. The traceback of an unexpected error is written to crash.txt in the job's directory."""
    if isinstance(error, InputError | RunError):
        return str(error)
    if type(error).__name__ == "OutOfMemoryError":
        batch_size = job.config.train.batch_size
        return (
            f"CUDA out of memory (train.batch_size={batch_size}). Increase --gpus-per-trial, or lower the batch size."
        )
    write_text(job.directory / "crash.txt", "".join(traceback.format_exception(error)))
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line} (traceback in {job.directory / 'crash.txt'})"
