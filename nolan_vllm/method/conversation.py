"""Finding the images in a conversation."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Message = dict[str, Any]
TURN = "\f"  # between the messages of one speaker

# vLLM tells a part's kind by its type or, if it has none or has a `uuid`, by its keys.
VISUAL = frozenset({"image_url", "input_image", "image_pil", "image_embeds", "video_url", "video_embeds"})


def is_visual(part: object) -> bool:
    if not isinstance(part, Mapping):
        return False
    if part.get("type") is None or part.get("uuid") is not None:
        return not VISUAL.isdisjoint(part)
    return isinstance(part["type"], str) and part["type"] in VISUAL


def listed(messages: Iterable[Any]) -> list[Message]:
    """The conversation with each content as a string or a list. Pydantic leaves iterators, which one read empties."""
    return [
        {**message, "content": list(message["content"])}
        if not isinstance(message.get("content"), str | None)
        else message
        for message in messages
    ]


def parts(message: Message) -> list[Any]:
    return message["content"] if isinstance(message.get("content"), list) else []


def expand_parts(messages: list[Message], expand: Callable[[Any], list[Any]]) -> list[Message]:
    """The conversation, with each part replaced by those that `expand` gives for it."""
    return [
        {**message, "content": [new for part in parts(message) for new in expand(part)]} if parts(message) else message
        for message in messages
    ]


def count_images(messages: list[Message]) -> int:
    return sum(is_visual(part) for message in messages for part in parts(message))


def texts(message: Message) -> list[str]:
    found = (
        each.get("text") if isinstance(each, Mapping) else each for each in parts(message) or [message.get("content")]
    )
    return [text for text in found if isinstance(text, str)]


def said_by_the_user(messages: list[Message]) -> str:
    return TURN.join("\n".join(texts(message)) for message in messages if message.get("role") == "user")
