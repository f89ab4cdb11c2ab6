"""NoLan's default against llama.cpp with no NoLan, and what the object check and speculation cost, in one run.

uv run python -m benchmarks.rival [--llama "llama-server -m MODEL.gguf --mmproj PROJECTOR.gguf ..."] [--rounds 3]
"""

import argparse
import json
import random
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx

from benchmarks.support.photos import CAPTION, fresh_jpeg, question
from benchmarks.support.server import Server, free_port, processor
from benchmarks.support.spread import LEGEND, spread
from benchmarks.support.workloads import OBJECTS, Job
from nolan_server.cli.serve import DEFAULT_MODEL

TOKENS = 128
PASSAGE = (
    "The harbour office opens at nine and closes at five. Visitors must sign the book at the front desk, wear a badge, "
    "and stay behind the yellow line while the cranes are moving. Deliveries go to the north gate on weekdays only."
)
NGRAM = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 3, "prompt_lookup_max": 5}
SERVERS = {"exact": (), "8 bits": ("--quantization", "int8"), "n-gram": ("--speculative-config", json.dumps(NGRAM))}
WORK: dict[str, Callable[[random.Random], list[Job]]] = {
    "1 caption": lambda rng: [Job(fresh_jpeg(rng), CAPTION, TOKENS)],
    "8 captions": lambda rng: [Job(fresh_jpeg(rng), CAPTION, TOKENS) for _ in range(8)],
    "6 questions": lambda rng: [
        Job(image, f"Is there a {name} in the image? Answer yes or no.", 2)
        for image in [fresh_jpeg(rng)]
        for name in OBJECTS
    ],
    "a copy": lambda rng: [Job(fresh_jpeg(rng, (64, 48)), f"Repeat this text exactly:\n\n{PASSAGE}", 48)],
}
CAPTIONS = ("1 caption", "8 captions")
# Each side's server, its fields, and the work that it does.
SIDES: dict[str, tuple[str, dict[str, Any], tuple[str, ...]]] = {
    "exact": ("exact", {}, tuple(WORK)),
    "llama.cpp": ("llama.cpp", {}, (*CAPTIONS, "6 questions")),
    "8 bits": ("8 bits", {}, (*CAPTIONS, "6 questions")),
    "off": ("exact", {"nolan_mode": "off"}, ("1 caption", "6 questions")),
    "flag": ("exact", {"nolan_check": "flag"}, CAPTIONS),
    "fix": ("exact", {"nolan_check": "fix"}, CAPTIONS),
    "n-gram": ("n-gram", {}, ("1 caption", "a copy")),
}


@contextmanager
def llama_cpp(command: str) -> Iterator[httpx.Client]:
    # It may close a connection after a stream, just as the next request sets out on it.
    port, headers = free_port(), {"Connection": "close"}
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=900, headers=headers)
    arguments = [*shlex.split(command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if http.get("/health").is_success:
                        break
                time.sleep(0.2)
            yield http
        finally:
            process.terminate()


def run(http: httpx.Client, fields: dict[str, Any], jobs: list[Job], together: bool) -> tuple[float, float]:
    """The seconds until the first text, and until all answers have ended."""
    started, firsts = time.perf_counter(), []

    def ask(job: Job) -> None:
        body = {"messages": question(job.image, job.text), "max_tokens": job.max_tokens, "temperature": 0, **fields}
        with http.stream("POST", "/v1/chat/completions", json=body | {"ignore_eos": True, "stream": True}) as reply:
            for line in reply.raise_for_status().iter_lines():
                if line.startswith("data: {") and json.loads(line[6:])["choices"][0]["delta"].get("content"):
                    firsts.append(time.perf_counter() - started)

    with ThreadPoolExecutor(len(jobs) if together else 1) as pool:
        list(pool.map(ask, jobs))
    return min(firsts), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama", metavar="COMMAND", help="how to start llama.cpp's server, with its files and flags")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    args, rng = parser.parse_args(), random.Random(0)
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        clients = {"llama.cpp": stack.enter_context(llama_cpp(args.llama))} if args.llama else {}
        for name, flags in SERVERS.items():
            started = time.perf_counter()
            server = stack.enter_context(Server(DEFAULT_MODEL, *flags))
            clients[name], engine = server.http, max(each.memory_info().rss for each in server.family()) / 2**30
            print(f"{name}: started in {time.perf_counter() - started:.0f} s; its engine holds {engine:.1f} GiB")
        for http in clients.values():
            run(http, {}, [Job(fresh_jpeg(rng), CAPTION, 4)], together=False)
        for work in args.work * args.rounds:
            sides = [side for side, (server, _, works) in SIDES.items() if server in clients and work in works]
            for side in rng.sample(sides, len(sides)):
                # Questions about one image go one by one, so that either server finds the image in its cache.
                first, whole = run(clients[SIDES[side][0]], SIDES[side][1], WORK[work](rng), work == "8 captions")
                seconds[work, side].append(whole)
                print(f"{work}, {side}: {first:.2f} s to the first text, {whole:.2f} s in all", flush=True)
                if work == "1 caption" and side != "fix":
                    seconds["first token", side].append(first)
                    seconds["100 later tokens", side].append(100 * (whole - first) / (TOKENS - 1))
    print(f"\n{processor()}. Each figure is a {LEGEND}.")
    for (work, side), values in sorted(seconds.items()):
        rivals = {"speed over llama.cpp": (seconds.get((work, "llama.cpp")), values)} if side in SERVERS else {}
        pairs = {"time over exact": (values, seconds[work, "exact"])} if side not in ("exact", "llama.cpp") else {}
        ratios = (
            f"{name}: {spread([a / b for a, b in zip(top, bottom, strict=True)])}"
            for name, (top, bottom) in (rivals | pairs).items()
            if top
        )
        print(f"{work:17}{side:10} seconds: {spread(values)}", *ratios, sep="   ")


if __name__ == "__main__":
    main()
