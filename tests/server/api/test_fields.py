"""NoLan's fields over HTTP: what is applied, what is reported, and what is refused."""

import json
import random

import openai
import pytest

from benchmarks.support.photos import fresh_jpeg, photo, question
from nolan_vllm.method.modes import DEFAULT_MODE, MODES
from tests.support.chat import ask, refusal

MESSAGES = question(photo("coffee").resize((96, 64)))
OFF = {"mode": "off", "gamma": 0, "cutoff": 0}


def test_null_means_the_default(tiny):
    choice = ask(tiny, MESSAGES, nolan_mode=None, gamma=None, nolan_cutoff=None, nolan_trace=None)
    assert choice == ask(tiny, MESSAGES)
    assert choice["nolan"] == {"mode": DEFAULT_MODE, "gamma": MODES[DEFAULT_MODE].gamma, "cutoff": 0.1}


def test_gamma_zero_is_off(tiny):
    assert ask(tiny, MESSAGES, gamma=0) == ask(tiny, MESSAGES, nolan_mode="off") != ask(tiny, MESSAGES)


def test_a_request_with_no_image_runs_plain_and_says_so(tiny):
    before = tiny.metric("nolan_prior_tokens_total")
    choice = ask(tiny, [{"role": "user", "content": "Hello"}], nolan_mode="base", nolan_trace=True)
    assert choice["nolan"] == OFF | {"tokens": choice["trace"]} and tiny.metric("nolan_prior_tokens_total") == before
    assert [entry["divergence"] for entry in choice["trace"]] == [None] * 8


def test_the_model_name_takes_a_mode(tiny):
    names = [model.id for model in tiny.client.models.list()]
    assert names[0] == tiny.model
    for mode in ("off", "base", "plus"):
        assert f"{tiny.model}:{mode}" in names
        assert ask(tiny, MESSAGES, model=f"{tiny.model}:{mode}") == ask(tiny, MESSAGES, nolan_mode=mode)
    assert refusal(tiny, MESSAGES, model=f"{tiny.model}:off", nolan_mode="plus")["param"] == "nolan_mode"
    with pytest.raises(openai.NotFoundError):
        ask(tiny, MESSAGES, model=f"{tiny.model}:pluss")


REFUSED = [
    ({"nolan_mode": "pluss"}, "nolan_mode", "must be one of"),
    ({"nolan_mode": ["plus"]}, "nolan_mode", "must be one of"),
    ({"gamma": -1}, "gamma", "gamma must be between 0 and 10, got -1"),
    ({"gamma": 10.5}, "gamma", "between 0 and 10"),
    ({"gamma": "0.5"}, "gamma", "must be a number"),
    ({"gamma": True}, "gamma", "must be a number"),
    ({"nolan_cutoff": 2}, "nolan_cutoff", "between 0 and 1"),
    ({"nolan_trace": "yes"}, "nolan_trace", "true or false"),
    ({"nolan_gamma": 1}, "nolan_gamma", "nolan_mode, gamma, nolan_cutoff, nolan_trace"),
    ({"vllm_xargs": {"nolan": "x"}}, "vllm_xargs", "top-level"),
    ({"n": 129}, "n", "1 to 128"),
    ({"truncate_prompt_tokens": 20}, "truncate_prompt_tokens", "cannot truncate"),
    ({"top_p": 7}, "top_p", "top_p"),
    ({"logit_bias": {"99999999": 1}}, "logit_bias", "vocab"),
    ({"structured_outputs": {"regex": "("}}, None, ""),
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("fields", "param", "reason"), REFUSED, ids=[json.dumps(case[0]) for case in REFUSED])
def test_bad_input_gets_a_400_and_the_same_image_then_works(tiny, fields, param, reason, stream):
    messages = question(fresh_jpeg(random.Random(f"{fields}{stream}"), (64, 48)))
    error = refusal(tiny, messages, stream=stream, **fields)
    assert reason in error["message"] and error["code"] == 400 and param in (None, error["param"])
    assert ask(tiny, messages, max_tokens=1)["nolan"]["mode"] == DEFAULT_MODE


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999", "9" * 400])
@pytest.mark.parametrize("field", ["gamma", "nolan_cutoff"])
def test_a_number_that_is_not_finite_is_refused(tiny, field, number):
    body = f'{{"messages": [{{"role": "user", "content": "Hi"}}], "{field}": {number}}}'
    reply = tiny.http.post("/v1/chat/completions", content=body, headers={"Content-Type": "application/json"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, field)


def test_a_prompt_too_long_for_the_context_is_refused(tiny):
    error = refusal(tiny, question(photo("coffee"), "word " * 2000), stream=True)
    assert error["param"] == "messages" and "1024" in error["message"]


def test_the_fields_are_in_the_openapi_document(tiny):
    schemas = tiny.http.get("/openapi.json").json()["components"]["schemas"]
    for body in ("ChatRequest", "ResponsesRequest"):
        assert {"nolan_mode", "gamma", "nolan_cutoff", "nolan_trace"} <= schemas[body]["properties"].keys()
    assert "nolan" in schemas["ChatChoice"]["properties"] and tiny.http.get("/docs").is_success
