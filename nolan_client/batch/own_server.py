"""A server for one job, when none is running."""

import asyncio
import ctypes
import os
import secrets
import signal
import socket
import sys
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import openai

from nolan_client.connection import DEFAULT_URL, Connection
from nolan_client.errors import Problem
from nolan_client.terminal import note

PR_SET_PDEATHSIG = 1
RETRIES = 4


async def _answers(server: Connection) -> bool:
    try:
        await server.sdk.with_options(max_retries=0, timeout=30).models.list()
    except openai.APIConnectionError:
        return False
    except openai.APIError as error:
        raise Problem(server.describe(error)) from None
    return True


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


@asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Connection]:
    """Only the default address may be empty: one that the user named must answer."""
    server = Connection(args, timeout=None, retries=RETRIES)
    async with server.sdk:
        if await _answers(server) or args.url != DEFAULT_URL:
            yield server
            return
    note(f"No server answers at {DEFAULT_URL}, so one is started for this job.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, key = listener.getsockname()[1], secrets.token_hex()
    command = ["-c", "from nolan_server.cli.main import main; main()", "serve", *filter(None, [args.model])]
    server = Connection(Namespace(url=f"http://127.0.0.1:{port}", api_key=key), timeout=None, retries=RETRIES)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", *command, "--port", str(port)),
            env=os.environ | {"VLLM_API_KEY": key},
            stdout=log,
            stderr=log,
            preexec_fn=_end_with_parent,
        )
        try:
            async with server.sdk:
                while not await _answers(server):
                    if process.returncode is not None:
                        log.seek(0)
                        raise Problem(f"the server did not start: {''.join(log.readlines()[-1:]).strip()}")
                    await asyncio.sleep(0.5)
                yield server
        finally:
            if process.returncode is None:
                process.terminate()
                await process.wait()
