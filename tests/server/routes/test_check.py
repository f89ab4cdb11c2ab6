"""The object check, on a server with default settings."""

import json

import anthropic
import httpx
import pytest

from benchmarks.support.photos import data_url, image_part, photo, question
from nolan_client.ask import main as nolan_ask
from nolan_vllm.check.reader import NOTHING_LEFT
from tests.support.chat import LEADING, create, eventually, refusal

COFFEE, CAT = photo("coffee"), photo("chelsea")
MESSAGES = question(COFFEE, LEADING)
LISTS = ("objects", "removed", "unchecked")
CHECKED = "nolan_checked_objects_total"


def check(server, text, *images, **fields):
    messages = [{"role": "user", "content": [*map(image_part, images)]}, {"role": "assistant", "content": text}]
    return server.http.post("/v1/check", json={"messages": messages, **fields})


def verdicts(objects):
    return [(each["name"], each["start"], each["end"], each["supported"]) for each in objects]


def answer(server, messages=MESSAGES, **fields):
    reply = create(server, messages, max_tokens=40, **fields)
    return reply.choices[0].message.content, reply.choices[0].model_extra["nolan"], reply.usage


@pytest.fixture(scope="module")
def answers(default):
    return {kind: answer(default, nolan_check=kind) for kind in ("off", "flag", "fix")}


def test_any_text_is_checked_against_its_images(default):
    text = "\U0001f600 A saucer is here. A cat plays an accordion. There is no llama. <image> Un chat dort sur le lit."
    found = check(default, text, COFFEE).json()
    assert [(text[start:end], real) for _, start, end, real in verdicts(found["objects"])] == [
        ("saucer", True),
        ("cat", False),
        ("accordion", False),
    ]
    assert [each["reason"] for each in found["unchecked"]] == ["not English"]
    assert [each["supported"] for each in check(default, text, COFFEE, CAT).json()["objects"]] == [True, True, False]


def test_a_check_that_cannot_be_made_is_refused(default):
    replies = {
        "has an image": check(default, "A cat."),
        "32000 characters": check(default, "A cat. " * 5000, CAT),
        "does not exist": check(default, "A cat.", CAT, model="other"),
        "assistant's": default.http.post("/v1/check", json={"messages": MESSAGES * 2}),
    }
    for reason, reply in replies.items():
        assert reply.is_client_error and reason in reply.json()["error"]["message"]


def test_flag_leaves_the_text_and_fix_holds_back_what_flag_marks(answers):
    (plain, report, usage), (flagged, flags, flag_usage), (fixed, edits, _) = answers.values()
    assert "objects" not in report and (flagged, flag_usage) == (plain, usage)
    marked = {flagged[start:end] for _, start, end, real in verdicts(flags["objects"]) if not real}
    assert "farm" in marked and "farm" not in fixed and "cup" in fixed
    assert all(each["supported"] and fixed[each["start"] : each["end"]] for each in edits["objects"])
    assert edits["removed"] and all(each["text"] in plain and each["text"] not in fixed for each in edits["removed"])


@pytest.mark.parametrize("kind", ["flag", "fix"])
def test_each_choice_of_a_stream_carries_each_entry_once(default, answers, kind):
    text, report, _ = answers[kind]
    fields = {"model": f"{default.model}:{kind}", "n": 2, "temperature": 1, "top_k": 1, "max_tokens": 40}
    chunks = [choice for chunk in create(default, MESSAGES, stream=True, **fields) for choice in chunk.choices]
    for own in ([choice for choice in chunks if choice.index == index] for index in range(2)):
        pieces = [choice.delta.content for choice in own if choice.delta.content]
        found = {name: [each for choice in own for each in choice.nolan[name]] for name in LISTS}
        assert "".join(pieces) == text and verdicts(found["objects"]) == verdicts(report["objects"])
        assert len(found["removed"]) == len(report["removed"])
        assert (len(pieces) <= text.count(".") + 1) == (kind == "fix")


