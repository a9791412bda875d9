"""The rows of the tables from the records of `rare_words.py` and `poses/records.py`."""

import json
from collections.abc import Iterator
from typing import Any

from estimates import format_mean, format_values
from phoenix_tables import Row
from records import RECORDS_DIRECTORY, Records

SPLITS = ("dev", "test")


def _read_results(name: str) -> dict[str, Any]:
    return json.loads((RECORDS_DIRECTORY.parent / f"{name}.json").read_text())


def build_rare_word_rows(_: Records) -> Iterator[Row]:
    for label, name in (("words", "words"), ("subwords and copying", "subwords-copying")):
        runs, row = _read_results(f"rare_words/{name}")["runs"], {"`compact`, five seeds": label}
        for split in SPLITS:
            for metric, heading in (("bleu", "BLEU-4"), ("chrf", "chrF")):
                row[f"{split} {heading}"] = format_mean([run[split][metric] for run in runs])
        yield row | {"test BLEU-4, by seed": format_values((run["test"]["bleu"] for run in runs), 1)}


def build_pose_rows(_: Records) -> Iterator[Row]:
    runs = _read_results("poses/lsa64")["runs"]
    for label, prefix in (("α = 0", "plain/"), ("α = 0.5", "with-loss/")):
        metrics = [run["metrics"] for name, run in runs.items() if name.startswith(prefix)]
        scores = {split: [entry[split]["exact_match"] for entry in metrics] for split in SPLITS}
        yield {
            "exact match, five seeds": label,
            **{split: format_mean(values) for split, values in scores.items()},
            **{f"{split}, by seed": format_values(values, 1) for split, values in scores.items()},
        }


def build_joined_pose_rows(_: Records) -> Iterator[Row]:
    results = _read_results("poses/joined")
    labels = {
        "trial-2": "trial 2, the lowest dev loss",
        "trial-0-optimizer": "trial 2's augmentation, and otherwise trial 0",
        "compact-sign": "`compact-sign`",
    }
    for name, label in labels.items():
        run = results["runs"][name]
        settings, scores = results["base_config"] | run["settings"], run["metrics"]["dev"]
        yield {
            "on `joined` (synthetic), one seed": label,
            "learning rate": f"{settings['train.learning_rate']:g}",
            "weight decay": f"{settings['train.weight_decay']:g}",
            "dropout": f"{settings['model.dropout']:g}",
            "dev BLEU-4": f"{scores['bleu']:.1f}",
            "CTC word error rate": f"{scores['wer']:.1f}",
        }


TABLES = {"rare-words": build_rare_word_rows, "poses": build_pose_rows, "joined-poses": build_joined_pose_rows}
