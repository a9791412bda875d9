"""Translation with one trained model or an ensemble."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import TypedDict

import numpy as np
import torch

from conslt.config.schema import MAX_BEAM
from conslt.data.batch_sampler import batch_by_length
from conslt.data.features.frames import validate_frames
from conslt.data.packing import PackedSequences
from conslt.data.processor import InputRow
from conslt.errors import InputError
from conslt.extraction.model_input import ClipLoader
from conslt.inference.beam_search import Hypothesis, run_beam_search
from conslt.inference.model_io import TrainedModel, load_model
from conslt.inference.reranking import compute_expected_bleu, compute_normalized_scores, select_by_mbr, select_by_score
from conslt.inference.reverse_scoring import compute_reverse_log_probabilities
from conslt.runtime.device import choose_device, disable_cudnn_attention
from conslt.tokenization.normalization import MAX_TOKENS

_HYPOTHESES_PER_BATCH = 640
_LOGITS_PER_BATCH = {"cpu": 2**24, "cuda": 2**26}  # limits memory with a large vocabulary
_TOKENS_PER_BATCH = 8192


class ScoredTranslation(TypedDict):
    text: str
    score: float


class Translator:
    """Decodes in float32 on every device, so that a model's output does not vary with the training precision."""

    def __init__(self, models: Sequence[TrainedModel], trust_code: bool = False) -> None:
        self.models, self.networks = models, [model.network for model in models]
        self.processor = models[0].processor
        self.clip_loader = ClipLoader(self.processor.extractor, str(self.networks[0].device), trust_code)
        # An ensemble uses its first model's ranking. Length penalties of different rankings are not comparable.
        self.config, self.channel_models = models[0].config.decode, _list_channel_models(models)
        self.length_penalty = fmean(
            model.length_penalty for model in models if model.config.decode.ranking == self.config.ranking
        )

    def translate(self, rows: Iterable[InputRow], beam: int | None = None) -> list[str]:
        """Return one sentence for each row.

        Args:
            rows: lines of glosses, or arrays of shape (frame_count, feature_width) for a Sign2Text model,
                which also takes the paths of feature files and videos.
            beam: the beam size; by default the model's `decode.beam`.
        """
        return self.translate_with_penalties(rows, [self.length_penalty], beam)[0]

    def translate_with_penalties(
        self, rows: Iterable[InputRow], length_penalties: Sequence[float], beam: int | None = None
    ) -> list[list[str]]:
        """The translations under each length penalty, from one beam search."""
        beam_size = self._get_beam_size(beam)
        inputs = self._validate_rows(rows)
        select = select_by_mbr if self.config.ranking == "consensus" else select_by_score
        # Greedy search yields one hypothesis, so rescoring cannot change the selection.
        generate = self._run_beam_search if beam_size == 1 else self._generate_n_best
        selections = self._decode_in_batches(
            inputs,
            self._get_max_row_count(beam_size),
            lambda source: [select(n_best, length_penalties) for n_best in generate(source, beam_size)],
        )
        # A model would generate an arbitrary sentence for a blank line.
        return [
            [
                "" if _is_blank(row) else self.processor.text_tokenizer.decode(by_penalty[index].token_ids)
                for row, by_penalty in zip(inputs, selections, strict=True)
            ]
            for index in range(len(length_penalties))
        ]

    def translate_n_best(
        self, rows: Iterable[InputRow], count: int, beam: int | None = None
    ) -> list[list[ScoredTranslation]]:
        """Return up to `count` distinct translations of each row, by descending `score`. A blank row has none.

        The score is the one that selects a translation: the length-normalized log-probability, or with
        `decode.ranking=consensus` the expected sentence BLEU, from 0 to 100.

        Args:
            rows: As for `translate`.
            count: The maximum number of translations for each row.
            beam: The beam size; by default the model's `decode.beam`, or `count` if that is larger.
        """
        max_count = MAX_BEAM if beam is None else self._get_beam_size(beam)
        if not 1 <= count <= max_count:
            raise InputError(f"--n-best must be from 1 to the beam size, which is at most {max_count}, not {count}.")
        beam_size, inputs = beam or max(self.config.beam, count), self._validate_rows(rows)
        n_best_lists = self._decode_in_batches(
            inputs, self._get_max_row_count(beam_size), lambda source: self._generate_n_best(source, beam_size)
        )
        compute_scores = compute_expected_bleu if self.config.ranking == "consensus" else compute_normalized_scores
        results = []
        for row, n_best in zip(inputs, n_best_lists, strict=True):
            scores, score_by_text = compute_scores(n_best, [self.length_penalty])[:, 0], dict[str, float]()
            for index in [] if _is_blank(row) else np.argsort(-scores, kind="stable"):
                score_by_text.setdefault(self.processor.text_tokenizer.decode(n_best[index].token_ids), scores[index])
            results.append([ScoredTranslation(text=text, score=float(score)) for text, score in score_by_text.items()])
        return [translations[:count] for translations in results]

    def recognize(self, rows: Iterable[InputRow]) -> list[str]:
        """Return the glosses of each array of frames, by greedy CTC decoding."""
        if not self.processor.has_gloss_head:
            raise InputError("this model has no gloss head. Train one from features with --set train.ctc_weight=1.")
        paths = self._decode_in_batches(self._validate_rows(rows), _HYPOTHESES_PER_BATCH, self._decode_ctc_paths)
        tokenizer = self.processor.require_gloss_tokenizer()
        return [tokenizer.decode(gloss_id for gloss_id, _ in groupby(path)) for path in paths]

    def validate_row(self, row: InputRow, location: str) -> InputRow:
        """Return `row` as the model takes it, or raise an InputError that names `location`."""
        width = self.processor.feature_width
        if width and isinstance(row, str | PathLike) and Path(row).suffix:
            row = self.clip_loader.load_clip(Path(row))
        if isinstance(row, str) == bool(width):
            expected = f"arrays of (frames, {width}), or paths of clips" if width else "lines of glosses"
            raise InputError(f"{location}: this model translates {expected}.")
        if isinstance(row, str):
            if (gloss_count := len(row.split())) > MAX_TOKENS:
                raise InputError(
                    f"{location} has {gloss_count:,} glosses, and the limit is {MAX_TOKENS:,}. "
                    "Give one sentence per line."
                )
            return row
        return validate_frames(np.asarray(row), location, width)

    def _get_beam_size(self, beam: int | None) -> int:
        beam_size = self.config.beam if beam is None else beam
        if not 1 <= beam_size <= MAX_BEAM:
            raise InputError(f"the beam must be from 1 to {MAX_BEAM}, not {beam_size}.")
        return beam_size

    def _get_max_row_count(self, beam_size: int) -> int:
        logit_count = _LOGITS_PER_BATCH[self.networks[0].device.type] // len(self.networks)
        return max(1, min(_HYPOTHESES_PER_BATCH, logit_count // len(self.processor.text_tokenizer)) // beam_size)

    def _validate_rows(self, rows: Iterable[InputRow]) -> list[InputRow]:
        if isinstance(rows, str):
            raise InputError("rows must be a list of sentences, not one string.")
        return [self.validate_row(row, f"row {number}") for number, row in enumerate(rows, start=1)]

    @disable_cudnn_attention()
    def _decode_in_batches[Result](
        self, rows: list[InputRow], max_row_count: int, decode: Callable[[PackedSequences], list[Result]]
    ) -> list[Result]:
        row_overhead = _TOKENS_PER_BATCH // max_row_count  # limits the row count as well as the token count
        costs = [self.processor.compute_source_length(row) + row_overhead for row in rows]
        results: dict[int, Result] = {}
        for indices in batch_by_length(costs, 2 * _TOKENS_PER_BATCH):
            sources = self.processor.encode_sources([rows[index] for index in indices])
            source = PackedSequences.from_sequences(sources, self.networks[0].device)
            results.update(zip(indices, decode(source), strict=True))
        return [results[index] for index in range(len(rows))]

    def _run_beam_search(self, source: PackedSequences, beam_size: int) -> list[list[Hypothesis]]:
        tokenizer, max_length = self.processor.text_tokenizer, self.processor.max_output_length
        return run_beam_search(self.networks, source, tokenizer, beam_size, max_length)

    def _generate_n_best(self, source: PackedSequences, beam_size: int) -> list[list[Hypothesis]]:
        """The n-best list of each sentence, rescored by `channel_models`."""
        n_best_lists = self._run_beam_search(source, beam_size)
        if not self.channel_models:
            return n_best_lists
        source_ids = source.packing.split_by_sentence(source.values)
        glosses = [ids[:-1] for ids, n_best in zip(source_ids, n_best_lists, strict=True) for _ in n_best]
        sentences = [hypothesis.token_ids for n_best in n_best_lists for hypothesis in n_best]
        for weight, compute_log_probabilities in self.channel_models:
            channel_scores = iter(compute_log_probabilities(glosses, sentences, self.processor))
            n_best_lists = [
                [Hypothesis(token_ids, score + weight * next(channel_scores)) for token_ids, score in n_best]
                for n_best in n_best_lists
            ]
        return n_best_lists

    @torch.inference_mode()
    def _decode_ctc_paths(self, source: PackedSequences) -> list[list[int]]:
        probabilities = [network.compute_gloss_logits(source).softmax(-1) for network in self.networks]
        return source.packing.split_by_sentence(torch.stack(probabilities).sum(0).argmax(-1))


def _list_channel_models(models: Sequence[TrainedModel]) -> list[tuple[float, Callable[..., list[float]]]]:
    """The weight and the function of each estimate of log p(glosses | words) that the first model's config uses."""
    first, channel_models = models[0], list[tuple[float, Callable[..., list[float]]]]()
    if first.lexicon:
        channel_models.append((first.config.decode.lexicon_weight, first.lexicon.compute_log_probabilities))
    if first.config.model.reverse_layers and first.config.decode.reverse_weight:
        networks = [reverse for model in models if (reverse := model.network.get_reverse_model())]
        channel_models.append(
            (first.config.decode.reverse_weight, partial(compute_reverse_log_probabilities, networks))
        )
    return channel_models


def _is_blank(row: InputRow) -> bool:
    return isinstance(row, str) and not row.strip()


def load_translator(directories: Sequence[Path], device: str = "auto", trust_code: bool = False) -> Translator:
    """Every command, the Python API and MLflow load models for translation through this function."""
    target_device = choose_device(device, "device")
    members = [load_model(directory, trust_code) for directory in directories]
    for directory, member in zip(directories, members, strict=True):
        if member.processor != members[0].processor:
            raise InputError(
                f"{directories[0]} and {directory} differ in vocabulary or input, so they cannot form an ensemble."
            )
        member.network.to(target_device)
    return Translator(members, trust_code)
