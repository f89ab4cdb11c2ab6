"""Each limit at its value and just past it. What is past one must get a 400, and leave the server running."""

import socket

import pytest

from benchmarks.support.photos import photo, question
from tests.support.chat import ask, refusal

MESSAGES = question(photo("coffee").resize((96, 64)))
AT_AND_PAST = {
    "logit_bias": [{"logit_bias": dict.fromkeys(map(str, range(count)), 1)} for count in (1024, 1025)],
    "allowed_token_ids": [{"allowed_token_ids": list(range(count))} for count in (1024, 1025)],
    "stop_token_ids": [{"stop_token_ids": list(range(100, 100 + count)), "min_tokens": 1} for count in (127, 128)],
    "seed": [{"seed": 2**63 - gap, "n": 2, "temperature": 1} for gap in (2, 1)],
    "repetition_penalty": [{"repetition_penalty": value} for value in (1e6, 1.1e6)],
    "request_id": [{"request_id": "x" * length} for length in (1024, 1025)],
    "response_format": [{"structured_outputs": {"choice": ["a" * 99] * count}} for count in (1200, 1400)],
    "n": [{"n": count, "temperature": 1} for count in (128, 129)],
}


@pytest.mark.parametrize("name", AT_AND_PAST)
def test_a_field_works_at_its_limit_and_is_refused_past_it(tiny, name):
    at, past = AT_AND_PAST[name]
    assert refusal(tiny, MESSAGES, stream=True, **past)["param"] == name
    assert tiny.http.post("/v1/chat/completions", json={"messages": MESSAGES, "max_tokens": 1, **at}).is_success


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/v1/completions", {"prompt": "a " * 2**20 + "a", "truncate_prompt_tokens": 9}, "characters of text"),
        ("/detokenize", {"tokens": [1] * 250_002}, "250000 values"),
        ("/v1/chat/completions", {"messages": [{}] * 20_000}, "20000 objects"),
    ],
    ids=["text", "values", "objects"],
)
def test_a_body_with_too_much_in_it_is_refused(tiny, path, body, reason):
    reply = tiny.http.post(path, json=body)
    assert reply.status_code == 400 and reason in reply.json()["error"]["message"]


def test_a_server_with_no_key_answers_only_to_names_that_no_web_page_can_own(tiny):
    names = {"localhost:8000": 200, "10.0.0.7": 200, "[::1]:80": 200, "nolan.ml.svc": 200, "rebind.example.com": 403}
    assert {name: tiny.http.get("/v1/models", headers={"Host": name}).status_code for name in names} == names


def test_uploads_that_have_stalled_take_no_place_in_the_queue(tiny):
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
    stalled = [socket.create_connection(("127.0.0.1", tiny.port)) for _ in range(1030)]
    try:
        for connection in stalled:
            connection.sendall(head)
        assert ask(tiny, MESSAGES)["tokens"]
    finally:
        for connection in stalled:
            connection.close()
