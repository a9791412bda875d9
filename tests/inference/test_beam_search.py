from itertools import product

import pytest
import torch
from factories import build_random_model, pack_sentences

from conslt.inference import beam_search
from conslt.inference.beam_search import Hypothesis, run_beam_search
from conslt.inference.reranking import select_by_score
from conslt.tokenization.word import WordTokenizer

SOURCES = ([4, 5, 6, 3], [7, 3], [8, 9, 4, 5, 6, 3], [3])
TOKENIZER = WordTokenizer([], "spaces")
EOS_ID = TOKENIZER.eos_id


def search_sources(models, beam_size, max_length, tokenizer=TOKENIZER):
    return run_beam_search(models, pack_sentences(*SOURCES), tokenizer, beam_size, max_length)


@torch.no_grad()
def compute_uncached_log_probabilities(models, source, token_ids, tokenizer=TOKENIZER):
    """The distribution after each prefix of `token_ids`, from a teacher-forced forward pass."""
    inputs = pack_sentences(source), pack_sentences([tokenizer.bos_id, *token_ids])
    return torch.stack([model(*inputs).all_log_probabilities.softmax(-1) for model in models]).mean(0).log()


def compute_uncached_score(models, source, token_ids, tokenizer=TOKENIZER):
    log_p = compute_uncached_log_probabilities(models, source, token_ids, tokenizer)
    return log_p[range(len(token_ids) + 1), [*token_ids, tokenizer.eos_id]].sum().item()


def test_beam_search_greedy_matches_uncached_decoding():
    models = [build_random_model()]
    for source, (hypothesis,) in zip(SOURCES, search_sources(models, 1, 40), strict=True):
        expected = []
        while len(expected) < 40:
            token_id = EOS_ID + int(compute_uncached_log_probabilities(models, source, expected)[-1, EOS_ID:].argmax())
            if token_id == EOS_ID:
                break
            expected.append(token_id)
        assert hypothesis.token_ids == expected


@pytest.mark.parametrize("model_count", [1, 2])
def test_beam_search_scores_match_uncached_scores(model_count):
    models = [build_random_model(seed=seed) for seed in range(model_count)]
    n_best_lists = search_sources(models, 3, 40)
    assert max(len(token_ids) for n_best in n_best_lists for token_ids, _ in n_best) > 16  # the cache had to grow
    for source, n_best in zip(SOURCES, n_best_lists, strict=True):
        assert len(n_best) >= 3
        for token_ids, score in n_best:
            assert score == pytest.approx(compute_uncached_score(models, source, token_ids), abs=1e-3)


@pytest.mark.parametrize("special_ids", [(0, 1, 2, 3), (1, 6, 4, 2)])
def test_beam_search_wide_beam_matches_exhaustive_search(special_ids):
    models, tokenizer = [build_random_model(vocabulary_size=7)], WordTokenizer([], "spaces")
    tokenizer.pad_id, tokenizer.unk_id, tokenizer.bos_id, tokenizer.eos_id = special_ids
    word_ids = set(range(7)) - set(special_ids)
    sentences = [list(token_ids) for length in range(4) for token_ids in product(word_ids, repeat=length)]
    for source, n_best in zip(SOURCES, search_sources(models, 40, 3, tokenizer), strict=True):
        exhaustive = [Hypothesis(ids, compute_uncached_score(models, source, ids, tokenizer)) for ids in sentences]
        assert sorted(token_ids for token_ids, _ in n_best) == sorted(sentences)
        actual, expected = (select_by_score(hypotheses, (0, 1, 5)) for hypotheses in (n_best, exhaustive))
        assert [token_ids for token_ids, _ in actual] == [token_ids for token_ids, _ in expected]


@pytest.mark.parametrize(("beam_size", "max_length"), [(1, 40), (3, 40), (3, 5)])
def test_beam_search_with_gpu_check_interval_finds_same_hypotheses(monkeypatch, beam_size, max_length):
    arguments = ([build_random_model()], beam_size, max_length)
    expected = search_sources(*arguments)
    monkeypatch.setitem(beam_search._CHECK_INTERVAL, "cpu", beam_search._CHECK_INTERVAL["cuda"])
    assert search_sources(*arguments) == [
        [(token_ids, pytest.approx(score, abs=1e-4)) for token_ids, score in n_best] for n_best in expected
    ]


@pytest.mark.parametrize("column_count", [40, 64 * 9, 64 * 9 + 5])
def test_find_top_values_matches_topk(column_count):
    values = torch.randn(3, column_count, generator=torch.Generator().manual_seed(0))
    values[0, -2:] += 9  # in the remainder
    values[1, :4] += 9  # all in one chunk
    assert all(map(torch.equal, beam_search.find_top_values(values, 4), values.topk(4)))
