import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from data.factories import ROWS, SPLIT_ROWS, check, generate_clip, load_split, write_clips, write_corpus, write_files

from conslt.data.loading import CorpusSource
from conslt.data.split_names import SPLITS
from conslt.errors import InputError

GLOSSES, TEXTS = ["MORGEN SÜD", "REGEN"], ["morgen, im süden", 'es "regnet"']
CSV = 'gloss,text\nMORGEN SÜD,"morgen, im süden"\nREGEN,"es ""regnet"""\n'
ENTRIES = [{"gloss": gloss, "text": text} for gloss, text in zip(GLOSSES, TEXTS, strict=True)]
GLOSS_LINES, TEXT_LINES = "MORGEN SÜD\nREGEN\n", 'morgen, im süden\nes "regnet"\n'


@pytest.mark.parametrize(
    "contents",
    [
        {"dev.gloss": GLOSS_LINES, "dev.de": TEXT_LINES, "dev.hyp": "x", "README.md": "x"},
        {"My.Valid.GLOSS": GLOSS_LINES.strip(), "My.Valid.txt": TEXT_LINES + "\n\n"},
        {
            "val_gloss.txt": "\ufeffMORGEN  SU\u0308D \r\n\r\nREGEN\r\n",
            "val_text.txt": TEXT_LINES.replace("\n", "\r\r", 1),
        },
        {"dev.src": GLOSS_LINES, "dev.tgt": TEXT_LINES.replace(" im", "\u2028im")},
        {"pets.dev.gloss.asl": GLOSS_LINES, "pets.dev.en": TEXT_LINES},
        {"dev.gloss.de": GLOSS_LINES, "dev.de": TEXT_LINES},
        {"dev.gloss-de.gloss": GLOSS_LINES, "dev.gloss-de.de": TEXT_LINES},
        {"dev.dgs": GLOSS_LINES, "dev.de": TEXT_LINES},
        {"dev.gloss": GLOSS_LINES, "dev.pt": TEXT_LINES},
        {"dev.gloss": GLOSS_LINES, "dev.de": TEXT_LINES, "dev.pt": b"PK\x03\x04", "dev.json": "{}"},
        {"dev.txt": 'id|gloss|text\n1|MORGEN SÜD|morgen, im süden\n2|REGEN|es "regnet"'},
        {"dev.tsv": 'gloss\ttext\tnote\tsigner\nMORGEN SÜD\tmorgen, im süden\nREGEN\tes "regnet"\tx'},
        {"dev.json": json.dumps(ENTRIES, indent=1)},
        {"dev.json": json.dumps({"version": 1, "data": ENTRIES})},
        {"dev.json": json.dumps(dict(enumerate(ENTRIES)))},
        {"dev.json": "\n".join(map(json.dumps, ENTRIES))},
        {"dev.json": json.dumps([entry | {"text": entry["text"].split()} for entry in ENTRIES])},
        {"dev.csv": pickle.dumps(ENTRIES)},
        {"dev.csv": CSV},
        {
            "dev.csv": "\ufeffMy corpus, text only\r\n\r\n"
            + CSV.replace("gloss,text", " Gloss , TEXT,").replace("\n", "\r\n,\r\n")
        },
        {"dev.csv": 'sep=;\nTranslation;Glosses\nmorgen, im süden;MORGEN SÜD\n"es ""regnet""";REGEN'},
        {"dev.csv": 'source,gloss,text\nARD,MORGEN SÜD,"morgen,\nim süden"\nZDF,REGEN,es "regnet"'},
        {"dev.tsv": 'gloss\ttext\nMORGEN SÜD\t"morgen,\nim süden"\nREGEN\t"es ""regnet"""\n'},
        {"validation.tsv": 'gloss\toutput\nMORGEN SÜD\tmorgen, im süden\nREGEN\tes "regnet"\n'},
        {"X.dev.corpus.csv": 'name|speaker|orth|translation\na|S|MORGEN SÜD|morgen, im süden\nb|S|REGEN|es "regnet"'},
        {
            "dev.jsonl": "\n\n".join(
                json.dumps({"gloss": g.split(), "text": t}) for g, t in zip(GLOSSES, TEXTS, strict=True)
            )
        },
        {
            "a.csv": CSV.replace("gloss,text", "DGS,Deutsch"),
            "corpus.yaml": "val: a.csv\ncolumns: {glosses: DGS, text: Deutsch}",
        },
        {"a": GLOSS_LINES, "b": TEXT_LINES, "corpus.yaml": "dev: {glosses: a, text: b}"},
    ],
)
def test_load_any_format_gives_the_same_rows(tmp_path, contents):
    split = load_split(write_files(tmp_path, contents), "dev")
    assert (split.glosses, split.texts) == (GLOSSES, TEXTS)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"dev.gloss": "A\n", "dev.de": "a\nb\n"}, r"dev.gloss has 1 lines but .*dev.de has 2"),
        ({"dev.gloss": "A\n\nB\n", "dev.de": "a\nb\n"}, "its line 2 is blank"),
        ({"dev.gloss": "A\nB\n", "dev.de": "\nb\n"}, "line 1: the text is empty"),
        ({"dev.gloss": "A\n"}, "has no text file"),
        ({"train.csv": CSV}, "has no dev files"),
        ({"dev.gloss": "A", "dev.de": "a", "dev.en": "a"}, "could be the dev split"),
        ({"dev.gloss": "A", "dev.de": "ü".encode("latin-1")}, "dev.de is not UTF-8"),
        ({"dev.gloss": "A", "dev.de": "a".encode("utf-16-le")}, "dev.de is not UTF-8"),
        ({"dev.gloss": "A " * 1001, "dev.de": "a"}, "limit of 1,000"),
        ({"dev.gloss": "", "dev.de": ""}, "no rows"),
        ({"dev.csv": "gloss,text\nA,a, b\n"}, "line 2: 3 cells under 2"),
        ({"dev.csv": 'gloss,text\nA,"a\nB,b\n'}, "line 2.*quotation"),
        ({"dev.csv": 'gloss,text\nA,"a\nB,b\nC,c"\n'}, "line 2.*quotation"),
        ({"dev.csv": "a,b\nA,a\n"}, "no header row"),
        ({"dev.csv": "gloss,text,translation\nA,a,b\n"}, "both 'text' and 'translation'"),
        ({"dev.tsv": "text\tgloss\tnote\na\nb\tA\t\n"}, "line 2: 1 cells under 3"),
        ({"dev.json": '[{"text": "a"},\n{"text"}]'}, "line 2: not valid JSON"),
        ({"dev.xlsx": "gloss,text"}, "not a readable workbook"),
        ({"dev.eaf": "<ANNOTATION_DOCUMENT>"}, "not a valid ELAN file"),
        ({"corpus.yaml": "dev: a.mp4", "a.mp4": b"\0\0\0 ftyp\xff"}, "is a video, not a table"),
        ({"corpus.yaml": "fps: 0"}, "'fps' must be a number above 0"),
        ({"dev.csv": "SENTENCE_NAME\tSENTENCE\nx\ta\n"}, "has no glosses"),
        ({"dev.jsonl": '{"text": "a"}\n' + "[" * 100_000}, "line 2"),
        ({"corpus.yaml": "dev: gone.csv"}, "cannot read .*gone.csv"),
        ({"corpus.yaml": "colums: {}"}, "Did you mean 'columns'"),
    ],
)
def test_load_unreadable_files_names_the_cause(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        load_split(write_files(tmp_path, contents), "dev")


@pytest.mark.parametrize(
    ("name", "row_counts", "fingerprint"),
    [
        ("parallel", [7096, 519, 642], "eff9ad2b0b71de40"),
        ("official", [7096, 519, 642], "45f437c8f71610c5"),
        ("signjoey", [7096, 519, 642], "cffac48abb9e3b8e"),
        ("videos", [5, 5, 5], "87094616307e4d6d"),
    ],
)
def test_load_phoenix14t_copy_keeps_its_fingerprint(real_data, name, row_counts, fingerprint):
    splits = CorpusSource(real_data / f"phoenix14t-{name}").load(SPLITS).splits
    assert ([len(split.glosses) for split in splits.values()], splits["train"].fingerprint) == (row_counts, fingerprint)


@pytest.mark.parametrize(("name", "width"), [("lsa64-poses", 225), ("phoenix14t-skeletons", 150)])
def test_check_real_poses_are_the_input_without_problems(real_data, name, width):
    summary = check(real_data / name)
    assert (summary["input"], summary["problems"], summary["splits"]["test"]["frames"]["width"]) == (
        "features",
        [],
        width,
    )


def test_load_signjoey_copy_as_features_says_that_they_are_empty(real_data):
    with pytest.raises(InputError, match="its features are empty"):
        CorpusSource(real_data / "phoenix14t-signjoey").load(["dev"], "features")


@pytest.mark.parametrize(("name", "kind"), [("phoenix14t", "predicted"), ("phoenix14t-gold", "gold")])
def test_load_named_corpus_has_its_gloss_kind(real_data, name, kind):
    corpus = CorpusSource(name).load(SPLITS)
    assert (corpus.gloss_kind, len(corpus.splits["test"])) == (kind, 642)


def test_demo_is_synthetic_with_a_fixed_fingerprint():
    summary = check("demo")
    assert summary["synthetic"] and not summary["problems"]
    assert summary["splits"]["train"]["text"]["vocabulary"] > 1000
    assert summary["splits"]["train"]["fingerprint"] == "b1cb90d6a745dffa"  # a change would orphan stored studies


@pytest.mark.parametrize(
    ("contents", "references"),
    [
        ({"dev.csv": "gloss,text,text_2\nA,a b,c d\nB,e,\n"}, [["a b", "c d"], ["e"]]),
        ({"dev.csv": "gloss,ref1,ref2\nA,a b,c d\n"}, [["a b", "c d"]]),
        ({"dev.csv": "gloss,X,Y\nA,a,b\n", "corpus.yaml": "columns: {text: [Y, X]}"}, [["b", "a"]]),
        ({"g": "A", "x": "a", "y": "b", "corpus.yaml": "dev: {glosses: g, text: [x, y]}"}, [["a", "b"]]),
        ({"dev.jsonl": '{"gloss": "A", "text": [["a", "b"], ["c"]]}'}, [["a b", "c"]]),
        ({"dev.jsonl": '{"gloss": "A", "references": ["car", "automobile"]}'}, [["car", "automobile"]]),
        ({"dev.jsonl": '{"gloss": "A", "text": ["今天天气很好", "今天天气不错"]}'}, [["今天天气很好", "今天天气不错"]]),
        ({"dev.jsonl": '{"gloss": "A", "text": ["今天", "天气", "好"]}'}, [["今天 天气 好"]]),
    ],
)
def test_load_several_references_keeps_each(tmp_path, contents, references):
    assert load_split(write_files(tmp_path, contents), "dev").references == references


def test_load_training_references_with_features_repeats_the_clip(tmp_path):
    write_clips(tmp_path, ROWS[:2])
    split = load_split(write_files(tmp_path, {"train.csv": "name,text,text_2\nclip0,a,b\nclip1,c,\n"}))
    assert (split.texts, len(split.features), split.features.lengths) == (["a", "b", "c"], 3, [12] * 3)
    assert all(np.array_equal(split.features[row], generate_clip(name)) for row, name in enumerate(split.names))


def test_sources_unjoined_feature_files_and_videos_are_named(tmp_path):
    write_files(write_corpus(tmp_path), {"i3d/other.npy": "", "clip0.mp4": ""})
    sources = CorpusSource(tmp_path).load(SPLITS[:2]).sources
    assert sources[0].endswith(
        "train.csv: text from column 'text', glosses from column 'gloss', name from column 'name'"
    )
    assert "1 feature file" in sources[2] and "i3d/other.npy" in sources[2] and "clip0.mp4" in sources[3]


def test_load_train_and_dev_opens_no_test_file_and_imports_no_torch(tmp_path):
    for split, rows in SPLIT_ROWS.items():
        np.savez(tmp_path / f"{split}.npz", **{row["name"]: generate_clip(row["name"]) for row in rows})
    write_files(write_corpus(tmp_path), dict.fromkeys(("test.csv", "test.npz", "test.pt", "test/a.h5"), ""))
    script = """
import sys
from conslt.data.loading import CorpusSource
from conslt.data.summary import check_corpus
sys.addaudithook(lambda event, arguments: event == "open" and print(arguments[0]))
assert CorpusSource(".").load(["train", "dev"]).splits["dev"].features
assert "torch" not in sys.modules
"""
    opened = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout.split()
    assert "dev.npz" in opened and not [name for name in opened if name.startswith("test")]
