"""What all routes that use the model share."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.entrypoints.serve.utils.api_utils import load_aware_call, validate_json_request, with_cancellation
from vllm.exceptions import VLLMClientError, VLLMServerError

KEY = Depends(HTTPBearer(auto_error=False))  # it gives /docs a field for the key. `RequireKey` checks it
TOO_LONG = re.compile(r"maximum (context|model) length|tokens of context|too long for NoLan")


def _openai_error(body: ErrorResponse) -> Response:
    error = body.error.model_dump()
    if TOO_LONG.search(error["message"]):
        error["code"] = "context_length_exceeded"
    return JSONResponse({"error": error}, body.error.code)


def generating(
    router: APIRouter,
    path: str,
    answer: dict[str, Any] | None = None,
    as_error: Callable[[ErrorResponse], Response] = _openai_error,
    example: Any = None,
) -> Any:
    """The decorated function returns a stream, a body, or vLLM's `ErrorResponse`."""
    responses: dict[int | str, Any] = {status: {"model": ErrorResponse} for status in (400, 404, 413, 503)}
    responses[200] = {"content": {"text/event-stream": {}}, **(answer or {})}
    route = router.post(
        path,
        dependencies=[Depends(validate_json_request), KEY],
        responses=responses,
        response_model=None,
        openapi_extra=example and {"requestBody": {"content": {"application/json": {"example": example}}}},
    )

    def decorate(function: Any) -> Any:
        @wraps(function)
        async def handle(request: Any, raw_request: Request) -> Response:
            try:
                result = await function(request, raw_request)
            except (VLLMClientError, VLLMServerError, ValueError) as error:
                result = create_error_response(error)
            if isinstance(result, ErrorResponse):
                if TOO_LONG.search(message := result.error.message) and not message.startswith("This model's"):
                    # OpenAI's words, which LiteLLM and others look for.
                    context = raw_request.app.state.engine_client.model_config.max_model_len
                    result.error.message = f"This model's maximum context length is {context} tokens: {message}"
                return as_error(result)
            if isinstance(result, Response):
                return result
            if proxy := getattr(raw_request.state, "proxy", None):
                proxy.delivered = True
            return JSONResponse(result) if isinstance(result, dict) else _json(result)

        return route(with_cancellation(load_aware_call(handle)))

    return decorate


def _json(body: Any) -> Response:
    return Response(body.model_dump_json(by_alias=True), media_type="application/json")
