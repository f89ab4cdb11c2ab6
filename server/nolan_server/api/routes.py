"""The routes that replace or add to vLLM's."""

from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from vllm.entrypoints.serve.engine.protocol import ErrorResponse, ModelList
from vllm.entrypoints.serve.utils.api_utils import load_aware_call, validate_json_request, with_cancellation

from nolan_server.api import protocol, streams
from nolan_server.api.engine_proxy import EngineProxy
from nolan_vllm.method.modes import MODES

router = APIRouter()


def _generating(path: str, answer: dict[str, Any] | None = None) -> Any:
    responses: dict[int | str, Any] = {status: {"model": ErrorResponse} for status in (400, 404, 413, 503)}
    responses[200] = {"content": {"text/event-stream": {}}, **(answer or {})}
    route = router.post(path, dependencies=[Depends(validate_json_request)], responses=responses, response_model=None)
    return lambda function: route(with_cancellation(load_aware_call(function)))


def _whole(body: Any, proxy: EngineProxy) -> Response:
    proxy.delivered = True
    status = body.error.code if isinstance(body, ErrorResponse) else 200
    return Response(body.model_dump_json(by_alias=True), status, media_type="application/json")


async def _with_choices(request: Any, raw_request: Request, count: int, stock: Any, method: str) -> Response:
    proxy = EngineProxy(request, raw_request, count)
    result = await getattr(proxy.handler(stock), method)(request, raw_request)
    if not isinstance(result, ErrorResponse):
        if request.stream:
            return await streams.respond(streams.choice_events(result, proxy.reporter, count), proxy, raw_request)
        for choice in result.choices:
            choice.nolan = proxy.reporter.report(choice.index).model_dump()
    return _whole(result, proxy)


@_generating("/v1/chat/completions", {"model": protocol.ChatResponse | protocol.ChatChunk})
async def chat(request: protocol.ChatRequest, raw_request: Request) -> Response:
    """OpenAI's Chat Completions. A request with an image is decoded with NoLan."""
    count, stock = 1 if request.n is None else request.n, raw_request.app.state.openai_serving_chat
    return await _with_choices(request, raw_request, count, stock, "create_chat_completion")


@_generating("/v1/completions")
async def completions(request: protocol.CompletionRequest, raw_request: Request) -> Response:
    """OpenAI's Completions. It takes text alone, so the mode is always `off`."""
    stock = raw_request.app.state.openai_serving_completion
    return await _with_choices(request, raw_request, request.choices(), stock, "create_completion")


@_generating("/v1/responses")
async def responses(request: protocol.ResponsesRequest, raw_request: Request) -> Response:
    """OpenAI's Responses. It takes the same NoLan fields as chat, and the response carries `nolan`."""
    proxy = EngineProxy(request, raw_request)
    handler = proxy.handler(raw_request.app.state.openai_serving_responses)
    finish = handler.responses_full_generator

    # Every final response is built here: plain, streamed or in the background.
    async def responses_full_generator(*args: Any, **kwargs: Any) -> Any:
        response = await finish(*args, **kwargs)
        if not isinstance(response, ErrorResponse):
            response.nolan = proxy.reporter.report(0).model_dump()
        return response

    handler.responses_full_generator = responses_full_generator
    result = await handler.create_responses(request, raw_request)
    if request.stream and not isinstance(result, ErrorResponse):
        return await streams.respond(streams.response_events(result, proxy.reporter), proxy, raw_request)
    return _whole(result, proxy)


@router.get("/v1/models")
async def models(raw_request: Request) -> ModelList:
    """Each model, then its name with each mode's suffix."""
    listing = await raw_request.app.state.openai_serving_models.show_available_models()
    for card in listing.data:
        card.fingerprint = raw_request.app.state.nolan_fingerprints.of(card.id)
    listing.data += [
        card.model_copy(update={"id": f"{card.id}:{mode}", "parent": card.id})
        for card in listing.data
        for mode in MODES
    ]
    return listing


@router.get("/ready", responses={503: {"description": "Shutting down, or the engine has died."}})
async def ready(raw_request: Request) -> Response:
    """Whether this server takes traffic."""
    state = raw_request.app.state
    is_ready = not (state.draining or state.engine_client.errored)
    return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)
