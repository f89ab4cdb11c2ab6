"""Real replicas, started by the chart's command, behind the chart's balancer. The last two tests use replicas up."""

import json
import random
import secrets
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import httpx
import psutil
import pytest

from benchmarks.support.photos import fresh_jpeg, question
from benchmarks.support.server import Server, free_port
from tests.conftest import LIKE_THE_REFERENCE, SMALL_ON_A_GPU
from tests.deploy.support.balancer import Dns, start_balancer
from tests.deploy.support.chart import container, environment, render
from tests.deploy.support.compose import services
from tests.deploy.support.programs import program
from tests.support.chat import eventually

KEY = secrets.token_hex()
SESSIONS = [f"session {index}" for index in range(40)]
# Over a megabyte, so that the balancer has to keep it in a file to offer it twice.
IMAGE = fresh_jpeg(random.Random(0)) + bytes(1 << 20)
LONG = 300  # tokens


@pytest.fixture(scope="module")
def objects(tiny_model):
    flags = [*LIKE_THE_REFERENCE, *SMALL_ON_A_GPU]
    return render(
        {
            "gpus": int(bool(SMALL_ON_A_GPU)),
            "model": tiny_model,
            "extraArgs": flags,
            "drainSeconds": 600,
            "maxBodyMb": 4,
        }
    )


@pytest.fixture(scope="module")
def replicas(objects, request):
    """Three of the chart's, and the session's own server, which no test here stops."""
    program("nginx")
    spec, env = container(objects, "server"), environment(objects, "server", {("nolan", "api-key"): KEY})
    assert spec["command"] == ["nolan", "serve"]
    with ExitStack() as stack:
        own = [stack.push(Server(*spec["args"], env=env, key=KEY)) for _ in range(3)]
        shared = request.getfixturevalue("tiny")
        yield [*(server.__enter__() for server in own), shared]


@pytest.fixture
def dns():
    with Dns() as dns:
        yield dns


@pytest.fixture
def balancer(objects, dns, tmp_path):
    with start_balancer(objects, dns, tmp_path, KEY) as balancer:
        yield balancer


def publish(dns, balancer, replicas):
    dns.replicas = list(replicas)
    balancer.wait_for(replicas)


def session_on(balancer, replica):
    return next(session for session in SESSIONS if balancer.route(session) == replica.port)


@dataclass
class Stream:
    """One streamed answer about an image."""

    session: str = ""
    tokens: int = 16
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    begun: threading.Event = field(default_factory=threading.Event)
    sent_at: float = 0
    is_whole: bool = False

    def run(self, balancer, model):
        body = {"model": model, "messages": question(IMAGE), "nolan_mode": "plus", "stream": True}
        body |= {"max_tokens": self.tokens, "ignore_eos": True}
        headers, events = {"X-Request-Id": self.id, "X-Session-ID": self.session}, []
        self.sent_at = time.monotonic()
        with (
            suppress(httpx.TransportError),
            balancer.http.stream("POST", "/v1/chat/completions", json=body, headers=headers) as answer,
        ):
            for line in answer.iter_lines():
                events += [line.removeprefix("data: ")] if line.startswith("data: ") else []
                self.begun.set()
        self.is_whole = events[-1:] == ["[DONE]"] and json.loads(events[-2])["choices"][0]["finish_reason"] == "length"
        return self


class Load:
    """Four clients that stream with no pause and no retry, two of them with sessions."""

    def __init__(self, balancer, model, pool):
        self.balancer, self.model, self.pool, self.done, self.is_over = balancer, model, pool, [], False

    def client(self, with_sessions):
        while not self.is_over:
            session = SESSIONS[len(self.done) % len(SESSIONS)] if with_sessions else ""
            self.done.append(Stream(session).run(self.balancer, self.model))

    def open_on(self, replica):
        """A long answer that has begun on this replica."""
        stream = Stream(session_on(self.balancer, replica), LONG)
        self.pool.submit(lambda: self.done.append(stream.run(self.balancer, self.model)))
        assert stream.begun.wait(600)
        return stream

    def go_on(self):
        count = len(self.done)
        eventually(lambda: len(self.done) >= count + 12, 600)


@contextmanager
def under_load(balancer, model):
    with ThreadPoolExecutor(8) as pool:
        load = Load(balancer, model, pool)
        clients = [pool.submit(load.client, index < 2) for index in range(4)]
        try:
            load.go_on()
            yield load
            load.go_on()
        finally:
            load.is_over = True
    for client in clients:
        client.result()


def test_the_charts_command_serves_its_probes_to_the_kubelet_and_the_rest_to_the_key(objects, replicas):
    spec, url = container(objects, "server"), f"http://127.0.0.2:{replicas[0].port}"  # not only on 127.0.0.1
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert httpx.get(url + spec[probe]["httpGet"]["path"], timeout=60).status_code == 200
    assert httpx.get(f"{url}/metrics", timeout=60).status_code == 200
    assert httpx.get(f"{url}/v1/models", timeout=60).status_code == 401


