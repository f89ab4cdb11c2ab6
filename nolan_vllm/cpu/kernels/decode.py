"""Attention for sequences with one new token, compiled by Numba so that it reads the paged cache in place.

In torch that takes a copy of every key and value, and products too small for its kernels.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numba
import numpy as np
import torch

SIGNATURE = "void(i4[:, ::1], i4[::1], i4[::1], f4[:, :, ::1], f4[:, :, :, ::1], i8, f4, f4[:, :, ::1])"


def share_threads() -> None:
    """Start Numba's pool with as many threads as torch has. Where both use OpenMP, they are the same threads."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # Starting it resets OpenMP's thread count and turns nesting on, which makes torch's attention ten times slower.
    openmp = ctypes.CDLL(None)
    openmp.omp_set_num_threads(threads)  # by now vLLM has disabled torch's own setter
    openmp.omp_set_max_active_levels(1)


@cache
def kernel(size: int) -> Callable[..., None]:
    """For heads of this size. As a constant, it lets the innermost loops unroll."""

    @numba.njit(SIGNATURE, parallel=True, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
    def attend(table, tokens, lengths, query, kv, window, scale, out):  # type: ignore[no-untyped-def]
        _, kv_heads, block_size, _ = kv.shape
        group = query.shape[1] // kv_heads
        # Head by head, so that each thread gets its share of the long sequences.
        for job in numba.prange(kv_heads * len(tokens)):
            head, row = divmod(np.int64(job), len(tokens))
            first, length = max(0, lengths[row] - window), lengths[row]
            queries = query[tokens[row], head * group : (head + 1) * group]
            # A running softmax for each query: its highest score, and its sums relative to that.
            top, total = np.full(group, -np.inf, np.float32), np.zeros(group, np.float32)
            mixed, scores = np.zeros((group, size), np.float32), np.empty(block_size, np.float32)
            for block in range(first // block_size, (length - 1) // block_size + 1):
                start = block * block_size
                page = kv[table[row, block], head, max(0, first - start) : length - start]
                for g in range(group):
                    highest = top[g]
                    for j in range(len(page)):
                        score = np.float32(0)
                        for d in range(size):
                            score += queries[g, d] * page[j, d]
                        scores[j] = score * scale
                        highest = max(highest, scores[j])
                    if highest > top[g]:
                        fade, top[g] = np.exp(top[g] - highest), highest
                        total[g] *= fade
                        for d in range(size):
                            mixed[g, d] *= fade
                    for j in range(len(page)):
                        scores[j] = np.exp(scores[j] - highest)
                    for j in range(len(page)):
                        weight = scores[j]
                        total[g] += weight
                        for d in range(size):
                            mixed[g, d] += weight * page[j, size + d]
            for g in range(group):
                for d in range(size):
                    out[tokens[row], head * group + g, d] = mixed[g, d] / total[g]

    return attend
