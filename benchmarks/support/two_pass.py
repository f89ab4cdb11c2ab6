"""The paper's method in plain transformers: two passes a token, each with a KV cache.

It shares no code with the product, so it is both the baseline for speed and the reference for tokens.
"""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


def contrast(m: torch.Tensor, u: torch.Tensor, mode: str, gamma: float, cutoff: float) -> torch.Tensor:
    m, u = m.float().log_softmax(-1), u.float().log_softmax(-1)
    alpha = gamma * (torch.tanh(1 / divergence(m, u)[..., None]) + 1) if mode in ("plus", "floor") else gamma
    if mode == "floor":
        u, alpha = u.exp().clamp(min=0.3).log(), 2 * alpha
    implausible = m.exp() < cutoff * m.exp().amax(-1, keepdim=True)
    return ((1 + alpha) * m - alpha * u).masked_fill(implausible, -torch.inf)


def divergence(log_p: torch.Tensor, log_q: torch.Tensor) -> torch.Tensor:
    return ((log_p.exp() * (log_p - log_q)).sum(-1) + (log_q.exp() * (log_q - log_p)).sum(-1)) / 2


class TwoPass:
    def __init__(self, model: str, dtype: Any = torch.float32, device: str = "cpu", **image_options: Any) -> None:
        self.processor: Any = AutoProcessor.from_pretrained(model)
        self.processor.tokenizer.padding_side = "left"
        self.model: Any = AutoModelForImageTextToText.from_pretrained(model, dtype=dtype).to(device).eval()
        self.image_options = image_options

    def inputs(self, texts: Sequence[str], images: Sequence[Image.Image] | None) -> Any:
        parts = [[{"type": "image"}] * bool(images) + [{"type": "text", "text": text}] for text in texts]
        prompts = self.processor.apply_chat_template(
            [[{"role": "user", "content": content}] for content in parts], add_generation_prompt=True
        )
        pictures = {"images": [[image] for image in images], **self.image_options} if images else {}
        batch = self.processor(text=prompts, padding=True, return_tensors="pt", **pictures)
        return batch.to(self.model.device, self.model.dtype)

    def _passes(self, inputs: Any) -> Any:
        """A generator of next-token logits, which is sent each token."""
        mask, cache = inputs["attention_mask"], None
        inputs = {**inputs, "position_ids": (mask.cumsum(-1) - 1).clamp(min=0)}
        while True:
            output = self.model(**inputs, cache=cache, use_cache=True, logits_to_keep=1)
            tokens = yield output.logits[:, -1]
            mask, cache = torch.nn.functional.pad(mask, (0, 1), value=1), output.past_key_values
            inputs = {"input_ids": tokens[:, None], "attention_mask": mask, "position_ids": mask.sum(-1, True) - 1}

    @torch.inference_mode()
    def generate(
        self,
        images: Sequence[Image.Image],
        texts: Sequence[str],
        max_tokens: int,
        mode: str = "plus",
        gamma: float = 0.8,
        cutoff: float = 0.1,
    ) -> list[list[int]]:
        """Greedy tokens for a static batch, past any end-of-text token. The paper's own loop is a batch of one."""
        primary, prior = self._passes(self.inputs(texts, images)), self._passes(self.inputs(texts, None))
        steps: list[torch.Tensor] = []
        for _ in range(max_tokens):
            last = steps[-1] if steps else None
            rule = "plus" if mode == "floor" and steps else mode
            steps.append(contrast(primary.send(last), prior.send(last), rule, gamma, cutoff).argmax(-1))
        return torch.stack(steps, 1).tolist()
