"""Measuring a JSON body. It is parsed on the event loop, so one with too much in it would stall every client."""

from typing import Any

import msgspec
import numpy as np

MOST_CONTAINERS = 20_000
LEAST_VALUES = 250_000
# Where a message holds a file, which has limits of its own.
FILE_KEYS = {"url", "data", "file_data", "file_url"}
FILE_KEYS |= {f"{kind}_{form}" for kind in ("image", "video", "audio") for form in ("url", "embeds")}


class Shape:
    """It takes the body a chunk at a time, as a parser would find out by overflowing its stack or its memory."""

    def __init__(self) -> None:
        self.depth = self.deepest = self.containers = self.values = 0
        self.in_string, self.escape, self.is_utf8 = False, b"", True

    def add(self, chunk: bytes) -> None:
        self.is_utf8 &= b"\0" not in chunk
        text = (self.escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self.escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.split(b'"')
        outside = b"".join(pieces[self.in_string :: 2])
        self.in_string ^= len(pieces) % 2 == 0
        self.values += outside.count(b",")
        codes = np.frombuffer(outside, np.uint8) | 0x20  # which makes square brackets curly
        opens = codes == ord("{")
        depths = self.depth + (opens.astype(np.int32) - (codes == ord("}"))).cumsum()
        if len(depths):
            self.depth, self.deepest = int(depths[-1]), max(self.deepest, int(depths.max()))
            self.containers += int(opens.sum())

    def fault(self, most_depth: int, context: int) -> str | None:
        if not self.is_utf8:
            return "the body must be JSON in UTF-8"
        if self.deepest > most_depth:
            return f"the body's JSON nests more than {most_depth} levels deep"
        if self.containers > MOST_CONTAINERS:
            return f"the body's JSON has more than {MOST_CONTAINERS} objects and lists; send fewer messages or tools"
        if self.values > (most := max(LEAST_VALUES, 2 * context)):
            return f"the body's JSON has more than {most} values; split it into several requests"
        return None


def _characters(value: Any, has_files: bool) -> int:
    if isinstance(value, dict):
        kept = (inner for key, inner in value.items() if not (has_files and key in FILE_KEYS))
        return sum(map(len, value)) + sum(_characters(inner, has_files) for inner in kept)
    if isinstance(value, list):
        return sum(_characters(inner, has_files) for inner in value)
    return len(value) if isinstance(value, str) else 0


def text_length(body: bytes) -> int:
    """All its characters, but for those of its files. What is not strict JSON counts whole."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except ValueError:
        return len(body)
    fields.pop("prompt_embeds", None)
    return sum(len(key) + _characters(value, key in ("messages", "input")) for key, value in fields.items())
