"""Fine-tuning throughput of t5-small on PHOENIX14T, against transformers' Seq2SeqTrainer.

python benchmarks/pretrained.py

Both use float32, fused Adam, clipping, label smoothing, dropout 0.1 and 8 sentences a batch. Steps are interleaved.
Seq2SeqTrainer runs with its default random batches, and with ConSLT's, which are grouped by length.
"""

import argparse
import queue
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from measurement import print_machine_description
from training import build_trainer, measure_interleaved

from conslt.config.schema import Settings
from conslt.data.loading import CorpusSource
from conslt.runtime.hub_environment import build_hub_environment
from conslt.runtime.process import configure_process, override_environment
from conslt.training.trainer import Trainer

MODEL = "google-t5/t5-small"
SENTENCES_PER_BATCH = 8
SETTINGS: Settings = {
    "model.pretrained": MODEL,
    "train.batch_size": SENTENCES_PER_BATCH,
    "train.batch_unit": "sentences",
    "train.accumulation_steps": 1,
}


def list_full_batches(trainer: Trainer) -> list[list[int]]:
    return [batch for batch in trainer.sample_batches(epoch=0) if len(batch) == SENTENCES_PER_BATCH]


def run_conslt_steps() -> Iterator[float]:
    """Yield each step's count of real target tokens."""
    configure_process()
    trainer = build_trainer(SETTINGS, "pretrained")
    trainer.model.train()
    for example_indices in list_full_batches(trainer):
        trainer.train_on_examples(example_indices)
        yield sum(trainer.dataset.target_lengths[index] for index in example_indices)


def run_transformers_steps(uses_conslt_batches: bool) -> Iterator[float]:
    """`Seq2SeqTrainer.train` runs in a thread, which a callback pauses after each step."""
    import transformers

    transformers.logging.set_verbosity_error()
    tokenizer, train = transformers.AutoTokenizer.from_pretrained(MODEL), CorpusSource("phoenix14t").read_split("train")
    examples = [
        tokenizer(glosses.lower(), text_target=text) for glosses, text in zip(train.glosses, train.texts, strict=True)
    ]
    if uses_conslt_batches:
        examples = [
            examples[index] for batch in list_full_batches(build_trainer(SETTINGS, "pretrained")) for index in batch
        ]
    token_counts: queue.Queue[int] = queue.Queue()
    next_step = threading.Semaphore(0)

    class CountingTrainer(transformers.Seq2SeqTrainer):
        def training_step(self, model: Any, inputs: Any, *arguments: Any) -> Any:
            self.state.token_count = int((inputs["labels"] != -100).sum())
            return super().training_step(model, inputs, *arguments)

    class PauseCallback(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            token_counts.put(state.token_count)
            next_step.acquire()

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    arguments = transformers.Seq2SeqTrainingArguments(
        tempfile.mkdtemp(),
        per_device_train_batch_size=SENTENCES_PER_BATCH,
        label_smoothing_factor=0.1,
        optim="adamw_torch_fused",
        train_sampling_strategy="sequential" if uses_conslt_batches else "random",
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    trainer = CountingTrainer(model, arguments, collator, examples, callbacks=[PauseCallback()])
    threading.Thread(target=trainer.train, daemon=True).start()
    while True:
        yield token_counts.get(timeout=600)
        next_step.release()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    step_count = parser.parse_args().steps
    workloads = {
        "ConSLT": run_conslt_steps,
        "Seq2SeqTrainer": partial(run_transformers_steps, uses_conslt_batches=False),
        "Seq2SeqTrainer on ConSLT's batches": partial(run_transformers_steps, uses_conslt_batches=True),
    }
    print_machine_description()
    with override_environment(build_hub_environment()):
        results = measure_interleaved(workloads, step_count)
    for name, result in results.items():
        ratio = results["ConSLT"].rate / result.rate
        print(f"{name}: {result.rate:.0f} target tokens/s; ConSLT is {ratio:.2f} times that")


if __name__ == "__main__":
    main()
