"""Many clients that mix good, bad, heavy and abandoned requests, beside a thousand that never finish sending theirs.

It fails on a 500, a hang, or a sequence or a connection left behind.

uv run python -m benchmarks.soak [MODEL] [--minutes 10] [--clients 32] [nolan serve flags]
"""

import argparse
import random
import resource
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import httpx

from benchmarks.support.heavy import HEAVY, Maker, downloads
from benchmarks.support.photos import fresh_jpeg, question
from benchmarks.support.server import SMOL, Server
from benchmarks.support.site import ALLOWED, site

HANG_SECONDS = 300
STALLED, STALL_SECONDS = 1024, 120
UNFINISHED = (
    b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nX-Slow: ",
    b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n",
)
BAD: list[dict[str, Any]] = [
    {"gamma": -1},
    {"top_p": 7},
    {"logit_bias": {"99999999": 1}},
    {"messages": question(b"not an image")},
    {"messages": [{"role": "user", "content": "word " * 20_000}]},
]


def stalled_connections(server: Server) -> Counter[str]:
    """Half stall in their headers and half in their bodies, with a byte every 10 seconds."""
    connections = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(STALLED)]
    for index, connection in enumerate(connections):
        connection.sendall(UNFINISHED[index % 2])
    deadline = time.monotonic() + STALL_SECONDS
    while connections and time.monotonic() < deadline:
        time.sleep(10)
        still_open = []
        for connection in connections:
            with suppress(ConnectionError):
                connection.sendall(b" ")
                still_open.append(connection)
        connections = still_open
    return +Counter({"stalled, closed": STALLED - len(connections), "FAILED: stalled, left open": len(connections)})


def one_request(server: Server, rng: random.Random, familiar: list[bytes], makers: list[Maker]) -> str:
    kind = rng.choices(["good", "bad", "abandoned", "heavy"], [6, 2, 2, 1])[0]
    if kind == "heavy":
        path, heavy = rng.choice(makers)(rng)
        try:
            status = server.http.post(path, json=heavy | {"max_tokens": 2}, timeout=rng.uniform(0.1, 5)).status_code
        except httpx.TimeoutException:
            return "heavy, abandoned"
        return kind if status in (200, 400, 503) else f"FAILED: heavy got {status}"
    image = fresh_jpeg(rng) if rng.random() < 0.2 else rng.choice(familiar)
    body = {
        "messages": question(image, f"What is here? {rng.random()}"),
        "nolan_mode": rng.choice(["plus", "base", "off", None]),
        "nolan_trace": rng.random() < 0.3,
        "nolan_check": rng.choice([None, None, "flag", "fix"]),
        "stream": rng.random() < 0.5,
        "max_tokens": 500 if kind == "abandoned" else rng.randint(1, 16),
    } | (rng.choice(BAD) if kind == "bad" else {})
    patience = rng.uniform(0.01, 2) if kind == "abandoned" else HANG_SECONDS
    try:
        with server.http.stream("POST", "/v1/chat/completions", json=body, timeout=patience) as reply:
            text = next(reply.iter_text()) if kind == "abandoned" else reply.read().decode()
    except httpx.TimeoutException:
        return "abandoned" if kind == "abandoned" else "FAILED: a hang"
    if reply.status_code == 503:
        return "turned away"
    as_expected = reply.status_code == 400 if kind == "bad" else reply.status_code == 200 and '{"error":' not in text
    return kind if as_expected else f"FAILED: {kind} got {reply.status_code}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=SMOL)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=32)
    args, flags = parser.parse_known_args()
    familiar = [fresh_jpeg(random.Random(-seed)) for seed in range(1, 9)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Server(args.model, *ALLOWED, *flags) as server, site() as url, ThreadPoolExecutor(args.clients + 1) as pool:
        deadline, makers = time.monotonic() + 60 * args.minutes, list((HEAVY | downloads(url)).values())

        def client(rng: random.Random) -> Counter[str]:
            counts: Counter[str] = Counter()
            while time.monotonic() < deadline:
                counts[one_request(server, rng, familiar, makers)] += 1
            return counts

        clients = [pool.submit(client, random.Random(100 + seed)) for seed in range(args.clients)]
        clients.append(pool.submit(stalled_connections, server))
        while wait(clients, 60).not_done:
            print("resident MiB:", [process.memory_info().rss >> 20 for process in server.family()], flush=True)
        counts = sum((each.result() for each in clients), Counter[str]())
        time.sleep(5)
        left = server.metric("vllm:num_requests_running") + server.metric("vllm:kv_cache_usage_perc")
        errors = server.metric("nolan_requests_total", outcome="error")
    print(dict(counts), f"errors: {errors:g}, left running or in the KV pool: {left:g}")
    sys.exit(bool(left or errors or any("FAILED" in outcome for outcome in counts)))


if __name__ == "__main__":
    main()
