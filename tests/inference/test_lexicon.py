import math
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conslt.config.schema import DataConfig
from conslt.data.processor import Processor
from conslt.inference.lexicon import Lexicon
from conslt.tokenization.word import WordTokenizer

TOKENIZER = WordTokenizer(list("abcde"), "spaces")
PROCESSOR = Processor(DataConfig(), TOKENIZER, TOKENIZER, feature_width=0, max_output_length=5)
ROWS = st.lists(st.tuples(*[st.lists(st.integers(4, len(TOKENIZER) - 1), max_size=5)] * 2), min_size=1, max_size=6)


def enumerate_alignments(table, glosses, words):
    """For each gloss, its joint probability with each word. None is the null word."""
    for gloss_index, gloss in enumerate(glosses):
        offsets = [(gloss_index + 0.5) / len(glosses) - (index + 0.5) / len(words) for index in range(len(words))]
        weights = [math.exp(-4 * abs(offset)) for offset in offsets]
        priors = [0.1, *(0.9 * weight / sum(weights) for weight in weights)]
        yield gloss, [(word, prior * table(word, gloss)) for word, prior in zip([None, *words], priors, strict=True)]


def fit_reference_table(rows, iteration_count):
    if not iteration_count:
        return lambda word, gloss: 1
    table, counts = fit_reference_table(rows, iteration_count - 1), defaultdict(Counter)
    for row in rows:
        for gloss, alignments in enumerate_alignments(table, *row):
            for word, probability in alignments:
                counts[word][gloss] += probability / sum(p for _, p in alignments)
    return lambda word, gloss: (counts[word][gloss] + 1e-3) / (counts[word].total() + 1e-3 * len(TOKENIZER))


@given(ROWS, ROWS)
def test_lexicon_scores_match_reference_expectation_maximization(train, held_out):
    lexicon, table = Lexicon.fit(*zip(*train, strict=True), PROCESSOR), fit_reference_table(train, 6)
    expected = [
        sum(math.log(sum(p for _, p in alignments)) for _, alignments in enumerate_alignments(table, *row))
        for row in train + held_out
    ]
    actual = lexicon.compute_log_probabilities(*zip(*train + held_out, strict=True), PROCESSOR)
    assert actual == pytest.approx(expected, abs=1e-3)


def test_lexicon_penalizes_omitted_gloss_and_ignores_unknown_gloss():
    lexicon = Lexicon.fit([[4], [5], [4, 5], [6]], [[7], [8], [7, 8], [6]], PROCESSOR)
    glosses, sentences = [[4, 5], [4, 5], [TOKENIZER.unk_id]], [[7, 8], [7, 6], [7]]
    complete, partial, unknown = lexicon.compute_log_probabilities(glosses, sentences, PROCESSOR)
    assert partial < complete - 1 and unknown == 0
