"""Server-sent events: starting a stream only once it is sure to run."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Request
from fastapi.responses import StreamingResponse
from vllm.entrypoints.serve.utils.sse_keep_alive import SSE_KEEP_ALIVE_COMMENT, with_sse_keep_alive

from nolan_server.api.engine_proxy import EngineProxy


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
