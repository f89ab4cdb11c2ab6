"""Attention for one new token at a time, compiled by Numba so that it reads the paged cache in place.

In torch that takes a copy of every key and value, and products too small for its kernels.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numba
import numpy as np
import torch

from nolan_vllm.cpu.kernels.tile import add_weighted_rows, prefetch

FAST = {"reassoc", "contract"}
SIGNATURE = "void(i4[:, ::1], i4[::1], i4[::1], f4[:, :, ::1], f4[:, :, :, ::1], i8, f4, f4[:, :, ::1])"


def share_threads() -> None:
    """Start Numba's pool with as many threads as torch has. Where both use OpenMP, they are the same threads."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    # Starting it resets OpenMP's thread count and turns nesting on, which makes torch's attention ten times slower.
    openmp = ctypes.CDLL(None)
    openmp.omp_set_num_threads(threads)  # by now vLLM has disabled torch's own setter
    openmp.omp_set_max_active_levels(1)


@numba.njit(inline="always")
def exp(x):  # type: ignore[no-untyped-def]
    """Within float32's last bits of the C library's, which a loop cannot call on a whole vector."""
    x = min(max(x, np.float32(-87)), np.float32(88))
    power = np.floor(x * np.float32(1 / np.log(2)) + np.float32(0.5))
    r, series = np.float32(np.float64(x) - np.float64(power) * np.log(2)), np.float32(1)
    for term in range(7, 0, -1):
        series = np.float32(1) + series * r * np.float32(1 / term)
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@cache
def kernel(size: int) -> Callable[..., None]:
    """For heads of this size. As a constant, it lets the innermost loops unroll."""

    @numba.njit(SIGNATURE, parallel=True, cache=True, fastmath=FAST, error_model="numpy")
    def attend(table, tokens, lengths, query, kv, window, scale, out):  # type: ignore[no-untyped-def]
        _, kv_heads, block_size, _ = kv.shape
        group = query.shape[1] // kv_heads
        # Head by head, so that each thread gets its share of the long sequences.
        for job in numba.prange(kv_heads * len(tokens)):
            head, row = divmod(np.int64(job), len(tokens))
            first, length = max(0, lengths[row] - window), lengths[row]
            queries = query[tokens[row], head * group : (head + 1) * group]
            mixed = out[tokens[row], head * group : (head + 1) * group]
            blocks = range(first // block_size, (length - 1) // block_size + 1)
            scores, done = np.empty((group, length - first), np.float32), 0
            for block in blocks:
                start = block * block_size
                page = kv[table[row, block], head, max(0, first - start) : length - start]
                # Pages lie far apart, so the processor cannot guess the next one.
                following = (table[row, min(block + 1, blocks.stop - 1)] * kv_heads + head) * block_size
                for j in range(len(page)):
                    for offset in range(0, 8 * size, 64):
                        prefetch(kv, (following + j) * 8 * size + offset)
                    for g in range(group):
                        score = np.float32(0)
                        for d in range(size):
                            score += queries[g, d] * page[j, d]
                        scores[g, done + j] = score * scale
                done += len(page)
            for g in range(group):
                weights, top, total = scores[g], scores[g, 0], np.float32(0)
                for j in range(len(weights)):
                    top = max(top, weights[j])
                for j in range(len(weights)):
                    weights[j] = exp(weights[j] - top)
                    total += weights[j]
                for j in range(len(weights)):
                    weights[j] /= total
                for d in range(size):
                    mixed[g, d] = 0
            done = 0
            for block in blocks:
                start = block * block_size
                page = kv[table[row, block], head, max(0, first - start) : length - start]
                for g in range(group):
                    add_weighted_rows(size, scores[g, done:], page, mixed[g])
                done += len(page)

    return attend
