"""Cutting a text into sentences as it arrives. The cuts never depend on where its chunks end."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nolan_vllm.check.mentions import Mention, is_english, mentions
from nolan_vllm.method.conversation import TURN

LONGEST = 1000  # characters. A longer sentence is cut there
END = re.compile(r"[.!?]+[\"\u201d')*]*(?=\s)|[\u3002\uff01\uff1f]|(?=[\r\n])")
# A list's number, an initial or an abbreviation.
NOT_AN_END = re.compile(r"(?:^[#* ]*\d+|\b(?:[A-Z]|Mrs?|Ms|Dr|St|No|vs|e\.g|i\.e))\.$")
JSON_START = re.compile(r'\s*(?:\{|\[\s*["{\[])')
JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)(?:"(\s*:)?|\\?\Z)', re.DOTALL)
FENCE = "```"
# The answer to such a question quotes the picture, with no quotation marks.
ASKS_TO_READ = re.compile(
    r"\b(?:transcri|OCR\b|(?:read|extract|copy|type)(?: out| all| of| the)* text"
    r"|what (?:is written|does [^.?]{1,60} say))",
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    gap: str  # what lies before it: white space, or JSON's syntax
    text: str
    mentions: list[Mention]
    unread: str | None = None  # why its objects could not be found


def _read(gap: str, text: str, quoted: str) -> Sentence:
    if text.count(" ") > 2 and text.rstrip(".") in quoted:
        return Sentence(gap, text, [])
    return Sentence(gap, text, mentions(text)) if is_english(text) else Sentence(gap, text, [], "not English")


def _length(text: str) -> int | None:
    """Of the sentence that `text` starts with, if it has ended."""
    for end in END.finditer(text, 0, LONGEST):
        head = text[: end.end()]
        in_a_quotation = head.count('"') % 2 or head.count("\u201c") > head.count("\u201d")
        if not end[0] or not (in_a_quotation or NOT_AN_END.search(head)):
            return len(head.rstrip())
    return len(text[:LONGEST].rstrip()) if len(text) >= LONGEST else None


class Splitter:
    """`quoted` is what the user wrote. A sentence that repeats it makes no claim."""

    def __init__(self, quoted: str) -> None:
        self.quoted, self.pending, self.in_code, self.begun = quoted, "", False, False
        self.is_reading = bool(ASKS_TO_READ.search(quoted[-LONGEST:].rpartition(TURN)[2]))

    def add(self, chunk: str, last: bool) -> Iterator[Sentence]:
        self.pending += chunk
        if self.begun or not JSON_START.match(self.pending):
            yield from self._prose(last)
        elif last:
            yield from self._values()
        if last:
            self.pending = ""

    def _prose(self, last: bool) -> Iterator[Sentence]:
        while (rest := self.pending.lstrip()) and (length := _length(rest + "\n" * last)):
            gap, text, self.pending = self.pending[: -len(rest)], rest[:length], rest[length:]
            self.begun, self.in_code = True, self.in_code ^ (text.count(FENCE) % 2 == 1)
            is_code = self.in_code or text.startswith(FENCE)
            unread = "code" if is_code else "a transcription" if self.is_reading else None
            yield Sentence(gap, text, [], unread) if unread else _read(gap, text, self.quoted)
        if last:
            yield Sentence(self.pending, "", [])

    def _values(self) -> Iterator[Sentence]:
        """The sentences of each string value."""
        done = 0
        for value in JSON_STRING.finditer(self.pending):
            if value[2] is None:
                # An escape becomes as many other characters, so that places hold.
                plain = re.sub(r"\\(u....|.)", lambda m: {"n": "\n\n", '"': ' "'}.get(m[1], ";" * len(m[0])), value[1])
                end = value.start(1)
                for each in Splitter(self.quoted)._in_a_value(plain):
                    start = end + len(each.gap)
                    end = start + len(each.text)
                    yield each._replace(gap=self.pending[done:start], text=self.pending[start:end])
                    done = end
        yield Sentence(self.pending[done:], "", [])

    def _in_a_value(self, text: str) -> Iterator[Sentence]:
        self.pending = text
        return self._prose(last=True)
