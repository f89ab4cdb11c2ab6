"""The routes beside chat."""

import openai
import pytest

from benchmarks.support.photos import CAPTION, data_url, photo, question
from tests.support.chat import ask, eventually

IMAGE = photo("coffee").resize((96, 64))
INPUT = [
    {
        "role": "user",
        "content": [
            {"type": "input_image", "image_url": data_url(IMAGE), "detail": "auto"},
            {"type": "input_text", "text": CAPTION},
        ],
    }
]
FIELDS = {"nolan_mode": "base", "gamma": 2, "nolan_trace": True}


def respond(server, extra=FIELDS, **fields):
    fields = {"model": server.model, "input": INPUT, "temperature": 0, "max_output_tokens": 8} | fields
    return server.client.responses.create(extra_body=extra, **fields)


def close(trace):
    return [pytest.approx(entry, abs=1e-3) for entry in trace]


@pytest.fixture(scope="module")
def chat(tiny):
    return ask(tiny, question(IMAGE), **FIELDS)


def test_responses_gives_the_tokens_of_chat(tiny, chat):
    response = respond(tiny)
    assert response.output_text == chat["text"] != respond(tiny, {}, model=f"{tiny.model}:off").output_text
    assert response.model_extra["nolan"] == chat["nolan"] | {"tokens": close(chat["trace"])}


def test_every_part_of_an_earlier_answer_reaches_the_prompt(tiny):
    def after(answer):
        response = respond(tiny, input=[*INPUT, answer, {"role": "user", "content": "Why?"}])
        return response.usage.input_tokens, response.output_text

    parts = [
        {"type": "refusal", "refusal": "I cannot say."},
        {"type": "output_text", "text": "Tea.", "annotations": []},
    ]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": parts}
    assert after(item) == after({"role": "assistant", "content": "I cannot say.\nTea."})


def test_an_item_that_vllm_cannot_read_is_a_400(tiny):
    with pytest.raises(openai.BadRequestError) as caught:
        respond(tiny, input=[{"type": "reasoning", "id": "rs_1", "summary": [5]}])
    assert caught.value.param == "input"


def test_a_responses_stream_carries_the_trace_on_its_deltas_and_at_its_end(tiny, chat):
    events = list(respond(tiny, stream=True))
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert events[0].response.model_extra["nolan"]["mode"] == "base"
    assert "".join(event.delta for event in deltas) == chat["text"]
    entries = [entry for event in deltas for entry in event.model_extra["nolan"]["tokens"]]
    assert len(entries) >= len(deltas) and entries == close(chat["trace"][: len(entries)])
    assert events[-1].response.model_extra["nolan"]["tokens"] == close(chat["trace"])


def test_a_background_response_is_fused(tiny, chat):
    queued = respond(tiny, background=True)
    eventually(lambda: tiny.client.responses.retrieve(queued.id).output_text)
    done = tiny.client.responses.retrieve(queued.id)
    assert (done.output_text, done.model_extra["nolan"]["mode"]) == (chat["text"], "base")


def test_a_follow_up_response_still_sees_the_image(tiny):
    follow_up = respond(tiny, input="Go on.", previous_response_id=respond(tiny).id)
    assert follow_up.model_extra["nolan"]["tokens"][0]["divergence"] > 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("extra", [{"gamma": 11}, {"vllm_xargs": {"nolan": 1}}, {"logit_bias": {"99999999": 1}}])
def test_responses_refuses_before_it_streams(tiny, extra, stream):
    with pytest.raises(openai.BadRequestError, match=next(iter(extra))):
        respond(tiny, extra, stream=stream)


@pytest.mark.parametrize("stream", [False, True])
def test_completions_serves_text_and_reports_off(tiny, stream):
    answer = tiny.client.completions.create(model=f"{tiny.model}:plus", prompt=["a", "b"], max_tokens=3, stream=stream)
    found = [choice for chunk in (answer if stream else [answer]) for choice in chunk.choices]
    modes = {choice.index: choice.model_extra["nolan"]["mode"] for choice in found if "nolan" in choice.model_extra}
    assert modes == {0: "off", 1: "off"} and all(choice.text for choice in found)


def test_completions_refuses_our_key(tiny):
    with pytest.raises(openai.BadRequestError, match="vllm_xargs"):
        tiny.client.completions.create(model=tiny.model, prompt="a", extra_body={"vllm_xargs": {"nolan": 1}})


@pytest.mark.parametrize("path", ["/invocations", "/v1/chat/completions/batch", "/inference/v1/generate"])
def test_routes_that_would_decode_an_image_plainly_are_gone(tiny, path):
    assert tiny.http.post(path, json={"model": tiny.model, "messages": question(IMAGE)}).status_code == 404


@pytest.mark.parametrize("path", ["/health", "/ready", "/metrics"])
def test_probes_answer(tiny, path):
    assert tiny.http.get(path).status_code == 200
