"""No request that the OpenAPI document can describe, or nearly describe, gets a 500."""

import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from benchmarks.support.photos import data_url, photo, question

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "8"))
IMAGE = photo("coffee").resize((32, 32))
URL = re.compile(r"\s*https?:", re.IGNORECASE)


def confined(value):
    """No generated URL leaves the test: each becomes a data: URL."""
    if isinstance(value, dict):
        return {key: confined(each) for key, each in value.items()}
    if isinstance(value, list):
        return [confined(each) for each in value]
    return data_url(IMAGE) if isinstance(value, str) and URL.match(value) else value


@pytest.fixture(scope="module")
def schema(tiny):
    return schemathesis.openapi.from_url(f"{tiny.url}/openapi.json")


# With each: what makes a body valid enough to reach the engine.
@pytest.mark.parametrize(
    ("path", "valid"),
    [
        ("/v1/chat/completions", {"messages": question(IMAGE), "max_completion_tokens": 2}),
        ("/v1/responses", {"input": "Hi", "max_output_tokens": 2}),
        ("/v1/completions", {"prompt": "Hi", "max_tokens": 2}),
        ("/v1/messages", {"model": "", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}),
        ("/v1/check", {"messages": [*question(IMAGE), {"role": "assistant", "content": "A cup."}]}),
        ("/tokenize", {}),
        ("/detokenize", {}),
    ],
)
def test_no_generated_request_gets_a_500(tiny, schema, path, valid):
    modes = schemathesis.GenerationMode
    cases = st.one_of([schema[path]["POST"].as_strategy(mode) for mode in (modes.POSITIVE, modes.NEGATIVE)])
    failures = set()

    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(cases)
    def send(case):
        if not isinstance(body := confined(case.body), dict):
            return
        # The whole body, then each field by itself in a valid one: one bad field would hide the rest.
        for each in [{**body, "model": None}, *(valid | {key: value} for key, value in body.items() if valid)]:
            reply = tiny.http.post(path, json=each)
            if reply.status_code >= 500 or '"code":500' in reply.text.replace(" ", ""):
                odd = {key: value for key, value in each.items() if valid.get(key) != value}
                failures.add(f"{odd!a:.300} {reply.text:.200}")

    send()
    assert not failures, "\n".join(failures)
