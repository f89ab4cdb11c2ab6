"""One HTTP request's way through vLLM's handlers.

Each request gets a shallow copy of the stock handler, with a renderer and an engine client of its own. So vLLM's
OpenAI layer runs unchanged, and no state is shared between requests.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import copy
from typing import Any, TypeVar

from fastapi import Request
from vllm import RequestOutput, SamplingParams
from vllm.exceptions import RetryableRequestError

from nolan_server import metrics
from nolan_server.rendering import pair_renderer
from nolan_vllm.decoding import Refusal, shown, unpacked
from nolan_vllm.modes import MODES
from nolan_vllm.plan import Plan

Handler = TypeVar("Handler")


def apply_suffix(request: Any, models: Any) -> None:
    """Move the mode from `MODEL:mode` to `nolan_mode`."""
    name, _, mode = (request.model or "").rpartition(":")
    if not name or mode not in MODES or models.is_base_model(request.model) or request.model in models.lora_requests:
        return
    if request.nolan_mode not in (None, mode):
        raise Refusal("nolan_mode", f"the model name asks for {mode} and nolan_mode for {request.nolan_mode}; give one")
    request.model, request.nolan_mode = name, mode


class Call:
    """It stands in for the engine client: all but `generate` goes to the real one."""

    def __init__(self, request: Any, raw_request: Request, choices: int = 1) -> None:
        state = raw_request.app.state
        apply_suffix(request, state.openai_serving_models)
        if not 1 <= choices <= state.nolan.options.max_n:
            raise Refusal("n", f"a request must have 1 to {state.nolan.options.max_n} choices, got {shown(choices)}")
        self.engine = state.engine_client
        self.plan = Plan(request, state.nolan.defaults, self.engine.renderer.get_tokenizer())
        self.pair_renderer = pair_renderer(state.online_renderer, state.nolan.check, self.plan)
        self.answering = False  # whether the engine has produced anything
        self.delivered = False  # whether the whole answer went to the client
        self.error: Exception | None = None
        raw_request.state.call = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)

    def handler(self, stock: Handler) -> Handler:
        handler = copy(stock)
        vars(handler).update(engine_client=self, online_renderer=self.pair_renderer)
        return handler

    async def generate(
        self, prompt: Any, params: SamplingParams, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[RequestOutput]:
        try:
            if prompt["type"] == "multimodal":
                prompt["skip_mm_cache"] = True  # beam search rebuilds the prompt without it
            results = self.engine.generate(prompt, self.plan.params(prompt, params), *args, **kwargs)
            async with aclosing(results):
                async for result in results:
                    if any(output.finish_reason == "abort" for output in result.outputs):
                        raise RetryableRequestError("the server dropped the request as it shut down; send it again")
                    self.answering = True
                    metrics.observe(self.plan.applied.mode, self.plan.record(result))
                    yield result
        except Exception as error:
            self.error = unpacked(error)
            raise self.error from None
