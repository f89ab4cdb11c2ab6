import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nolan_server.middleware.body import Shape

JSON = {"Content-Type": "application/json"}
words = st.text('[]{}"\\a')
values = st.recursive(
    words | st.none(), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3)
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@given(values, st.integers(1, 7))
def test_depth_counts_brackets_outside_strings_alone_wherever_chunks_end(value, size):
    body, shape = json.dumps(value).encode(), Shape()
    for start in range(0, len(body), size):
        shape.add(body[start : start + size])
    assert shape.deepest == depth(value)


def test_deep_json_is_refused(tiny):
    reply = tiny.http.post("/v1/chat/completions", content="[" * 100_000, headers=JSON)
    assert reply.status_code == 400 and "64 levels" in reply.json()["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_a_413(tiny, chunked):
    chunks = [b" " * 2**20] * 65
    reply = tiny.http.post("/v1/chat/completions", content=iter(chunks) if chunked else b"".join(chunks), headers=JSON)
    assert reply.status_code == 413 and "64 MiB" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff\xfe\x00", b'{"messages": [{"role": "user", "content": "\\ud800"}]}']
)
def test_a_body_that_is_not_a_request_is_a_400(tiny, body):
    reply = tiny.http.post("/v1/chat/completions", content=body, headers=JSON)
    assert reply.status_code == 400 and reply.json()["error"]["message"]


def test_no_other_origin_is_allowed(tiny):
    headers = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in tiny.http.options("/v1/chat/completions", headers=headers).headers
