"""Messages as clients send them, in the shape that vLLM and chat templates can read."""

from collections.abc import Iterable, Mapping
from typing import Any

from nolan_vllm.errors import NO_FILES, Refusal
from nolan_vllm.method.conversation import Message, count_images, expand_parts, listed, parts


def _file_as_image(part: Any) -> list[Any]:
    if not isinstance(part, Mapping) or part.get("type") not in ("file", "input_file", "input_image", "image_file"):
        return [part]
    file = part.get("file") or part.get("image_file") or part
    if file.get("file_id") and not file.get("image_url"):
        raise Refusal("file_id", NO_FILES)
    if part["type"] == "input_image":
        return [part]
    if not isinstance(url := file.get("file_url") or file.get("file_data"), str):
        raise Refusal("file_data", "a file part must hold file_data, as a data: URL, or a file_url")
    url = url if ":" in url[:8] else f"data:application/pdf;base64,{url}"
    return [{"type": "image_url", "image_url": {"url": url, "detail": file.get("detail")}}]


def _as_parts(message: Message) -> list[Any]:
    return parts(message) or [{"type": "text", "text": message.get("content") or ""}]


def readable(conversation: Iterable[Any]) -> list[Message]:
    # Templates index a message's first part, and a turn that calls tools may have none.
    messages = [
        each if each.get("content") else {**each, "content": _as_parts(each)}
        for each in expand_parts(listed(conversation), _file_as_image)
    ]
    # vLLM would join these as text, and lose their images.
    instructions = [each for each in messages if each.get("role") in ("system", "developer")]
    if count_images(instructions) and any(each["role"] == "developer" for each in instructions):
        joined = {"role": "system", "content": [part for each in instructions for part in _as_parts(each)]}
        return [joined, *(each for each in messages if each.get("role") not in ("system", "developer"))]
    return messages
