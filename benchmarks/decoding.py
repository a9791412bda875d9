"""Beam search over PHOENIX14T's dev split with the `cascade` model: ConSLT, JoeyNMT and CTranslate2, all in float32.

python benchmarks/decoding.py

The weights are untrained, and every output is forced to dev's mean length, so that all three do the same work.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import peers
from measurement import print_machine_description
from training import NO_LOSS, build_trainer

from conslt.inference.model_io import TrainedModel
from conslt.inference.translator import Translator
from conslt.runtime.process import configure_process

BEAM_SIZE, STEP_COUNT = 5, 15


def main() -> None:
    from joeynmt.prediction import predict

    configure_process()
    print_machine_description()
    trainer = build_trainer(NO_LOSS)
    lines = trainer.corpus.splits["dev"].glosses or []
    processor = replace(trainer.dataset.processor, max_output_length=STEP_COUNT - 1)  # the last step emits EOS
    model = TrainedModel(trainer.config, processor, trainer.model.eval(), 0, trainer.corpus.describe("glosses"))
    with tempfile.TemporaryDirectory() as directory:
        arguments, joeynmt_model, _, dev_dataset = peers.build_joeynmt(
            trainer.config, Path(directory), BEAM_SIZE, STEP_COUNT
        )
        converted_model = peers.convert_to_ctranslate2(model, Path(directory))
        length_limits = {"min_decoding_length": STEP_COUNT, "max_decoding_length": STEP_COUNT}
        systems: dict[str, Callable[[], list[str]]] = {
            "ConSLT": lambda: Translator([model]).translate(lines, BEAM_SIZE),
            "CTranslate2": lambda: [
                " ".join(result.hypotheses[0])
                for result in converted_model.translate_batch(
                    [line.split() for line in lines], beam_size=BEAM_SIZE, max_batch_size=128, **length_limits
                )
            ],
            "JoeyNMT": lambda: predict(
                joeynmt_model, dev_dataset, arguments.device, 0, args=arguments.test, autocast=arguments.autocast
            )[2],
        }
        seconds = {}
        for name, translate in systems.items():
            start_time = time.perf_counter()
            outputs = translate()
            seconds[name] = time.perf_counter() - start_time
            mean_length = sum(len(output.split()) for output in outputs) / len(lines)
            ratio = seconds[name] / seconds["ConSLT"]
            print(f"{name:12} {seconds[name]:6.1f} s  {ratio:5.2f}× ConSLT's time  {mean_length:.1f} words a line")


if __name__ == "__main__":
    main()
