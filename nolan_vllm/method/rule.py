"""The definition of fusion. Everything faster is tested against `fuse`."""

import math
from typing import NamedTuple

import torch

from nolan_vllm.method.modes import Mode

# The cutoff lowers a logit by this much instead of masking it, so that a grammar or `min_tokens` that
# rules out every plausible token still finds a candidate. It is far beyond what a contrast can add.
DEMOTION = 1e4
MAX_GROWTH = 100  # of a fading mode's gamma, which would overflow in a long answer


class Rule(NamedTuple):
    """How one pair is fused at one step."""

    gamma: float
    adaptive: bool  # plus: alpha grows as the divergence shrinks
    cutoff: float
    gate: float = 2.0  # alpha is 0 unless the primary's top probability is under this
    floor: float = 0.0  # in the contrast, the prior gives every token at least this probability


def rule_at(position: int, mode: Mode, gamma: float, cutoff: float) -> Rule:
    """A mode's rule for the answer's token at `position`, which counts from 0."""
    floor = mode.first_floor if position == 0 else 0
    growth = math.expm1(min(mode.fading * position, math.log1p(MAX_GROWTH))) if mode.fading else 1
    return Rule(gamma * growth * (2 if floor else 1), mode.adaptive, cutoff, mode.gate, floor)


class Fusion(NamedTuple):
    logits: torch.Tensor
    divergence: torch.Tensor
    alpha: torch.Tensor


def fuse(m: torch.Tensor, u: torch.Tensor, rule: Rule, judged: torch.Tensor | None = None) -> Fusion:
    """Push the primary's logits `m` away from the prior's `u`, along the last axis, in float32.

    The cutoff looks at `judged`: `m` plus the request's `logit_bias`, where it has one.
    """
    contrast = m.float() - u.float()
    # -inf where either side is -inf, and 0 elsewhere. Adding it is several times faster than a boolean mask.
    mask = (contrast * 0).nan_to_num(nan=-math.inf, neginf=-math.inf)
    m, u, contrast = m + mask, u + mask, contrast.nan_to_num(nan=0, posinf=0, neginf=0)

    # KL(p_m || p_u) + KL(p_u || p_m): the two normalisers cancel, which leaves the raw contrast.
    p_m, p_u = m.softmax(-1), u.softmax(-1)
    divergence = ((p_m - p_u) * contrast).sum(-1).div(2).nan_to_num(0).abs()
    alpha = rule.gamma * (rule.adaptive * torch.tanh(1 / divergence) + 1)
    alpha = alpha.masked_fill(p_m.amax(-1) >= rule.gate, 0)
    if rule.floor:
        lowest = u.logsumexp(-1, keepdim=True) + math.log(rule.floor)
        contrast = (m - u.maximum(lowest)).nan_to_num(nan=0, neginf=0)
    fused = torch.addcmul(m, alpha[..., None], contrast)

    judged = m if judged is None else judged + mask
    plausible = judged.amax(-1, keepdim=True) + (math.log(rule.cutoff) if rule.cutoff else -math.inf)
    return Fusion(fused.sub(judged.clone().lt_(plausible), alpha=DEMOTION), divergence, alpha)