@pytest.mark.parametrize("stream", [False, True])
def test_responses_and_messages_deliver_and_store_what_chat_does(default, answers, stream):
    text, report, _ = answers["fix"]
    content = [{"type": "input_image", "image_url": data_url(COFFEE)}, {"type": "input_text", "text": LEADING}]
    fields = {"model": f"{default.model}:fix", "stream": stream}
    response = default.client.responses.create(
        input=[{"role": "user", "content": content}], max_output_tokens=40, temperature=0, **fields
    )
    if stream:
        events = list(response)
        assert "".join(event.delta for event in events if event.type.endswith(".delta")) == text
        assert [event.sequence_number for event in events] == list(range(len(events)))
        done = {event.type: event for event in events}
        assert done["response.output_text.done"].text == done["response.output_item.done"].item.content[0].text == text
        response = events[-1].response
    assert response.output_text == default.client.responses.retrieve(response.id).output_text == text
    assert verdicts(response.nolan["objects"]) == verdicts(report["objects"])

    source = {"type": "base64", "media_type": "image/png", "data": data_url(COFFEE).partition(",")[2]}
    content = [{"type": "image", "source": source}, {"type": "text", "text": LEADING}]
    message = anthropic.Anthropic(base_url=default.url, api_key="none").messages.create(
        messages=[{"role": "user", "content": content}], max_tokens=40, extra_body={"temperature": 0}, **fields
    )
    deltas = [event.delta for event in message if event.type == "content_block_delta"] if stream else message.content
    assert "".join(each.text for each in deltas) == text


def test_the_questions_are_in_no_request_count(default):
    names = ("vllm:request_success_total", "vllm:prompt_tokens_total", "nolan_checked_objects_total")
    before = [default.metric(name) for name in (*names, "nolan_unsupported_objects_total")]
    _, report, usage = answer(default, nolan_check="flag")
    asked = {each["name"]: each["supported"] for each in report["objects"]}
    expected = [1, usage.prompt_tokens, len(asked), len(asked) - sum(asked.values())]
    after = [default.metric(name) for name in (*names, "nolan_unsupported_objects_total")]
    assert [new - old for new, old in zip(after, before, strict=True)] == expected


def test_the_questions_end_when_the_client_leaves(default):
    text = " ".join(f"A {first}{second}qx is here." for first in "bcdfghjklmnpqrst" for second in "bcdfghjklmnpqrst")
    messages, before = [*question(CAT), {"role": "assistant", "content": text}], default.metric(CHECKED)
    with pytest.raises(httpx.TimeoutException):
        default.http.post("/v1/check", json={"messages": messages}, timeout=0.3)
    eventually(lambda: answer(default, question(CAT, "Yes or no?")) and not default.metric("vllm:kv_cache_usage_perc"))
    assert default.metric(CHECKED) - before < 128


def test_an_answer_with_nothing_left_says_so(default):
    text, report, _ = answer(
        default, question(COFFEE, "Write a story about a giraffe in one sentence."), nolan_check="fix"
    )
    assert (text, report["objects"], len(report["removed"])) == (NOTHING_LEFT, [], 1)


def test_under_a_schema_or_a_tool_flag_reads_the_values_and_fix_is_refused(default):
    schema = {"type": "object", "properties": {"cup": {"const": "a llama"}}, "required": ["cup"]}
    schema |= {"additionalProperties": False}
    form = {"response_format": {"type": "json_schema", "json_schema": {"name": "thing", "schema": schema}}}
    tool = {"type": "function", "function": {"name": "note", "parameters": schema}}
    for fields in (form, {"tools": [tool], "tool_choice": tool}):
        (choice,) = create(default, MESSAGES, max_tokens=30, nolan_check="flag", **fields).choices
        text = choice.message.content or choice.message.tool_calls[0].function.arguments
        (found,) = choice.nolan["objects"]
        assert (text[found["start"] : found["end"]], found["supported"]) == ("llama", False)
        assert found.get("tool_call") == (0 if "tools" in fields else None)
        assert refusal(default, MESSAGES, nolan_check="fix", stream=True, **fields)["param"] == "nolan_check"


def test_with_no_image_it_says_that_it_did_not_check(default):
    report = answer(default, [{"role": "user", "content": "Name an animal."}], nolan_check="fix")[1]
    assert report == {"mode": "off", "gamma": 0, "cutoff": 0, "check": "off"}


@pytest.mark.lora
def test_a_model_that_says_neither_yes_nor_no_gives_no_verdict(tiny):
    for model in (tiny.model, "adapter"):
        found = check(tiny, "A cat.", CAT, model=model).json()
        assert (verdicts(found["objects"]), found["unchecked"][0]["reason"]) == ([("cat", 2, 5, None)], "no verdict")


def test_nolan_ask_says_what_it_held_back(default, answers, tmp_path, capsys):
    COFFEE.save(file := tmp_path / "coffee.png")
    arguments = [str(file), LEADING, "--url", default.url, "--max-tokens", "40", "--check", "fix"]
    nolan_ask(arguments)
    out, err = capsys.readouterr()
    assert out.strip() == answers["fix"][0] and "Held back" in err and "farm" in err
    nolan_ask([*arguments, "--json"])
    assert verdicts(json.loads(capsys.readouterr().out)["nolan"]["objects"]) == verdicts(answers["fix"][1]["objects"])
