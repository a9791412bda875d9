"""Words against subwords with copying, on GKSL (AIRC, KETI; CC BY-NC-SA 4.0).

python benchmarks/rare_words.py GKSL_TABLE DIRECTORY

Rerun it to resume. The comparison is written to DIRECTORY/comparison.
"""

import argparse
import subprocess
from pathlib import Path

from measurement import CONSLT

COLUMNS = (
    "glosses=Gloss level Korean Sign Language (GKSL) sentence",
    "text=Word level Korean Language (WKL) sentence",
)
SYSTEMS = {"words": ["--set", "data.tokenizer=word"], "subwords-copying": []}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)

    def run_command(*words: object) -> None:
        subprocess.run([CONSLT, *map(str, words)], cwd=arguments.directory, check=True)

    if not (arguments.directory / "gksl").exists():
        run_command(
            "data", "split", arguments.table.absolute(), "--out=gksl", *(f"--column={name}" for name in COLUMNS)
        )
    for name, flags in SYSTEMS.items():
        run_command("train", "--data=gksl", "--seeds=5", "--test", f"--out={name}", *flags)
    run_command("compare", *SYSTEMS, "--out=comparison")


if __name__ == "__main__":
    main()
