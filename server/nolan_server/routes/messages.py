"""Anthropic's Messages API. vLLM turns each request into a chat request."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request
from vllm.entrypoints.anthropic.api_router import translate_error_response
from vllm.entrypoints.serve.engine.protocol import ErrorResponse

from nolan_server.api import protocol, streams
from nolan_server.api.engine_proxy import EngineProxy
from nolan_server.routes.chat import with_nolan
from nolan_server.routes.generating import generating
from nolan_vllm.frontend.fields import OFF
from nolan_vllm.frontend.prompts import Prompts

router = APIRouter()


async def _events(events: AsyncGenerator[str], proxy: EngineProxy) -> AsyncGenerator[str]:
    """The first event says what is applied, and `message_delta`, near the end, has every entry."""
    async with aclosing(events):
        async for event in events:
            if event.startswith(("event: message_start", "event: message_delta")):
                head, _, text = event.partition("data: ")
                data = json.loads(text)
                report = proxy.reporter.report(None if "message" in data else 0)
                data.get("message", data)["nolan"] = report.model_dump()
                event = f"{head}data: {json.dumps(data, separators=(',', ':'))}\n\n"
            yield event


@generating(router, "/v1/messages", as_error=translate_error_response)
async def messages(request: protocol.MessagesRequest, raw_request: Request) -> Any:
    """Anthropic's Messages. It takes the same NoLan fields as chat, and the message carries `nolan`."""
    proxy, stock = EngineProxy(request, raw_request), raw_request.app.state.anthropic_serving_messages
    handler = with_nolan(proxy.handler(stock, stock.to_chat_completion_request(request)), proxy)
    result = await handler.create_messages(request, raw_request)
    if isinstance(result, AsyncGenerator):
        return await streams.respond(_events(result, proxy), proxy, raw_request)
    if isinstance(result, ErrorResponse):
        return result
    return result.model_dump(exclude_none=True) | {"nolan": proxy.reporter.report(0).model_dump()}


@generating(router, "/v1/messages/count_tokens", as_error=translate_error_response)
async def count_tokens(request: protocol.CountTokensRequest, raw_request: Request) -> Any:
    proxy, stock = EngineProxy(request, raw_request), raw_request.app.state.anthropic_serving_messages
    proxy.check, proxy.prompts = "off", Prompts(OFF)
    result = await proxy.handler(stock, stock.to_chat_completion_request(request)).count_tokens(request, raw_request)
    return result if isinstance(result, ErrorResponse) else result.model_dump(exclude_none=True)
