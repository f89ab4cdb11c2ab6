"""What agents and SDKs send, to a server with default settings."""

import base64
import json

import anthropic
import openai
import pytest
from PIL import Image, ImageDraw

from benchmarks.support.photos import data_url, encoded, image_part, question
from tests.support.chat import ask, create, eventually, refusal

RED, COLOUR = Image.new("RGB", (64, 64), "red"), "What colour is the picture? Answer with one word."
SCHEMA = {"type": "object", "properties": {"id": {"const": 7}}, "required": ["id"], "additionalProperties": False}
TOOL = {"name": "look", "description": "Fetch a picture.", "parameters": SCHEMA}
SOURCE = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(encoded(RED)).decode()}
INPUT = [{"role": "user", "content": [{"type": "input_image", "image_url": data_url(RED)}]}]
INPUT[0]["content"].append({"type": "input_text", "text": COLOUR})


@pytest.fixture
def claude(default):
    return anthropic.Anthropic(base_url=default.url, api_key="none", max_retries=0).messages


def respond(server, **fields):
    return server.client.responses.create(**{"model": server.model, "temperature": 0, "max_output_tokens": 30} | fields)


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "look"}}])
def test_openais_tool_loop_with_an_image_in_the_result(default, choice):
    tools, messages = [{"type": "function", "function": TOOL}], [{"role": "user", "content": "Fetch picture 7."}]
    fields = {"tools": tools, "tool_choice": choice, "max_tokens": 60, "parallel_tool_calls": False}
    turn = create(default, messages, **fields).choices[0].message
    (call,) = turn.tool_calls
    streamed = ask(default, messages, stream=True, **fields)["calls"]
    assert json.loads(call.function.arguments) == json.loads(
        "".join(each.function.arguments or "" for each in streamed)
    )
    result = {"role": "tool", "tool_call_id": call.id, "content": question(RED, COLOUR)[0]["content"]}
    calls = {"role": "assistant", "tool_calls": [call.model_dump()]}
    for sent in (turn, calls, calls | {"content": None}, calls | {"content": ""}, calls | {"content": []}):
        answer = ask(default, [*messages, sent, result], tools=tools, tool_choice="none")
        assert "red" in answer["text"].lower() and answer["nolan"]["mode"] == "floor"
    assert "cannot choose tools" in refusal(default, messages, tools=tools)["message"]


def test_the_tool_loop_of_responses_through_a_stored_turn_a_reference_or_the_item(default):
    tools, asked = [{"type": "function", **TOOL}], {"role": "user", "content": "Fetch picture 7."}
    first = respond(default, input=[asked], tools=tools, tool_choice={"type": "function", "name": "look"})
    (call,) = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": INPUT[0]["content"]}
    answers = [
        respond(default, input=[result], previous_response_id=first.id),
        respond(default, input=[asked, {"type": "item_reference", "id": call.id}, result]),
        respond(default, input=[asked, call, result]),
    ]
    assert len({(each.output_text, each.usage.input_tokens) for each in answers}) == 1
    assert "red" in answers[0].output_text.lower()


def test_anthropics_tool_loop_with_an_image_in_the_result(default, claude):
    messages = [{"role": "user", "content": "Fetch picture 7."}]
    fields = {"model": default.model, "max_tokens": 30, "extra_body": {"temperature": 0}}
    fields["tools"] = [{"name": "look", "input_schema": SCHEMA}]
    turn = claude.create(messages=messages, tool_choice={"type": "tool", "name": "look"}, **fields)
    (call,) = turn.content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "image", "source": SOURCE}]}
    messages += [{"role": "assistant", "content": turn.content}]
    messages += [{"role": "user", "content": [result, {"type": "text", "text": COLOUR}]}]
    answer = claude.create(messages=messages, tool_choice={"type": "none"}, **fields)
    assert (call.input, turn.stop_reason) == ({"id": 7}, "tool_use")
    assert "red" in answer.content[0].text.lower() and answer.nolan["mode"] == "floor"


def test_messages_gives_the_tokens_and_the_counts_of_chat(default, claude):
    text, fields = "Describe this.", {"nolan_mode": "base", "gamma": 3, "temperature": 0}
    chat = create(default, question(RED, text), **fields)
    messages = [{"role": "user", "content": [{"type": "image", "source": SOURCE}, {"type": "text", "text": text}]}]
    with claude.stream(model=default.model, messages=messages, max_tokens=8, extra_body=fields) as stream:
        streamed = stream.get_final_message()
    assert streamed.content[0].text == chat.choices[0].message.content != ask(default, question(RED, text))["text"]
    assert streamed.nolan == chat.choices[0].nolan
    rendered = default.http.post("/v1/chat/completions/render", json={"messages": question(RED, text)}).json()
    assert rendered["token_ids"] == chat.prompt_token_ids
    assert claude.count_tokens(model=default.model, messages=messages).input_tokens == chat.usage.prompt_tokens
    with pytest.raises(anthropic.BadRequestError, match="gamma"):
        claude.create(model=default.model, messages=messages, max_tokens=8, stream=True, extra_body={"gamma": 11})


