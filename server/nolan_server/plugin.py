"""The `vllm.endpoint_plugins` entry, which turns vLLM's app into ours."""

import asyncio
import atexit
import gc
import os
from argparse import Namespace
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import State
from starlette.exceptions import HTTPException

MAX_OPEN_REQUESTS = 1024  # unless --max-num-queued-reqs says otherwise

# vLLM's routes that stay beside ours. Any other could decode an image without NoLan, today or after an upgrade.
STOCK_ROUTES = {
    "/docs",
    "/openapi.json",
    "/static",
    "/health",
    "/metrics",
    "/version",
    "/load",
    "/tokenize",
    "/detokenize",
    "/v1/responses/{response_id}",
    "/v1/responses/{response_id}/cancel",
    "/v1/load_lora_adapter",
    "/v1/unload_lora_adapter",
    "/start_profile",
    "/stop_profile",
}


class Plugin:
    """It imports in its methods: vLLM only logs a plugin that fails to load, but stops for one that fails later."""

    name = "nolan"
    required_tasks = None

    def attach_router(self, app: FastAPI) -> None:
        from nolan_server import metrics, options, playground
        from nolan_server.cli.checks import check_device
        from nolan_server.middleware import access, admission
        from nolan_server.routes import chat, check, messages, responses, service

        self.app, self.options, self.traffic = app, options.load(), admission.Traffic()
        access.check_exposure(app.state.args, self.options)
        check_device(self.options)
        app.title = "nolan-vllm"
        self.paths = set(STOCK_ROUTES)
        for router in (each.router for each in (chat, responses, messages, check, service, playground)):
            app.include_router(router)
            self.paths |= {route.path for route in router.routes}
        # The last one added runs first.
        app.add_middleware(admission.Admission, options=self.options, traffic=self.traffic)
        if keys := access.api_keys(app.state.args):
            app.add_middleware(access.RequireKey, tokens=keys)
        elif not app.state.args.uds:
            app.add_middleware(access.RequireKnownHost, names=self.options.server_names)
        app.add_middleware(metrics.CountRequests)
        metrics.create_series()

    async def init_state(self, engine_client: Any, state: State, args: Namespace) -> None:
        from nolan_server.api.fingerprint import Fingerprints
        from nolan_server.api.inspection import hide_questions
        from nolan_server.api.protocol import ChatRequest
        from nolan_server.api.store import Store
        from nolan_server.media.guard import guard
        from nolan_server.media.sending import Sender
        from nolan_server.routes.responses import follow_background_streams
        from nolan_vllm.check import lexicon
        from nolan_vllm.config import check_setup
        from nolan_vllm.frontend.probe import probe
        from nolan_vllm.frontend.prompts import Pairer

        async def render(messages: Any) -> Any:
            request = ChatRequest.model_validate({"messages": []})
            return (await state.online_renderer.preprocess_chat(request, messages))[1][0]

        check_setup(engine_client.vllm_config)
        self._replace_stock_parts()
        scheduler = engine_client.scheduler_config
        self.traffic.limit = scheduler.max_num_queued_reqs = scheduler.max_num_queued_reqs or MAX_OPEN_REQUESTS
        check = await probe(engine_client.renderer, render)
        guard(engine_client.renderer, self.options)
        self.traffic.context = engine_client.model_config.max_model_len
        state.nolan_sender = Sender(engine_client)
        state.nolan_store = Store(self.options)
        state.nolan_store.install(state.openai_serving_responses)
        follow_background_streams(state.openai_serving_responses)
        hide_questions(engine_client)
        lexicon.load()
        state.nolan_fingerprints = Fingerprints(state)
        state.nolan_options, state.nolan_pairer = self.options, Pairer(engine_client.model_config, check)

    def _replace_stock_parts(self) -> None:
        """vLLM adds these after `attach_router`."""
        from fastapi.exceptions import RequestValidationError
        from vllm.entrypoints.serve.middleware.authenticate import AuthenticationMiddleware

        from nolan_server.errors import http_error, invalid_body

        app: Any = self.app
        app.router.routes[:] = [route for route in app.routes if route.path in self.paths]
        app.user_middleware[:] = [each for each in app.user_middleware if each.cls is not AuthenticationMiddleware]
        app.add_exception_handler(RequestValidationError, invalid_body)
        app.add_exception_handler(HTTPException, http_error)
        app.middleware_stack = None  # rebuilt at the first request

    async def start(self, state: State) -> None:
        from nolan_server.cli.welcome import welcome
        from nolan_server.middleware.connections import with_header_deadline
        from nolan_server.middleware.drain import drain_on_sigterm
        from nolan_vllm.cpu.memory import keep_releasing

        state.server.config.http_protocol_class = with_header_deadline(state.server.config.http_protocol_class)
        gc.set_threshold(700)  # Python's own again, as a request's garbage can hold images
        drain_on_sigterm(state, self.traffic)
        keep_releasing()
        self.welcome = asyncio.create_task(welcome(state))

    async def stop(self, state: State) -> None:
        if state.engine_client.errored and not state.draining:
            atexit.register(os._exit, 1)  # vLLM would exit 0 after its engine dies
