"""What X-Session-ID saves: `uv run python -m tests.deploy.support.affinity`.

It takes a few minutes, so CI leaves it out.

Two replicas of SmolVLM-256M stand behind the chart's balancer. Each conversation asks several questions about a new
photograph. They take turns in random order, as people who pause between questions do.
"""

import random
import tempfile
import time
import uuid
from contextlib import ExitStack
from operator import methodcaller
from pathlib import Path
from statistics import mean

from benchmarks.support.photos import fresh_jpeg, question
from benchmarks.support.server import SMOL, Server
from tests.deploy.support.balancer import Dns, start_balancer
from tests.deploy.support.chart import render
from tests.support.chat import ask, together

PHOTOS, CLIENTS, TOKENS, ROUNDS = 6, 2, 8, 2
QUESTIONS = ("What is this?", "What colour stands out?", "Is there a person?", "Where was it taken?")


class Conversation:
    def __init__(self, balancer, rng, with_header):
        self.balancer, self.image, self.session = balancer, fresh_jpeg(rng), str(rng.random()) if with_header else ""
        self.messages, self.seconds, self.replicas = [], [], set()

    def ask(self, text):
        self.messages += [{"role": "user", "content": text}] if self.messages else question(self.image, text)
        body = {"model": SMOL, "messages": self.messages, "max_tokens": TOKENS, "ignore_eos": True, "temperature": 0}
        headers = {"X-Session-ID": self.session, "X-Request-Id": uuid.uuid4().hex}
        answer = self.balancer.http.post("/v1/chat/completions", json=body, headers=headers).raise_for_status()
        self.messages.append({"role": "assistant", "content": answer.json()["choices"][0]["message"]["content"]})
        self.seconds.append(answer.elapsed.total_seconds())
        self.replicas.update(self.balancer.tried(headers["X-Request-Id"]))


def counters(replicas):
    def total(name):
        return sum(replica.metric(name) for replica in replicas)

    return {
        "prompt tokens": total("vllm:prefix_cache_queries_total"),
        "of them cached": total("vllm:prefix_cache_hits_total"),
        "CPU s": sum(sum(process.cpu_times()[:2]) for replica in replicas for process in replica.family()),
        "wall s": time.monotonic(),
    }


def measure(balancer, replicas, rng, with_header):
    talks, before = [Conversation(balancer, rng, with_header) for _ in range(PHOTOS)], counters(replicas)
    for text in QUESTIONS:
        together(methodcaller("ask", text), rng.sample(talks, PHOTOS), CLIENTS)
    return {name: value - before[name] for name, value in counters(replicas).items()} | {
        "images new to a replica": sum(len(talk.replicas) for talk in talks),
        "s a follow-up": mean(seconds for talk in talks for seconds in talk.seconds[1:]),
    }


def main():
    rng = random.Random(0)
    with ExitStack() as stack:
        replicas = [stack.push(Server(SMOL, env={"OMP_NUM_THREADS": "1"})) for _ in range(2)]
        dns = stack.enter_context(Dns(replica.__enter__() for replica in replicas))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        balancer = stack.enter_context(start_balancer(render({}), dns, folder))
        balancer.wait_for(replicas)
        together(lambda replica: ask(replica, question(fresh_jpeg(random.Random(1)))), replicas)  # a warm-up
        for with_header in (False, True) * ROUNDS:
            figures = measure(balancer, replicas, rng, with_header)
            print("with header:" if with_header else "no header:  ", {k: round(v, 2) for k, v in figures.items()})


if __name__ == "__main__":
    main()
