"""One HTTP request's way through vLLM's handlers.

Each request gets a shallow copy of the stock handler, with a renderer and an engine client of its own. So vLLM's
OpenAI layer runs unchanged, and no state is shared between requests.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import copy
from typing import Any, TypeVar
from uuid import uuid4

from fastapi import Request
from vllm import RequestOutput, SamplingParams
from vllm.exceptions import RetryableRequestError

from nolan_server import metrics
from nolan_server.api.inspection import Inspection
from nolan_server.api.limits import check_cost
from nolan_server.api.protocol import ChatRequest
from nolan_server.api.tools import calls_tools, parser_for
from nolan_server.errors import as_refusal
from nolan_vllm.check.questions import TEMPLATE_OPTIONS, Questions, sample_question
from nolan_vllm.errors import NO_FIX, Refusal, shown, unpacked
from nolan_vllm.frontend.prompts import Prompts
from nolan_vllm.frontend.report import Reporter
from nolan_vllm.frontend.shapes import readable
from nolan_vllm.method.conversation import said_by_the_user
from nolan_vllm.method.modes import MODES

Handler = TypeVar("Handler")
PLACEMENT = ("lora_request", "priority", "data_parallel_rank")


def apply_suffix(request: Any, models: Any) -> None:
    """Move the mode from `MODEL:mode` to `nolan_mode`, and the check from `MODEL:fix` or `MODEL:mode:fix`."""
    for field, suffixes in (("nolan_check", ("flag", "fix")), ("nolan_mode", MODES)):
        name, _, value = (request.model or "").rpartition(":")
        if (
            name
            and value in suffixes
            and not (models.is_base_model(request.model) or request.model in models.lora_requests)
        ):
            if (given := getattr(request, field)) not in (None, value):
                raise Refusal(field, f"the model name asks for {value} and {field} for {given}; give one")
            request.model = name
            setattr(request, field, value)


def _explain_dead_end(params: SamplingParams) -> None:
    """With no token left to choose, vLLM samples one that the grammar rejects, and calls that an internal error."""
    if params.structured_outputs and (params.allowed_token_ids or params.bad_words):
        name = "allowed_token_ids" if params.allowed_token_ids else "bad_words"
        raise Refusal(name, f"{name} left no token that the schema or grammar allows")


class EngineProxy:
    """It stands in for the engine client: all but `generate` goes to the real one."""

    def __init__(self, request: Any, raw_request: Request, choices: int = 1) -> None:
        state = raw_request.app.state
        apply_suffix(request, state.openai_serving_models)
        if not 1 <= choices <= state.nolan_options.max_n:
            raise Refusal("n", f"a request must have 1 to {state.nolan_options.max_n} choices, got {shown(choices)}")
        self.engine, self.sender, self.choices = state.engine_client, state.nolan_sender, choices
        self.family = uuid4().hex if choices > 1 else ""
        self.stock_renderer, self.pairer = state.online_renderer, state.nolan_pairer
        self.check = request.nolan_check or state.nolan_options.check
        self.inspection: Inspection | None = None
        self.prompts = Prompts(request.decoding(state.nolan_options.defaults()))
        self.reporter = Reporter(request.nolan_trace, self.engine.renderer.get_tokenizer())
        self.answering = False  # whether the engine has produced anything
        self.delivered = False  # whether the whole answer went to the client
        self.error: Exception | None = None
        raw_request.state.proxy = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)

    def close(self) -> None:
        """End the check's questions that are still open."""
        if self.inspection:
            self.inspection.close()

    def handler(self, stock: Handler, request: Any) -> Handler:
        handler, renderer = copy(stock), self._renderer()
        vars(handler).update(engine_client=self, online_renderer=renderer)
        if (parser := parser_for(request, renderer)) is not renderer.parser:
            renderer.parser = parser
            vars(handler).update(parser=parser, parser_cls=parser)  # as Responses and chat name it
        return handler

    async def inspect(self, request: Any, messages: list[Any]) -> Inspection:
        sample, plain = sample_question(messages), ChatRequest.model_validate({"messages": []})
        plain.chat_template_kwargs = TEMPLATE_OPTIONS
        for name in ("cache_salt", "mm_processor_kwargs", "media_io_kwargs", "chat_template"):
            setattr(plain, name, vars(request).get(name))
        _, (rendered,) = await self.stock_renderer.preprocess_chat(plain, sample)
        questions = Questions(self.engine.renderer.get_tokenizer(), sample, rendered)
        return Inspection(self.engine, questions, self.check == "fix", said_by_the_user(messages))

    def _renderer(self) -> Any:
        stock, renderer = self.stock_renderer, copy(self.stock_renderer)

        # Chat and Responses both render through `preprocess_chat`.
        async def preprocess_chat(request: Any, messages: list[Any], *, parser: Any = None, **kwargs: Any) -> Any:
            with as_refusal("messages"):
                messages = readable(messages)
            asked, conversation = self.prompts.asked, list[Any]()
            continues = bool(vars(request).get("continue_final_message"))
            is_checked = self.reporter.start(messages, asked, self.check, continues)

            async def render(each: list[Any]) -> Any:
                # A parser changes the request, so only the primary, which comes last, gets it.
                options = kwargs | {"parser": parser if each is messages else None}
                conversation[:], (prompt,) = await stock.preprocess_chat(request, each, **options)
                return prompt

            limits = request.build_tok_params(stock.model_config)
            self.prompts = await self.pairer.prompts(messages, asked, render, limits)
            if is_checked:
                if self.check == "fix" and calls_tools(request):
                    raise Refusal("nolan_check", NO_FIX)
                self.inspection = await self.inspect(request, messages)
            return conversation, [self.prompts.primary]

        # Before that, Responses turns its items into messages, and trips over those that it does not expect.
        async def render_responses(request: Any, **kwargs: Any) -> Any:
            # Of an earlier response's output, vLLM would keep the text and lose the tool calls.
            if earlier := kwargs.pop("previous_response_outputs", None):
                new = [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input
                request.input = [*earlier, *new]
            with as_refusal("input"):
                return await type(stock).render_responses(renderer, request, **kwargs)

        vars(renderer).update(preprocess_chat=preprocess_chat, render_responses=render_responses)
        return renderer

    async def generate(
        self, prompt: Any, params: SamplingParams, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[RequestOutput]:
        try:
            check_cost(prompt, params, self.choices, self.sender)
            if self.inspection:
                if self.inspection.fix and params.structured_outputs:
                    raise Refusal("nolan_check", NO_FIX)
                self.inspection.placement = {name: kwargs[name] for name in PLACEMENT if name in kwargs}
            self.reporter.opens_a_turn &= params.structured_outputs is None  # a grammar decides its own spaces
            results = self.engine.generate(prompt, self.prompts.params(prompt, params, self.family), *args, **kwargs)
            async with aclosing(results):
                async for result in results:
                    if any(output.finish_reason == "abort" for output in result.outputs):
                        raise RetryableRequestError("the server dropped the request as it shut down; send it again")
                    if any(output.finish_reason == "error" for output in result.outputs):
                        _explain_dead_end(params)
                    self.answering = True
                    metrics.observe(self.reporter.applied.mode, self.reporter.record(result))
                    yield result
        except Exception as error:
            self.error = unpacked(error)
            raise self.error from None
