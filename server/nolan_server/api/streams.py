"""Server-sent events: starting a stream only once it is sure to run, and adding `nolan` to it."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import Request
from fastapi.responses import StreamingResponse
from vllm.entrypoints.serve.utils.sse_keep_alive import SSE_KEEP_ALIVE_COMMENT, with_sse_keep_alive

from nolan_server.api.engine_proxy import EngineProxy
from nolan_vllm.frontend.report import Reporter


async def respond(events: AsyncGenerator[str], proxy: EngineProxy, raw_request: Request) -> StreamingResponse:
    """Hold the status line until the engine has accepted the request, so that a refusal is an HTTP error."""
    events, held = with_sse_keep_alive(events, raw_request.app.state.args.sse_keep_alive_interval), []
    async for event in events:
        if proxy.error and not proxy.answering:
            await events.aclose()
            raise proxy.error
        held.append(event)
        if proxy.answering or event == SSE_KEEP_ALIVE_COMMENT:
            break

    async def body() -> AsyncGenerator[str]:
        async with aclosing(events):
            yield "".join(held)
            async for event in events:
                yield event
        proxy.delivered = True

    return StreamingResponse(body(), media_type="text/event-stream")


async def choice_events(events: AsyncGenerator[str], reporter: Reporter, choices: int) -> AsyncGenerator[str]:
    """Chat and Completions. Without a trace, chunks after each choice's first pass through unread."""
    begun: set[int] = set()
    async with aclosing(events):
        async for event in events:
            if (reporter.traced or len(begun) < choices) and event.startswith("data: {"):
                chunk = json.loads(event.removeprefix("data: "))
                for choice in chunk.get("choices", ()):
                    first = choice["index"] not in begun
                    if first or reporter.traced:
                        begun.add(choice["index"])
                        only_the_role = first and "delta" in choice
                        choice["nolan"] = reporter.report(None if only_the_role else choice["index"]).model_dump()
                event = f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n"
            yield event


async def response_events(events: AsyncGenerator[Any], reporter: Reporter) -> AsyncGenerator[str]:
    """The Responses API. A delta carries its own tokens' entries, and the last event's response has them all."""
    async with aclosing(events):
        async for event in events:
            if event.type in ("response.created", "response.in_progress"):
                event.response.nolan = reporter.report(None).model_dump()
            elif reporter.traced and event.type.endswith(".delta"):
                event.nolan = reporter.preview(0).model_dump()
            yield f"event: {event.type}\ndata: {event.model_dump_json(by_alias=True)}\n\n"
