"""Per-token statistics, and their way from the runner to the front end.

vLLM has one per-token channel that survives stop strings, merged deltas and preemption: the sampling mask.
It carries int32, so the statistics travel as their float32 bits.
"""

from typing import NamedTuple

import numpy as np
import torch
from vllm.outputs import CompletionOutput
from vllm.v1.outputs import SamplingMaskLists


class TokenStatistics(NamedTuple):
    divergence: float
    alpha: float
    logprob_with_image: float
    logprob_without_image: float
    changed: float  # 1 if fusion changed the top choice
    prior_tokens: float  # how many tokens the prior computed for this one


class StepStatistics(NamedTuple):
    """One step's statistics, in the place of vLLM's `SamplingMaskTensors`."""

    values: torch.Tensor  # all but `prior_tokens`, which the host knows
    prior_tokens: np.ndarray
    rows: np.ndarray  # the rows of logits that they belong to
    first_rows: list[int]  # of each sequence, and then the number of rows

    def to_cpu_nonblocking(self) -> "StepStatistics":
        return self._replace(values=self.values.to("cpu", non_blocking=True))

    def tolists(self, num_sampled: np.ndarray) -> SamplingMaskLists:
        statistics = np.column_stack([self.values.numpy(), self.prior_tokens.astype(np.float32)])
        order = self.rows.argsort()
        offsets = np.searchsorted(self.rows[order], np.arange(self.first_rows[-1] + 1)) * len(TokenStatistics._fields)
        return SamplingMaskLists(statistics[order].view(np.int32).ravel(), offsets, self.first_rows)


def take_statistics(output: CompletionOutput) -> list[TokenStatistics]:
    """Remove the statistics from an output: one for each token of a primary, and none for a plain request."""
    mask, output.sampling_mask = output.sampling_mask, None
    bits = [token for token in mask.token_ids if token] if mask else []
    return [TokenStatistics(*token) for token in np.array(bits, np.int32).view(np.float32).tolist()]
