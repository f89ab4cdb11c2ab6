"""The contestants. Each takes jobs and returns their greedy tokens, decoding the image files itself."""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from typing import Any

import torch
from PIL import Image

from benchmarks.support.photos import question
from benchmarks.support.server import Server
from benchmarks.support.two_pass import TwoPass
from benchmarks.support.workloads import Job

BATCH = 8


def _wait(started: float, job: Job) -> None:
    time.sleep(max(0.0, started + job.arrives - time.perf_counter()))


def over_http(server: Server, mode: str, jobs: list[Job]) -> list[list[int]]:
    started = time.perf_counter()

    def ask(job: Job) -> Any:
        _wait(started, job)
        fields = {"nolan_mode": mode, "ignore_eos": True, "return_token_ids": True}
        body = {"messages": question(job.image, job.text), "max_tokens": job.max_tokens, "temperature": 0, **fields}
        return server.http.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"][0]["token_ids"]

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(ask, jobs))


def in_loop(loop: TwoPass, batch: int, jobs: list[Job]) -> list[list[int]]:
    """Takes up to `batch` of the jobs that have arrived, and runs until the longest is done."""
    started, answers = time.perf_counter(), list[list[int]]()
    while waiting := jobs[len(answers) :]:
        _wait(started, waiting[0])
        taken = [waiting[0], *(job for job in waiting[1:batch] if job.arrives <= time.perf_counter() - started)]
        images = [Image.open(io.BytesIO(job.image)).convert("RGB") for job in taken]
        tokens = loop.generate(images, [job.text for job in taken], max(job.max_tokens for job in taken))
        answers += [each[: job.max_tokens] for each, job in zip(tokens, taken, strict=True)]
    return answers


def with_packed_weights(loop: TwoPass) -> TwoPass:
    """The loop with the server's matrix kernels, which shows how much of the gain is theirs."""
    from nolan_vllm.cpu.kernels import decode
    from nolan_vllm.cpu.kernels.layers import pack_linear

    decode.share_threads()
    loop = copy(loop)
    loop.model = deepcopy(loop.model)
    for layer in loop.model.modules():
        if isinstance(layer, torch.nn.Linear):
            pack_linear(layer, remove_weight=False, narrow=True)
            layer.forward = lambda x, layer=layer: layer.cpu_linear(x, None, layer.bias)  # type: ignore[method-assign, misc]
    return loop
