import json
import re

import numpy as np
import pytest
from data.factories import (
    ROWS,
    SPLIT_ROWS,
    check,
    extract_columns_entry,
    extract_flags,
    generate_clip,
    get_problem,
    load_split,
    run_command,
    select_keys,
    split_source,
    write_clips,
    write_corpus,
    write_files,
    write_table,
)

from conslt.config.schema import DataConfig
from conslt.data.loading import CorpusSource
from conslt.data.validation import check_recognizable
from conslt.errors import InputError


@pytest.mark.parametrize("separator", "/|,;_+#-\\")
def test_single_gloss_rows_separator_advice_resolves_the_problem(tmp_path, separator):
    write_corpus(tmp_path, lambda row: row | {"gloss": row["gloss"].replace(" ", separator)})
    problem = get_problem(tmp_path, f"'{re.escape(separator)}'.*data.gloss_separator")
    summary = check(tmp_path, *extract_flags(problem))
    assert not summary["problems"]
    assert [summary["splits"]["train"]["glosses"][key] for key in ("mean_length", "vocabulary")] == [3, 12]


def test_single_gloss_rows_ids_as_glosses_names_the_other_column(tmp_path):
    write_corpus(tmp_path, lambda row: {"gloss": row["name"], "text": row["text"], "DGS": row["gloss"]})
    (tmp_path / "corpus.yaml").write_text(extract_columns_entry(get_problem(tmp_path, "one gloss, and 100%")))
    assert not check(tmp_path)["problems"]


def test_single_token_texts_tokenizer_advice_resolves_the_problem(tmp_path):
    write_corpus(tmp_path, lambda row: row | {"text": row["text"].strip(" .").replace(" ", "")})
    summary = check(tmp_path, *extract_flags(get_problem(tmp_path, "each text is one token")))
    assert not summary["problems"] and summary["tokenizer"] == "code_points"


def test_constant_input_provenance_column_advice_resolves_the_problem(tmp_path):
    rows = [{"LSF": row["gloss"], "Text": row["text"], "Source": f"TV{n % 2}"} for n, row in enumerate(ROWS[:30])]
    corpus, output = split_source(write_table(tmp_path / "all.csv", rows))
    assert "glosses from column 'Source'" in output and "Next:" not in output
    problem = get_problem(corpus, "2 distinct values for 24 sentences")
    assert "Next:" in split_source(tmp_path / "all.csv", *extract_flags(problem, "--column"), name="again")[1]
    with (corpus / "corpus.yaml").open("a") as file:
        file.write(extract_columns_entry(problem))
    assert not check(corpus)["problems"]


@pytest.mark.parametrize(
    ("transform", "pattern"),
    [
        (lambda row: row | {"gloss": "TO DO" if "NOW" not in row["gloss"] else row["gloss"]}, "same value for 5 of 8"),
        (lambda row: row | {"text": "en"}, "'en' in every row"),
    ],
)
def test_constant_column_most_rows_equal_is_a_problem(tmp_path, transform, pattern):
    get_problem(write_corpus(tmp_path, transform), pattern)


def test_constant_input_three_translations_of_each_gloss_is_no_problem(tmp_path):
    rows = [{"gloss": row["gloss"], "text": f"{row['text']} {n}"} for row in ROWS[10:] for n in range(3)]
    write_table(tmp_path / "train.csv", rows)
    assert len(load_split(tmp_path)) == 150


@pytest.mark.parametrize("create_clip", [lambda n: np.zeros((n + 1, 4)), lambda n: generate_clip("same")])
def test_constant_input_equal_feature_files_advice_trains_from_glosses(tmp_path, create_clip):
    for n, row in enumerate(ROWS):
        np.save(tmp_path / f"{row['name']}.npy", create_clip(n))
    summary = check(tmp_path, *extract_flags(get_problem(write_corpus(tmp_path), "only 1 distinct value")))
    assert (summary["input"], summary["problems"]) == ("glosses", [])
    assert re.match(r"unread: 60 feature files .* the input is glosses", summary["sources"][-2])


