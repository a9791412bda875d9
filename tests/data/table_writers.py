"""Writers of (glosses, text) pairs in each table format, using the format's own library where it has one."""

import csv
import gzip
import json
import pickle
from functools import partial

import openpyxl
from pympi import Eaf

HEADER = ("gloss", "text")


def write_quoted(path, pairs, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([HEADER, *pairs])


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_unquoted(path, pairs, separator):
    write_lines(
        path, (separator.join([str(index), text, gloss]) for index, (gloss, text) in enumerate([HEADER, *pairs]))
    )


def write_parallel(path, pairs):
    for suffix, lines in zip((".gloss", ".en"), zip(*pairs, strict=True), strict=True):
        write_lines(path.with_suffix(suffix), lines)


def list_entries(pairs):
    return [dict(zip(HEADER, pair, strict=True)) for pair in pairs]


def write_workbook(path, pairs):
    workbook = openpyxl.Workbook()
    for row in [HEADER, *pairs]:
        workbook.active.append(row)
        for cell in workbook.active[workbook.active.max_row]:
            cell.data_type = "s"  # even if it starts with "="
    workbook.save(path)


def list_annotations(pairs):
    """The tier, start, end and value of each, the glosses in reverse order."""
    annotations = []
    for index, (glosses, text) in enumerate(pairs):
        start = 100_000 * index
        annotations.append(("Translation", start, start + 100_000, text))
        timed = [("Gloss", start + 500 * n, start + 500 * n + 400, gloss) for n, gloss in enumerate(glosses.split())]
        annotations += reversed(timed)
    return annotations


def write_eaf(path, pairs):
    document = Eaf()
    for tier in ("Gloss", "Translation"):
        document.add_tier(tier)
    for annotation in list_annotations(pairs):
        document.add_annotation(*annotation)
    document.to_file(str(path))


def write_tier_rows(path, pairs):
    annotations = sorted(list_annotations(pairs), key=lambda annotation: annotation[0])
    write_lines(path, (f"{tier}\t\t{start}\t{end}\t{end - start}\t{value}" for tier, start, end, value in annotations))


def write_tier_columns(path, pairs):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["Begin Time - msec", "End Time - msec", "Gloss", "Translation"], delimiter="\t")
        writer.writeheader()
        for tier, start, end, value in list_annotations(pairs):
            writer.writerow({"Begin Time - msec": start, "End Time - msec": end, tier: value})


WRITERS = {
    "csv": ("train.csv", write_quoted),
    "semicolons": ("train.csv", partial(write_quoted, delimiter=";", quoting=csv.QUOTE_ALL)),
    "tsv": ("train.tsv", partial(write_quoted, delimiter="\t")),
    "unquoted_tsv": ("train.tsv", partial(write_unquoted, separator="\t")),
    "unquoted_bars": ("train.txt", partial(write_unquoted, separator="|")),
    "parallel": ("train.gloss", write_parallel),
    "jsonl": ("train.jsonl", lambda path, pairs: write_lines(path, map(json.dumps, list_entries(pairs)))),
    "json": ("train.json", lambda path, pairs: write_lines(path, [json.dumps(list_entries(pairs), indent=1)])),
    "pickle": ("x.train", lambda path, pairs: path.write_bytes(gzip.compress(pickle.dumps(list_entries(pairs))))),
    "xlsx": ("train.xlsx", write_workbook),
    "eaf": ("train.eaf", write_eaf),
    "elan_tier_rows": ("train.txt", write_tier_rows),
    "elan_tier_columns": ("train.tsv", write_tier_columns),
}
