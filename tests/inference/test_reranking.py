import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU

from conslt.inference.beam_search import Hypothesis
from conslt.inference.reranking import compute_pairwise_bleu, select_by_mbr, select_by_score


@pytest.mark.parametrize("select", [select_by_score, select_by_mbr])
def test_selection_with_length_penalty_prefers_longer_hypothesis(select):
    short, long = Hypothesis([4], -2.0), Hypothesis([5] * 7, -6.0)
    assert select([short, long], [0, 5]) == [short, long]


@given(st.lists(st.lists(st.integers(4, 6), min_size=1, max_size=9), min_size=1, max_size=4))
def test_pairwise_bleu_matches_smoothed_sacrebleu_counts(sentences):
    actual, lines = compute_pairwise_bleu(sentences), [" ".join(map(str, sentence)) for sentence in sentences]
    for row, hypothesis in enumerate(lines):
        for column, reference in enumerate(lines):
            bleu = BLEU().corpus_score([hypothesis], [[reference]])
            precisions = [(count + 1) / (total + 1) for count, total in zip(bleu.counts, bleu.totals, strict=True)]
            assert actual[row, column] == pytest.approx(bleu.bp * math.prod(precisions) ** 0.25)


def test_select_by_mbr_prefers_cluster_to_slightly_more_probable_outlier():
    outlier, central = Hypothesis([9, 9, 9, 9], -1.0), Hypothesis([4, 5, 6, 7], -1.5)
    beam = [outlier, Hypothesis([4, 5, 6, 8], -1.4), central, Hypothesis([8, 5, 6, 7], -1.4)]
    assert (select_by_score(beam, [0]), select_by_mbr(beam, [0])) == ([outlier], [central])
    dominant = Hypothesis(outlier.token_ids, 10.0)
    assert select_by_mbr([dominant, *beam[1:]], [0]) == [dominant]


def test_select_by_mbr_accepts_empty_hypothesis():
    assert select_by_mbr([Hypothesis([], -9.0), Hypothesis([4], -1.0)], [0])[0].token_ids == [4]
