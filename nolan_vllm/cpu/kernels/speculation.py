"""Numpy for speculative decoding's kernels that run at every step."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.triton_utils.dispatcher import register_kernels

from nolan_vllm.cpu.kernels.sampling import sample

SPECULATION = "vllm.v1.worker.gpu.spec_decode"


def gather_draft_sampled(
    input_ids: Tensor, positions: Tensor, indices: Tensor, slots: Tensor, depths: Tensor, prefill_len: Tensor
) -> tuple[Tensor, Tensor]:
    is_padding = (depths > 0) & (positions[indices] - depths < prefill_len[slots])
    return input_ids[indices].masked_fill(is_padding, -1), positions[indices]


def rejection_sample(
    target_logits: Tensor,
    draft_logits_cache: Any,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    *_: Any,
    **__: Any,
) -> tuple[Tensor, Tensor]:
    """Each row is sampled as it would be alone, and a draft stands if it is that token. So a seed's tokens hold too."""
    tokens = sample(target_logits, expanded_idx_mapping, temperature, seed, pos, False, False, False).numpy()
    out, counts = np.full((len(idx_mapping), num_speculative_steps + 1), -1), np.ones(len(idx_mapping), np.int32)
    for index, (start, end) in enumerate(pairwise(cu_num_logits.tolist())):
        counts[index] += (tokens[start : end - 1] == draft_sampled.numpy()[start + 1 : end]).cumprod().sum()
        out[index, : counts[index]] = tokens[start : start + counts[index]]
    return torch.from_numpy(out), torch.from_numpy(counts)


def _continuation(tokens: np.ndarray, shortest: int, longest: int) -> np.ndarray:
    """What followed the latest earlier copy of the text's longest ending."""
    ends, best = np.arange(len(tokens) - 1), np.array([len(tokens) - 1])
    for length in range(1, min(longest, len(tokens)) + 1):
        ends = ends[ends >= length - 1]
        ends = ends[tokens[ends - length + 1] == tokens[-length]]
        if length >= shortest and len(ends):
            best = ends
    return tokens[best[-1] + 1 :]


def propose_ngrams(self: Any, batch: Any, *_: Any, dummy_run: bool = False, **__: Any) -> Tensor:
    states, drafts = self.req_states, self.drafts[: batch.num_reqs]
    self.found = {}
    for request_id, slot, out in (
        () if dummy_run else zip(batch.req_ids, batch.idx_mapping_np, drafts.numpy(), strict=True)
    ):
        tokens = states.all_token_ids.gpu.numpy()[slot, : states.total_len.gpu[slot]]
        found = _continuation(tokens, self.min_n, self.max_n)[: len(out)]
        out[: len(found)], out[len(found) :], self.found[request_id] = found, tokens[-1], len(found)
    return drafts


def install() -> None:
    from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator

    NgramGPUSpeculator.propose = propose_ngrams  # type: ignore[method-assign, assignment]
    register_kernels(
        {
            f"{SPECULATION}.rejection_sampler.gather_draft_sampled": gather_draft_sampled,
            f"{SPECULATION}.rejection_sampler_utils.rejection_sample": rejection_sample,
        }
    )
