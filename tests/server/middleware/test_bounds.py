import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol
from vllm.exceptions import RetryableRequestError

from benchmarks.support.server import free_port
from nolan_server.middleware import admission, connections
from nolan_server.middleware.memory import Claim, Memory
from nolan_server.options import Options


def test_files_past_the_bound_are_turned_away_and_pixels_wait():
    async def run():
        first, second = Claim(memory := Memory(Options(max_pending_mb=4))), Claim(memory)
        first.add_file(2 * memory.limit)  # alone, it fits
        with pytest.raises(RetryableRequestError):
            second.add_file(1)
        first.add_pixels(memory.limit)
        Claim(memory).add_pixels(memory.limit)
        waiting = asyncio.create_task(second.room_for_pixels())
        await asyncio.sleep(0)
        assert not waiting.done()
        first.release()
        await asyncio.wait_for(waiting, 5)
        second.add_file(1)

    asyncio.run(run())


@pytest.mark.parametrize(
    ("sent", "answer"),
    [(b"POST / HTTP/1.1\r\nHo", b""), (b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{", b"HTTP/1.1 408")],
    ids=["headers", "body"],
)
def test_a_request_that_never_ends_is_closed(sent, answer):
    async def app(scope, receive, send):
        scope["app"] = SimpleNamespace(state=SimpleNamespace(draining=False))
        await admission.Admission(None, Options(), admission.Traffic(limit=1))(scope, receive, send)

    async def run():
        protocol = connections.with_header_deadline(AutoHTTPProtocol)
        server = uvicorn.Server(uvicorn.Config(app, port=(port := free_port()), http=protocol, lifespan="off"))
        serving = asyncio.create_task(server.serve())
        while not server.started:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(sent)
        whole = await asyncio.wait_for(reader.read(), 3)  # less than uvicorn keeps an idle connection
        assert whole[:12] == answer
        writer.close()
        server.should_exit = True
        await serving

    with patch.object(connections, "HEADER_SECONDS", 0.2), patch.object(admission, "BODY_STALL_SECONDS", 0.2):
        asyncio.run(run())
