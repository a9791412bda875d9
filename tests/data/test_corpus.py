from conslt.data.corpus import Corpus, Split, compute_train_overlap_percent


def test_overlap_percent_any_reference_in_train_counts_the_row():
    train = Split("train", ["a b", "c"])
    dev = Split("dev", ["A b", "x", "y", "z"], extra_references=[[], ["c"], ["w"], []])
    assert dev.references == [["A b"], ["x", "c"], ["y", "w"], ["z"]]
    assert compute_train_overlap_percent(train, dev) == 50


def test_fingerprint_extra_reference_changes_it():
    assert Split("dev", ["a"]).fingerprint != Split("dev", ["a"], extra_references=[["b"]]).fingerprint


def test_describe_no_skipped_rows_omits_the_count():
    splits = {name: Split(name, ["a"]) for name in ("train", "dev")}
    assert "skipped_row_count" not in Corpus("c", splits).describe("glosses").model_dump()
    assert Corpus("c", splits, skipped_row_count=2).describe("glosses").skipped_row_count == 2
