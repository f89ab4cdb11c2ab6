"""Each interface and feature on small and large inputs, with NoLan and with `off`.

uv run python -m benchmarks.interfaces [MODEL] [--rounds 5]
"""

import argparse
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from benchmarks.support.photos import CAPTION, data_url, fresh_jpeg, question
from benchmarks.support.server import Server
from benchmarks.support.spread import LEGEND, spread

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
TOKENS = 32
SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "string", "minLength": 400}}}

# A case prepares its inputs, and returns the work to time for a mode.
Case = Callable[[], Callable[[str], Any]]


def cases(server: Server, rng: random.Random) -> dict[str, Case]:
    def post(path: str, body: dict[str, Any], mode: str) -> Any:
        fields = {"temperature": 0, "ignore_eos": True, "nolan_mode": mode}
        return server.http.post(path, json=fields | body).raise_for_status()

    def turn(role: str) -> dict[str, str]:
        return {"role": role, "content": f"Turn {rng.random()}: say more about what is in the picture."}

    def chat(size: tuple[int, int] = (640, 480), turns: int = 1, **fields: Any) -> Callable[[str], Any]:
        talk = [turn(role) for _ in range(turns - 1) for role in ("assistant", "user")]
        body = {"messages": question(fresh_jpeg(rng, size)) + talk, "max_tokens": TOKENS} | fields
        return partial(post, "/v1/chat/completions", body)

    def responses() -> Callable[[str], Any]:
        image = {"type": "input_image", "image_url": data_url(fresh_jpeg(rng)), "detail": "auto"}
        content = [image, {"type": "input_text", "text": CAPTION}]
        return partial(
            post, "/v1/responses", {"input": [{"role": "user", "content": content}], "max_output_tokens": TOKENS}
        )

    def conversation() -> Callable[[str], Any]:
        messages = question(fresh_jpeg(rng))

        def run(mode: str) -> None:
            for _ in range(20):
                answer = post("/v1/chat/completions", {"messages": messages, "max_tokens": TOKENS // 4}, mode).json()
                messages.extend([answer["choices"][0]["message"], turn("user")])

        return run

    def crowd(clients: int) -> Callable[[str], Any]:
        images = [fresh_jpeg(rng) for _ in range(clients // 16)]
        bodies = [
            {"messages": question(images[i // 16], f"{rng.randrange(10**4)}. {CAPTION}"), "max_tokens": TOKENS}
            for i in range(clients)
        ]

        def run(mode: str) -> None:
            with ThreadPoolExecutor(len(bodies)) as pool:
                list(pool.map(lambda body: post("/v1/chat/completions", body, mode), bodies))

        return run

    return {
        "chat": chat,
        "streaming": partial(chat, stream=True),
        "Responses": responses,
        "trace": partial(chat, nolan_trace=True, stream=True),
        "sampling with top-p": partial(chat, temperature=0.7, top_p=0.9),
        "schema": partial(chat, response_format=SCHEMA),
        "20 logprobs": partial(chat, logprobs=True, top_logprobs=20),
        "n = 8": partial(chat, n=8, temperature=1),
        "12 megapixels": partial(chat, size=(4000, 3000)),
        "5 tiles": partial(chat, mm_processor_kwargs={"do_image_splitting": True, "size": {"longest_edge": 1024}}),
        "5 turns at once": partial(chat, turns=5),
        "20 turns at once": partial(chat, turns=20),
        "20 turns, one by one": conversation,
        "16 clients, 1 image": partial(crowd, 16),
        "64 clients, 4 images": partial(crowd, 64),
    }


def measure(name: str, case: Case, rounds: int) -> None:
    seconds: dict[str, list[float]] = {"plus": [], "off": []}
    for round_ in range(rounds):
        for mode in sorted(seconds, reverse=bool(round_ % 2)):
            work, started = case(), time.perf_counter()
            work(mode)
            seconds[mode].append(time.perf_counter() - started)
    ratios = [ours / off for ours, off in zip(seconds["plus"], seconds["off"], strict=True)]
    print(f"{name:22} {spread(seconds['plus']):30} over off {spread(ratios)}", flush=True)


def offline(model: str, rng: random.Random, rounds: int) -> None:
    from vllm import SamplingParams

    from nolan_vllm import LLM

    llm, params = LLM(model), SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True)

    def case() -> Callable[[str], Any]:
        messages = question(fresh_jpeg(rng))
        return lambda mode: llm.chat(messages, params, use_tqdm=False, nolan_mode=mode)

    case()("plus")
    measure("offline", case, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    args, rng = parser.parse_args(), random.Random(0)
    with Server(args.model, "--trust-request-mm-kwargs") as server:
        every = cases(server, rng)
        every["schema"]()("plus")  # warm-up
        print(f"Seconds with NoLan, and over off: {LEGEND}")
        for name, case in every.items():
            measure(name, case, args.rounds)
        print(f"Peak host memory: {server.peak_gib():.1f} GiB")
    offline(args.model, rng, args.rounds)


if __name__ == "__main__":
    main()
