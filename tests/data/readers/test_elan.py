import pytest
from data.factories import ROWS, check, extract_flags, generate_clip, load_split, split_source, write_files, write_pose
from data.table_writers import write_eaf
from pympi import Eaf

from conslt.data.loading import CorpusSource
from conslt.data.split_names import SPLITS
from conslt.errors import InputError

HEADER = "Begin Time - ss.msec\tEnd Time - ss.msec\tDuration - ss.msec\tGloss\tTranslation\n"
PAIRS = [(row["gloss"], row["text"]) for row in ROWS[:20]]


def format_export(cells):
    return HEADER + "".join(f"{n}.0\t{n}.9\t0.9\t{gloss}\t{text}\n" for n, (gloss, text) in enumerate(cells))


def load_pairs(corpus):
    splits = CorpusSource(corpus).load(SPLITS).splits.values()
    return sorted(pair for split in splits for pair in zip(split.glosses, split.texts, strict=True))


def test_export_row_for_each_gloss_gives_one_row_for_each_sentence(tmp_path):
    _, *lines = format_export((gloss, text) for glosses, text in PAIRS for gloss in glosses.split()).splitlines(True)
    write_files(tmp_path, {"all.tsv": HEADER + "".join(sorted(lines))})  # 10.0 comes before 2.0
    assert load_pairs(split_source(tmp_path / "all.tsv")[0]) == sorted(PAIRS)


@pytest.mark.parametrize("cells", [[("TEA", "tea"), ("TEA", "tea")], [("I GO", "i go"), ("GO I", "i go")]])
def test_export_repeated_whole_rows_are_not_merged(tmp_path, cells):
    split = load_split(write_files(tmp_path, {"train.txt": format_export(cells)}))
    assert split.glosses == [gloss for gloss, _ in cells]


def test_export_sentence_only_beside_its_first_gloss_is_refused(tmp_path):
    cells = [(gloss, text * (n == 0)) for glosses, text in PAIRS for n, gloss in enumerate(glosses.split())]
    with pytest.raises(InputError, match=r"line 3: this gloss.* is outside every annotation"):
        load_split(write_files(tmp_path, {"train.tsv": format_export(cells)}))


def test_export_without_header_several_time_formats_and_files_keeps_files_apart(tmp_path):
    annotations = [("Gloss", 0, 1, "{}"), ("Gloss", 1, 2, "5"), ("Gloss", 7, 8, "UM"), ("Translation", 0, 2, "five {}")]
    lines = [
        f"{tier}\tAda\t00:00:0{start}.000\t{start}.0\t00:00:0{end}.000\t{end}.0\t{value.format(name)}\t{name}.eaf\n"
        for name in ("cats", "dogs")
        for tier, start, end, value in annotations
    ]
    corpus = CorpusSource(write_files(tmp_path, {"train.txt": "".join(lines)})).load(["train"])
    split = corpus.splits["train"]
    assert (split.glosses, split.names, split.signers) == (["cats 5", "dogs 5"], ["cats", "dogs"], ["Ada", "Ada"])
    assert corpus.sources[-1].startswith("unread: 2 glosses outside every sentence")


def test_eaf_subdivided_sentence_follows_the_chain_of_annotations(tmp_path):
    document = Eaf()
    document.add_linguistic_type("parts", "Symbolic_Subdivision", timealignable=False)
    document.add_tier("Translation", part="Ada")
    document.add_tier("Gloss", "parts", "Translation")
    document.add_annotation("Translation", 0, 900, "it rains")
    (parent,) = document.tiers["Translation"][0]
    for key, previous, gloss in (("a9", "a8", "RAIN"), ("a8", None, "NOW")):
        document.tiers["Gloss"][1][key] = (parent, gloss, previous, None)
    document.to_file(str(tmp_path / "train.eaf"))
    split = load_split(tmp_path)
    assert (split.glosses, split.signers) == (["NOW RAIN"], ["Ada"])


def test_eaf_tier_for_each_hand_merges_them_in_time_order(tmp_path):
    document = Eaf()
    annotations = {"English": [(0, 9, "x")], "RH": [(0, 2, "A"), (6, 8, "BOTH")], "LH": [(3, 5, "B"), (6, 8, "BOTH")]}
    for tier, items in annotations.items():
        document.add_tier(tier)
        for item in items:
            document.add_annotation(tier, *item)
    document.to_file(str(tmp_path / "train.eaf"))
    with pytest.raises(InputError, match=r"no text tier.*'English', 'RH', 'LH'"):
        load_split(tmp_path)
    write_files(tmp_path, {"corpus.yaml": "columns: {text: English, glosses: [RH, LH]}"})
    assert load_split(tmp_path).glosses == ["A B BOTH"]


def test_split_directory_of_eaf_files_cuts_each_recordings_pose(tmp_path):
    (tmp_path / "raw").mkdir()
    for name, pairs in {"monday": PAIRS[:10], "tuesday": PAIRS[10:]}.items():
        write_eaf(tmp_path / "raw" / f"{name}.eaf", pairs)
        write_pose(tmp_path / "raw" / f"{name}.pose", generate_clip(name, (1000, 4, 2)), fps=1)
    corpus, output = split_source(tmp_path / "raw", "--set", "data.tokenizer=word")
    assert load_pairs(corpus) == sorted(PAIRS) and "glosses from tier 'Gloss'" in output
    assert check(corpus, *extract_flags(output))["splits"]["dev"]["frames"]["mean_length"] == 100
