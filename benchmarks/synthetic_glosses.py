"""Write a synthetic gloss corpus with unseen names and numbers.

    python benchmarks/synthetic_glosses.py DIRECTORY

The sentences are the prose in the docstrings of Python's standard library, so the corpus varies with Python's version.
Rules derive the glosses, as in ASLG-PC12: articles are dropped, suffixes removed, and adjectives and pronouns prefixed.
"""

import argparse
import ast
import random
import re
import sysconfig
from collections import Counter
from pathlib import Path

SPLIT_SIZES = {"train": 3500, "dev": 300, "test": 300}
DROPPED = {"the", "a", "an", "of"}
IRREGULAR = dict.fromkeys(["is", "are", "was", "were", "been", "being"], "be") | {"has": "have", "does": "do"}
PRONOUNS = {"it", "its", "we", "you", "your", "they", "them", "their", "our"}
ADJECTIVE = re.compile(r"\w{2,}(al|ly|ble|ive|ous|ic|ent|ful)|not|also|new|other|same|only|first|more")
SUFFIXES = [("ies", "y"), ("ing", ""), ("ing", "e"), ("ed", ""), ("ed", "e"), ("es", ""), ("s", "")]


def read_sentences() -> list[str]:
    sentences = set()
    root = Path(sysconfig.get_path("stdlib"))
    for path in sorted(root.rglob("*.py")):
        if {"site-packages", "test", "idle_test"} & set(path.relative_to(root).parts):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                text = " ".join((ast.get_docstring(node) or "").split())
                sentences.update(re.findall(r"(?:^|(?<=\. ))[A-Z][A-Za-z0-9 ,-]{20,130}\.(?= |$)", text))
    return sorted({" ".join(re.sub(r"([,.])", r" \1", sentence).lower().split()) for sentence in sentences})


def derive_gloss(word: str, counts: Counter[str]) -> str:
    if word in PRONOUNS or ADJECTIVE.fullmatch(word):
        return f"{'X' if word in PRONOUNS else 'DESC'}-{word.upper()}"
    stems = [word.removesuffix(suffix) + ending for suffix, ending in SUFFIXES if word.endswith(suffix)]
    stem = max((stem for stem in stems if len(stem) > 2 and counts[stem]), key=counts.__getitem__, default=word)
    return IRREGULAR.get(word, stem).upper()


def add_name_and_number(sentence: str, generator: random.Random) -> str:
    name = "".join(
        generator.choice("bdgklmnprstvz") + generator.choice("aeiou") for _ in range(generator.randint(2, 4))
    )
    return f"mr {name} wrote in section {generator.randint(1, 9999)} : {sentence}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory, generator = parser.parse_args().directory, random.Random(0)
    sentences = read_sentences()
    counts = Counter(word for sentence in sentences for word in sentence.split())
    generator.shuffle(sentences)
    directory.mkdir(parents=True, exist_ok=True)
    for split, size in SPLIT_SIZES.items():
        texts = [
            add_name_and_number(text, generator) if generator.random() < 0.1 else text for text in sentences[:size]
        ]
        del sentences[:size]
        glosses = [
            " ".join(derive_gloss(word, counts) for word in text.split() if word not in DROPPED) for text in texts
        ]
        (directory / f"{split}.en").write_text("".join(f"{text}\n" for text in texts))
        (directory / f"{split}.gloss").write_text("".join(f"{line}\n" for line in glosses))
    (directory / "corpus.yaml").write_text("synthetic: true\n")


if __name__ == "__main__":
    main()
