"""What the two-pass loop would say, checked in one forward pass a sequence."""

import pytest
import torch

from benchmarks.support.two_pass import contrast, divergence


def one_pass(reference, conversation, images, answer, change_pixels=None):
    """The logits before each token of `answer`, for any conversation in transformers' own format."""
    text = reference.processor.apply_chat_template(conversation, add_generation_prompt=True)
    pictures = {"images": images, **reference.image_options} if images else {}
    inputs = reference.processor(text=text, return_tensors="pt", **pictures)
    if change_pixels:
        inputs["pixel_values"] = change_pixels(inputs["pixel_values"])
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer[:-1]], dtype=torch.long)], 1)
    inputs = {**inputs, "input_ids": ids, "attention_mask": torch.ones_like(ids)}
    with torch.inference_mode():
        return reference.model(**inputs, logits_to_keep=len(answer)).logits[0]


def logits(reference, messages, images, answer):
    """The primary's and the prior's."""

    def blind(message):
        content = message["content"]
        kept = content if isinstance(content, str) else [part for part in content if part["type"] != "image"]
        return {**message, "content": kept or ""}

    return one_pass(reference, messages, images, answer), one_pass(reference, [*map(blind, messages)], None, answer)


def noised(pixels):
    """VCD's noise, for a request whose seed is 5."""
    betas = torch.sigmoid(torch.linspace(-6, 6, 1000)) * (0.005 - 1e-5) + 1e-5
    kept = torch.cumprod(1 - betas, 0)[500]
    return kept.sqrt() * pixels + (1 - kept).sqrt() * torch.randn(pixels.shape, generator=torch.manual_seed(5))


def asked(text):
    return [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]


def fused(m, u, nolan):
    return contrast(m, u, nolan["mode"], nolan["gamma"], nolan["cutoff"])


def check_trace(trace, tokens, m, u, gamma=0.8):
    """For mode `plus`."""
    m, u, steps = m.log_softmax(-1), u.log_softmax(-1), range(len(tokens))
    expected = {
        "divergence": divergence(m, u),
        "alpha": gamma * (torch.tanh(1 / divergence(m, u)) + 1),
        "logprob_with_image": m[steps, tokens],
        "logprob_without_image": u[steps, tokens],
    }
    for name, values in expected.items():
        assert [entry[name] for entry in trace] == pytest.approx(values.tolist(), abs=1e-3), name
