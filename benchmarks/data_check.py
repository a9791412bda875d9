"""Times `conslt data check` on PHOENIX14T and on a corpus ten times its size, in each of three formats.

python benchmarks/data_check.py

Each copy of a row gets a unique word and gloss, so that the vocabulary grows and no row repeats.
"""

import csv
import gzip
import json
import os
import pickle
import tempfile
from pathlib import Path

from measurement import CONSLT, measure_command

from conslt.data.corpus import Corpus
from conslt.data.loading import CorpusSource
from conslt.data.split_names import SPLITS

SCALES = (1, 10)
REPEAT_COUNT = 3


def write_corpus(corpus: Corpus, directory: Path, file_format: str, scale: int) -> None:
    directory.mkdir()
    for name, split in corpus.splits.items():
        rows = [
            {"name": f"{name}-{copy}-{index}", "gloss": f"{glosses} G{index}-{copy}", "text": f"w{index}-{copy} {text}"}
            for copy in range(scale)
            for index, (glosses, text) in enumerate(zip(split.glosses or [], split.texts, strict=True))
        ]
        if file_format == "pickle":
            (directory / f"corpus.{name}").write_bytes(gzip.compress(pickle.dumps(rows)))
        elif file_format == "csv":
            with (directory / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
        else:
            for key in ("gloss", "text"):
                (directory / f"{name}.{key}").write_text("".join(f"{row[key]}\n" for row in rows), encoding="utf-8")


def time_data_check(directory: Path) -> tuple[float, float, int]:
    """The minimum wall time and CPU time in seconds, and the number of training rows."""
    wall_times, cpu_times = [], []
    for _ in range(REPEAT_COUNT):
        before = os.times()
        result = measure_command([CONSLT, "data", "check", directory, "--json"])
        after = os.times()
        wall_times.append(result.seconds)
        cpu_times.append(after.children_user + after.children_system - before.children_user - before.children_system)
    return min(wall_times), min(cpu_times), json.loads(result.stdout)["splits"]["train"]["rows"]


def main() -> None:
    corpus = CorpusSource("phoenix14t").load(SPLITS)
    print("| format | training rows | wall time (s) | ratio | CPU time (s) | ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for file_format in ("parallel", "csv", "pickle"):
            results = []
            for scale in SCALES:
                write_corpus(
                    corpus, directory := Path(temporary_directory, f"{file_format}-{scale}"), file_format, scale
                )
                results.append(time_data_check(directory))
            (wall, cpu, row_count), (large_wall, large_cpu, large_row_count) = results
            print(
                f"| {file_format} | {row_count:,} → {large_row_count:,} | {wall:.2f} → {large_wall:.2f} "
                f"| {large_wall / wall:.1f} | {cpu:.2f} → {large_cpu:.2f} | {large_cpu / cpu:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
