"""Translation scores from sacreBLEU and rouge-score, all on the 0–100 scale."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import zip_longest
from statistics import fmean
from types import SimpleNamespace

from sacrebleu.metrics import BLEU, CHRF

from conslt.errors import InputError
from conslt.tokenization.normalization import choose_bleu_tokenizer, normalize_text

type References = Sequence[str | Sequence[str]]  # for each sentence, its reference or all of its references

_SIGNJOEY_BETA = 1.2
_BLEU_ORDER = 4
MEAN_METRICS = ("rouge_l", "rouge_l_papers", "rouge_l_slrt", "exact_match")  # means of their sentences' scores


class Scorer:
    """Scores hypotheses against fixed references. `tokenizer` is sacreBLEU's, by default chosen from the references."""

    def __init__(self, references: References, tokenizer: str | None = None) -> None:
        if not references:
            raise InputError("there are no references to score against.")
        self.references = [
            [normalize_text(text) for text in ([row] if isinstance(row, str) else row)] for row in references
        ]
        self.tokenizer = tokenizer or choose_bleu_tokenizer([row[0] for row in self.references])
        self._streams = list(zip_longest(*self.references))  # sacreBLEU skips the None of a row with fewer references
        # force: PHOENIX14T's references end in " ." by design, which sacreBLEU would warn about.
        self._bleu = BLEU(tokenize=self.tokenizer, force=True, references=self._streams)
        self.signature = str(self._bleu.get_signature())

    @cached_property
    def _chrf(self) -> CHRF:
        return CHRF(references=self._streams)

    @cached_property
    def _slrt_bleu(self) -> BLEU:
        """SLRT splits at spaces only, or into single characters, and does not smooth BLEU."""
        tokenizer = "none" if self.tokenizer == "13a" else "char"
        return BLEU(tokenize=tokenizer, smooth_method="none", force=True, references=self._streams)

    def compute_bleu(self, hypotheses: Sequence[str]) -> float:
        return self._bleu.corpus_score(self._prepare_hypotheses(hypotheses), None).score

    def compute_chrf(self, hypotheses: Sequence[str]) -> float:
        return self._chrf.corpus_score(self._prepare_hypotheses(hypotheses), None).score

    def compute_sentence_chrf(self, hypotheses: Sequence[str]) -> list[float]:
        return [self._chrf._compute_score_from_stats(row).score for row in self.extract_chrf_statistics(hypotheses)]

    def extract_bleu_statistics(self, hypotheses: Sequence[str]) -> list[list[int]]:
        """For each sentence: its length, the reference's, 1- to 4-gram matches, then 1- to 4-gram counts."""
        return self._bleu._extract_corpus_statistics(self._prepare_hypotheses(hypotheses), None)

    def extract_chrf_statistics(self, hypotheses: Sequence[str]) -> list[list[int]]:
        """For each sentence, and each order from 1 to 6: its n-gram count, the reference's, and their matches."""
        return self._chrf._extract_corpus_statistics(self._prepare_hypotheses(hypotheses), None)

    def extract_slrt_statistics(self, hypotheses: Sequence[str]) -> list[list[int]]:
        """As `extract_bleu_statistics`, on SLRT's tokens."""
        return self._slrt_bleu._extract_corpus_statistics(self._prepare_hypotheses(hypotheses), None)

    def extract_mean_statistics(self, hypotheses: Sequence[str]) -> list[list[float]]:
        """For each sentence: its score from 0 to 1 in each of `MEAN_METRICS`, then 1, which sums to the count."""
        hypotheses = self._prepare_hypotheses(hypotheses)
        # BLEU's tokens serve for ROUGE too: rouge-score's own tokenizer drops every letter outside ASCII.
        overlaps = self._compute_lcs_overlaps(hypotheses, self.tokenize)
        slrt_overlaps = self._compute_lcs_overlaps(hypotheses, lambda text: self._slrt_bleu.tokenizer(text).split())
        return [
            [
                _compute_rouge(overlaps[index], 1),
                _compute_rouge(overlaps[index], _SIGNJOEY_BETA),
                _compute_rouge(slrt_overlaps[index], None),
                self.tokenize(hypothesis) in map(self.tokenize, self.references[index]),
                1,
            ]
            for index, hypothesis in enumerate(hypotheses)
        ]

    def compute_scores(self, hypotheses: Sequence[str]) -> dict[str, float | str]:
        hypotheses = self._prepare_hypotheses(hypotheses)
        bleu = self._bleu.corpus_score(hypotheses, None)
        lower_orders = {
            f"bleu{order}": BLEU.compute_bleu(
                bleu.counts[:order], bleu.totals[:order], bleu.sys_len, bleu.ref_len, "exp", max_ngram_order=order
            ).score
            for order in (1, 2, 3)
        }
        statistics = self.extract_mean_statistics(hypotheses)
        return {
            "bleu": bleu.score,
            **lower_orders,
            "chrf": self.compute_chrf(hypotheses),
            **{name: 100 * fmean(row[index] for row in statistics) for index, name in enumerate(MEAN_METRICS)},
            "bleu_slrt": self._slrt_bleu.corpus_score(hypotheses, None).score,
            "signature": self.signature,
        }

    def tokenize(self, sentence: str) -> list[str]:
        return self._bleu.tokenizer(sentence).split()

    def _compute_lcs_overlaps(
        self, hypotheses: Sequence[str], tokenize: Callable[[str], list[str]]
    ) -> list[list[tuple[float, float]]]:
        """Precision and recall of the longest common subsequence, for each sentence and each of its references."""
        from rouge_score.rouge_scorer import RougeScorer  # slow to import, and validation does not need it

        rouge = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=tokenize))
        return [
            [rouge.score(reference, hypothesis)["rougeL"][:2] for reference in row]
            for hypothesis, row in zip(hypotheses, self.references, strict=True)
        ]

    def _prepare_hypotheses(self, hypotheses: Sequence[str]) -> list[str]:
        if len(hypotheses) != len(self.references):  # sacreBLEU would silently truncate to the shorter list
            raise InputError(f"there are {len(hypotheses)} hypotheses for {len(self.references)} references.")
        return [normalize_text(hypothesis) for hypothesis in hypotheses]


def _compute_rouge(overlaps: list[tuple[float, float]], beta: float | None) -> float:
    """The F-score of a sentence's best reference. None is SLRT's `beta`: precision / recall."""

    def compute_f_score(precision: float, recall: float) -> float:
        if not precision:
            return 0
        weight = (beta or precision / recall) ** 2
        return (1 + weight) * precision * recall / (recall + weight * precision)

    return max(compute_f_score(*overlap) for overlap in overlaps)


def is_too_short_for_bleu(sentences: Sequence[str]) -> bool:
    """Whether most sentences contain no 4-gram, so that BLEU-4 would depend on a minority of them, or be zero."""
    tokenize = BLEU(tokenize=choose_bleu_tokenizer(sentences)).tokenizer
    # Tokenizing only adds tokens, so sentences of four words need none.
    short_count = sum(
        len(sentence.split()) < _BLEU_ORDER and len(tokenize(sentence).split()) < _BLEU_ORDER for sentence in sentences
    )
    return 2 * short_count > len(sentences)


def compute_word_error_rate(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    import jiwer

    return 100 * jiwer.wer(list(references), list(hypotheses))
