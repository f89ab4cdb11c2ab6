"""Many clients that mix good, bad, heavy and abandoned requests. It fails on a 500, a hang or a sequence left behind.

uv run python -m benchmarks.soak [MODEL] [--minutes 10] [--clients 32] [nolan serve flags]
"""

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import httpx

from benchmarks.support.heavy import HEAVY
from benchmarks.support.photos import fresh_jpeg, question
from benchmarks.support.server import SMOL, Server

HANG_SECONDS = 300
BAD: list[dict[str, Any]] = [
    {"gamma": -1},
    {"top_p": 7},
    {"logit_bias": {"99999999": 1}},
    {"messages": question(b"not an image")},
    {"messages": [{"role": "user", "content": "word " * 20_000}]},
]


def one_request(server: Server, rng: random.Random, familiar: list[bytes]) -> str:
    kind = rng.choices(["good", "bad", "abandoned", "heavy"], [6, 2, 2, 0.2])[0]
    if kind == "heavy":
        path, heavy = rng.choice(list(HEAVY.values()))(rng)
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
    with Server(args.model, *flags) as server, ThreadPoolExecutor(args.clients) as pool:
        deadline = time.monotonic() + 60 * args.minutes

        def client(rng: random.Random) -> Counter[str]:
            counts: Counter[str] = Counter()
            while time.monotonic() < deadline:
                counts[one_request(server, rng, familiar)] += 1
            return counts

        clients = [pool.submit(client, random.Random(100 + seed)) for seed in range(args.clients)]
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