def test_responses_are_stored_unless_that_is_declined(default):
    responses, kept = default.client.responses, respond(default, input=INPUT)
    assert responses.retrieve(kept.id).output_text == kept.output_text == "Red."
    assert respond(default, input="Sure?", previous_response_id=kept.id).nolan["mode"] == "floor"
    queued = respond(default, input=INPUT, background=True)
    eventually(lambda: responses.retrieve(queued.id).output_text == "Red.")
    *_, item, last = respond(default, input=INPUT, background=True, stream=True)
    assert last.response.output_text == "Red."
    assert respond(default, input=[*INPUT, {"type": "item_reference", "id": item.item.id}, *INPUT]).output_text
    responses.delete(kept.id)
    for gone in (kept, respond(default, input=INPUT, store=False)):
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(gone.id)
        with pytest.raises(openai.BadRequestError, match="not stored"):
            respond(default, input=[{"type": "item_reference", "id": gone.output[0].id}])


def test_a_background_response_that_the_engine_refuses_fails(default):
    queued = respond(default, input=INPUT, background=True, extra_body={"repetition_penalty": 1e9})
    eventually(lambda: default.client.responses.retrieve(queued.id).status == "failed")


def test_a_developer_message_keeps_the_image_of_a_system_message(default):
    messages = [{"role": "system", "content": [image_part(RED)]}, {"role": "developer", "content": "Be brief."}]
    assert "red" in ask(default, [*messages, {"role": "user", "content": COLOUR}])["text"].lower()


def test_an_answer_has_no_leading_space_and_the_stream_helper_keeps_the_trace(default):
    fields = {"model": default.model, "messages": question(RED, COLOUR), "temperature": 0}
    with default.client.chat.completions.stream(**fields, extra_body={"nolan_trace": True}) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.content == "Red." == "".join(entry["token"] for entry in message.nolan["tokens"][:-1])


@pytest.mark.parametrize(
    "content", ["word " * 9000, [*question(RED, "a " * 8150)[0]["content"]]], ids=["text", "image"]
)
def test_a_request_that_is_too_long_reads_like_openais(default, content):
    error = refusal(default, [{"role": "user", "content": content}])
    assert error["code"] == "context_length_exceeded" and "This model's maximum context length is" in error["message"]


def test_errors_name_their_cause(default):
    with pytest.raises(openai.BadRequestError, match="stores no files"):
        respond(default, input=[{"role": "user", "content": [{"type": "input_image", "file_id": "file-1"}]}])
    assert "10 beams" in refusal(default, question(RED), use_beam_search=True, n=11)["message"]


def test_the_docs_need_no_other_host_and_their_example_runs(default):
    assert "cdn" not in default.http.get("/docs").text and default.http.get("/static/swagger-ui.css").is_success
    chat = default.http.get("/openapi.json").json()["paths"]["/v1/chat/completions"]["post"]
    example = chat["requestBody"]["content"]["application/json"]["example"]
    assert chat["security"] and default.http.post("/v1/chat/completions", json=example).is_success


def pdf(*words, **options):
    pages = [Image.new("RGB", (240, 120), "white") for _ in words]
    for page, word in zip(pages, words, strict=True):
        ImageDraw.Draw(page).text((20, 40), word, "black", font_size=40)
    return encoded(pages[0], "PDF", save_all=True, append_images=pages[1:], **options)


def test_a_pdf_is_read_a_picture_a_page(default, claude):
    url, text = data_url(pdf("HARBOR", "CANDLE"), "application/pdf"), "Which word is in the second image?"
    file = {"type": "file", "file": {"filename": "a.pdf", "file_data": url}}
    chat = create(default, [{"role": "user", "content": [file, {"type": "text", "text": text}]}], max_tokens=20)
    content = [{"type": "input_file", "filename": "a.pdf", "file_data": url}, {"type": "input_text", "text": text}]
    response = respond(default, input=[{"role": "user", "content": content}], max_output_tokens=20)
    assert response.output_text == chat.choices[0].message.content and "candle" in response.output_text.lower()
    document = {"type": "document", "source": SOURCE | {"media_type": "application/pdf", "data": url.partition(",")[2]}}
    messages = [{"role": "user", "content": [document, {"type": "text", "text": text}]}]
    assert claude.count_tokens(model=default.model, messages=messages).input_tokens == chat.usage.prompt_tokens


LOCK = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <" + b"11" * 32 + b"> /U <" + b"22" * 32 + b"> >> /Root"


@pytest.mark.parametrize(
    ("data", "reason"),
    [(pdf("a")[:60], "damaged"), (pdf("a").replace(b"/Root", LOCK), "password"), (pdf(*"a" * 65), "65 pages")],
    ids=["damaged", "locked", "long"],
)
def test_a_bad_pdf_is_refused(default, data, reason):
    file = {"type": "file", "file": {"file_data": base64.b64encode(data).decode()}}
    assert reason in refusal(default, [{"role": "user", "content": [file]}])["message"]
