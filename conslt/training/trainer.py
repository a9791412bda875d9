"""The training loop."""

import copy
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from conslt.config.schema import Config
from conslt.data.batch_sampler import sample_epoch_batches
from conslt.data.corpus import Corpus, compute_digest
from conslt.data.packing import Batch
from conslt.errors import RunError
from conslt.evaluation.plugin_metrics import PluginMetrics
from conslt.inference.model_io import TrainedModel, build_initial_model, save_model
from conslt.jobs.loss_activity import describe_inactive_losses
from conslt.jobs.records import (
    CHECKPOINT_FILE,
    METRICS_FILE,
    History,
    HistoryEntry,
    JobMetrics,
    get_best_validation,
    list_versions,
    write_history,
)
from conslt.runtime.cpu import get_available_cpu_count
from conslt.runtime.device import choose_device, should_use_bfloat16
from conslt.runtime.process import release_free_memory
from conslt.storage.atomic_writes import remove_partial_files
from conslt.training.checkpoint import StateDict, restore_checkpoint, save_checkpoint
from conslt.training.cuda_graph import CapturedStep, is_capturable
from conslt.training.dataset import encode_corpus
from conslt.training.distillation.dataset import build_distillation_dataset
from conslt.training.lr_schedule import compute_learning_rate
from conslt.training.objective import Objective, build_loss_terms
from conslt.training.optimizers import build_optimizers
from conslt.training.static_batches import StaticBatcher
from conslt.training.step import TrainingStep
from conslt.training.validation import Validator, score_split
from conslt.version import get_code_version

logger = logging.getLogger(__name__)

# On a GPU, writing a checkpoint can take longer than the epoch before it.
_GPU_CHECKPOINT_INTERVAL_SECONDS = 30.0


