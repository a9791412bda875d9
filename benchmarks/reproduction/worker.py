"""Trains or ensembles one run in this process, and scores it."""

import time
from dataclasses import replace
from pathlib import Path

import torch
from records import Ensemble, Run, RunRecord, SplitResult, Training, select_non_default_settings

from conslt.config.schema import Settings
from conslt.data.corpus import Corpus
from conslt.data.loading import BUILT_IN, CorpusSource
from conslt.evaluation.metrics import Scorer
from conslt.evaluation.plugin_metrics import PluginMetrics
from conslt.experiments.spec import build_spec
from conslt.inference.model_io import TrainedModel
from conslt.inference.translator import Translator, load_translator
from conslt.jobs.job import Job, Progress
from conslt.jobs.records import read_translations
from conslt.runtime.device import choose_device, should_use_bfloat16
from conslt.training.dataset import EncodedDataset
from conslt.training.job_runner import run_job
from conslt.training.validation import Validator
from conslt.version import get_code_version

_PLAIN_BEAM: Settings = {
    "decode.beam": 5,
    "decode.lexicon_weight": 0,
    "decode.reverse_weight": 0,
    "decode.ranking": "likeliest",
}


def locate_corpus(name: str, directory: Path) -> str | Path:
    return name if name in BUILT_IN else directory / name


def execute_run(run: Run, directory: Path, deadline: float, cuda_graph: bool) -> RunRecord | None:
    """Return None if `deadline` passes first; the run then resumes from its checkpoint."""
    torch.set_num_threads(1)
    if isinstance(run, Ensemble):
        return _score_ensemble(run, directory)
    return _train_model(run.apply_settings({"train.threads": 1, "train.cuda_graph": cuda_graph}), directory, deadline)


def _train_model(run: Training, directory: Path, deadline: float) -> RunRecord | None:
    teachers = [str(directory / teacher.id) for teacher in run.teachers]
    settings = run.settings | {"distillation.teachers": teachers}
    spec = build_spec(locate_corpus(run.data, directory), run.preset, settings, run.scores_test)
    job = Job(run.id, spec.config, directory / run.id, spec.test_fingerprint)
    for progress in run_job(job, spec.corpus):
        if progress.error:
            raise RuntimeError(progress.error)
        if not progress.metrics and time.time() > deadline:
            return None
    splits = [name for name in spec.corpus.splits if name != "train"]
    translations = {name: read_translations(job.directory, name, len(spec.corpus.splits[name])) for name in splits}
    return _build_record(run, load_translator([job.directory]), spec.corpus, translations, _extract_details(progress))


def _extract_details(progress: Progress) -> dict[str, float]:
    final = progress.history[-1]
    assert progress.metrics and final.mean_cosine is not None and final.effective_rank is not None
    return {
        "steps": final.step,
        "epochs": final.epoch,
        "best_step": progress.metrics.best_step,
        "length_penalty": progress.metrics.length_penalty,
        "seconds": round(progress.elapsed_seconds),
        "contrastive_loss": round(final.contrastive_loss, 4),
        "mean_cosine": round(final.mean_cosine, 4),
        "effective_rank": round(final.effective_rank, 2),
    }


def _score_ensemble(run: Ensemble, directory: Path) -> RunRecord:
    splits = ["dev", "test"] if run.scores_test else ["dev"]
    corpus = CorpusSource(locate_corpus(run.data, directory)).load(["train", *splits])
    translator = load_translator([directory / member.id for member in run.dependencies])
    translations = {name: translator.translate(corpus.splits[name].glosses or ()) for name in splits}
    return _build_record(run, translator, corpus, translations, {})


def _build_record(
    run: Run, translator: Translator, corpus: Corpus, translations: dict[str, list[str]], details: dict[str, float]
) -> RunRecord:
    model = translator.models[0]
    plain_translator = Translator([_tune_plain_beam(member, corpus) for member in translator.models])
    results = {}
    for name, hypotheses in translations.items():
        split = corpus.splits[name]
        scorer, plain = Scorer(split.references, corpus.bleu_tokenizer), plain_translator.translate(split.glosses or ())
        no_period_scorer = Scorer(_strip_periods(split.texts), corpus.bleu_tokenizer)
        scores = {key: value for key, value in scorer.compute_scores(hypotheses).items() if not isinstance(value, str)}
        scores |= {
            "bleu_no_period": no_period_scorer.compute_bleu(_strip_periods(hypotheses)),
            "bleu_plain_beam": scorer.compute_bleu(plain),
        }
        results[name] = SplitResult.from_statistics(scores, scorer.extract_bleu_statistics(hypotheses))
    return RunRecord(
        settings=select_non_default_settings(model.config) if isinstance(run, Training) else {},
        dependency_ids=[dependency.id for dependency in run.dependencies],
        data=model.data,
        machine=_describe_machine(model),
        version=get_code_version(),
        signature=scorer.signature,
        details=details,
        splits=results,
    )


def _tune_plain_beam(model: TrainedModel, corpus: Corpus) -> TrainedModel:
    """The model without rescoring or minimum Bayes risk, and with a length penalty selected for that on dev."""
    dev = corpus.splits["dev"]
    validator = Validator(dev, EncodedDataset(dev, model.processor), PluginMetrics({}))
    return validator.tune_length_penalty(
        replace(model, config=model.config.apply_overrides(_PLAIN_BEAM), lexicon=None)
    )[0]


def _strip_periods(sentences: list[str]) -> list[str]:
    return [sentence.removesuffix(" .") for sentence in sentences]


def _describe_machine(model: TrainedModel) -> dict[str, str]:
    device, config = choose_device("auto"), model.config
    uses_bfloat16 = should_use_bfloat16(config.train.precision, device, config.model.width)
    return {
        "device": torch.cuda.get_device_name()
        if device.type == "cuda"
        else f"CPU ({torch.backends.cpu.get_cpu_capability()})",
        "precision": "bfloat16" if uses_bfloat16 else "float32",
        "torch": str(torch.__version__),
    }
