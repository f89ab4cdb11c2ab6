"""Numpy for the request fields that list tokens.

In Triton's interpreter, one request with such a field costs milliseconds for each row of its batch and each word.
Each function keeps the signature of the one that it replaces.
"""

from itertools import pairwise

import numpy as np
from torch import Tensor
from vllm.triton_utils.dispatcher import register_kernels

from nolan_vllm.cpu.kernels.sampling import SAMPLE


def _list_of(slot: int, lists: Tensor, lengths: Tensor) -> np.ndarray:
    return lists.numpy()[slot, : lengths.numpy()[slot]]


def apply_logit_bias(
    logits: Tensor,
    slots: Tensor,
    positions: Tensor,
    num_allowed: Tensor,
    allowed: Tensor,
    num_biased: Tensor,
    biased: Tensor,
    biases: Tensor,
    min_lengths: Tensor,
    num_stops: Tensor,
    may_stop_at_a_dead_end: Tensor,
    stops: Tensor,
    check_dead_ends: bool = False,
) -> None:
    for row, slot, position in zip(logits.numpy(), slots.tolist(), positions.tolist(), strict=True):
        if len(tokens := _list_of(slot, allowed, num_allowed)):
            kept, row[:] = row[tokens], -np.inf
            row[tokens] = kept
        row[_list_of(slot, biased, num_biased)] += _list_of(slot, biases, num_biased)
        if position + 1 < min_lengths.numpy()[slot]:
            tokens = _list_of(slot, stops, num_stops)
            kept, row[tokens] = row[tokens], -np.inf
            if check_dead_ends and may_stop_at_a_dead_end[slot] and row.max() == -np.inf:
                row[tokens] = np.where(np.isfinite(kept), kept, -np.inf)


def apply_bad_words(
    logits: Tensor,
    slots: Tensor,
    words: Tensor,
    offsets: Tensor,
    num_words: Tensor,
    all_token_ids: Tensor,
    prompt_len: Tensor,
    total_len: Tensor,
    token_ids: Tensor,
    local_positions: Tensor,
    most_words: int,
) -> None:
    for index in np.flatnonzero(num_words[slots].numpy()):
        slot, depth = int(slots[index]), int(local_positions[index])
        bounds = offsets[slot, : num_words[slot] + 1].tolist()
        tokens, row = words[slot, : bounds[-1]].tolist(), logits.numpy()[index]
        said = all_token_ids[slot, prompt_len[slot] : total_len[slot]][-len(tokens) :].tolist()
        said += token_ids[index - depth + 1 : index + 1].tolist()  # the drafts before this row
        for start, end in pairwise(bounds):
            if end - start == 1 or said[start + 1 - end :] == tokens[start : end - 1]:
                row[tokens[end - 1]] = -np.inf


def fill_logprob_token_ids(
    out: Tensor,
    out_stride: int,
    is_filled: Tensor,
    is_filled_stride: int,
    sampled: Tensor,
    top: Tensor,
    top_stride: int,
    slots: Tensor,
    num_asked: Tensor,
    asked: Tensor,
    asked_stride: int,
    NUM_TOPK: int,
    PADDED_COLS: int,
) -> None:
    out[:, 0] = sampled
    for index, (row, slot) in enumerate(zip(out.numpy(), slots.tolist(), strict=True)):
        tokens = _list_of(slot, asked, num_asked)
        if NUM_TOPK and not len(tokens):
            tokens = top.numpy()[index]
        row[1 : len(tokens) + 1], is_filled.numpy()[index, : len(tokens) + 1] = tokens, True


def install() -> None:
    register_kernels(
        {
            f"{SAMPLE}.logit_bias.apply_logit_bias": apply_logit_bias,
            f"{SAMPLE}.bad_words.apply_bad_words": apply_bad_words,
            f"{SAMPLE}.logprob._fill_logprob_token_ids_kernel": fill_logprob_token_ids,
        }
    )
