"""`nolan serve` with no flag at all, on the work that people bring beside captions."""

import json

import torch
from PIL import Image, ImageDraw

from benchmarks.support.photos import data_url, photo, question
from tests.support.chat import ask, create, refusal, together

ONE_TILE = 64
INVOICE = "INVOICE\nNorthwind Traders Ltd\n\nInvoice number: 20931\nBill to: Maria Kowalski\n\nTotal due: 1527.56"


def page(text, size=(512, 400), letters=32):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).text((size[0] // 12, size[1] // 12), text, "black", font_size=letters, spacing=letters // 2)
    return image


def schema(**kinds):
    fields = {name: {"type": kind} for name, kind in kinds.items()}
    whole = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "fields", "schema": whole}}}


def both(default, image, text, **fields):
    """The default's answer, which must be plain decoding's."""
    default, plain = together(
        lambda mode: ask(default, question(image, text), nolan_mode=mode, max_tokens=80, **fields), [None, "off"]
    )
    assert default["nolan"]["mode"] == "floor" and default["text"] == plain["text"]
    return default["text"]


def test_a_page_at_150_dpi_is_read(default):
    form = schema(invoice_number="integer", bill_to="string", total_due="number")
    text = both(
        default, page(INVOICE, (1240, 1754), 22), "Extract invoice_number, bill_to and total_due as JSON.", **form
    )
    assert json.loads(text) == {"invoice_number": 20931, "bill_to": "Maria Kowalski", "total_due": 1527.56}


def test_a_number_and_a_boolean_under_a_schema_are_left_alone(default):
    image, form = page("Upload failed\nError 413\nRetry allowed"), schema(error_code="integer", retry="boolean")
    assert json.loads(both(default, image, "Extract error_code and retry as JSON.", **form))["error_code"] == 413


def test_a_repeated_line_is_kept(default):
    image = page("Apple 1.00\n" * 3 + "Pear 2.00\n" * 2)
    assert both(default, image, "Transcribe the text in the image exactly.").count("Apple") > 1


def test_a_name_from_the_prompt_is_kept(default):
    messages = question(photo("chelsea"), 'This cat is called "Zephyrine". Write one sentence about her, by name.')
    assert "Zephyrine" in ask(default, messages, max_tokens=24)["text"]


def tiles(default, size, detail):
    part = {"type": "image_url", "image_url": {"url": data_url(Image.new("RGB", size)), "detail": detail}}
    tokens = default.http.post("/tokenize", json={"messages": [{"role": "user", "content": [part]}]}).json()["tokens"]
    return tokens.count(49190) // ONE_TILE


def test_detail_sets_the_resolution(default):
    automatic = [13] * 4 if torch.cuda.is_available() else [1, 5, 13, 13]
    assert [tiles(default, (4 * side, 3 * side), "auto") for side in (160, 250, 400, 1000)] == automatic
    assert (tiles(default, (4000, 3000), "low"), tiles(default, (640, 480), "high")) == (1, 13)


def test_responses_honours_detail_too_and_a_wrong_one_is_refused(default):
    url = data_url(Image.new("RGB", (1000, 750)))
    content = [{"type": "input_image", "image_url": url, "detail": "low"}]
    low = default.client.responses.create(
        model=default.model, input=[{"role": "user", "content": content}], max_output_tokens=1
    )
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url, "detail": "low"}}]}]
    assert low.usage.input_tokens == create(default, messages, max_tokens=1).usage.prompt_tokens < 2 * ONE_TILE
    messages[0]["content"][0]["image_url"]["detail"] = "medium"
    assert "detail" in refusal(default, messages)["message"]
