"""Starting and stopping: stock `vllm serve`, keys, more than one device, SIGTERM and a dead engine.

The last test on each server ends it, so the order matters.
"""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import psutil
import pytest
import torch

from benchmarks.support.photos import NAMES, photo, question
from benchmarks.support.server import StartupError
from nolan_vllm.config import SCHEDULER, WORKER_EXTENSION
from tests.conftest import start
from tests.support.chat import ask, create, eventually, together

KEY = "a-key-that-no-log-may-hold"
FLAGS = ("--scheduler-cls", SCHEDULER, "--worker-extension-cls", WORKER_EXTENSION, "--host", "127.0.0.1")
ENVIRONMENT = {"VLLM_PLUGINS": "nolan,nolan_cpu,nolan_models", "VLLM_USE_RUST_FRONTEND": "0"}
QUESTIONS = [question(photo(name).resize((96, 64)), "A private question?") for name in NAMES]
two_devices = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")


def tokens(server):
    return together(
        lambda messages: ask(server, messages, nolan_mode="plus", gamma=0.8, nolan_cutoff=0.1)["tokens"], QUESTIONS
    )


def stream(server, **fields):
    return server.client.chat.completions.create(
        model=server.model,
        messages=QUESTIONS[0],
        max_tokens=900,
        stream=True,
        extra_body={"ignore_eos": True},
        **fields,
    )


@pytest.fixture(scope="module")
def stock(tiny_model):
    env = ENVIRONMENT | {"VLLM_API_KEY": KEY, "NOLAN_MODE": "base", "NOLAN_GAMMA": "2", "NOLAN_CUTOFF": "0"}
    flags = ("--shutdown-timeout", "300", "--max-num-queued-reqs", "8")
    with start(tiny_model, *FLAGS, *flags, command="vllm", env=env, key=KEY) as server:
        yield server


def test_stock_vllm_serve_with_our_flags_gives_our_tokens(stock, tiny):
    assert tokens(stock) == tokens(tiny)
    assert ask(stock, QUESTIONS[0])["nolan"] == {"mode": "base", "gamma": 2, "cutoff": 0}


def test_every_route_but_the_probes_and_the_playground_needs_the_key(stock):
    routes = re.findall(r"Route: (\S+), Methods: (\w+)", stock.log())
    assert len(routes) > 10
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        answers = {path: httpx.request(method, stock.url + path, headers=headers) for path, method in routes}
        unguarded = {path for path, reply in answers.items() if reply.status_code != 401}
        assert {path for path in unguarded if not path.startswith("/playground/")} - {"/"} == {
            "/health",
            "/ready",
            "/metrics",
        }
        assert "API key" in answers["/v1/models"].json()["error"]["message"]


def test_a_full_queue_is_a_503_that_says_when_to_retry(stock):
    with stream(stock, n=8), pytest.raises(openai.InternalServerError) as caught:
        create(stock, QUESTIONS[0], stream=True)
    assert (caught.value.status_code, caught.value.response.headers["Retry-After"]) == (503, "1")
    assert stock.metric("nolan_requests_total", outcome="busy") == 1
    eventually(lambda: stock.metric("vllm:num_requests_running") == 0)


def test_sigterm_turns_new_requests_away_and_lets_a_stream_finish(stock):
    running, family = stream(stock), stock.family()
    (engine,) = [process for process in family if "EngineCore" in process.name()]
    engine.suspend()  # so that the stream is sure to outlast the checks
    stock.process.terminate()
    eventually(lambda: stock.http.get("/ready").status_code == 503)
    assert stock.http.post("/v1/chat/completions", json={"messages": QUESTIONS[0]}).status_code == 503
    engine.resume()
    assert list(running)[-1].choices[0].finish_reason == "length"
    assert stock.process.wait(120) == 0 and not psutil.wait_procs(family[1:], 30)[1]


def test_the_log_holds_no_key_prompt_or_image(stock):
    image = QUESTIONS[0][0]["content"][0]["image_url"]["url"][30:70]
    assert "POST /v1/chat" in stock.log() and not re.search(f"{KEY}|private question|{re.escape(image)}", stock.log())


def test_half_of_the_flags_or_an_open_port_stop_start_up(tiny_model):
    attempts = {
        "VLLM_PLUGINS": start(tiny_model, *FLAGS, command="vllm", env={"VLLM_USE_RUST_FRONTEND": "0"}),
        "--scheduler-cls": start(tiny_model, *FLAGS[2:], command="vllm", env=ENVIRONMENT),
        "--nolan-allow-no-key": start(tiny_model, "--host", "0.0.0.0"),
        "--nolan-gamma: gamma must be between": start(tiny_model, "--nolan-gamma", "11"),
    }
    for cause, server in attempts.items():
        with pytest.raises(StartupError) as caught, server:
            pass
        assert re.search(f"(SetupError|nolan serve): .*{cause}", str(caught.value)) and server.process.returncode > 0


@two_devices
def test_data_parallel_gives_the_same_tokens_and_whole_metrics(tiny_model, tiny):
    with start(tiny_model, "--data-parallel-size", "2") as server:
        assert tokens(server) == tokens(tiny)
        assert all(server.metric("vllm:request_success_total", engine=engine) > 0 for engine in "01")
        assert server.metric("nolan_requests_total", outcome="ok") == len(QUESTIONS)
        assert server.metric("nolan_divergence_count") == 8 * len(QUESTIONS)


@two_devices
def test_tensor_parallel_gives_the_same_tokens_and_a_dead_engine_ends_the_server(tiny_model, tiny):
    with start(tiny_model, "--tensor-parallel-size", "2") as server, ThreadPoolExecutor() as pool:
        assert tokens(server) == tokens(tiny)
        family, running = server.family(), stream(server)
        (engine,) = [process for process in family if "EngineCore" in process.name()]
        engine.send_signal(signal.SIGKILL)
        with pytest.raises(openai.APIError):
            list(running)
        health = pool.submit(server.http.get, "/health")
        assert health.exception() or health.result().status_code == 503
        assert server.process.wait(120) != 0 and not psutil.wait_procs(family[1:], 60)[1]
