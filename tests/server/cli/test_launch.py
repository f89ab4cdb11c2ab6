"""Starting and stopping: stock `vllm serve`, keys, more than one device, SIGTERM and a dead engine.

The last test on each server ends it, so the order matters.
"""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import openai
import psutil
import pytest
import torch
from playwright.sync_api import expect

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
            "/docs",
            "/openapi.json",
            "/health",
            "/ready",
            "/metrics",
        }
        assert "API key" in answers["/v1/models"].json()["error"]["message"]
    assert httpx.get(f"{stock.url}/v1/models", headers={"x-api-key": KEY}).is_success


def test_the_playground_answers_with_the_key(stock, blank):
    blank.goto(stock.url)
    expect(blank.get_by_role("alert")).to_contain_text("needs an API key")
    blank.get_by_role("button", name="Use a sample").click()
    expect(blank.get_by_alt_text("coffee.jpg")).to_be_visible()
    blank.get_by_label("Max tokens").fill("2")
    blank.get_by_label("API key").fill(KEY)
    blank.get_by_label("API key").press("Enter")
    expect(blank.locator(".status")).to_contain_text(["2 tokens"] * 2)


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


def test_a_start_that_cannot_work_says_why_in_one_line(tiny, tiny_model, tmp_path):
    attempts = {"cannot listen on": start(tiny_model, "--port", str(tiny.port)), "cannot load": start(str(tmp_path))}
    if not torch.cuda.is_available():
        attempts["no GPU was found"] = start(tiny_model, env={"NOLAN_REQUIRE_GPU": "1"})
    for cause, server in attempts.items():
        assert server.process.wait(300) == 1 and "Traceback" not in server.log()
        assert re.match(f"nolan serve: {cause}", server.log().splitlines()[-1])


@two_devices
def test_data_parallel_gives_the_same_tokens_and_whole_metrics_and_its_engines_end_with_a_killed_server(
    tiny_model, tiny
):
    with start(tiny_model, "--data-parallel-size", "2") as server:
        assert tokens(server) == tokens(tiny)
        assert all(server.metric("vllm:request_success_total", engine=engine) > 0 for engine in "01")
        assert server.metric("nolan_requests_total", outcome="ok") == len(QUESTIONS)
        assert server.metric("nolan_divergence_count") == 8 * len(QUESTIONS)
        family = server.family()
        server.process.kill()
        engines = [process for process in family if "EngineCore" in process.name()]
        eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in engines))
        for process in family[1:]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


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
