import json
import pickle
import re
import shlex

import numpy as np
import pytest
from data.factories import (
    ROWS,
    check,
    extract_flags,
    generate_clip,
    run_command,
    split_source,
    write_clips,
    write_files,
    write_table,
)
from factories import train

from conslt.data.loading import CorpusSource
from conslt.data.split_names import SPLITS


def load_splits(corpus):
    return CorpusSource(corpus).load(SPLITS).splits


def assert_disjoint(splits, column):
    values = [set(getattr(split, column)) for split in splits.values()]
    assert sum(map(len, values)) == len(set().union(*values))


def assert_clips_follow_rows(splits):
    for split in splits.values():
        assert all(np.array_equal(split.features[n], generate_clip(name)) for n, name in enumerate(split.names))


def write_repeated_sentences(path, signer_count=5):
    rows = [
        {"signer": f"s{n}", "gloss": row["gloss"] + " IX" * n, "text": row["text"]}
        for row in ROWS[:30]
        for n in range(signer_count)
    ]
    return write_table(path, rows)


def write_isolated_signs(directory):
    signs = ["red", "tea", "map", "owl", "sun"]
    rows = [
        {"name": f"{sign}{n}", "signer": n, "gloss": sign.upper(), "text": sign} for n in range(10) for sign in signs
    ]
    write_clips(directory / "clips", rows)
    return write_table(directory / "all.csv", rows)


def test_split_repeated_sentences_stay_in_one_split_by_seed(tmp_path):
    table = write_repeated_sentences(tmp_path / "all.csv")
    first, again, other = (
        load_splits(split_source(table, "--test", 0.2, "--seed", seed, name=name)[0])
        for name, seed in {"a": 0, "b": 0, "c": 1}.items()
    )
    assert [len(split) for split in first.values()] == [105, 15, 30]
    assert_disjoint(first, "texts")
    assert first["dev"].texts == again["dev"].texts != other["dev"].texts
    assert "already there" in split_source(table, name="a", status=2)[1]


def test_split_sentences_differing_in_case_and_punctuation_stay_together(tmp_path):
    rows = [*ROWS, *(row | {"name": "", "text": row["text"].upper().replace(" .", "!")} for row in ROWS)]
    assert_disjoint(load_splits(split_source(write_table(tmp_path / "all.csv", rows))[0]), "glosses")


def test_split_rows_with_the_same_clip_stay_together(tmp_path):
    rows = [{"name": row["name"], "text": ROWS[n % 30]["text"]} for n, row in enumerate(ROWS)]
    for n, row in enumerate(rows):
        np.save(tmp_path / f"{row['name']}.npy", generate_clip(str(n % 30)))
    corpus, _ = split_source(write_table(tmp_path / "all.csv", rows), "--set", "data.allow_overlap=true")
    assert not check(corpus)["problems"]


def test_split_one_frequent_sentence_goes_to_train(tmp_path):
    rows = [*ROWS, *[ROWS[0] | {"gloss": f"HELLO {n}"} for n in range(40)]]
    for seed in range(5):
        corpus, _ = split_source(write_table(tmp_path / "all.csv", rows), "--seed", seed, name=str(seed))
        assert [len(split) for split in load_splits(corpus).values()] == [80, 10, 10]


@pytest.mark.parametrize("choice", ["--by-signer", "--set data.allow_overlap=true"])
def test_split_isolated_signs_names_choices_that_work(tmp_path, choice):
    table = write_isolated_signs(tmp_path)
    corpus, output = split_source(table, status=2)
    assert "isolated signs" in output and choice in output and not corpus.exists()
    _, output = split_source(table, *choice.split())
    assert "Next:" in output and [len(split) for split in load_splits(corpus).values()] == [40, 5, 5]


def test_split_by_signer_shared_sentences_reports_the_overlap(tmp_path):
    corpus, output = split_source(write_repeated_sentences(tmp_path / "all.csv", 10), "--by-signer")
    assert "Signers share sentences" in output and "100.0% of dev" in output
    assert [len(set(split.signers)) for split in load_splits(corpus).values()] == [8, 1, 1]


def test_split_by_signer_sentences_within_pairs_of_signers_shares_none(tmp_path):
    rows = [row | {"signer": f"{n % 10}{side}"} for n, row in enumerate(ROWS) for side in "ab"]
    splits = load_splits(split_source(write_table(tmp_path / "all.csv", rows), "--by-signer")[0])
    assert_disjoint(splits, "texts")
    assert_disjoint(splits, "signers")


def test_split_by_signer_few_signers_names_the_choices(tmp_path):
    _, output = split_source(write_repeated_sentences(tmp_path / "three.csv", 3), "--by-signer", name="three")
    assert "dev has 33% of the rows instead of 10%" in output and "Omit --by-signer" in output
    table = write_repeated_sentences(tmp_path / "two.csv", 2)
    split_source(table, "--by-signer", *extract_flags(split_source(table, "--by-signer", status=2)[1], "--test"))


def test_split_column_contradicted_by_signer_flag_exits_with_advice_that_works(tmp_path):
    rows = [row | {"signer": n % 5, "split": SPLITS[(n >= 40) + (n >= 50)]} for n, row in enumerate(ROWS)]
    table = write_table(tmp_path / "all.csv", rows)
    _, output = split_source(table, "--by-signer", status=2)
    assert "contradicts the column 'split'" in output
    assert_disjoint(load_splits(split_source(table, "--by-signer", *extract_flags(output, "--column"))[0]), "signers")
    marked = load_splits(split_source(table, name="marked")[0])
    assert marked["test"].texts == [row["text"] for row in ROWS[50:]]


