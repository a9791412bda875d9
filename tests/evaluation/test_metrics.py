import pytest
import sacrebleu
import torch

from conslt.errors import InputError
from conslt.evaluation.embedding_geometry import compute_embedding_geometry
from conslt.evaluation.metrics import Scorer, compute_word_error_rate

REFERENCES = ["morgen können im süden schauer fallen .", "es bleibt kühl , aber trocken und sonnig ."]
HYPOTHESES = ["morgen können im süden gewitter kommen .", "es bleibt kühl und trocken ."]


def test_scorer_matches_sacrebleu():
    scores = Scorer(REFERENCES).compute_scores(HYPOTHESES)
    for key, order in (("bleu1", 1), ("bleu2", 2), ("bleu3", 3), ("bleu", 4)):
        assert scores[key] == pytest.approx(
            sacrebleu.BLEU(max_ngram_order=order).corpus_score(HYPOTHESES, [REFERENCES]).score
        )
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(HYPOTHESES, [REFERENCES]).score)
    assert "tok:13a" in scores["signature"]


def test_scorer_rouge_keeps_umlauts_under_both_weightings():
    scores = Scorer(["wir können es sehen"]).compute_scores(["wir kännen"])  # precision 1/2, recall 1/4
    assert scores["rouge_l"] == pytest.approx(100 / 3)
    assert scores["rouge_l_papers"] == pytest.approx(100 * 2.44 * 0.125 / (0.25 + 1.44 * 0.5))


def test_scorer_chinese_ignores_segmentation():
    scores = Scorer(["今天的天气很好。", "我明天去学校上课。"]).compute_scores(
        ["今天 的 天气 很 好 。", "我明天去学校上课。"]
    )
    assert [scores[key] for key in ("bleu", "rouge_l", "rouge_l_papers")] == pytest.approx([100] * 3)
    assert "tok:zh" in scores["signature"]
    assert Scorer(["今天的天气很好"]).compute_scores(["今天的天气很坏"])["rouge_l"] == pytest.approx(600 / 7)


def test_scorer_decomposed_unicode_equals_composed():
    assert Scorer(REFERENCES).compute_bleu([line.replace("ü", "u\u0308") for line in REFERENCES]) == pytest.approx(100)


def test_scorer_unequal_lengths_raises():
    with pytest.raises(InputError, match="1 hypotheses for 2"):
        Scorer(REFERENCES).compute_scores(HYPOTHESES[:1])


def test_word_error_rate_counts_edits_over_corpus():
    assert compute_word_error_rate(["A X C", "", "E"], ["A B C", "D", ""]) == pytest.approx(75)


def test_embedding_geometry_distinguishes_collapsed_from_orthogonal():
    assert compute_embedding_geometry(torch.eye(8)) == pytest.approx({"mean_cosine": 0, "effective_rank": 8}, abs=1e-4)
    assert compute_embedding_geometry(torch.ones(8, 8)) == pytest.approx(
        {"mean_cosine": 1, "effective_rank": 1}, abs=1e-4
    )


@pytest.mark.parametrize(
    "sentence", ["あしたはあめがふります。", "พรุ่งนี้ฝนจะตก", "ថ្ងៃស្អែកនឹងមានភ្លៀង", "ມື້ອື່ນຝົນຈະຕົກ", "မနက်ဖြန်မိုးရွာမည်"]
)
def test_scorer_unspaced_script_is_scored_by_character(sentence):
    scores = Scorer([sentence]).compute_scores([sentence])
    assert [scores[key] for key in ("bleu", "rouge_l", "exact_match")] == pytest.approx([100] * 3)
    assert "tok:char" in scores["signature"]
    assert 0 < Scorer([sentence]).compute_bleu([sentence[:-1]]) < 100


def test_scorer_several_references_match_sacrebleu():
    references = [[REFERENCES[0], HYPOTHESES[0]], [REFERENCES[1]]]
    scores, streams = Scorer(references).compute_scores(HYPOTHESES), [REFERENCES, [HYPOTHESES[0], None]]
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(HYPOTHESES, streams).score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(HYPOTHESES, streams).score)
    assert scores["rouge_l"] == pytest.approx(
        (100 + Scorer(REFERENCES[1:]).compute_scores(HYPOTHESES[1:])["rouge_l"]) / 2
    )
    assert scores["exact_match"] == 50 and "nrefs:var" in scores["signature"]


def test_scorer_slrt_convention_uses_precision_over_recall_and_single_characters():
    # Precision 1/2 and recall 1/4 give β = 2.
    assert Scorer(["a b c d"]).compute_scores(["a x"])["rouge_l_slrt"] == pytest.approx(
        100 * 5 * 0.125 / (0.25 + 4 * 0.5)
    )
    scores = Scorer(["我有123个苹果"]).compute_scores(["我有124个苹果"])
    assert (scores["rouge_l"], scores["rouge_l_slrt"]) == pytest.approx((500 / 6, 700 / 8))
    assert scores["bleu_slrt"] == pytest.approx(100 * (7 / 8 * 5 / 7 * 3 / 6 * 1 / 5) ** 0.25)
