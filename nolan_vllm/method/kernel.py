"""`rule.fuse` for a batch of pairs, in Triton.

The vocabulary is split into blocks, so that even one pair fills a GPU. The softmax needs sums over the
whole row, so the kernel is launched twice: once to reduce each block, and once to combine and write.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from nolan_vllm.method.rule import CLOSE, DEMOTION, OPENING_FLOOR, Rule, fuse
from nolan_vllm.method.words import WordState

BLOCK = 2048  # on an H100, the best size from 1 pair to 256 taken together
PARTIALS = 12

# Columns of `rows`: a pair's two rows of the logits, and its row of the `WordState`.
PRIMARY, PRIOR, SLOT = range(3)
# Columns of `stats`. TOP_CHOICE is the fused logit of the token that the primary alone likes best.
STATS = 6
DIVERGENCE, ALPHA, PRIMARY_LOGSUMEXP, PRIOR_LOGSUMEXP, BEST, TOP_CHOICE = range(STATS)


@triton.jit
def _fusion_kernel(  # type: ignore[no-untyped-def]
    logits,
    judged_logits,
    out,
    stride,
    vocab,
    rows,
    rules,
    begins,
    places,
    said,
    word_stride,
    partials,
    stats,
    WRITE: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    RULE_WIDTH: tl.constexpr,
    DEMOTION: tl.constexpr,
    CLOSE: tl.constexpr,
    LOG_OPENING_FLOOR: tl.constexpr,
):
    block, pair = tl.program_id(0), tl.program_id(1)
    rows += pair * 3
    rules += pair * RULE_WIDTH
    stats += pair * 6
    partials += pair * 12 * BLOCKS
    ninf = float("-inf")
    lowest = -3.0e38  # stands in for the maximum of an all-masked block, as -inf minus -inf is NaN

    columns = block * BLOCK + tl.arange(0, BLOCK)
    inside = columns < vocab
    primary = tl.load(rows).to(tl.int64) * stride
    m = tl.load(logits + primary + columns, inside, ninf).to(tl.float32)
    u = tl.load(logits + tl.load(rows + 1).to(tl.int64) * stride + columns, inside, ninf).to(tl.float32)
    judged = tl.load(judged_logits + primary + columns, inside, ninf).to(tl.float32)
    live = (m > ninf) & (u > ninf)
    contrast = tl.where(live, m, 0.0) - tl.where(live, u, 0.0)
    m, u, judged = tl.where(live, m, ninf), tl.where(live, u, ninf), tl.where(live, judged, ninf)
    slot, floor = tl.load(rows + 2).to(tl.int64), tl.load(rules + 4)
    begins += tl.load(places + 2 * slot) * word_stride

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
        if floor > 0:
            allowed_u = tl.where(judged > ninf, u, ninf)
            max_allowed = tl.maximum(tl.max(allowed_u), lowest)
            top = block * BLOCK + tl.argmax(judged, 0)
            is_new = (tl.load(begins + top) != 0) & (tl.load(said + slot * word_stride + top) == 0)
            tl.store(partials + 7 * BLOCKS, tl.sum(tl.exp(judged - tl.maximum(tl.max(judged), lowest))))
            tl.store(partials + 8 * BLOCKS, max_allowed)
            tl.store(partials + 9 * BLOCKS, tl.sum(tl.exp(allowed_u - max_allowed)))
            tl.store(partials + 10 * BLOCKS, tl.maximum(tl.max(tl.where(columns == top, u, ninf)), lowest))
            tl.store(partials + 11 * BLOCKS, is_new.to(tl.float32))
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
        cutoff, bests = tl.load(rules + 2), tl.load(partials + 6 * BLOCKS, used, ninf)
        best = tl.maximum(tl.max(bests), lowest)
        if floor > 0:
            is_top = tl.arange(0, BLOCKS) == tl.argmax(bests, 0)  # the block that holds the top choice
            alpha *= tl.sum(tl.load(partials + 11 * BLOCKS, is_top, 0.0))
            maxima = tl.load(partials + 8 * BLOCKS, used, lowest)
            allowed = tl.sum(tl.exp(maxima - tl.max(maxima)) * tl.load(partials + 9 * BLOCKS, used, 0.0))
            shift_u = tl.max(maxima) + tl.log(tl.maximum(allowed, 1.0))
            total = tl.maximum(tl.sum(tl.exp(bests - best) * tl.load(partials + 7 * BLOCKS, used, 0.0)), 1.0)
            log_p, top_p = judged - best - tl.log(total), -tl.log(total)
            log_q = tl.maximum(u, lowest) - shift_u
            top_q = tl.sum(tl.load(partials + 10 * BLOCKS, is_top, 0.0)) - shift_u
            opening = tl.load(places + 2 * slot + 1) != 0
            # log p - max(log q, floor), as the lesser of the two differences.
            gain = tl.minimum(log_p - log_q, tl.where(opening, log_p - LOG_OPENING_FLOOR, -tl.log(floor)))
            top_gain = tl.minimum(top_p - top_q, tl.where(opening, top_p - LOG_OPENING_FLOOR, -tl.log(floor)))
            is_word = tl.load(begins + columns, inside, 0) != 0
            rivals = (judged > ninf) & is_word & (tl.exp(log_p) > 1 / total - CLOSE)
            contrast = tl.where(rivals, gain - top_gain, 0.0)
        fused = m + alpha * contrast
        if cutoff > 0:
            fused -= tl.where(judged < tl.max(bests) + tl.log(cutoff), DEMOTION, 0.0)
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
    rule = {"RULE_WIDTH": len(Rule._fields), "DEMOTION": DEMOTION, "CLOSE": CLOSE}
    return {"BLOCK": BLOCK, "BLOCKS": blocks, "LOG_OPENING_FLOOR": math.log(OPENING_FLOOR)} | rule


class Fuser:
    """Fuses all the pairs of a step in one call, with no host sync and no allocation on a GPU."""

    def __init__(self, words: WordState) -> None:
        self.words, (slots, vocab), device = words, words.said.shape, words.said.device
        self.constants = constants(vocab)
        self.partials = torch.empty(slots, PARTIALS, int(self.constants["BLOCKS"]), device=device)
        self.stats = torch.empty(slots, STATS, device=device)

    def __call__(self, logits: Tensor, judged: Tensor, out: Tensor, rows: Tensor, rules: Tensor) -> Tensor:
        """Write each pair's fused logits to its primary's row of `out`, and return its stats.

        `judged` and `out` are laid out like `logits`, and may be `logits`. `out` is float32. `rows` is [pairs, 3],
        and `rules` holds one `Rule` a row, as float32. The next call overwrites the stats.
        """
        run = self.with_torch if logits.is_cpu else self.with_triton
        run(logits, judged, out, rows, rules)
        return self.stats[: len(rows)]

    def with_triton(self, logits: Tensor, judged: Tensor, out: Tensor, rows: Tensor, rules: Tensor) -> None:
        vocab, words = logits.shape[1], self.words
        tables = words.begins.view(torch.uint8), words.places, words.said.view(torch.uint8), words.said.stride(0)
        arguments = logits, judged, out, logits.stride(0), vocab, rows, rules, *tables, self.partials, self.stats
        for write in (False, True):
            _fusion_kernel[triton.cdiv(vocab, BLOCK), len(rows)](*arguments, write, **self.constants)

    def with_torch(self, logits: Tensor, judged: Tensor, out: Tensor, rows: Tensor, rules: Tensor) -> None:
        # A pair at a time: its rows then stay in the processor's cache.
        for pair, ((primary, prior, slot), rule) in enumerate(zip(rows.tolist(), rules.tolist(), strict=True)):
            m, u = logits[primary].float(), logits[prior].float()
            constrained = None if judged is logits else judged[primary].float()
            fused, divergence, alpha = fuse(m, u, Rule(*rule), constrained, self.words.at(slot, len(m)))
            # The log of each sum, by the one kernel that is quick: `logsumexp` takes several times as long.
            totals = (row.amax() - row.log_softmax(0).amax() for row in (m, u))
            torch.stack([divergence, alpha, *totals, fused.amax(), fused[m.numpy().argmax()]], out=self.stats[pair])
            out[primary] = fused
