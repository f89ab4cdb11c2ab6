"""Errors in OpenAI's shape, which name their cause and never repeat a client's data."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from vllm.entrypoints.serve.exception_handling.handlers.validation import clean_loc_for_param
from vllm.exceptions import VLLMClientError, VLLMServerError

from nolan_vllm.errors import Refusal

ENCODED = re.compile(r"[A-Za-z0-9+/]{40,}=*")


def error_response(status: int, message: str, param: str | None = None) -> JSONResponse:
    kind = HTTPStatus(status).phrase.replace(" ", "") + "Error"
    return JSONResponse({"error": {"message": message, "type": kind, "param": param, "code": status}}, status)


def _brief(text: str) -> str:
    return ENCODED.sub("...", text[:500]).encode(errors="replace").decode()


def _explained(errors: Sequence[Any]) -> tuple[str | None, str]:
    """The field and the reason. Of a union's complaints, the deepest is the one that the client meant."""
    error = max(errors, key=lambda error: len(error["loc"]) if isinstance(error, dict) else 0)
    if not isinstance(error, dict):
        return None, str(error)
    if error["type"] == "json_invalid":
        return None, f"the body is not valid JSON: {error['ctx']['error']}"
    place = _brief(clean_loc_for_param(error["loc"]).removeprefix("body").lstrip("."))
    return place or None, _brief(f"{place or 'body'}: {error['msg']}")


async def invalid_body(_: Request, error: Any) -> JSONResponse:
    """vLLM's own handler quotes the input."""
    param, message = _explained(error.errors())
    return error_response(400, message, param)


async def http_error(_: Request, error: Any) -> JSONResponse:
    """Starlette's own errors, such as an unknown path or a body that is not text."""
    response = error_response(error.status_code, str(error.detail))
    response.headers.update(error.headers or {})
    return response


@contextmanager
def as_refusal(param: str) -> Iterator[None]:
    """For code that does nothing but read the client's `param`: whatever it trips over is in that input."""
    try:
        yield
    except (Refusal, VLLMServerError, MemoryError):
        raise
    except ValidationError as error:
        raise Refusal(param, f"{param}: {_explained(error.errors())[1]}") from None
    except Exception as error:
        reason = str(error) if isinstance(error, VLLMClientError | ValueError) else f"{type(error).__name__}: {error}"
        raise Refusal(param, _brief(reason)) from None
