"""Gets an answer to each question under each arm, from the journal or else from the server."""

import asyncio
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from io import BytesIO
from itertools import groupby, product
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from nolan_client.connection import data_url
from nolan_client.errors import Problem
from nolan_client.terminal import note
from nolan_eval.answers.client import Client, Failure, Model, Refused
from nolan_eval.answers.journal import Journal
from nolan_eval.arms import Arm
from nolan_eval.tasks import Question, Task

GIVE_UP = 10  # failures in a row, each after its retries


@dataclass(frozen=True)
class Request:
    key: str
    question: Question
    arm: Arm
    fields: dict[str, Any]


async def resolve(
    client: Client, model: Model, modes: Sequence[str | None], gammas: Sequence[float | None], cutoff: float | None
) -> list[Arm]:
    """Asks the server what each choice means. Stored answers then stay true when its defaults change."""
    Image.new("RGB", (224, 224), "grey").save(blank := BytesIO(), "PNG")
    image_url, arms = data_url(blank.getvalue(), "blank.png"), []
    for mode, gamma in product(modes, gammas):
        fields = {"model": model.id, "nolan_mode": mode, "gamma": gamma, "nolan_cutoff": cutoff}
        try:
            arms.append(await client.applied(image_url, fields))
        except Failure as failure:
            raise Problem(f"a trial request to {client.url} failed: {failure}") from None
    if all(arm.is_control for arm in arms) and "off" not in modes:
        raise Problem("these settings turn NoLan off, which leaves nothing to compare; name a mode with --modes")
    return arms


def _digest(*values: Any) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def plan(task: Task, arms: Sequence[Arm], model: Model, max_tokens: int, seed: int) -> list[list[Request]]:
    """A row a question, and in it a request an arm. A question's arms share a seed, which steadies comparisons."""

    @cache
    def content(image: Path) -> str:
        return sha256(image.read_bytes()).hexdigest()

    def request(question: Question, arm: Arm) -> Request:
        asked = content(question.image), question.prompt
        fields = {"model": model.id, "max_tokens": max_tokens, **task.fields}
        fields |= arm.fields(int(_digest(seed, asked)[:8], 16))
        return Request(_digest(model.fingerprint or model.root, asked, fields), question, arm, fields)

    return [[request(question, arm) for arm in arms] for question in task.questions]


def _by_image(requests: list[Request]) -> Iterator[tuple[Request, str]]:
    """One image's requests go together, so that it is encoded once here and once on the server."""
    ordered = sorted(requests, key=lambda request: request.question.image)
    for image, group in groupby(ordered, lambda request: request.question.image):
        image_url = data_url(image.read_bytes(), image.name)
        yield from ((request, image_url) for request in group)


async def collect(client: Client, requests: list[Request], journal: Journal, concurrency: int) -> dict[str, str]:
    """Fills the journal, and returns why each key that it still lacks has no answer."""
    distinct = {request.key: request for request in requests}
    wanted = [request for key, request in distinct.items() if key not in journal.answers]
    failures = dict.fromkeys((request.key for request in wanted), "not sent, as the server kept failing")
    queue, streak = _by_image(wanted), 0
    done = len(distinct) - len(wanted)
    note(f"{len(distinct)} distinct requests, of which {done} have an answer in {journal.path}")

    async def work(progress: tqdm) -> None:
        nonlocal streak
        while streak < GIVE_UP and (item := next(queue, None)):
            request, image_url = item
            question = request.question
            try:
                text, checked = await client.answer(image_url, question.prompt, request.fields)
            except Failure as failure:
                failures[request.key] = str(failure)
                streak += not isinstance(failure, Refused)
            else:
                about = request.fields | ({"checked": checked.model_dump()} if checked else {})
                journal.add(request.key, text, image=str(question.image), prompt=question.prompt, **about)
                del failures[request.key]
                streak = 0
            progress.update()

    pause = 0.2 if sys.stderr.isatty() else 30
    with tqdm(total=len(distinct), initial=done, unit="request", mininterval=pause, smoothing=0) as progress:
        await asyncio.gather(*(work(progress) for _ in range(concurrency)))
    return failures
