import random
from contextlib import suppress

import httpx
import pytest

from benchmarks.support.photos import CAPTION, fresh_jpeg, photo, question
from tests.support import reference
from tests.support.chat import ask, create, eventually, refusal, together

IMAGE = photo("coffee").resize((96, 64))


def change(server, action, *series):
    def read():
        return [server.metric(name, **labels) for name, labels in series]

    before, result = read(), action()
    return result, [after - first for after, first in zip(read(), before, strict=True)]


def test_an_untraced_requests_tokens_are_all_measured(tiny, tiny_reference):
    names = ("tokens_total", "changed_tokens_total", "prior_tokens_total", "divergence_sum", "alpha_sum")
    choice, grew = change(
        tiny,
        lambda: ask(tiny, question(IMAGE), nolan_mode="base", gamma=2, cache_salt="unseen"),
        *((f"nolan_{name}", {"mode": "base"}) for name in names),
    )
    m, u = reference.logits(tiny_reference, reference.asked(CAPTION), [IMAGE], choice["tokens"])
    changed = sum(top != token for top, token in zip(m.argmax(-1).tolist(), choice["tokens"], strict=True))
    prior_prompt = tiny_reference.inputs([CAPTION], None)["input_ids"].numel()
    divergence = reference.divergence(m.log_softmax(-1), u.log_softmax(-1)).sum().item()
    assert changed and grew == pytest.approx([8, changed, prior_prompt + 7, divergence, 16], abs=0.01)


def test_vllms_metrics_count_requests_and_not_priors(tiny):
    names = ("request_success_total", "prompt_tokens_total", "generation_tokens_total", "prefix_cache_queries_total")
    answer, grew = change(tiny, lambda: create(tiny, question(IMAGE)), *((f"vllm:{name}", {}) for name in names))
    assert grew == [1, answer.usage.prompt_tokens, 8, answer.usage.prompt_tokens]


def test_requests_are_counted_by_mode_and_outcome(tiny):
    def act():
        ask(tiny, question(IMAGE), nolan_mode="base", stream=True)
        ask(tiny, question(IMAGE), nolan_mode="off")
        refusal(tiny, question(IMAGE), nolan_mode='x"}\nforged 1')
        before = tiny.metric("nolan_requests_total", outcome="aborted")
        create(tiny, question(IMAGE), nolan_mode="plus", stream=True, max_tokens=900, ignore_eos=True).close()
        eventually(lambda: tiny.metric("nolan_requests_total", outcome="aborted") > before)

    cases = [("base", "ok"), ("off", "ok"), ("none", "refused"), ("plus", "aborted")]
    _, grew = change(tiny, act, *(("nolan_requests_total", {"mode": m, "outcome": o}) for m, o in cases))
    assert grew == [1, 1, 1, 1] and "forged" not in tiny.http.get("/metrics").text


def test_500_mixed_requests_with_random_disconnects_leave_nothing_behind(tiny):
    images = [fresh_jpeg(random.Random(seed), (64, 48)) for seed in range(10)]

    def client(seed):
        rng = random.Random(seed)
        leaves = rng.random() < 0.4
        body = {
            "messages": question(rng.choice(images)) if rng.random() < 0.85 else [{"role": "user", "content": "Hi"}],
            "nolan_mode": rng.choice(["plus", "base", "off"]),
            "n": rng.choice([1, 1, 2]),
            "stream": rng.random() < 0.5,
            "max_tokens": 900 if leaves else rng.randint(1, 6),
            "ignore_eos": True,
        }
        with suppress(httpx.TimeoutException):
            timeout = rng.uniform(0.001, 0.2) if leaves else 300
            with tiny.http.stream("POST", "/v1/chat/completions", json=body, timeout=timeout) as reply:
                text = next(reply.iter_text()) if leaves else reply.read().decode()
                assert reply.status_code == 200 and '{"error":' not in text

    _, grew = change(tiny, lambda: together(client, range(500), 16), ("nolan_requests_total", {"outcome": "error"}))
    for gauge in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"):
        eventually(lambda gauge=gauge: tiny.metric(f"vllm:{gauge}") == 0)
    assert grew == [0] and '" 500 ' not in tiny.log()
