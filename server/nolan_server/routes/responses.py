"""OpenAI's Responses API."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from itertools import count
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from openai.types.responses import ResponseError, ResponseTextDeltaEvent
from vllm.entrypoints.serve.engine.protocol import ErrorResponse

from nolan_server.api import protocol, streams
from nolan_server.api.engine_proxy import EngineProxy
from nolan_server.api.store import EVENT_BYTES, Store
from nolan_server.middleware.memory import claim
from nolan_server.routes.generating import KEY, generating
from nolan_vllm.check.reader import Findings
from nolan_vllm.errors import Refusal, shown

router = APIRouter()
POLL_SECONDS = 0.02
STREAM = -1  # the choice under which a stream is read. The final response is read again, as choice 0


async def _check_output(response: Any, proxy: EngineProxy) -> None:
    if (inspection := proxy.inspection) is None:
        return
    findings = proxy.reporter.findings[0] = Findings()
    with closing(proxy):
        for index, call in enumerate(item for item in response.output if item.type == "function_call"):
            inspection.add(0, call.arguments, index)
        for part in (part for item in response.output if item.type == "message" for part in item.content):
            inspection.add(0, part.text)
            part.text = await inspection.take(0, findings, last=True)
        await inspection.take(0, findings, last=True)


async def _checked_events(events: AsyncGenerator[Any], proxy: EngineProxy) -> AsyncGenerator[Any]:
    """Under `fix`, every event that repeats the text gets the edited one."""
    reporter, inspection, text = proxy.reporter, proxy.inspection, ""
    with closing(proxy):
        async with aclosing(events):
            async for event in events:
                if event.type in ("response.created", "response.in_progress"):
                    event.response.nolan = reporter.report(None).model_dump()
                elif inspection and event.type == "response.output_text.delta":
                    inspection.add(STREAM, event.delta)
                    event.delta = await inspection.take(STREAM, reporter.findings[0], last=False)
                    text += event.delta
                elif inspection and event.type == "response.output_text.done":
                    rest = await inspection.take(STREAM, reporter.findings[0], last=True)
                    place = event.model_dump(include={"item_id", "output_index", "content_index", "sequence_number"})
                    delta: Any = ResponseTextDeltaEvent(
                        type="response.output_text.delta", delta=rest, logprobs=[], **place
                    )
                    delta.nolan = reporter.news(0).model_dump()
                    yield delta
                    event.text = text = text + rest
                elif inspection and event.type == "response.content_part.done" and event.part.type == "output_text":
                    event.part.text = text
                elif inspection and event.type == "response.output_item.done" and event.item.type == "message":
                    event.item.content[0].text, text = text, ""
                if (reporter.traced or inspection) and event.type.endswith(".delta"):
                    event.nolan = reporter.news(0).model_dump()
                yield event


def _with_nolan(handler: Any, proxy: EngineProxy, store: Store) -> None:
    finish, stream = handler.responses_full_generator, handler.responses_stream_generator

    # Every final response is built here: plain, streamed or in the background.
    async def responses_full_generator(request: Any, *args: Any, **kwargs: Any) -> Any:
        # vLLM would store it before it is checked.
        response = await finish(request.model_copy(update={"store": False}), *args, **kwargs)
        if not isinstance(response, ErrorResponse):
            await _check_output(response, proxy)
            response.nolan = proxy.reporter.report(0).model_dump()
            handler.response_store[response.id] = response
        return response

    async def responses_stream_generator(request: Any, *args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        numbers = count()
        async with aclosing(_checked_events(stream(request, *args, **kwargs), proxy)) as events:
            async for event in events:
                event.sequence_number = next(numbers)
                if event.type == "response.output_item.done":
                    store.add_item(request.request_id, event.item)
                if request.background:
                    store.grow(request.request_id, EVENT_BYTES)
                yield event

    vars(handler).update(
        responses_full_generator=responses_full_generator, responses_stream_generator=responses_stream_generator
    )


def follow_background_streams(handler: Any) -> None:
    """vLLM's reader would wait for ever for a response that failed or was cancelled."""

    async def events(response_id: str, starting_after: int | None = None) -> AsyncGenerator[Any]:
        sent, running = 0 if starting_after is None else starting_after + 1, True
        while running:
            await asyncio.sleep(POLL_SECONDS)
            running = response_id in handler.background_tasks
            found, _ = handler.event_store.get(response_id) or ((), None)
            while sent < len(found):
                yield found[sent]
                sent += 1

    handler.responses_background_stream_generator = events


def _watch(task: asyncio.Task[None], response: Any) -> None:
    claim.get().hold_until_done(task)

    def note_failure(_: object) -> None:
        if not task.cancelled() and (error := task.exception()):
            response.status, response.error = "failed", ResponseError(code="server_error", message=str(error))

    task.add_done_callback(note_failure)


async def _as_text(events: AsyncGenerator[Any]) -> AsyncGenerator[str]:
    async with aclosing(events):
        async for event in events:
            yield f"event: {event.type}\ndata: {event.model_dump_json(by_alias=True)}\n\n"


@generating(router, "/v1/responses")
async def responses(request: protocol.ResponsesRequest, raw_request: Request) -> Any:
    """OpenAI's Responses. It takes the same NoLan fields as chat, and the response carries `nolan`."""
    state, proxy = raw_request.app.state, EngineProxy(request, raw_request)
    store, handler = state.nolan_store, proxy.handler(state.openai_serving_responses, request)
    if request.request_id in store.entries:
        raise Refusal("request_id", f"a stored response has the id {shown(request.request_id)}; pick another")
    if not isinstance(request.input, str):
        request.input = [store.resolved(item) for item in request.input]
    _with_nolan(handler, proxy, store)
    result = await handler.create_responses(request, raw_request)
    if task := handler.background_tasks.get(request.request_id):
        _watch(task, handler.response_store[request.request_id])
    return await streams.respond(_as_text(result), proxy, raw_request) if isinstance(result, AsyncGenerator) else result


@router.delete("/v1/responses/{response_id}", dependencies=[KEY])
async def delete(response_id: str, raw_request: Request) -> dict[str, Any]:
    if raw_request.app.state.nolan_store.entries.pop(response_id, None) is None:
        raise HTTPException(404, f"no response with the id {shown(response_id)} is stored")
    return {"id": response_id, "object": "response", "deleted": True}