def test_a_session_keeps_its_replica_on_every_balancer(objects, replicas, dns, balancer, tmp_path_factory):
    publish(dns, balancer, replicas[:3])
    with (
        Dns(replicas[2::-1]) as reversed_dns,
        start_balancer(objects, reversed_dns, tmp_path_factory.mktemp("b")) as other,
    ):
        other.wait_for(replicas[:3])
        assert [other.route(session) for session in SESSIONS] == [balancer.route(session) for session in SESSIONS]


def test_a_new_replica_takes_sessions_and_moves_no_others(replicas, dns, balancer):
    sessions = [f"session {index}" for index in range(200)]
    publish(dns, balancer, replicas[:2])
    before = {session: balancer.route(session) for session in sessions}
    publish(dns, balancer, replicas[:3])
    assert {port for session in sessions if (port := balancer.route(session)) != before[session]} == {replicas[2].port}


def test_a_request_with_no_session_avoids_a_busy_replica(replicas, dns, balancer):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        dns.replicas = [SimpleNamespace(port=listener.getsockname()[1])]
        pool.submit(eventually, lambda: balancer.http.get("/health").is_success)
        with listener.accept()[0] as held:  # a request that is not answered yet
            listener.close()  # so that one more would show in the log, as a second try
            dns.replicas += replicas[:1]
            eventually(lambda: balancer.route() == replicas[0].port)
            for request_id in map(str, range(1000, 1020)):
                balancer.http.get("/health", headers={"X-Request-Id": request_id})
                assert balancer.tried(request_id) == [replicas[0].port]
            held.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


def test_the_balancer_takes_composes_list_of_replicas(objects, replicas, tmp_path):
    variables = services("cpu-replicas")["cpu-balancer"]["environment"]
    for replica in replicas[:2]:
        variables["REPLICAS"] = variables["REPLICAS"].replace(":8000", f":{replica.port}", 1)
    with Dns(hosts=["cpu-0", "cpu-1"]) as dns, start_balancer(objects, dns, tmp_path, KEY, **variables) as balancer:
        balancer.wait_for(replicas[:2])
        assert Stream().run(balancer, replicas[0].model).is_whole


def test_metrics_are_not_served_to_clients_in_any_spelling(replicas, dns, balancer):
    publish(dns, balancer, replicas[:1])
    for path in ("/metrics", "/metrics/", "//metrics", "/%6detrics", "/metrics/%2e%2e/version"):
        assert "vllm:" not in balancer.http.get(f"http://127.0.0.1:{balancer.port}{path}", follow_redirects=True).text


def test_the_balancers_own_errors_have_openais_shape(replicas, dns, balancer):
    for listed in ([], [SimpleNamespace(port=free_port())]):
        dns.replicas = listed
        eventually(lambda: (balancer.route() is not None) == bool(dns.replicas))
        answer = balancer.http.post("/v1/chat/completions", json={})
        assert (answer.status_code, answer.json()["error"]["code"], answer.headers["Retry-After"]) == (503, 503, "5")
    answer = balancer.http.post("/v1/chat/completions", content=bytes((4 << 20) + 1))
    assert answer.status_code == 413 and "over 4 MiB" in answer.json()["error"]["message"]


def test_a_rolling_restart_of_both_replicas_fails_no_request(replicas, dns, balancer):
    first, second, *new = replicas
    publish(dns, balancer, [first, second])
    with under_load(balancer, first.model) as load:
        # As in a cluster: the pod leaves DNS during its preStop pause, and then gets SIGTERM.
        publish(dns, balancer, [first, second, new[0]])
        load.open_on(first)
        publish(dns, balancer, [second, new[0]])
        first.process.terminate()
        assert first.process.wait(600) == 0

        # As under Compose, or with stale DNS: it is still listed while it drains, and after it has gone.
        publish(dns, balancer, [second, *new])
        session = load.open_on(second).session
        second.process.terminate()
        eventually(lambda: balancer.route(session) != second.port)
        load.done.append(passed_on := Stream(session).run(balancer, first.model))
        assert second.process.wait(600) == 0
    print(f"{len(load.done)} streams, {sum(len(balancer.tried(each.id)) > 1 for each in load.done)} passed on")
    assert [stream for stream in load.done if not stream.is_whole] == []
    assert balancer.tried(passed_on.id)[0] == second.port


def test_killing_a_replica_fails_only_its_open_requests(replicas, dns, balancer):
    victim, survivor = replicas[2:]
    publish(dns, balancer, [victim, survivor])
    with under_load(balancer, victim.model) as load:
        family, spared, cut = victim.family(), load.open_on(survivor), load.open_on(victim)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        killed_at = time.monotonic()
    failed = [stream for stream in load.done if not stream.is_whole]
    print(f"{len(load.done)} streams, {len(failed)} failed")
    assert cut in failed and spared.is_whole
    for stream in failed:
        assert stream.sent_at < killed_at and balancer.tried(stream.id)[-1] == victim.port
