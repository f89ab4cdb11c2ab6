"""The paper's method in plain transformers: two passes a token, each with a KV cache.

It shares no code with the product, so it is both the baseline for speed and the reference for tokens.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


def contrast(m: torch.Tensor, u: torch.Tensor, mode: str, gamma: float, cutoff: float) -> torch.Tensor:
    m, u = m.float().log_softmax(-1), u.float().log_softmax(-1)
    alpha = gamma * (torch.tanh(1 / divergence(m, u)[..., None]) + 1) if mode == "plus" else gamma
    implausible = m.exp() < cutoff * m.exp().amax(-1, keepdim=True)
    return ((1 + alpha) * m - alpha * u).masked_fill(implausible, -torch.inf)


def cautious(
    m: torch.Tensor, u: torch.Tensor, gamma: float, cutoff: float, tokenizer: Any, prompt: list[int], answer: list[int]
) -> torch.Tensor:
    """The mode `floor` for one row, on strings. It needs a tokenizer whose tokens keep their spaces when alone."""
    m, u = m.float().log_softmax(-1), u.float().log_softmax(-1)
    p, top, fused = m.exp(), int(m.argmax()), m.clone()
    last = tokenizer.decode((prompt + answer)[-1:])[-1:]
    inside, floor = (
        re.match(r"[\w'\u2019/\\.:@\ufffd-]", last),
        p / 4 if last.isalnum() or last == "," else torch.tensor(0.3),
    )

    def is_word(token: int) -> bool:
        text = tokenizer.decode([token])
        return bool(text.removeprefix(" ")[:1].isalpha() and (text[0] == " " or not inside))

    words = "".join(f" {word}" for word in re.findall(r"\w+", tokenizer.decode(prompt)))
    said = {*prompt, *answer, *tokenizer.encode(words, add_special_tokens=False)}
    if is_word(top) and all(tokenizer.decode([top]).strip() != tokenizer.decode([each]).strip() for each in said):
        alpha, gain = gamma * (torch.tanh(1 / divergence(m, u)) + 1), m - u.exp().maximum(floor).log()
        rivals = [*filter(is_word, ((p > p[top] - 1 / 3) & (p >= cutoff * p[top])).nonzero()[:, 0].tolist())]
        fused[rivals] += alpha * (gain[rivals] - gain[top])
    return fused.masked_fill(p < cutoff * p[top], -torch.inf)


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
        inputs = self.inputs(texts, images)
        primary, prior = self._passes(inputs), self._passes(self.inputs(texts, None))
        answers: list[list[int]] = [[] for _ in texts]
        last = None
        for _ in range(max_tokens):
            m, u = primary.send(last), prior.send(last)
            if mode == "floor":
                rows = zip(m, u, inputs["input_ids"].tolist(), answers, strict=True)
                fused = torch.stack(
                    [cautious(a, b, gamma, cutoff, self.processor.tokenizer, *ids) for a, b, *ids in rows]
                )
            else:
                fused = contrast(m, u, mode, gamma, cutoff)
            for answer, token in zip(answers, (last := fused.argmax(-1)).tolist(), strict=True):
                answer.append(token)
        return answers
