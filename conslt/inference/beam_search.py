"""Batched beam search over cached decoder states. Greedy search is a beam size of 1."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import torch
from torch import Tensor

from conslt.data.packing import PackedSequences, copy_to_device
from conslt.models.base import Seq2SeqModel, select_parents
from conslt.tokenization.base import Tokenizer

# Removing finished sentences copies the decoder states, so it is deferred until this fraction has finished.
_MIN_FINISHED_FRACTION = 0.04
# Steps between checks for finished sentences. Each synchronizes, which on a shared GPU waits for a time slice.
_CHECK_INTERVAL = {"cpu": 1, "cuda": 4}
_CHUNK_SIZE = 64


class Hypothesis(NamedTuple):
    token_ids: list[int]  # without EOS
    score: float  # the log-probability including EOS, plus any channel scores


@torch.inference_mode()
def run_beam_search(
    models: Sequence[Seq2SeqModel], source: PackedSequences, tokenizer: Tokenizer, beam_size: int, max_length: int
) -> list[list[Hypothesis]]:
    """The n-best list of each sentence, under the mean of the models' probabilities.

    No length penalty is applied, so one list can be reranked under every penalty. A sentence is finished when it has
    `beam_size` complete hypotheses and no active hypothesis is more probable than the best of them.
    """
    states = [model.start_decoding(source) for model in models]
    sentence_count, device = source.packing.mask.size(0), source.values.device
    special_ids = copy_to_device(torch.tensor(tokenizer.special_ids), device)
    completed: list[tuple[Tensor, Tensor, Tensor]] = []
    unchecked_steps: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
    sentence_indices = torch.arange(sentence_count, device=device)
    prefixes = torch.full((sentence_count, 1, 1), tokenizer.bos_id, device=device)
    scores = torch.zeros(sentence_count, 1, device=device)
    complete_counts = torch.zeros_like(sentence_indices)
    best_complete_scores = torch.full((sentence_count,), -torch.inf, device=device)

    for length in range(max_length + 1):
        log_p = _average_distributions(
            [model.decode_step(prefixes[:, :, -1], state) for model, state in zip(models, states, strict=True)]
        )
        eos_scores = scores + log_p[:, :, tokenizer.eos_id]
        log_p.index_fill_(2, special_ids, -torch.inf)
        scores, parent_indices, token_ids = _select_top_continuations(scores, log_p, beam_size)
        # A hypothesis is complete if its EOS ranks among the `beam_size` best continuations.
        cutoff = eos_scores
        if length < max_length:
            cutoff = torch.cat([scores, eos_scores], dim=1).topk(scores.size(1)).values[:, -1:]
        is_complete = (eos_scores >= cutoff) & (eos_scores > -torch.inf)
        unchecked_steps.append((is_complete, sentence_indices, prefixes, eos_scores))
        complete_counts += is_complete.sum(1)
        best_complete_scores = best_complete_scores.maximum(eos_scores.masked_fill(~is_complete, -torch.inf).amax(1))

        prefixes = torch.cat([select_parents(prefixes, parent_indices), token_ids[:, :, None]], dim=2)
        for state in states:
            state.reorder_hypotheses(parent_indices)
        is_finished = (complete_counts >= beam_size) & (best_complete_scores >= scores[:, 0])
        scores.masked_fill_(is_finished[:, None], -torch.inf)
        if len(unchecked_steps) < _CHECK_INTERVAL[device.type] and length < max_length:
            continue
        (active,) = (scores[:, 0] > -torch.inf).nonzero(as_tuple=True)
        completed += [_select_complete(*(tensor.cpu() for tensor in step)) for step in unchecked_steps]
        unchecked_steps.clear()
        if not len(active):
            break
        if len(active) <= (1 - _MIN_FINISHED_FRACTION) * len(sentence_indices):
            sentence_indices, prefixes, scores = sentence_indices[active], prefixes[active], scores[active]
            complete_counts, best_complete_scores = complete_counts[active], best_complete_scores[active]
            for state in states:
                state.select_sentences(active)
    return _group_by_sentence(completed, sentence_count)


def _select_complete(
    is_complete: Tensor, sentence_indices: Tensor, prefixes: Tensor, scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Sentence index, token ids and score of each hypothesis that `is_complete` (sentence_count, beam_size) marks."""
    rows, columns = is_complete.nonzero(as_tuple=True)
    return sentence_indices[rows], prefixes[rows, columns, 1:], scores[rows, columns]


def _group_by_sentence(completed: list[tuple[Tensor, Tensor, Tensor]], sentence_count: int) -> list[list[Hypothesis]]:
    n_best_lists: list[list[Hypothesis]] = [[] for _ in range(sentence_count)]
    for sentence_indices, token_ids, scores in completed:
        hypotheses = map(Hypothesis, token_ids.tolist(), scores.tolist())
        for index, hypothesis in zip(sentence_indices.tolist(), hypotheses, strict=True):
            n_best_lists[index].append(hypothesis)
    # A list is empty only if the weights contain NaN.
    return [n_best or [Hypothesis([], -torch.inf)] for n_best in n_best_lists]


def _average_distributions(log_probabilities: list[Tensor]) -> Tensor:
    """The log of the mean probability."""
    if len(log_probabilities) == 1:
        return log_probabilities[0]
    return torch.stack(log_probabilities).logsumexp(0) - log(len(log_probabilities))


def _select_top_continuations(scores: Tensor, log_p: Tensor, beam_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Scores, parent indices and token ids, each (sentence_count, up to beam_size), in descending order of score."""
    vocabulary_size, candidates = log_p.size(2), log_p.add_(scores[:, :, None]).flatten(1)
    top_scores, indices = find_top_values(candidates, min(beam_size, candidates.size(1)))
    return top_scores, indices // vocabulary_size, indices % vocabulary_size


def find_top_values(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`values.topk(count)`, within the `count` chunks of highest maximum: on a CPU, only `amax` is vectorized."""
    chunk_count = values.size(1) // _CHUNK_SIZE
    if not values.is_cpu or chunk_count <= 2 * count:
        return values.topk(count)
    chunk_indices = values.unfold(1, _CHUNK_SIZE, _CHUNK_SIZE).amax(2).topk(count, sorted=False).indices
    in_chunks = (_CHUNK_SIZE * chunk_indices[:, :, None] + torch.arange(_CHUNK_SIZE)).flatten(1)
    remainder = torch.arange(chunk_count * _CHUNK_SIZE, values.size(1)).expand(len(values), -1)
    indices = torch.cat([in_chunks, remainder], dim=1)
    top_values, positions = values.gather(1, indices).topk(count)
    return top_values, indices.gather(1, positions)
