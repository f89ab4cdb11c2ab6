"""What a POST must pass before it is parsed: the server is up and has room, and the body is within its limits."""

import asyncio
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm.exceptions import RetryableRequestError

from nolan_server.errors import error_response
from nolan_server.middleware.body import Shape, text_length
from nolan_server.middleware.memory import Claim, Memory, claim
from nolan_server.options import Options

RETRY_SECONDS = 1
# A body may pause this long, and fall this far behind the slowest rate.
BODY_STALL_SECONDS = 60
SLOWEST_BYTES_A_SECOND = 4096


@dataclass
class Traffic:
    limit: int = 0
    context: int = 0  # the model's, in tokens
    open: int = 0
    admitted: int = 0  # those whose body has arrived. Only they count toward the limit, so slow uploads cannot fill it


class Admission:
    def __init__(self, app: ASGIApp, options: Options, traffic: Traffic) -> None:
        self.app, self.options, self.traffic, self.memory = app, options, traffic, Memory(options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)

        async def send_with_advice(message: Message) -> None:
            if message.get("status") in (429, 503):
                MutableHeaders(scope=message)["Retry-After"] = str(RETRY_SECONDS)
            await send(message)

        claim.set(Claim(self.memory))
        self.traffic.open += 1
        try:
            if scope["app"].state.draining:
                refusal = error_response(503, "the server is shutting down; send the request again")
            else:
                body = self._full() or await self._body(Request(scope, receive))
                if isinstance(body, bytes) and not (full := self._full()):
                    return await self._serve(body, scope, receive, send_with_advice)
                refusal = body if isinstance(body, Response) else full  # type: ignore[assignment]
            await refusal(scope, receive, send_with_advice)
        except ClientDisconnect:
            pass
        finally:
            self.traffic.open -= 1
            claim.get().release()

    async def _serve(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        replay = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return replay.pop() if replay else await receive()

        self.traffic.admitted += 1
        try:
            await self.app(scope, receive_again, send)
        finally:
            self.traffic.admitted -= 1

    def _full(self) -> Response | None:
        if self.traffic.admitted >= self.traffic.limit:
            return error_response(503, f"the server already has {self.traffic.limit} requests; try again shortly")
        return None

    async def _body(self, request: Request) -> bytes | Response:
        limit, chunks, size, shape = self.options.max_body_mb * 2**20, [], 0, Shape()
        too_large = error_response(413, f"the body is over {self.options.max_body_mb:g} MiB; send smaller images")
        if (announced := int(request.headers.get("content-length", 0))) > limit:
            return too_large
        loop = asyncio.get_running_loop()
        started = loop.time()
        try:
            claim.get().check_room(announced)
            async with asyncio.timeout(BODY_STALL_SECONDS) as stall:
                async for chunk in request.stream():
                    if (size := size + len(chunk)) > limit:
                        return too_large
                    claim.get().add_file(len(chunk))
                    shape.add(chunk)
                    if fault := shape.fault(self.options.max_json_depth, self.traffic.context):
                        return error_response(400, fault)
                    chunks.append(chunk)
                    stall.reschedule(min(loop.time(), started + size / SLOWEST_BYTES_A_SECOND) + BODY_STALL_SECONDS)
        except TimeoutError:
            late = error_response(408, "the body stopped arriving, or came too slowly")
            late.headers["Connection"] = "close"
            return late
        except RetryableRequestError as error:
            return error_response(503, str(error))
        body, most = b"".join(chunks), int((self.options.max_text_mb or max(2, self.traffic.context / 2**16)) * 2**20)
        if size > most and text_length(body) > most:
            return error_response(400, f"the request has over {most} characters of text; shorten it")
        return body
