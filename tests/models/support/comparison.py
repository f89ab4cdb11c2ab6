"""Comparing an answer with two passes of transformers, token by token."""

import torch

from benchmarks.support.two_pass import contrast, divergence
from tests.models.support.conversations import CONVERSATIONS

PLUS = {"nolan_mode": "plus", "gamma": 0.8, "nolan_cutoff": 0.1}
BASE = {"nolan_mode": "base", "gamma": 1.0, "nolan_cutoff": 0.0}


def passes_of(family, reference, conversation, answer):
    _, media = CONVERSATIONS[conversation](family.size)
    return passes(reference, family.primary(conversation), family.prior(conversation), media, answer)


def passes(reference, primary, prior, media, answer):
    """The primary's and the prior's logprobs before each token of the answer."""
    return [
        reference.logprobs(inputs, answer.tokens)
        for inputs in (reference.inputs(primary, **media), reference.inputs(prior))
    ]


def assert_trace(answer, m, u, tolerance):
    steps = range(len(answer.tokens))
    expected = {
        "logprob_with_image": m[steps, answer.tokens],
        "logprob_without_image": u[steps, answer.tokens],
        "divergence": divergence(m, u),
    }
    traced = {name: torch.tensor([entry[name] for entry in answer.trace]) for name in expected}
    torch.testing.assert_close(traced, expected, atol=tolerance, rtol=0)


def assert_fused(answer, m, u, rule=PLUS):
    assert_trace(answer, m, u, 2e-3)
    assert answer.tokens == contrast(m, u, *rule.values()).argmax(-1).tolist()
    assert answer.tokens != m.argmax(-1).tolist(), "plain decoding gives these tokens too, so they prove nothing"
