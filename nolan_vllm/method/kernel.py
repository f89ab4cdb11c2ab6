"""`rule.fuse` for a batch of pairs, in Triton.

The vocabulary is split into blocks, so that even one pair fills a GPU. The softmax needs sums over the
whole row, so the kernel is launched twice: once to reduce each block, and once to combine and write.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nolan_vllm.method.rule import DEMOTION, Rule, fuse

BLOCK = 4096
PARTIALS = 7

# Columns of `rows`: which rows of the logits a pair reads.
PRIMARY, PRIOR, JUDGED = range(3)
# Columns of `stats`. TOP_CHOICE is the fused logit of the token that the primary alone likes best.
STATS = 6
DIVERGENCE, ALPHA, PRIMARY_LOGSUMEXP, PRIOR_LOGSUMEXP, BEST, TOP_CHOICE = range(STATS)


@triton.jit
def _fusion_kernel(  # type: ignore[no-untyped-def]
    logits,
    out,
    stride,
    vocab,
    rows,
    rules,
    partials,
    stats,
    WRITE: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    RULE_WIDTH: tl.constexpr,
    DEMOTION: tl.constexpr,
):
    block, pair = tl.program_id(0), tl.program_id(1)
    rows += pair * 3
    rules += pair * RULE_WIDTH
    stats += pair * 6
    partials += pair * 7 * BLOCKS
    ninf = float("-inf")
    lowest = -3.0e38  # stands in for the maximum of an all-masked block, as -inf minus -inf is NaN

    columns = block * BLOCK + tl.arange(0, BLOCK)
    inside = columns < vocab
    primary = tl.load(rows).to(tl.int64) * stride
    m = tl.load(logits + primary + columns, inside, ninf).to(tl.float32)
    u = tl.load(logits + tl.load(rows + 1).to(tl.int64) * stride + columns, inside, ninf).to(tl.float32)
    judged = tl.load(logits + tl.load(rows + 2).to(tl.int64) * stride + columns, inside, ninf).to(tl.float32)
    live = (m > ninf) & (u > ninf)
    contrast = tl.where(live, m, 0.0) - tl.where(live, u, 0.0)
    m, u, judged = tl.where(live, m, ninf), tl.where(live, u, ninf), tl.where(live, judged, ninf)

    if not WRITE:
        max_m, max_u = tl.maximum(tl.max(m), lowest), tl.maximum(tl.max(u), lowest)
        exp_m, exp_u = tl.exp(m - max_m), tl.exp(u - max_u)
        partials += block
        tl.store(partials, max_m)
        tl.store(partials + BLOCKS, tl.sum(exp_m))
        tl.store(partials + 2 * BLOCKS, tl.sum(exp_m * contrast))
        tl.store(partials + 3 * BLOCKS, max_u)
        tl.store(partials + 4 * BLOCKS, tl.sum(exp_u))
        tl.store(partials + 5 * BLOCKS, tl.sum(exp_u * contrast))
        tl.store(partials + 6 * BLOCKS, tl.max(judged))
        if block == 0:
            tl.store(stats + 4 + tl.arange(0, 2), ninf)
    else:
        partials += tl.arange(0, BLOCKS)
        used = tl.arange(0, BLOCKS) < tl.num_programs(0)
        maxima_m, maxima_u = tl.load(partials, used, lowest), tl.load(partials + 3 * BLOCKS, used, lowest)
        max_m, max_u = tl.max(maxima_m), tl.max(maxima_u)
        scale_m, scale_u = tl.exp(maxima_m - max_m), tl.exp(maxima_u - max_u)
        # A row with a live entry sums to 1 or more.
        sum_m = tl.maximum(tl.sum(scale_m * tl.load(partials + BLOCKS, used, 0.0)), 1.0)
        sum_u = tl.maximum(tl.sum(scale_u * tl.load(partials + 4 * BLOCKS, used, 0.0)), 1.0)
        mean_m = tl.sum(scale_m * tl.load(partials + 2 * BLOCKS, used, 0.0)) / sum_m
        mean_u = tl.sum(scale_u * tl.load(partials + 5 * BLOCKS, used, 0.0)) / sum_u
        divergence = tl.abs(mean_m - mean_u) / 2

        # tanh(x) = 2 sigmoid(2x) - 1, and it is 1 in float32 for any divergence under 0.1.
        tanh = 2 * tl.sigmoid(2 / tl.maximum(divergence, 0.01)) - 1
        alpha = tl.where(1 / sum_m < tl.load(rules + 3), tl.load(rules) * (tl.load(rules + 1) * tanh + 1), 0.0)
        cutoff, floor = tl.load(rules + 2), tl.load(rules + 4)
        if floor > 0:
            contrast = tl.where(live, m, 0.0) - tl.where(live, tl.maximum(u, max_u + tl.log(sum_u * floor)), 0.0)
        fused = m + alpha * contrast
        if cutoff > 0:
            plausible = tl.max(tl.load(partials + 6 * BLOCKS, used, ninf)) + tl.log(cutoff)
            fused -= tl.where(judged < plausible, DEMOTION, 0.0)
        tl.store(out + primary + columns, fused, inside)

        tl.atomic_max(stats + 4, tl.max(fused), sem="relaxed")
        if tl.max(m) == max_m:
            tl.atomic_max(stats + 5, tl.max(tl.where(m == max_m, fused, ninf)), sem="relaxed")
        if block == 0:
            tl.store(stats, divergence)
            tl.store(stats + 1, alpha)
            tl.store(stats + 2, max_m + tl.log(sum_m))
            tl.store(stats + 3, max_u + tl.log(sum_u))


def constants(vocab: int) -> dict[str, float]:
    """The kernel's compile-time arguments, but for WRITE."""
    blocks = triton.next_power_of_2(triton.cdiv(vocab, BLOCK))
    return {"BLOCK": BLOCK, "BLOCKS": blocks, "RULE_WIDTH": len(Rule._fields), "DEMOTION": DEMOTION}


