"""The kinds of prior: what each one gets in the place of the primary's conversation."""

from collections.abc import Callable
from typing import NamedTuple

from nolan_vllm.method.conversation import Message, is_visual, parts

CONFUSION = "You are a confused object detector."


class PriorKind(NamedTuple):
    rewrite: Callable[[list[Message]], list[Message]] | None  # None keeps the primary's prompt
    noised: bool = False  # whether its images get noise


def without_images(messages: list[Message]) -> list[Message]:
    def stripped(message: Message) -> Message:
        # Templates index a message's first part, so one that held only images keeps an empty text.
        kept = [part for part in parts(message) if not is_visual(part)] or [{"type": "text", "text": ""}]
        return {**message, "content": kept}

    return [stripped(message) if parts(message) else message for message in messages]


def _confused(messages: list[Message]) -> list[Message]:
    """Many templates take one system message, so an existing one gets the words in front of its own."""
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": CONFUSION}, *messages]
    # They go inside its first text: Gemma's template reads no other, and some templates add a separator.
    head, *tail = parts(first) or [first.get("content") or ""]
    text = head.get("text") if isinstance(head, dict) else head
    opening, kept = (f"{CONFUSION} {text}", tail) if isinstance(text, str) else (CONFUSION, [head, *tail])
    return [{**first, "content": [{"type": "text", "text": opening}, *kept]}, *rest]


TEXT, CONFUSED, NOISED = PriorKind(without_images), PriorKind(_confused), PriorKind(None, noised=True)
