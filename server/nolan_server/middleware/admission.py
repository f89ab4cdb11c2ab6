"""What a POST must pass before it is parsed: the server is up and has room, and the body is within its limits."""

import asyncio
import re
from dataclasses import dataclass

import numpy as np
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nolan_server.errors import error_response
from nolan_server.options import Options

RETRY_SECONDS = 1
BODY_STALL_SECONDS = 60
NOT_BRACKETS = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[^][{}"]++', re.DOTALL)


@dataclass
class Traffic:
    limit: int = 0
    open: int = 0


def is_deeper(body: bytes, limit: int) -> bool:
    """Whether JSON nests deeper than `limit`. A parser would find out by overflowing its stack."""
    if body.count(b"[") + body.count(b"{") <= limit:
        return False
    brackets = np.frombuffer(NOT_BRACKETS.sub(b"", body), np.uint8)
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > limit)


class Admission:
    def __init__(self, app: ASGIApp, options: Options, traffic: Traffic) -> None:
        self.app, self.options, self.traffic = app, options, traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)

        async def send_with_advice(message: Message) -> None:
            if message.get("status") in (429, 503):
                MutableHeaders(scope=message)["Retry-After"] = str(RETRY_SECONDS)
            await send(message)

        self.traffic.open += 1
        try:
            admitted = self._turned_away(scope) or await self._body(Request(scope, receive))
            if isinstance(admitted, Response):
                return await admitted(scope, receive, send_with_advice)
            replay = [{"type": "http.request", "body": admitted}]

            async def receive_again() -> Message:
                return replay.pop() if replay else await receive()

            await self.app(scope, receive_again, send_with_advice)
        except ClientDisconnect:
            pass
        finally:
            self.traffic.open -= 1

    def _turned_away(self, scope: Scope) -> Response | None:
        if scope["app"].state.draining:
            return error_response(503, "the server is shutting down; send the request again")
        if self.traffic.open > self.traffic.limit:
            return error_response(503, f"the server already has {self.traffic.limit} requests; try again shortly")
        return None

    async def _body(self, request: Request) -> bytes | Response:
        limit, chunks, size = self.options.max_body_mb * 2**20, [], 0
        too_large = error_response(413, f"the body is over {self.options.max_body_mb:g} MiB; send smaller images")
        if int(request.headers.get("content-length", 0)) > limit:
            return too_large
        try:
            async with asyncio.timeout(BODY_STALL_SECONDS) as stall:
                async for chunk in request.stream():
                    if (size := size + len(chunk)) > limit:
                        return too_large
                    chunks.append(chunk)
                    stall.reschedule(asyncio.get_running_loop().time() + BODY_STALL_SECONDS)
        except TimeoutError:
            return error_response(408, f"the body stopped arriving for {BODY_STALL_SECONDS} s")
        if is_deeper(body := b"".join(chunks), self.options.max_json_depth):
            return error_response(400, f"the body's JSON nests more than {self.options.max_json_depth} levels deep")
        return body
