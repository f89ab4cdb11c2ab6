"""The most costly requests that the default limits allow, and some that they do not. Each is a path and a body."""

import random
from collections.abc import Callable
from typing import Any

from PIL import Image

from benchmarks.support.photos import encoded, fresh_jpeg, image_part, question

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


def _images(rng: random.Random, count: int, size: tuple[int, int]) -> list[Any]:
    return [{"role": "user", "content": [image_part(fresh_jpeg(rng, size)) for _ in range(count)]}]


def _schema(rng: random.Random) -> dict[str, Any]:
    fields = {f"f{rng.randrange(10**6)}": {"type": "string"} for _ in range(2000)}
    return {"structured_outputs": {"json": {"type": "object", "properties": fields, "required": list(fields)}}}


Maker = Callable[[random.Random], tuple[str, dict[str, Any]]]
HEAVY: dict[str, Maker] = {
    "1,025 biases": lambda _: (CHAT, {"messages": HELLO, "logit_bias": dict.fromkeys(map(str, range(1025)), 1)}),
    "128 stop ids": lambda _: (CHAT, {"messages": HELLO, "stop_token_ids": list(range(100, 228)), "min_tokens": 1}),
    "128 choices with 60 bad words": lambda _: (
        CHAT,
        {"messages": HELLO, "n": 128, "temperature": 1, "bad_words": [f"bad{index}" for index in range(60)]},
    ),
    "2 MiB of text": lambda _: ("/v1/completions", {"prompt": "word " * 419_000, "truncate_prompt_tokens": 64}),
    "60 MiB of text": lambda _: ("/v1/completions", {"prompt": "word " * 12_000_000, "truncate_prompt_tokens": 64}),
    "250,000 tokens to decode": lambda _: ("/detokenize", {"tokens": [2644] * 249_000}),
    "19,000 messages": lambda _: (CHAT, {"messages": HELLO * 19_000}),
    "a schema of 2,000 properties": lambda rng: (CHAT, {"messages": HELLO, **_schema(rng)}),
    "a 119-megapixel image": lambda _: (CHAT, {"messages": question(encoded(Image.new("L", (10_900, 10_900))))}),
    "64 small images": lambda rng: (CHAT, {"messages": _images(rng, 64, (64, 48))}),
    "9 pages, which fill the context": lambda rng: (CHAT, {"messages": _images(rng, 9, (1240, 1754))}),
    "64 pages": lambda rng: (CHAT, {"messages": _images(rng, 64, (1240, 1754))}),
    "64 images, which fill the pixel limit": lambda rng: (CHAT, {"messages": _images(rng, 64, (2048, 1364))}),
    "128 choices of 8 images": lambda rng: (CHAT, {"messages": _images(rng, 8, (64, 48)), "n": 128, "temperature": 1}),
    "32,000 characters to check": lambda rng: (
        "/v1/check",
        {"messages": [*question(fresh_jpeg(rng)), {"role": "assistant", "content": "A cat and a cup. " * 1880}]},
    ),
}


def downloads(site: str) -> dict[str, Maker]:
    def of(kind: str, count: int) -> Maker:
        def make(rng: random.Random) -> tuple[str, dict[str, Any]]:
            urls = ({"url": f"{site}/{kind}/{rng.random()}"} for _ in range(count))
            parts = [{"type": "image_url", "image_url": url} for url in urls]
            return CHAT, {"messages": [{"role": "user", "content": parts}]}

        return make

    return {
        "64 URLs of 47 MiB": of("huge", 64),
        "5 URLs of 47 MiB": of("huge", 5),
        "64 URLs that never end": of("slow", 64),
        "a URL that is busy at first": of("busy", 1),
    }
