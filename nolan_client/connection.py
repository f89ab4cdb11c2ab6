"""Reaching the server, through OpenAI's SDK, which retries what may pass and honours Retry-After."""

import json
import os
from argparse import Namespace
from base64 import b64encode
from mimetypes import guess_type
from typing import Any

import openai
from pydantic import AnyHttpUrl

from nolan_client.errors import Problem

DEFAULT_URL = "http://127.0.0.1:8000"
USUAL = {"temperature": 0, "max_tokens": 256}


def add_flags(add: Any) -> None:
    """`add` is a parser's `add_argument`."""
    add("--url", default=DEFAULT_URL, help="the server (default: %(default)s)")
    add("--api-key", default=os.environ.get("VLLM_API_KEY"), metavar="KEY", help="default: the variable VLLM_API_KEY")
    add("--model", help="a served model or adapter (default: the first)")


def add_decoding_flags(add: Any) -> None:
    add("--mode", help="default: the server's")
    add("--gamma", type=float, help="default: the server's")
    add("--cutoff", type=float, help="default: the server's")
    add("--check", choices=("off", "flag", "fix"), help="check the answer's objects (default: the server's)")
    add("--temperature", type=float, help=f"default: {USUAL['temperature']}")
    add("--max-tokens", type=int, help=f"default: {USUAL['max_tokens']}")


def decoding_fields(args: Namespace) -> dict[str, Any]:
    """Those that the flags gave."""
    fields = {name: vars(args)[name] for name in ("model", "gamma", "temperature", "max_tokens")}
    fields |= {f"nolan_{name}": vars(args)[name] for name in ("mode", "cutoff", "check")}
    return {name: value for name, value in fields.items() if value is not None}


def data_url(data: bytes, name: str) -> str:
    return f"data:{guess_type(name)[0] or 'application/octet-stream'};base64,{b64encode(data).decode()}"


def question(image_url: str, text: str) -> list[Any]:
    content = [{"type": "image_url", "image_url": {"url": image_url}}, {"type": "text", "text": text}]
    return [{"role": "user", "content": content}]


class Connection:
    def __init__(self, args: Namespace, timeout: float | None, retries: int) -> None:
        try:
            self.url = str(AnyHttpUrl(args.url)).rstrip("/").removesuffix("/v1")
        except ValueError:
            raise Problem(f"--url must look like {DEFAULT_URL}, got {args.url!r}") from None
        if not ((key := (args.api_key or "").strip() or "none").isascii() and key.isprintable()):
            raise Problem("the API key has a character that is not printable ASCII")
        patience = openai.Timeout(timeout, connect=10)
        self.sdk = openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=key, timeout=patience, max_retries=retries)

    async def chat(self, body: dict[str, Any], path: str = "/chat/completions") -> Any:
        """A completion as JSON, or a stream of chunks."""
        # Not the SDK's `body`, which fails on a NaN or a lone surrogate before the server can name the field.
        content, stream, chunks = json.dumps(body).encode(), body.get("stream", False), openai.AsyncStream[object]
        return await self.sdk.post(path, content=content, cast_to=object, stream=stream, stream_cls=chunks)

    def describe(self, error: openai.APIError) -> str:
        if isinstance(error, openai.AuthenticationError):
            return f"{self.url} needs a valid API key. Set VLLM_API_KEY or pass --api-key."
        if isinstance(error, openai.APIConnectionError):
            reason = str(error.__cause__ or "") or error.message
            return f"no server answers at {self.url} ({reason}). Start one with `nolan serve`, or pass --url."
        if not isinstance(error, openai.APIStatusError):
            return f"the server failed: {error.message}"
        if isinstance(error.body, dict) and "message" in error.body:
            return f"HTTP {error.status_code}: {error.body['message']!s:.600}"
        return f"{error.request.url} answered {error.status_code} {error.response.reason_phrase}. Check --url."
