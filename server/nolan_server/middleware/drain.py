"""Shutting down without failing a request."""

import asyncio
import signal

from starlette.datastructures import State

from nolan_server.middleware.admission import Traffic

ENGINE_EXIT_SECONDS = 5


def drain_on_sigterm(state: State, traffic: Traffic) -> None:
    """vLLM stops its renderer and engine at once, which fails requests that it has accepted but not yet queued."""
    engine, loop = state.engine_client, asyncio.get_running_loop()

    async def drain() -> None:
        deadline = loop.time() + engine.vllm_config.shutdown_timeout
        while (traffic.open or engine.get_num_unfinished_requests()) and loop.time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        engine.vllm_config.shutdown_timeout = ENGINE_EXIT_SECONDS  # the grace period is spent
        state.request_shutdown()

    def begin() -> None:
        if not state.draining:
            state.draining, state.drain = True, loop.create_task(drain())

    loop.add_signal_handler(signal.SIGTERM, begin)
