"""Torch for the sampler's vocabulary-wide kernels, which take seconds in Triton's interpreter."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.triton_utils.dispatcher import register_kernels

SAMPLE = "vllm.v1.worker.gpu.sample"


def sample(
    logits: Tensor,
    slots: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    positions: Tensor,
    apply_temperature: bool,
    is_drafting: bool,
    use_fp64: bool,
    logits_cache: None = None,
    logits_cache_col: None = None,
    logits_cache_source: None = None,
) -> Tensor:
    """As on a GPU, a token depends on the request's seed and position alone, never on the batch."""
    logits = logits.float()
    tokens = logits.numpy().argmax(-1)
    for row in np.flatnonzero(temperature[slots].numpy()):
        draw = np.random.default_rng([int(seeds[slots[row]]) % 2**64, int(positions[row])]).random()
        cumulative = logits[row].softmax(-1).cumsum(-1, dtype=torch.float64).numpy()
        tokens[row] = min(cumulative.searchsorted(draw * cumulative[-1], side="right"), len(cumulative) - 1)
    return torch.from_numpy(tokens)


def apply_temperature(logits: Tensor, slots: Tensor, temperature: Tensor) -> None:
    scale = temperature[slots, None]
    logits /= scale.where(scale != 0, 1.0)


def apply_min_p(logits: Tensor, slots: Tensor, min_p: Tensor) -> None:
    logits.masked_fill_(logits < logits.amax(-1, keepdim=True) + min_p[slots, None].log(), -torch.inf)


def apply_top_k_top_p(logits: Tensor, k: Tensor | None, p: Tensor | None) -> Tensor:
    if k is None and p is None:
        return logits
    for index, row in enumerate(logits.numpy()):
        top_k, top_p = len(row) if k is None else int(k[index]), 1.0 if p is None else float(p[index])
        if top_k < len(row) or top_p < 1:
            best = np.sort(row)[::-1][:top_k]
            mass = np.exp(best - best[0]).cumsum(dtype=np.float64)
            row[row < best[mass.searchsorted(top_p * mass[-1]) if top_p < 1 else -1]] = -np.inf
    return logits


def apply_penalties(
    logits: Tensor,
    slots: Tensor,
    token_ids: Tensor,
    local_positions: Tensor,
    repetition: Tensor,
    frequency: Tensor,
    presence: Tensor,
    prompt_bits: Tensor,
    output_counts: Tensor,
) -> None:
    for index, (row, slot, depth) in enumerate(
        zip(logits.numpy(), slots.tolist(), local_positions.tolist(), strict=True)
    ):
        counts, scale = output_counts[slot].numpy(), float(repetition[slot])
        if depth:  # the drafts before this row count as said
            counts = counts + np.bincount(token_ids[index - depth + 1 : index + 1].clamp(min=0), minlength=len(counts))
        if scale != 1:
            seen = np.flatnonzero(_bits(prompt_bits[slot].numpy(), len(row)) | (counts[: len(row)] > 0))
            row[seen] *= np.where(row[seen] > 0, 1 / scale, scale)
        if frequency[slot] or presence[slot]:
            said = np.flatnonzero(counts)
            row[said] -= float(frequency[slot]) * counts[said] + float(presence[slot])


def apply_grammar(self: Any, logits: Tensor, batch: Any, request_ids: list[str], bitmask: np.ndarray) -> None:
    rows = dict(zip(batch.req_ids, logits.tensor_split(batch.cu_num_logits_np[1:-1].tolist()), strict=True))
    for request_id, masks in zip(request_ids, bitmask.reshape(len(request_ids), self.mask_stride, -1), strict=True):
        for row, words in zip(rows[request_id], masks, strict=False):
            row.masked_fill_(torch.from_numpy(~_bits(words, len(row))), -torch.inf)


def token_logprobs(logits: Tensor, token_ids: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=torch.float32).gather(-1, token_ids.long())


def ranks(out: Tensor, logits: Tensor, stride: int, token_ids: Tensor, vocab: int, BLOCK_SIZE: int = 0) -> None:
    out[:] = (logits >= logits.gather(-1, token_ids.view(-1, 1).long())).count_nonzero(-1)


def _bits(words: np.ndarray, count: int) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), count=count, bitorder="little").view(bool)


def install() -> None:
    from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker

    StructuredOutputsWorker.apply_grammar_bitmask = apply_grammar  # type: ignore[method-assign, assignment]
    register_kernels(
        {
            f"{SAMPLE}.gumbel.gumbel_sample": sample,
            f"{SAMPLE}.gumbel.apply_temperature": apply_temperature,
            f"{SAMPLE}.min_p.apply_min_p": apply_min_p,
            f"{SAMPLE}.penalties.apply_penalties": apply_penalties,
            f"{SAMPLE}.logprob.compute_token_logprobs": token_logprobs,
            f"{SAMPLE}.logprob._ranks_kernel": ranks,
            "vllm.v1.sample.ops.topk_topp_sampler.apply_top_k_top_p": apply_top_k_top_p,
        }
    )
