"""Each interface and feature on small and large inputs, with NoLan and with `off`.

uv run python -m benchmarks.interfaces [MODEL] [--rounds 5]
"""

import argparse
import random
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.support.photos import CAPTION, data_url, encoded, fresh_jpeg, question
from benchmarks.support.server import Server, processor
from benchmarks.support.spread import LEGEND, spread
from nolan_client.batch import cli as batch

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
TOKENS, LARGE = 32, (1024, 768)
SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "string", "minLength": 400}}}

# A case prepares its inputs, and returns the work to time for a mode.
Case = Callable[[], Callable[[str], Any]]


def cases(server: Server, rng: random.Random, scratch: str) -> dict[str, Case]:
    def post(path: str, body: dict[str, Any], mode: str) -> Any:
        fields = {"temperature": 0, "ignore_eos": True, "nolan_mode": mode}
        return server.http.post(path, json=fields | body).raise_for_status()

    def turn(role: str) -> dict[str, str]:
        return {"role": role, "content": f"Turn {rng.random()}: say more about what is in the picture."}

    def chat(size: tuple[int, int] = (640, 480), turns: int = 1, **fields: Any) -> Callable[[str], Any]:
        talk = [turn(role) for _ in range(turns - 1) for role in ("assistant", "user")]
        body = {"messages": question(fresh_jpeg(rng, size)) + talk, "max_tokens": TOKENS} | fields
        return partial(post, "/v1/chat/completions", body)

    def messages(size: tuple[int, int] = (640, 480)) -> Callable[[str], Any]:
        source = {"type": "base64", "media_type": "image/jpeg", "data": b64encode(fresh_jpeg(rng, size)).decode()}
        turns = [{"role": "user", "content": [{"type": "image", "source": source}, {"type": "text", "text": CAPTION}]}]
        return partial(
            post, "/v1/messages", {"model": server.model, "messages": turns, "max_tokens": TOKENS, "min_tokens": TOKENS}
        )

    def pdf(size: tuple[int, int]) -> Callable[[str], Any]:
        page = encoded(Image.open(BytesIO(fresh_jpeg(rng, size))), "PDF", resolution=150)
        return partial(post, "/v1/chat/completions", {"messages": question(page), "max_tokens": TOKENS})

    def folder(by_command: bool) -> Callable[[str], Any]:
        place = Path(tempfile.mkdtemp(dir=scratch))
        for index, image in enumerate(images := [fresh_jpeg(rng) for _ in range(16)]):
            (place / f"{index}.jpg").write_bytes(image)

        def run(mode: str) -> None:
            if by_command:
                batch.main(
                    [f"{place}", f"--out={place}/out.jsonl", f"--url={server.url}", f"--mode={mode}", "--max-tokens=8"]
                )
                return
            with ThreadPoolExecutor(len(images)) as pool:
                bodies = [{"messages": question(image), "max_tokens": 8} for image in images]
                list(pool.map(lambda body: post("/v1/chat/completions", body, mode), bodies))

        return run

    def responses(size: tuple[int, int] = (640, 480)) -> Callable[[str], Any]:
        image = {"type": "input_image", "image_url": data_url(fresh_jpeg(rng, size)), "detail": "auto"}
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
        "Messages": messages,
        "a PDF": partial(pdf, (640, 480)),
        "12 megapixels": partial(chat, size=(4000, 3000)),
        "5 tiles": partial(chat, size=LARGE),
        "5 tiles, Responses": partial(responses, LARGE),
        "5 tiles, Messages": partial(messages, LARGE),
        "5 tiles, a PDF": partial(pdf, LARGE),
        "16 images at once": partial(folder, False),
        "16 images, nolan batch": partial(folder, True),
        "5 turns at once": partial(chat, turns=5),
        "20 turns at once": partial(chat, turns=20),
        "20 turns, one by one": conversation,
        "16 clients, 1 image": partial(crowd, 16),
        "64 clients, 4 images": partial(crowd, 64),
    }


def measure(name: str, case: Case, rounds: int) -> None:
    seconds: dict[str, list[float]] = {"floor": [], "off": []}
    for round_ in range(rounds):
        for mode in sorted(seconds, reverse=bool(round_ % 2)):
            work, started = case(), time.perf_counter()
            work(mode)
            seconds[mode].append(time.perf_counter() - started)
    ratios = [ours / off for ours, off in zip(seconds["floor"], seconds["off"], strict=True)]
    print(f"{name:22} {spread(seconds['floor']):30} over off {spread(ratios)}", flush=True)


def offline(model: str, rng: random.Random, rounds: int) -> None:
    from vllm import SamplingParams

    from nolan_vllm import LLM

    llm, params = LLM(model), SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True)

    def case() -> Callable[[str], Any]:
        messages = question(fresh_jpeg(rng))
        return lambda mode: llm.chat(messages, params, use_tqdm=False, nolan_mode=mode)

    case()("floor")
    measure("offline", case, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    args, rng = parser.parse_args(), random.Random(0)
    with Server(args.model) as server, tempfile.TemporaryDirectory() as scratch:
        every = cases(server, rng, scratch)
        every["schema"]()("floor")  # warm-up
        print(f"{processor()}. Seconds with NoLan, and over off: {LEGEND}")
        for name, case in every.items():
            measure(name, case, args.rounds)
        print(f"Peak host memory: {server.peak_gib():.1f} GiB")
    offline(args.model, rng, args.rounds)


if __name__ == "__main__":
    main()
