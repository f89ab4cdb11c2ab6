"""Asking the model, in a new context that holds the images alone, whether an object is there."""

import math
from dataclasses import replace
from typing import Any

from vllm import RequestOutput, SamplingParams

from nolan_vllm.errors import Refusal
from nolan_vllm.messages.roles import Plain, with_role
from nolan_vllm.method.conversation import Message, is_visual, parts

MOST_NAMES = 256  # for one request. Any further name gets no verdict
LEAST_MASS = 0.1  # of yes and no together. Below it, the model is about to say something else
STAND_IN = "thing"
TEMPLATE_OPTIONS = {"enable_thinking": False}


def _wording(name: str, images: int) -> str:
    is_plural = name == "people" or (name.endswith("s") and not name.endswith(("ss", "us")))
    article = "" if is_plural else "an " if name[0] in "aeiou" else "a "
    return f"Does {'the image' if images == 1 else 'any of the images'} show {article}{name}? Yes or no?"


def sample_question(messages: list[Message]) -> list[Message]:
    """The conversation that `Questions` needs rendered."""
    images = [part for message in messages for part in parts(message) if is_visual(part)]
    return [{"role": "user", "content": [*images, {"type": "text", "text": _wording(STAND_IN, len(images))}]}]


class Questions:
    """Each is the rendered sample with another name's tokens put in, so that the images are processed once."""

    def __init__(self, tokenizer: Any, sample: list[Message], rendered: Any) -> None:
        self.tokenizer, self.images, self.rendered = tokenizer, len(parts(sample[0])) - 1, rendered
        tokens, wanted = list(rendered["prompt_token_ids"]), self._tokens(STAND_IN)
        starts = (start for start in reversed(range(len(tokens))) if tokens[start : start + len(wanted)] == wanted)
        if (start := next(starts, None)) is None:
            raise Refusal("nolan_check", "this model's template rewrites the question, so objects cannot be checked")
        self.before, self.after = tokens[:start], tokens[start + len(wanted) :]
        self.yes, self.no = (self._first_tokens(word) for word in ("yes", "no"))
        params = SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=sorted(self.yes | self.no))
        self.params = with_role(params, Plain(hidden=True))

    def _tokens(self, name: str) -> list[int]:
        # The first and the last may have merged with the template's text.
        return list(self.tokenizer.encode(_wording(name, self.images), add_special_tokens=False)[1:-1])

    def _first_tokens(self, word: str) -> set[int]:
        spellings = (word, word.title(), f" {word}", f" {word.title()}")
        tokens = (token for each in spellings for token in self.tokenizer.encode(each, add_special_tokens=False))
        return {token for token in tokens if self.tokenizer.decode([token]).strip().lower() == word}

    def prompt(self, name: str) -> Any:
        tokens = [*self.before, *self._tokens(name), *self.after]
        shift = len(tokens) - len(self.rendered["prompt_token_ids"])
        places = {
            kind: [replace(each, offset=each.offset + shift * (each.offset > len(self.before))) for each in ranges]
            for kind, ranges in self.rendered["mm_placeholders"].items()
        }
        return {**self.rendered, "prompt": None, "prompt_token_ids": tokens, "mm_placeholders": places}

    def probability(self, result: RequestOutput) -> float | None:
        if not (rows := result.outputs[0].logprobs):  # it was aborted
            return None
        logprobs: Any = rows[0]
        yes, no = (sum(math.exp(logprobs[token].logprob) for token in side) for side in (self.yes, self.no))
        return yes / (yes + no) if yes + no >= LEAST_MASS else None