class Trainer:
    """Resumes from the checkpoint in `directory` if there is one. Sets torch's global seed and thread count.

    Call `train_until_validation` until `is_done`, then `export_best_model`.
    """

    def __init__(self, config: Config, corpus: Corpus, directory: Path) -> None:
        self.config, self.corpus, self.directory = config, corpus, directory
        train = config.train
        self.device = choose_device(train.device)
        # Set for every training, because a reused worker retains the previous trial's thread count and random state.
        torch.set_num_threads(train.threads or get_available_cpu_count())
        self.corpus_dataset, dev_dataset = encode_corpus(corpus, config)
        self.dataset = self.corpus_dataset
        if config.distillation.teachers:
            self.dataset = build_distillation_dataset(config, corpus, self.dataset.processor, self.device)
        torch.manual_seed(train.seed)  # after the teachers, which are loaded only if their output is not cached

        self.validator = Validator(corpus.splits["dev"], dev_dataset, PluginMetrics(config.metrics))
        self.model = build_initial_model(config, self.dataset.processor).to(self.device)
        self.ema_model = copy.deepcopy(self.model) if train.average_decay else self.model
        self.objective = Objective(self.model, build_loss_terms(config, self.dataset, self.model), train.compile)
        self.pass_count = 2 if train.two_passes else self.objective.pass_count
        self.training_step = TrainingStep(
            model=self.model,
            ema_model=self.ema_model,
            ema_decay=train.average_decay,
            objective=self.objective,
            optimizers=build_optimizers(self.model, train, self.objective.modules.parameters()),
            max_gradient_norm=train.max_gradient_norm,
            use_bfloat16=should_use_bfloat16(train.precision, self.device, config.model.width),
        )
        first_epoch_batches = self.sample_batches(epoch=0)
        self.steps_per_epoch = len(first_epoch_batches)
        self.total_steps = min(train.max_epochs * self.steps_per_epoch, train.max_steps or 2**63)
        self.captured_step: CapturedStep | None = None
        if is_capturable(config, self.device):
            batcher = StaticBatcher(self.dataset, first_epoch_batches, self.pass_count, self.device)
            self.captured_step = CapturedStep(self.training_step, batcher, self.device)
        self._next_checkpoint_time = -math.inf

        self.step = 0  # together with the seed, it determines the next batch
        self.history: History = []
        self.best_weights: StateDict = {}
        remove_partial_files(directory)
        if (directory / CHECKPOINT_FILE).exists():
            self.history, self.best_weights = restore_checkpoint(directory / CHECKPOINT_FILE, self.training_step)
            self.step = self.history[-1].step
            write_history(directory, self.history)

    @property
    def is_done(self) -> bool:
        """Whether all steps have run, or the last `train.patience` validations have not improved on the best."""
        if not self.history:
            return False
        should_stop_early = get_best_validation(self.history) not in self.history[-self.config.train.patience :]
        return self.step >= self.total_steps or should_stop_early

    def sample_batches(self, epoch: int) -> list[list[int]]:
        """The example indices of each batch of `epoch`."""
        train, lengths = self.config.train, self.dataset.lengths
        costs = lengths if train.batch_unit == "tokens" else [1] * len(lengths)
        batch_count = min(
            max(math.ceil(sum(costs) / (train.batch_size * train.accumulation_steps)), train.min_batches), len(lengths)
        )
        return sample_epoch_batches(lengths, costs, batch_count, train.seed, epoch)

    def train_on_batch(self, batch: Batch) -> Tensor:
        """Run one eager update. Return the losses of `TrainingStep`, on the device and without synchronizing."""
        learning_rate = self._start_step()
        return self.training_step(batch, learning_rate, self.step)

    def train_on_examples(self, example_indices: list[int]) -> Tensor:
        """`train_on_batch` on these examples, as a replay of the CUDA graph if there is one and they fit its shape."""
        if self.captured_step and (layout := self.captured_step.batcher.plan_layout(example_indices)) is not None:
            learning_rate = self._start_step()
            return self.captured_step(layout, learning_rate, self.step)
        part_count = min(self.config.train.accumulation_steps, len(example_indices))
        if part_count == 1:
            return self.train_on_batch(self._build_batch(example_indices, 0))
        token_count = sum(self.dataset.target_lengths[index] for index in example_indices)
        batches = (self._build_batch(example_indices[part::part_count], part) for part in range(part_count))
        losses = [
            self.training_step.compute_gradients(batch, batch.target_token_count / token_count) for batch in batches
        ]
        self.training_step.update_weights(self._start_step(), self.step)
        return torch.stack(losses).sum(0)

    def train_until_validation(self, pause_fractions: Sequence[float] = ()) -> None:
        """Train up to the next validation, validate, and save a checkpoint.

        On a GPU, checkpoints after the first are at least `_GPU_CHECKPOINT_INTERVAL_SECONDS` apart, unless the
        training has just passed one of `pause_fractions`.
        """
        start_time = time.perf_counter()
        loss, term_values, token_count = self._train_interval()
        validation_start_time = time.perf_counter()
        release_free_memory()
        weights_are_finite = torch.stack([weight.isfinite().all() for weight in self.model.parameters()]).all()
        if not (math.isfinite(loss) and weights_are_finite):
            raise RunError(f"training diverged by step {self.step}: the loss is NaN or infinite.")
        logger.debug("step %d: loss %.4f, unweighted terms %s", self.step, loss, term_values)
        dev_metrics = self.validator.compute_metrics(self._build_trained_model())
        validation_seconds = time.perf_counter() - validation_start_time
        previous = self.history[-1] if self.history else None
        self.history.append(
            HistoryEntry(
                step=self.step,
                epoch=math.ceil(self.step / self.steps_per_epoch),
                progress=self.step / self.total_steps,
                loss=loss,
                contrastive_loss=term_values.get("contrastive", 0.0),
                plugin_losses={name: value for name, value in term_values.items() if name.startswith("losses.")},
                **dev_metrics,
                target_tokens=(previous.target_tokens if previous else 0) + token_count,
                train_seconds=(previous.train_seconds if previous else 0) + validation_start_time - start_time,
                validation_seconds=(previous.validation_seconds if previous else 0) + validation_seconds,
                time=time.time(),
                version=get_code_version(),
                final=False,
            )
        )
        if get_best_validation(self.history) is self.history[-1]:
            self.best_weights = {name: weight.clone() for name, weight in self.ema_model.get_weights().items()}
        start, end = previous.progress if previous else 0, self.history[-1].progress
        if time.monotonic() >= self._next_checkpoint_time or any(start < point <= end for point in pause_fractions):
            self.save_checkpoint()
            if self.device.type == "cuda":
                self._next_checkpoint_time = time.monotonic() + _GPU_CHECKPOINT_INTERVAL_SECONDS
        write_history(self.directory, self.history)
        release_free_memory()

    def save_checkpoint(self) -> None:
        save_checkpoint(self.directory / CHECKPOINT_FILE, self.training_step, self.history, self.best_weights)

    def export_best_model(self) -> None:
        """Save the best weights as a model, with a length penalty tuned on dev, and write its metrics."""
        start_time = time.perf_counter()
        self.captured_step = None  # releases the graph's memory pool before the beam search
        for optimizer in self.training_step.optimizers.values():
            optimizer.state.clear()
        self.ema_model.load_weights(self.best_weights)
        self.ema_model.prepare_export()
        lexicon = self.corpus_dataset.fit_lexicon() if self.config.has_lexicon else None
        model, hypotheses = self.validator.tune_length_penalty(replace(self._build_trained_model(), lexicon=lexicon))
        save_model(model, self.directory)
        release_free_memory()
        dev_scores = score_split(model, self.corpus, "dev", self.directory, self.validator.plugin_metrics, hypotheses)
        final_entry = self.history[-1].replace(
            **self.validator.compute_metrics(model, hypotheses),
            validation_seconds=self.history[-1].validation_seconds + time.perf_counter() - start_time,
            time=time.time(),
            final=True,
        )
        write_history(self.directory, [*self.history, final_entry])
        JobMetrics(
            dev=dev_scores,
            score=final_entry.score,
            length_penalty=model.length_penalty,
            notes=describe_inactive_losses(self.config, self.history, model.processor.text_tokenizer.word_count),
            best_step=get_best_validation(self.history).step,
            data=model.data,
            dev_references=compute_digest(self.corpus.splits["dev"].texts),
            versions=sorted({get_code_version(), *list_versions(self.history)}),
        ).save(self.directory / METRICS_FILE)
        (self.directory / CHECKPOINT_FILE).unlink(missing_ok=True)

    def _build_batch(self, example_indices: list[int], part_index: int) -> Batch:
        batch_index = self.step * self.config.train.accumulation_steps + part_index
        augmentation = self.dataset.plan_augmentation(example_indices, self.config, batch_index)
        return self.dataset.build_batch(example_indices, self.pass_count, self.device, augmentation)

    def _start_step(self) -> float:
        """Increment `step`, and return its learning rate."""
        self.step += 1
        dev_scores = [entry.score for entry in self.history]
        return compute_learning_rate(self.config.train, self.step, self.total_steps, dev_scores)

    def _train_interval(self) -> tuple[float, dict[str, float], int]:
        """Return the token-weighted means of the loss and of each unweighted term, and the target token count."""
        end_step = min(self.step + (self.config.train.validate_every or self.steps_per_epoch), self.total_steps)
        self.model.train()
        loss_sums, total_token_count = torch.zeros(1 + len(self.objective.terms), device=self.device), 0
        while self.step < end_step:
            epoch, batch_index = divmod(self.step, self.steps_per_epoch)
            for example_indices in self.sample_batches(epoch)[batch_index : batch_index + end_step - self.step]:
                token_count = sum(self.dataset.target_lengths[index] for index in example_indices)
                loss_sums += self.train_on_examples(example_indices) * token_count
                total_token_count += token_count
        loss, *term_values = (loss_sums / total_token_count).tolist()
        return loss, dict(zip(self.objective.terms, term_values, strict=True)), total_token_count

    def _build_trained_model(self) -> TrainedModel:
        data = self.corpus.describe(self.config.data.input)
        return TrainedModel(self.config, self.dataset.processor, self.ema_model.eval(), 0.0, data)
