"""Peak memory of whole commands.

python benchmarks/memory.py cascade       # `conslt train --preset cascade` with the loss, on PHOENIX14T
python benchmarks/memory.py vocabulary    # training and translating with 100,000 synthetic words
"""

import argparse
import os
import tempfile
from itertools import count
from pathlib import Path

from measurement import CONSLT, measure_command, print_machine_description

from conslt.data.datasets.phoenix14t import fetch_split
from conslt.storage.atomic_writes import write_lines
from conslt.storage.text_files import read_lines

WORD_COUNT = 100_000
DEV_ROW_COUNTS = {"cascade": 128, "vocabulary": 20}  # 640 hypotheses, the largest decoding batch


def write_corpus(word_count: int | None, dev_row_count: int) -> None:
    """With `word_count`, the sentences gain a word and cycle through that many words."""
    words = (f"w{index % (word_count or 1)}" for index in count())
    for split, row_count in (("train", None), ("dev", dev_row_count)):
        lines = {role: read_lines(path)[:row_count] for role, path in fetch_split("phoenix14t", split).items()}
        if word_count:
            lines["text"] = [" ".join(next(words) for _ in text.split()) + f" {next(words)}" for text in lines["text"]]
        write_lines(Path(f"corpus/{split}.gloss"), lines["glosses"])
        write_lines(Path(f"corpus/{split}.de"), lines["text"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=("cascade", "vocabulary"))
    parser.add_argument("--steps", type=int, default=12)
    arguments = parser.parse_args()
    print_machine_description()
    is_cascade = arguments.measurement == "cascade"
    write_corpus(None if is_cascade else WORD_COUNT, DEV_ROW_COUNTS[arguments.measurement])
    settings = [f"train.max_steps={arguments.steps}", f"train.validate_every={arguments.steps // 2}"]
    flags = ["--preset", "cascade"] if is_cascade else ["--set", "data.tokenizer=word"]
    flags += [f"--set={setting}" for setting in settings]
    commands = {
        "train": ["--data", "corpus", "--out", "model", *flags],
        "translate": ["model", "--input", "corpus/dev.gloss"],
    }
    for name, options in commands.items():
        print(f"conslt {name}: {measure_command([CONSLT, name, *options]).peak_gb:.2f} GB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        main()
