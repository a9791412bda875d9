"""The commands that use trained models: translate, evaluate and recognize."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from conslt.cli import options
from conslt.cli.json_output import format_json
from conslt.errors import InputError
from conslt.formatting import print_to_stderr, print_to_stdout

if TYPE_CHECKING:
    from conslt.data.processor import InputRow
    from conslt.inference.translator import Translator

Models = Annotated[
    list[str], Argument(metavar="MODEL...", help=f"{options.MODEL_HELP} Several models form an ensemble.")
]
Input = Annotated[
    Path | None,
    Option(
        "--input",
        metavar="FILE",
        help="Lines of glosses; or a video, a .npy, .pose or .skels file, or lines of paths. [default: standard input]",
    ),
]


def translate(
    models: Models,
    input_path: Input = None,
    beam: Annotated[int | None, Option(metavar="N", help="Beam size. [default: the model's]")] = None,
    n_best: Annotated[
        int | None, Option(metavar="N", help="Up to N scored translations for each input; needs --json.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object for each input.")] = False,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Translate, one line out for each line in."""
    if n_best is not None and not as_json:
        raise InputError("--n-best needs --json, since plain output has one translation for each input.")
    translator = _load_translator(models, device, trust_code)

    def translate_rows(rows: list["InputRow"]) -> list[str]:
        if not as_json:
            return translator.translate(rows, beam)
        n_best_lists = translator.translate_n_best(rows, 1 if n_best is None else n_best, beam)
        return [format_json({"hypotheses": hypotheses}) for hypotheses in n_best_lists]

    translate_rows([])  # checks the flags before any input is read
    _decode_stream(translator, input_path, translate_rows, format_json({"hypotheses": []}) if as_json else "")


def evaluate(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=f"{options.MODEL_HELP} Each seed is scored alone.")],
    data: Annotated[
        str | None, Option(metavar="D", help="A corpus, or one table of rows. [default: the first model's corpus]")
    ] = None,
    split: Annotated[str, Option(metavar="train|dev|test", help="The split to score.")] = "test",
    out: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Write the scores, and each sentence's translation and score.")
    ] = None,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Score finished models on any corpus."""
    from conslt.cli.printing import print_evaluation, print_json
    from conslt.experiments.evaluation import evaluate_model
    from conslt.jobs.evaluations import EVALUATION_FILE, SENTENCES_TABLE_FILE, EvaluationResult

    result = EvaluationResult.model_validate(
        evaluate_model(models, data, split=split, output_directory=out, device=device, trust_code=trust_code)
    )
    if as_json:
        return print_json(result)
    print_evaluation(result)
    if out:
        print_to_stdout(f"Saved in {out / EVALUATION_FILE}; each sentence is in {out / SENTENCES_TABLE_FILE}")


def recognize(
    models: Models,
    input_path: Input = None,
    data: Annotated[str | None, Option(metavar="D", help="Recognize every split of this corpus.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="With --data: where the predicted corpus is written.")
    ] = None,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Recognize glosses from features, with a model that was trained with train.ctc_weight."""
    if (data is None) != (out is None) or (data and input_path):
        raise InputError("give --data together with --out, or else --input.")
    translator = _load_translator(models, device, trust_code)
    translator.recognize([])  # checks for a gloss head before any input is read
    if not (data and out):
        return _decode_stream(translator, input_path, translator.recognize)

    from conslt.data.loading import CorpusSource
    from conslt.data.writing import check_new_directory, write_predicted_glosses

    check_new_directory(out)
    corpus_source = CorpusSource(data, translator.processor.config)
    corpus = corpus_source.load(corpus_source.splits or ["train"], "features")
    translator.clip_loader.check_corpus(corpus)
    glosses = {
        name: translator.recognize(translator.processor.get_inputs(split)) for name, split in corpus.splits.items()
    }
    write_predicted_glosses(corpus, glosses, out)
    print_to_stdout(f"Wrote {out}. Next: conslt search --data {shlex.quote(str(out))}")


def _load_translator(models: list[str], device: str, trust_code: bool) -> "Translator":
    from conslt.experiments.model_loading import load
    from conslt.runtime.device import choose_device

    return load(*models, device=str(choose_device(device, "--device")), trust_code=trust_code)


def _decode_stream(
    translator: "Translator",
    input_path: Path | None,
    decode: Callable[[list["InputRow"]], list[str]],
    blank_output: str = "",
) -> None:
    from conslt.data.streaming import read_input_chunks

    for chunk in read_input_chunks(
        input_path, bool(translator.processor.feature_width), translator.clip_loader.load_clip
    ):
        rows = [translator.validate_row(row, location) for location, row in chunk if row is not None]
        for location, row in chunk:
            if isinstance(row, str) and not translator.processor.has_known_gloss(row):
                print_to_stderr(f"{location}: no gloss is in the model's vocabulary, so the translation is arbitrary.")
        outputs = iter(decode(rows))
        if chunk:
            print_to_stdout("\n".join(blank_output if row is None else next(outputs) for _, row in chunk))