class Fuser:
    """Fuses up to `max_pairs` pairs a call, with no host sync and no allocation on a GPU."""

    def __init__(self, max_pairs: int, vocab: int, device: torch.device) -> None:
        self.constants = constants(vocab)
        self.partials = torch.empty(max_pairs, PARTIALS, int(self.constants["BLOCKS"]), device=device)
        self.stats = torch.empty(max_pairs, STATS, device=device)

    def __call__(self, logits: Tensor, out: Tensor, rows: Tensor, rules: Tensor) -> Tensor:
        """Write each pair's fused logits to its primary's row of `out`, and return its stats.

        `out` is float32, is laid out like `logits`, and may be `logits`. `rows` is [pairs, 3] and `rules` holds
        one `Rule` a row, as float32. The next call overwrites the stats.
        """
        run = self.with_torch if logits.is_cpu else self.with_triton
        run(logits, out, rows, rules)
        return self.stats[: len(rows)]

    def with_triton(self, logits: Tensor, out: Tensor, rows: Tensor, rules: Tensor) -> None:
        vocab = logits.shape[1]
        arguments = logits, out, logits.stride(0), vocab, rows, rules, self.partials, self.stats
        for write in (False, True):
            _fusion_kernel[triton.cdiv(vocab, BLOCK), len(rows)](*arguments, write, **self.constants)

    def with_torch(self, logits: Tensor, out: Tensor, rows: Tensor, rules: Tensor) -> None:
        # A pair at a time: its rows then stay in the processor's cache.
        for stats, (primary, prior, judged), rule in zip(self.stats, rows.tolist(), rules.tolist(), strict=False):
            m, u = logits[primary].float(), logits[prior].float()
            fused, divergence, alpha = fuse(m, u, Rule(*rule), None if judged == primary else logits[judged].float())
            torch.stack(
                [divergence, alpha, m.logsumexp(0), u.logsumexp(0), fused.amax(), fused[m.numpy().argmax()]], out=stats
            )
            out[primary] = fused