def test_split_column_without_train_exits_with_advice_that_works(tmp_path):
    table = write_table(tmp_path / "all.csv", [row | {"split": SPLITS[1 + n % 2]} for n, row in enumerate(ROWS)])
    corpus, output = split_source(table, status=2)
    assert "no training rows" in output and not corpus.exists()
    assert "Next:" in split_source(table, *extract_flags(output, "--column"))[1]


def test_split_directory_without_dev_advice_keeps_test(tmp_path):
    for name, rows in {"train": ROWS[:50], "test": ROWS[50:]}.items():
        write_table(tmp_path / "my corpus" / f"{name}.csv", rows)
    with pytest.raises(ValueError, match="has no dev files") as raised:
        load_splits(tmp_path / "my corpus")
    advised = shlex.split(str(raised.value).partition("run conslt")[2].replace("DIRECTORY", str(tmp_path / "new")))
    run_command(*advised)
    splits = load_splits(tmp_path / "new")
    assert (len(splits["dev"]), splits["test"].texts) == (5, [row["text"] for row in ROWS[50:]])


def test_split_directory_with_an_archive_for_each_split_keeps_each_rows_clip(tmp_path):
    for name, rows in {"train": ROWS[:20], "dev": ROWS[20:40], "test": ROWS[40:]}.items():
        write_table(tmp_path / "old" / f"{name}.csv", rows)
        np.savez(tmp_path / "old" / f"{name}.npz", **{row["name"]: generate_clip(row["name"]) for row in rows})
    splits = load_splits(split_source(tmp_path / "old")[0])
    assert [len(split) for split in splits.values()] == [48, 6, 6]
    assert_clips_follow_rows(splits)


def test_split_directory_of_parallel_text_keeps_the_pairs(tmp_path):
    write_files(tmp_path, {f"raw/all.{key}": "\n".join(row[key] for row in ROWS) for key in ("gloss", "text")})
    splits = load_splits(split_source(tmp_path / "raw")[0]).values()
    pairs = sorted(pair for split in splits for pair in zip(split.glosses, split.texts, strict=True))
    assert pairs == sorted((row["gloss"], row["text"]) for row in ROWS)


def test_split_pickle_with_frames_keeps_each_rows_clip(tmp_path):
    (tmp_path / "all.pkl").write_bytes(pickle.dumps([row | {"sign": generate_clip(row["name"])} for row in ROWS]))
    corpus, _ = split_source(tmp_path / "all.pkl")
    assert_clips_follow_rows(load_splits(corpus))
    assert check(corpus)["glosses"] == "gold"


@pytest.mark.parametrize("heading", ["uid", "Utterance"])
def test_split_column_that_names_feature_files_joins_them(tmp_path, heading):
    write_clips(tmp_path / "clips", ROWS)
    rows = [{heading: row["name"], "text": row["text"]} for row in ROWS]
    corpus, output = split_source(write_table(tmp_path / "all.csv", rows))
    assert f"name from column '{heading}'" in output and "tokenizer: text by words" in output
    assert_clips_follow_rows(load_splits(corpus))


def test_split_signers_under_the_heading_name_trains(tmp_path, tiny_config):
    rows = [{"Name": f"Signer {n % 2}", "Gloss": f"W{n}", "Text": f"sentence {n}"} for n in range(20)]
    corpus, _ = split_source(write_table(tmp_path / "all.csv", rows))
    model = train(tiny_config, CorpusSource(corpus).load(SPLITS[:2]), tmp_path / "model")
    assert len((model / "dev.hyp").read_text().splitlines()) == 2


def test_split_several_references_gives_training_pairs_and_scoring_references(tmp_path):
    entries = [{"gloss": row["gloss"], "text": [row["text"], f"yes, {row['text']}"]} for row in ROWS[:20]]
    write_files(tmp_path, {"all.jsonl": "\n".join(map(json.dumps, entries))})
    splits = load_splits(split_source(tmp_path / "all.jsonl")[0])
    expected = {entry["gloss"]: entry["text"] for entry in entries}
    assert splits["dev"].references == [expected[gloss] for gloss in splits["dev"].glosses]
    assert len(splits["train"]) == 32
    assert splits["train"].texts == [text for gloss in splits["train"].glosses[::2] for text in expected[gloss]]


def test_split_settings_are_repeated_in_the_next_command(tmp_path):
    rows = [row | {"gloss": row["gloss"].replace(" ", "|")} for row in ROWS]
    _, output = split_source(write_table(tmp_path / "all.csv", rows), "--set", 'data.gloss_separator="|"')
    assert extract_flags(output.partition("Next:")[2]) == ["--set", 'data.gloss_separator="|"']


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "It has 'ASL Gloss', 'English'.*--column text=HEADING"),
        (["--column", "text=English"], "glosses=HEADING.*unused columns: 'ASL Gloss'"),
        (["--column", "txt=English"], "ROLE=HEADING"),
        (["--set", "train.seed=1"], "only the data settings"),
        (["--dev", "0"], "--dev must be above 0"),
    ],
)
def test_split_invalid_arguments_exits_without_writing(tmp_path, flags, message):
    rows = [{"ASL Gloss": row["gloss"], "English": row["text"]} for row in ROWS]
    corpus, output = split_source(write_table(tmp_path / "all.csv", rows), *flags, status=2)
    assert re.search(message, output) and not corpus.exists()


def test_split_gksl_has_no_sentence_in_two_splits(real_data, tmp_path):
    columns = [
        "glosses=Gloss level Korean Sign Language (GKSL) sentence",
        "text=Word level Korean Language (WKL) sentence",
    ]
    run_command("data", "split", real_data / "gksl", "--out", tmp_path, *(f"--column={column}" for column in columns))
    splits = load_splits(tmp_path)
    assert sum(map(len, splits.values())) == 3052
    assert_disjoint(splits, "texts")
