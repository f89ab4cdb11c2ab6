"""What `nolan doctor` measures: a pair's figures against those of plain requests for its two prompts."""

import math
import time
from typing import Any
from uuid import uuid4

import torch
from PIL import Image
from vllm import RequestOutput, SamplingParams

from nolan_server.playground import STATIC
from nolan_vllm.errors import SetupError
from nolan_vllm.frontend.fields import Fields
from nolan_vllm.frontend.prompts import Prompts
from nolan_vllm.messages.roles import Plain, with_role

# In nats. A batch's shape changes the order of its sums, so even plain decoding differs from itself by some of this.
TOLERANCES: dict[Any, float] = {torch.float32: 0.02, torch.float16: 0.15, torch.bfloat16: 0.75}
GAMMA, TOKENS, TIMED_TOKENS = 0.5, 8, 32
PAIRED = {"nolan_mode": "base", "gamma": GAMMA, "nolan_cutoff": 0}
QUESTIONS = ("Describe this image.", "What is on the table, and what colour is it? Explain how you know.", "Why?")


def _conversation(index: int, angle: float = 0) -> list[Any]:
    image = Image.open(STATIC / "coffee.jpg").resize((448, 336)).rotate(90 * index + angle)
    content = [{"type": "image_pil", "image_pil": image}, {"type": "text", "text": QUESTIONS[index % len(QUESTIONS)]}]
    return [{"role": "user", "content": content}]


def _pair(llm: Any, index: int) -> Prompts:
    return llm.prompts(_conversation(index), Fields.model_validate(PAIRED).decoding())


def prompts(llm: Any) -> tuple[list[int], list[int]]:
    if not llm.model_config.is_multimodal_model or (pair := _pair(llm, 0)).role is None:
        raise SetupError(f"{llm.model_config.model} takes no images, so NoLan has nothing to do")
    return pair.primary["prompt_token_ids"], pair.role.prior_prompt


def _plain_logprobs(llm: Any, prompt: Any, answer: Any) -> list[dict[int, float]]:
    """At each place of the answer, for the candidates that the pair reported. They share no KV block with it."""
    salt = uuid4().hex
    for place, candidates in enumerate(answer.logprobs):
        tokens = [*prompt["prompt_token_ids"], *answer.token_ids[:place]]
        params = with_role(SamplingParams(max_tokens=1, logprob_token_ids=list(candidates)), Plain(hidden=True))
        llm._add_request({**prompt, "prompt": None, "prompt_token_ids": tokens, "cache_salt": salt}, params)
    results = llm._run_engine(RequestOutput, use_tqdm=False)
    return [{token: each.logprob for token, each in result.outputs[0].logprobs[0].items()} for result in results]


def _largest_error(llm: Any, index: int, answer: Any) -> float:
    pair, errors = _pair(llm, index), []
    assert pair.role is not None
    with_image = _plain_logprobs(llm, pair.primary, answer)
    without = _plain_logprobs(llm, {"type": "token", "prompt_token_ids": pair.role.prior_prompt}, answer)
    rows = zip(answer.token_ids, answer.nolan.tokens, answer.logprobs, with_image, without, strict=True)
    for token, entry, fused, m, u in rows:
        errors += [entry.logprob_with_image - m[token], entry.logprob_without_image - u[token]]
        # Fused logprobs are the rule's but for a constant. The gap between two is a sum of errors of this weight.
        gaps = [each.logprob - (1 + GAMMA) * m[other] + GAMMA * u[other] for other, each in fused.items()]
        errors.append((max(gaps) - min(gaps)) / (2 + 4 * GAMMA))
    return max(math.inf if math.isnan(error) else abs(error) for error in errors)


def largest_errors(llm: Any) -> dict[str, float]:
    params = SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True, logprobs=2)
    (alone,) = llm.chat(_conversation(0), params, use_tqdm=False, nolan_trace=True, **PAIRED)
    conversations = [*map(_conversation, (1, 2, 3)), [{"role": "user", "content": "Name a colour."}], _conversation(4)]
    modes = {"nolan_mode": ["base", "off", "floor", None, "base"]}
    mixed = llm.chat(conversations, params, use_tqdm=False, nolan_trace=True, **PAIRED | modes)
    return {
        "Alone": _largest_error(llm, 0, alone.outputs[0]),
        "Mixed batch": max(_largest_error(llm, index, mixed[row].outputs[0]) for index, row in ((1, 0), (4, 4))),
    }


def costs(llm: Any, defaults: Fields) -> dict[str, float]:
    """The time with NoLan over the time without, on images that no cache has seen."""
    params, angles = SamplingParams(temperature=0, max_tokens=TIMED_TOKENS, ignore_eos=True), iter(range(1, 90))

    def seconds(count: int, mode: str | None) -> float:
        conversations, started = [_conversation(0, next(angles)) for _ in range(count)], time.perf_counter()
        llm.chat(conversations, params, use_tqdm=False, nolan_mode=mode)
        return time.perf_counter() - started

    mode = defaults.nolan_mode if defaults.nolan_mode != "off" else None
    return {name: seconds(count, mode) / seconds(count, "off") for name, count in (("alone", 1), ("for 4 at once", 4))}
