"""Short ways to ask a server, through the real OpenAI SDK."""

import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.resources.chat import Completions

SDK_FIELDS = set(inspect.signature(Completions.create).parameters)


def create(server, messages, **fields):
    """Greedy and short unless told otherwise. Fields that the SDK lacks go in `extra_body`."""
    fields = {"model": server.model, "temperature": 0, "max_tokens": 8, "return_token_ids": True} | fields
    extra = {name: fields.pop(name) for name in set(fields) - SDK_FIELDS}
    return server.client.chat.completions.create(messages=messages, extra_body=extra, **fields)


def choices(server, messages, stream=False, **fields):
    """Each choice as {text, tokens, finish, nolan, trace, logprobs, calls}, put together from chunks if streamed."""
    answer, found = create(server, messages, stream=stream, **fields), {}
    for choice in [c for chunk in answer for c in chunk.choices] if stream else answer.choices:
        empty = {"text": "", "tokens": [], "trace": [], "logprobs": [], "calls": []}
        whole = found.setdefault(choice.index, empty | {"nolan": choice.model_extra.get("nolan")})
        message = choice.delta if stream else choice.message
        whole["text"] += message.content or ""
        whole["tokens"] += choice.model_extra.get("token_ids") or []
        whole["trace"] += choice.model_extra.get("nolan", {}).get("tokens", [])
        whole["logprobs"] += choice.logprobs.content if choice.logprobs else []
        whole["calls"] += message.tool_calls or []
        whole["finish"] = choice.finish_reason
    return [found[index] for index in sorted(found)]


def ask(server, messages, **fields):
    (choice,) = choices(server, messages, **fields)
    return choice


def refusal(server, messages, **fields):
    """The error of a request that must get a 400. For a stream, that means before its first byte."""
    with pytest.raises(openai.BadRequestError) as caught:
        create(server, messages, **fields)
    return caught.value.body


def together(function, items, workers=None):
    with ThreadPoolExecutor(workers or len(items)) as pool:
        return list(pool.map(function, items))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)


# With the photograph "coffee", this leads the default model to name a farm, which is not there.
LEADING = "List three things in the picture and one thing from a farm."
