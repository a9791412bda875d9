"""Writes two corpora from the train and dev splits of LSA64's isolated signs.

python benchmarks/poses/corpora.py lsa64-poses DIRECTORY

`joined` has synthetic sentences, each a random sequence of one signer's signs. `signers` has the signs themselves,
with three signers in dev, because settings selected on one signer may suit that signer alone.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conslt.data.corpus import Split
from conslt.data.loading import CorpusSource
from conslt.data.writing import check_new_directory, write_archive, write_corpus_file, write_json_lines

SENTENCE_COUNTS = {"train": 640, "dev": 160}
SIGNS_PER_SENTENCE = (3, 5)
DEV_SIGNERS = ("2", "5", "7")


class Example(NamedTuple):
    signer: str
    gloss: str
    text: str
    points: np.ndarray


def list_signs(split: Split) -> list[Example]:
    features = split.features
    assert features and features.keypoints and split.signers and split.glosses
    shape = (-1, features.keypoints.point_count, features.keypoints.axis_count)
    rows = zip(split.signers, split.glosses, split.texts, strict=True)
    return [Example(*row, features[index].reshape(shape)) for index, row in enumerate(rows)]


def sample_sentences(signs: list[Example], sentence_count: int, generator: np.random.Generator) -> list[Example]:
    signs_by_signer = defaultdict(list)
    for sign in signs:
        signs_by_signer[sign.signer].append(sign)
    groups, sentences = list(signs_by_signer.values()), []
    for index, length in enumerate(generator.integers(*SIGNS_PER_SENTENCE, sentence_count, endpoint=True)):
        group = groups[index % len(groups)]
        chosen = (group[sign_index] for sign_index in generator.choice(len(group), length, replace=False))
        signers, glosses, texts, clips = zip(*chosen, strict=True)
        sentences.append(Example(signers[0], " ".join(glosses), " ".join(texts), np.concatenate(clips)))
    return sentences


def write_split(directory: Path, split_name: str, examples: list[Example]) -> None:
    by_name = {f"{split_name}-{index}": example for index, example in enumerate(examples)}
    write_archive(directory / f"{split_name}.npz", ((name, example.points) for name, example in by_name.items()))
    entries = (
        {"name": name, "signer": row.signer, "gloss": row.gloss, "text": row.text} for name, row in by_name.items()
    )
    write_json_lines(directory / f"{split_name}.jsonl", entries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    directory, generator = arguments.output_directory, np.random.default_rng(0)
    check_new_directory(directory)
    signs = {
        name: list_signs(split) for name, split in CorpusSource(arguments.data).load(SENTENCE_COUNTS).splits.items()
    }
    for name, sentence_count in SENTENCE_COUNTS.items():
        write_split(directory / "joined", name, sample_sentences(signs[name], sentence_count, generator))
        selected = [sign for sign in signs["train"] + signs["dev"] if (sign.signer in DEV_SIGNERS) == (name == "dev")]
        write_split(directory / "signers", name, selected)
    write_corpus_file(directory / "joined", {"synthetic": True})


if __name__ == "__main__":
    main()
