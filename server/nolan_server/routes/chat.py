"""OpenAI's Chat Completions and Completions."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from typing import Any

from fastapi import APIRouter, Request
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionResponse, ChatCompletionStreamResponse
from vllm.entrypoints.serve.engine.protocol import ErrorResponse

from nolan_server.api import protocol, streams
from nolan_server.api.engine_proxy import EngineProxy, apply_suffix
from nolan_server.routes.generating import generating
from nolan_vllm.errors import Refusal

router = APIRouter()
RED = "data:image/gif;base64,R0lGODdhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs="
QUESTION = [{"type": "image_url", "image_url": {"url": RED}}, {"type": "text", "text": "What colour is this?"}]
EXAMPLE = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 16}


def _feed(proxy: EngineProxy, choice: int, message: Any) -> None:
    """`message` is a whole one or a delta."""
    if inspection := proxy.inspection:
        inspection.add(choice, message.content or "")
        for place, call in enumerate(message.tool_calls or ()):
            if call.function:
                inspection.add(choice, call.function.arguments or "", getattr(call, "index", place))


async def _deliver(proxy: EngineProxy, choice: int, message: Any, last: bool) -> None:
    if inspection := proxy.inspection:
        text = await inspection.take(choice, proxy.reporter.findings[choice], last)
        if inspection.fix and (text or message.content):
            message.content = text


async def _chunks(chunks: AsyncGenerator[Any], proxy: EngineProxy) -> AsyncGenerator[Any]:
    reporter, begun = proxy.reporter, set()
    with closing(proxy):
        async with aclosing(chunks):
            async for chunk in chunks:
                choices: Any = chunk.choices if isinstance(chunk, ChatCompletionStreamResponse) else ()
                for choice in choices:
                    if choice.index not in begun:  # it has only the role
                        begun.add(choice.index)
                        choice.nolan = reporter.report(None).model_dump()
                    elif reporter.traced or proxy.inspection:
                        _feed(proxy, choice.index, choice.delta)
                        await _deliver(proxy, choice.index, choice.delta, last=bool(choice.finish_reason))
                        choice.nolan = reporter.news(choice.index).model_dump()
                        if choice.finish_reason:  # the SDKs' stream helpers keep only what is in a delta
                            choice.delta.nolan = reporter.report(choice.index).model_dump()
                yield chunk


def with_nolan(handler: Any, proxy: EngineProxy) -> Any:
    """Has a chat handler check its answers and report on them. Anthropic's API has such a handler too."""
    stream, whole = handler.chat_completion_stream_generator_raw, handler.chat_completion_full_generator

    async def chat_completion_full_generator(*args: Any, **kwargs: Any) -> Any:
        result: Any = await whole(*args, **kwargs)
        choices: Any = result.choices if isinstance(result, ChatCompletionResponse) else ()
        with closing(proxy):
            for choice in choices:
                _feed(proxy, choice.index, choice.message)
            for choice in choices:
                await _deliver(proxy, choice.index, choice.message, last=True)
                choice.nolan = proxy.reporter.report(choice.index).model_dump()
        return result

    handler.chat_completion_full_generator = chat_completion_full_generator
    handler.chat_completion_stream_generator_raw = lambda *args, **kwargs: _chunks(stream(*args, **kwargs), proxy)
    return handler


def _check_beams(request: Any, proxy: EngineProxy) -> None:
    """Each step asks the engine for twice as many logprobs as there are beams."""
    if request.use_beam_search and 0 <= (most := proxy.model_config.max_logprobs // 2) < (request.n or 1):
        raise Refusal("n", f"beam search may have {most} beams, which is half of --max-logprobs; got {request.n}")


@generating(router, "/v1/chat/completions", {"model": protocol.ChatResponse | protocol.ChatChunk}, example=EXAMPLE)
async def chat(request: protocol.ChatRequest, raw_request: Request) -> Any:
    """OpenAI's Chat Completions. A request with an image is decoded with NoLan."""
    proxy = EngineProxy(request, raw_request, 1 if request.n is None else request.n)
    _check_beams(request, proxy)
    handler = with_nolan(proxy.handler(raw_request.app.state.openai_serving_chat, request), proxy)
    result = await handler.create_chat_completion(request, raw_request)
    return await streams.respond(result, proxy, raw_request) if isinstance(result, AsyncGenerator) else result


@generating(router, "/v1/chat/completions/render")
async def render(request: protocol.ChatRequest, raw_request: Request) -> Any:
    """The tokens of a chat request's prompt, for routers that go by the prefix cache."""
    state = raw_request.app.state
    apply_suffix(request, state.openai_serving_models)
    return await state.serving_render.render_chat_request(request, raw_request)


async def _completion_chunks(events: AsyncGenerator[str], nolan: Any, choices: int) -> AsyncGenerator[str]:
    """Chunks after each choice's first pass through unread."""
    begun: set[int] = set()
    async with aclosing(events):
        async for event in events:
            if len(begun) < choices and event.startswith("data: {"):
                chunk = json.loads(event.removeprefix("data: "))
                for choice in chunk.get("choices", ()):
                    if choice["index"] not in begun:
                        begun.add(choice["index"])
                        choice["nolan"] = nolan
                event = f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n"
            yield event


@generating(router, "/v1/completions")
async def completions(request: protocol.CompletionRequest, raw_request: Request) -> Any:
    """OpenAI's Completions. It takes text alone, so the mode is always `off`."""
    proxy = EngineProxy(request, raw_request, request.choices())
    _check_beams(request, proxy)
    handler = proxy.handler(raw_request.app.state.openai_serving_completion, request)
    result, nolan = await handler.create_completion(request, raw_request), proxy.reporter.report(None).model_dump()
    if isinstance(result, AsyncGenerator):
        return await streams.respond(_completion_chunks(result, nolan, proxy.choices), proxy, raw_request)
    for choice in () if isinstance(result, ErrorResponse) else result.choices:
        choice.nolan = nolan
    return result