def test_empty_glosses_most_rows_advice_drops_them(tmp_path):
    rows = [{"gloss": row["gloss"] * (n % 4 == 0), "text": row["text"]} for n, row in enumerate(ROWS)]
    corpus, _ = split_source(write_table(tmp_path / "all.csv", rows))
    flags = extract_flags(get_problem(corpus, "rows have empty glosses, the first at .*train.jsonl, line"))
    corpus, output = split_source(tmp_path / "all.csv", *flags, name="again")
    assert "dropped 45 rows" in output and not check(corpus)["problems"]


def test_empty_glosses_one_row_is_no_problem(tmp_path):
    write_corpus(tmp_path, lambda row: row | {"gloss": ""} if row is ROWS[7] else row)
    assert check(tmp_path)["splits"]["train"]["glosses"]["empty"] == 1 and not check(tmp_path)["problems"]


def test_parallel_files_missing_line_and_trailing_blank_names_file_and_line(tmp_path):
    for split, rows in {"train": ROWS[10:], "dev": ROWS[:10]}.items():
        glosses = [row["gloss"] for row in rows]
        glosses = [*glosses[:3], *glosses[4:], ""] if split == "train" else glosses
        lines = {"gloss": glosses, "en": [row["text"] for row in rows]}
        write_files(tmp_path, {f"{split}.{suffix}": "\n".join(lines[suffix]) + "\n" for suffix in lines})
    get_problem(tmp_path, r"train\.gloss, line 50 is blank")
    (tmp_path / "corpus.yaml").write_text("glosses: predicted")
    assert not check(tmp_path)["problems"]


def test_overlap_dev_mostly_training_pairs_advice_resolves_the_problem(tmp_path):
    write_corpus(tmp_path / "leaky")
    write_table(tmp_path / "leaky" / "dev.csv", [*SPLIT_ROWS["dev"], *SPLIT_ROWS["train"]])
    problem = get_problem(tmp_path / "leaky", "8 of the 11 rows .* are training pairs")
    summary = check(tmp_path / "leaky", *extract_flags(problem))
    assert not summary["problems"] and summary["splits"]["dev"]["train_overlap_percent"] == pytest.approx(800 / 11)
    assert "Next:" in split_source(tmp_path / "leaky")[1]


def test_overlap_copied_clip_under_another_name_is_a_problem(tmp_path):
    write_clips(write_corpus(tmp_path))
    np.save(tmp_path / "clip22.npy", generate_clip("clip7"))
    problem = get_problem(tmp_path, r"1 of the 3 rows of dev .*dev.csv, line 3 and .*train.csv, line 3")
    assert not check(tmp_path, *extract_flags(problem))["problems"]


@pytest.mark.parametrize(("start", "problem_count"), [(12, 1), (19, 0)])
def test_overlap_spans_of_one_file_is_a_problem_if_mostly_shared(tmp_path, start, problem_count):
    np.save(tmp_path / "talk.npy", generate_clip("talk", (40, 4)))
    header = "features,start_frame,end_frame,text\n"
    write_files(
        tmp_path,
        {
            "train.csv": f"{header}talk.npy,0,10,a b\ntalk.npy,10,20,b c\n",
            "dev.csv": f"{header}talk.npy,{start},{start + 10},a c\n",
        },
    )
    assert len(check(tmp_path)["problems"]) == problem_count


@pytest.mark.parametrize(("name", "problem_count"), [(lambda n: f"video{n}", 1), (str, 0)])
def test_overlap_same_name_and_text_without_features_is_a_problem_unless_numbered(tmp_path, name, problem_count):
    for split, rows in {"train": ROWS[:8], "dev": [ROWS[0], ROWS[9], ROWS[10]]}.items():
        write_table(tmp_path / f"{split}.csv", [row | {"name": name(n)} for n, row in enumerate(rows)])
    assert len(check(tmp_path)["problems"]) == problem_count


def test_conflicting_texts_same_frames_names_both_rows(tmp_path):
    write_clips(write_corpus(tmp_path))
    np.save(tmp_path / "clip14.npy", generate_clip("clip0"))
    get_problem(tmp_path, "line 2 and .*line 4 have different texts on the same frames")


