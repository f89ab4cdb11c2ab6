"""Finding the images in a conversation."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Message = dict[str, Any]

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


def map_parts(messages: list[Message], change: Callable[[Any], Any]) -> list[Message]:
    return [{**each, "content": [*map(change, parts(each))]} if parts(each) else each for each in messages]


def count_images(messages: list[Message]) -> int:
    return sum(is_visual(part) for message in messages for part in parts(message))
