"""The definition of fusion. Everything faster is tested against `fuse`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nolan_vllm.method.modes import Mode

# The cutoff lowers a logit by this much instead of masking it, so that logprobs stay finite and a logits processor
# that rules out every plausible token still finds a candidate. It is far beyond what a contrast can add.
DEMOTION = 1e4
MAX_GROWTH = 100  # of a fading mode's gamma, which would overflow in a long answer
# Under a floor, a word competes only if its probability is within this of the top choice's.
CLOSE = 1 / 3
# The first word of an answer, a sentence or a JSON value picks its form, and a stray word could beat both "Yes" and
# "No" there. So there the prior gives every word at least this probability.
OPENING_FLOOR = 0.3


class Rule(NamedTuple):
    """How one pair is fused at one step."""

    gamma: float
    adaptive: bool  # plus: alpha grows as the divergence shrinks
    cutoff: float
    gate: float = 2.0  # alpha is 0 unless the primary's top probability is under this
    floor: float = 0.0


def rule_at(position: int, mode: Mode, gamma: float, cutoff: float) -> Rule:
    """A mode's rule for the answer's token at `position`, which counts from 0."""
    growth = math.expm1(min(mode.fading * position, math.log1p(MAX_GROWTH))) if mode.fading else 1
    return Rule(gamma * growth, mode.adaptive, cutoff, mode.gate, mode.floor)


class Words(NamedTuple):
    """One place in one answer."""

    begins: Tensor  # for each token: it would begin a word here
    said: Tensor  # for each token: the conversation has used it already
    opening: Tensor  # no word of the same sentence comes just before


class Fusion(NamedTuple):
    logits: Tensor
    divergence: Tensor
    alpha: Tensor


def _cautious_contrast(judged: Tensor, u: Tensor, top: Tensor, floor: float, words: Words) -> Tensor:
    # Past the floor, a word gains nothing from being rare to the prior. So words that are read keep their order.
    log_p = judged.log_softmax(-1)
    log_q = (u + (judged * 0).nan_to_num(nan=-math.inf, neginf=-math.inf)).log_softmax(-1)  # of allowed tokens
    least = torch.where(words.opening[..., None], math.log(OPENING_FLOOR), log_p + math.log(floor))
    contrast = log_p - log_q.maximum(least)
    # Only a word that is nearly as likely may take its place. Every other logit stays as it is.
    rivals = log_p.exp().gt(log_p.gather(-1, top).exp() - CLOSE) & words.begins
    return ((contrast - contrast.gather(-1, top)) * rivals).nan_to_num(nan=0, posinf=0, neginf=0)


def fuse(m: Tensor, u: Tensor, rule: Rule, judged: Tensor | None = None, words: Words | None = None) -> Fusion:
    """Push the primary's logits `m` away from the prior's `u`, along the last axis, in float32.

    `judged` is what plain decoding would choose from: `m` after the request's grammar, bans, bias and penalties.
    """
    contrast = m.float() - u.float()
    # -inf where either side is -inf, and 0 elsewhere. Adding it is several times faster than a boolean mask.
    mask = (contrast * 0).nan_to_num(nan=-math.inf, neginf=-math.inf)
    m, u, contrast = m + mask, u + mask, contrast.nan_to_num(nan=0, posinf=0, neginf=0)
    judged = m if judged is None else judged + mask

    # KL(p_m || p_u) + KL(p_u || p_m): the two normalisers cancel, which leaves the raw contrast.
    p_m, p_u = m.softmax(-1), u.softmax(-1)
    divergence = ((p_m - p_u) * contrast).sum(-1).div(2).nan_to_num(0).abs()
    alpha = rule.gamma * (rule.adaptive * torch.tanh(1 / divergence) + 1)
    alpha = alpha.masked_fill(p_m.amax(-1) >= rule.gate, 0)
    best, top = judged.max(-1, keepdim=True)

    if rule.floor:
        assert words is not None
        # Only a word that is new to the conversation is questioned. Spelling, copying, numbers and syntax are not.
        alpha = alpha * (words.begins.gather(-1, top) & ~words.said.gather(-1, top))[..., 0]
        if alpha.any():
            contrast = _cautious_contrast(judged, u, top, rule.floor, words)

    fused = torch.addcmul(m, alpha[..., None], contrast)
    plausible = best + (math.log(rule.cutoff) if rule.cutoff else -math.inf)
    return Fusion(fused.sub(judged.clone().lt_(plausible), alpha=DEMOTION), divergence, alpha)