def test_repeated_name_that_joins_features_is_a_problem(tmp_path):
    write_clips(write_corpus(tmp_path))
    write_table(tmp_path / "train.csv", [*SPLIT_ROWS["train"], ROWS[0]])
    get_problem(tmp_path, "line 10: the name 'clip0' is already that of .*line 2")


def test_missing_clip_advice_drops_training_rows_only_and_records_the_count(tmp_path):
    write_clips(write_corpus(tmp_path, lambda row: select_keys([row], "name", "text")[0]))
    (tmp_path / "clip7.npy").unlink()
    flags = extract_flags(get_problem(tmp_path, "train.csv, line 3: .*'clip7'"))
    summary = check(tmp_path, *flags)
    assert (summary["problems"], summary["splits"]["train"]["rows"]) == ([], 7)
    corpus = CorpusSource(tmp_path, DataConfig(skip_missing=True)).load(["train", "dev"])
    assert corpus.describe("features").skipped_row_count == 1
    assert np.array_equal(corpus.splits["train"].features[1], generate_clip("clip14"))
    (tmp_path / "clip22.npy").unlink()
    assert "--set" not in get_problem(tmp_path, "dev.csv, line 3: .*training rows only", *flags)


def test_isolated_signs_same_texts_on_other_clips_is_no_problem(tmp_path):
    for split, signers in {"train": range(3), "dev": [3]}.items():
        rows = [{"name": f"{sign}{n}", "gloss": sign.upper(), "text": sign} for n in signers for sign in ("red", "tea")]
        write_table(tmp_path / f"{split}.csv", rows)
        np.savez(tmp_path / f"{split}.npz", **{row["name"]: generate_clip(row["name"], (5, 4, 3)) for row in rows})
    summary = check(tmp_path)
    assert (summary["input"], summary["problems"], summary["splits"]["dev"]["frames"]["width"]) == ("features", [], 12)


def test_train_command_corpus_problem_exits_with_status_two(tmp_path):
    write_corpus(tmp_path / "corpus", lambda row: row | {"gloss": row["gloss"].replace(" ", "/")})
    output = run_command("train", "--data", tmp_path / "corpus", "--out", tmp_path / "model", status=2)
    assert check(tmp_path / "corpus")["problems"][0] in output


def test_check_several_faults_lists_each_and_what_splits_share(tmp_path):
    header = "name,signer,gloss,text\n"
    dev = f"{header}2,A,X,a b\n3,C,Z,\n4,C,{'X ' * 1001},d a\n"
    summary = check(write_files(tmp_path, {"train.csv": f"{header}1,A,X,a b\n1,B,Y,c\n", "dev.csv": dev}))
    assert len(summary["problems"]) == 2
    assert summary["shared"] == {"train and dev": {"sentences": 1, "names": 0, "signers": 1}}
    assert summary["splits"]["dev"]["text"]["unknown_percent"] == 25


@pytest.mark.parametrize("control", ["\x1b[2J", "\x9b2J", "\u202e", "\x07"])
def test_data_commands_control_characters_are_escaped(tmp_path, control):
    rows = [{"source": "A", "text": row["text"], f"x{control}": row["gloss"]} for row in ROWS]
    corpus, split_output = split_source(write_table(tmp_path / f"all{control}.csv", rows), name=f"out{control}")
    outputs = [split_output, run_command("data", "check", corpus), run_command("data", "check", corpus, "--json")]
    assert all("unused columns" in output and control[0] not in output for output in outputs)
    assert json.loads(outputs[2])["name"] == f"out{control}"


def test_check_recognizable_too_few_frames_names_the_stride(tmp_path):
    np.save(tmp_path / "a.npy", generate_clip("a", (6, 4)))
    write_files(tmp_path, {"train.csv": "name,gloss,text\na,A A B,a"})
    with pytest.raises(InputError, match=r"need 4 frames, but it has 3. Lower data.frame_stride"):
        check_recognizable(load_split(tmp_path), DataConfig(frame_stride=2))
