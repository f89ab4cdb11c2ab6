"""What the benchmarks ask. Each call draws images that no cache has seen."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.support.photos import CAPTION, fresh_jpeg

OBJECTS = ("person", "cup", "cat", "chair", "bicycle", "clock")


@dataclass
class Job:
    image: bytes
    text: str
    max_tokens: int
    arrives: float = 0.0  # in seconds


def _questions(rng: random.Random, images: int, objects: tuple[str, ...]) -> list[Job]:
    pictures = [fresh_jpeg(rng) for _ in range(images)]
    texts = [f"Is there a {name} in the image? Answer yes or no." for name in objects]
    # Two tokens, "Yes" or "No" and the full stop, so that every side does the same work.
    return [Job(picture, text, 2) for picture in pictures for text in texts]


def _mixed(rng: random.Random) -> list[Job]:
    lengths = [2, 2, 2, 8, 8, 16, 16, 32, 32, 64, 96, 128]
    rng.shuffle(lengths)
    arrivals = sorted(rng.uniform(0, 6) for _ in lengths)
    return [Job(fresh_jpeg(rng), CAPTION, n, at - arrivals[0]) for n, at in zip(lengths, arrivals, strict=True)]


WORKLOADS: dict[str, Callable[[random.Random], list[Job]]] = {
    "8 captions": lambda rng: [Job(fresh_jpeg(rng), CAPTION, 64) for _ in range(8)],
    "POPE": lambda rng: _questions(rng, 2, OBJECTS),
    "1 caption": lambda rng: [Job(fresh_jpeg(rng), CAPTION, 64)],
    "mixed": _mixed,
    "1 question": lambda rng: _questions(rng, 1, OBJECTS[:1]),
}
