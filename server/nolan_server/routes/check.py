"""Checking a text from any source against its images."""

from contextlib import closing
from typing import Any

from fastapi import APIRouter, Request

from nolan_server.api import protocol
from nolan_server.api.engine_proxy import EngineProxy
from nolan_server.errors import as_refusal
from nolan_server.routes.generating import generating
from nolan_vllm.check.reader import Findings
from nolan_vllm.errors import Refusal
from nolan_vllm.frontend.shapes import readable
from nolan_vllm.method.conversation import count_images, texts

router = APIRouter()
LONGEST_TEXT = 32_000


@generating(router, "/v1/check", {"model": protocol.CheckResponse})
async def check(request: protocol.CheckRequest, raw_request: Request) -> Any:
    """The objects that the last message names, each with a verdict on the images of the messages before it."""
    with as_refusal("messages"):
        *earlier, last = readable(request.messages)
    if last.get("role") != "assistant" or not texts(last):
        raise Refusal("messages", "the last message must be an assistant's, with the text to check")
    if len(text := "".join(texts(last))) > LONGEST_TEXT:
        raise Refusal("messages", f"the text to check may have {LONGEST_TEXT} characters, got {len(text)}")
    if not count_images(earlier):
        raise Refusal("messages", "no message before the last has an image to check the text against")
    chat = protocol.ChatRequest.model_validate({**request.model_dump(exclude={"messages"}), "messages": []})
    proxy, handler = EngineProxy(chat, raw_request), raw_request.app.state.openai_serving_chat
    if error := await handler._check_model(chat):
        return error
    proxy.check = "flag"
    inspection, findings = await proxy.inspect(chat, earlier), Findings()
    inspection.placement = {"lora_request": handler._maybe_get_adapters(chat, supports_default_mm_loras=True)}
    inspection.quoted = ""  # the text is meant as a claim, even if a user's message has it too
    with closing(inspection):
        inspection.add(0, text)
        await inspection.take(0, findings, last=True)
    return protocol.CheckResponse(objects=findings.objects, unchecked=findings.unchecked)
