"""vLLM's request and response bodies, with NoLan's fields."""

from typing import Any, Self

from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from pydantic import BaseModel, Field, field_validator, model_validator
from vllm.entrypoints.anthropic import protocol as anthropic
from vllm.entrypoints.openai.chat_completion import protocol as chat
from vllm.entrypoints.openai.completion import protocol as completion
from vllm.entrypoints.openai.responses import protocol as responses

from nolan_vllm.check.reader import Found, Unchecked
from nolan_vllm.errors import NO_FILES, Refusal, shown
from nolan_vllm.frontend.fields import Fields
from nolan_vllm.frontend.report import Report

LONGEST_ID = 1024

# What vLLM's beam search would accept and ignore, each with the values that ask for nothing.
NOT_WITH_BEAMS: dict[str, Any] = {
    "nolan_trace": False,
    "nolan_check": "off",
    "structured_outputs": None,
    "tools": [],
    "stop": [],
    "stop_token_ids": [],
    "logit_bias": {},
    "bad_words": [],
    "min_tokens": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
}


class Body(Fields):
    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        body = vars(self)
        for name in ("request_id", "session_id"):
            if len(body.get(name) or "") > LONGEST_ID:
                raise Refusal(name, f"{name} may have {LONGEST_ID} characters")
        for name in body.get("vllm_xargs") or ():
            if name.lower().startswith("nolan") or name == "gamma":
                raise Refusal("vllm_xargs", f"vllm_xargs cannot hold {shown(name)}; NoLan's fields are top-level")
        if body.get("use_beam_search"):
            ignored = [name for name, nothing in NOT_WITH_BEAMS.items() if body.get(name) not in (None, nothing)]
            if body["response_format"] and body["response_format"].type != "text":
                ignored.append("response_format")
            if ignored:
                raise Refusal(ignored[0], f"beam search cannot honour {ignored[0]}; leave one of the two out")
        return self


class ChatRequest(Body, chat.ChatCompletionRequest):
    pass


class CheckRequest(BaseModel):
    model: str | None = None
    messages: list[dict[str, Any]] = Field(min_length=2, description="The last one is the assistant's text to check.")
    cache_salt: str | None = Field(None, min_length=1, max_length=LONGEST_ID)


class CheckResponse(BaseModel):
    objects: list[Found]
    unchecked: list[Unchecked]


def _documents_as_images(content: Any) -> Any:
    """vLLM knows no `document` block. One that holds a file is read as an image is."""
    if isinstance(content, list):
        return [_documents_as_images(block) for block in content]
    if not isinstance(content, dict):
        return content
    if content.get("type") in ("document", "image") and isinstance(source := content.get("source"), dict):
        if source.get("type") == "file":
            raise Refusal("file_id", NO_FILES)
        is_text = source.get("type") == "text"
        return {"type": "text", "text": source.get("data")} if is_text else {"type": "image", "source": source}
    return {**content, "content": _documents_as_images(content["content"])} if "content" in content else content


class AnthropicBody(Body):
    @field_validator("messages", mode="before", check_fields=False)
    @classmethod
    def _read_documents(cls, messages: Any) -> Any:
        return _documents_as_images(messages)


class MessagesRequest(AnthropicBody, anthropic.AnthropicMessagesRequest):
    pass


class CountTokensRequest(AnthropicBody, anthropic.AnthropicCountTokensRequest):
    pass


class CompletionRequest(Body, completion.CompletionRequest):
    @model_validator(mode="after")
    def _check_trace(self) -> Self:
        if self.nolan_trace:
            raise Refusal("nolan_trace", "Completions take no image, so they have no trace; use chat or Responses")
        if self.nolan_check not in (None, "off"):
            raise Refusal("nolan_check", "Completions take no image, so there is nothing to check against; use chat")
        return self

    def choices(self) -> int:
        several = isinstance(self.prompt, list) and not all(isinstance(item, int) for item in self.prompt)
        return self.n * (len(self.prompt) if several else 1)  # type: ignore[arg-type]


class ResponsesRequest(Body, responses.ResponsesRequest):
    @model_validator(mode="after")
    def _join_earlier_answers(self) -> Self:
        """vLLM reads only the first part of an assistant's message, and fails if that is a refusal."""
        for item in self.input:
            if isinstance(item, ResponseOutputMessage):
                text = "\n".join(part.refusal if part.type == "refusal" else part.text for part in item.content)
                item.content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
        return self


# The rest describe answers in /docs. At run time `nolan` is an extra field on vLLM's own objects.


class ChatChoice(chat.ChatCompletionResponseChoice):
    nolan: Report


class ChatResponse(chat.ChatCompletionResponse):
    choices: list[ChatChoice]  # type: ignore[assignment]


class ChatChunkChoice(chat.ChatCompletionResponseStreamChoice):
    nolan: Report | None = Field(
        None, description="On a choice's first chunk, and on every chunk of a trace or a check."
    )


class ChatChunk(chat.ChatCompletionStreamResponse):
    choices: list[ChatChunkChoice]  # type: ignore[assignment]
