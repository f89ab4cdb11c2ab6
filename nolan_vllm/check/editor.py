"""Leaving sentences out so that the rest still reads well: no stray "It", empty heading or gap in the numbers."""

import re
from dataclasses import dataclass

from nolan_vllm.check.sentences import Sentence

# A sentence that leans on the one before it.
REFERS_BACK = re.compile(
    r"(?:[\w-]+\W+){0,4}?(?:its?|they|them|their|he|she|him|his|her|these|those|this(?! (?:image|photo|picture|scene))"
    r"|the (?:other|former|latter|same))\b|(?:both|each|one is|another)\b",
    re.IGNORECASE,
)
ITEM = re.compile(r"(?:[-*+\u2022]|(\d{1,4})[.)])\s")
NUMBERED = re.compile(r"([#* ]*)(\d{1,4})(?=[.)]\s)")
LABEL, PARAGRAPH, LIST = 7, 8, 10  # depths below the six of Markdown's headings


def _depth(sentence: Sentence) -> int:
    """Of a line. The lines after it that are deeper belong to it."""
    text, indent = sentence.text, len(sentence.gap.rpartition("\n")[2])
    if text.startswith("#"):
        return min(len(text) - len(text.lstrip("#")), LABEL - 1)
    if ITEM.match(text):
        return LIST + 2 * indent + (not text[0].isdigit())  # bullets belong to the number above them
    return LIST + 2 * indent if indent > 1 else LABEL if text.endswith((":", "**")) else PARAGRAPH


@dataclass
class Heading:
    sentence: Sentence
    depth: int
    emptied: bool = False


class Editor:
    """It takes each sentence with its verdict, and fills `kept` and `removed`."""

    def __init__(self) -> None:
        self.kept: list[Sentence] = []
        self.removed: list[Sentence] = []
        self.headings: list[Heading] = []  # held until something under them is kept
        self.depth = PARAGRAPH  # of the current line
        self.removing: int | None = None  # the depth of a heading or an item that goes with all that is under it
        self.gap: str | None = None  # the widest before the sentences that were just removed
        self.skipped: dict[int, int] = {}  # how many numbers the list at each depth has lost
        self.begun = self.has_text = False

    def add(self, sentence: Sentence, supported: bool) -> None:
        if sentence.gap.strip() or not sentence.text:  # JSON's syntax, or the end of the text
            self._close_headings(0)
            self.kept.append(Sentence(sentence.gap, "", []))
            sentence, self.gap, self.removing, self.begun = sentence._replace(gap=""), None, None, True
            self.has_text = False
            if not sentence.text:
                return
        if opens_line := "\n" in sentence.gap or not self.begun:
            self.begun, self.depth = True, _depth(sentence)
            self._close_headings(self.depth)
            if self.removing is not None and self.depth <= self.removing:
                self.removing = None
        is_heading = (opens_line and self.depth <= LABEL) or sentence.text.rstrip("*").endswith(":")
        depth = self.depth if opens_line or self.depth >= LIST else PARAGRAPH
        dangles = (
            self.gap is not None and not (opens_line and self.depth != PARAGRAPH) and REFERS_BACK.match(sentence.text)
        )
        if not supported or dangles or self.removing is not None:
            self._remove(sentence, self.depth)
            if self.removing is None and (is_heading or (opens_line and self.depth >= LIST)):
                self.removing = PARAGRAPH if depth == LABEL else depth
            for heading in self.headings:
                heading.emptied = True
        elif is_heading:
            self.headings.append(Heading(self._spaced(sentence), depth))
        else:
            self._keep(self._spaced(sentence), self.depth)

    def _close_headings(self, depth: int) -> None:
        while self.headings and self.headings[-1].depth >= depth:
            if (heading := self.headings.pop()).emptied:
                self._remove(heading.sentence, heading.depth)
            else:
                self._keep(heading.sentence, heading.depth)

    def _spaced(self, sentence: Sentence) -> Sentence:
        """It takes the place of the sentences that went before it."""
        before, self.gap = self.gap, None
        if before is None:
            return sentence
        if not (self.has_text or self.headings):
            return sentence._replace(gap="")
        if "\n" in sentence.gap:
            return sentence._replace(gap="\n" * (before.count("\n") - sentence.gap.count("\n")) + sentence.gap)
        return sentence._replace(gap=before)

    def _remove(self, sentence: Sentence, depth: int) -> None:
        self.removed.append(sentence)
        self.gap = max(sentence.gap if self.gap is None else self.gap, sentence.gap, key=lambda gap: gap.count("\n"))
        if number := NUMBERED.match(sentence.text):
            self.skipped[depth] = 1 + self.skipped.get(depth, 0) * (int(number[2]) > 1)

    def _keep(self, sentence: Sentence, depth: int) -> None:
        held, self.headings, self.has_text = self.headings, [], True
        for heading in held:
            self._keep(heading.sentence, heading.depth)
        if number := NUMBERED.match(sentence.text):
            self.skipped[depth] = self.skipped.get(depth, 0) * (int(number[2]) > 1)
            if self.skipped[depth]:
                text = f"{number[1]}{max(1, int(number[2]) - self.skipped[depth])}{sentence.text[number.end() :]}"
                shift = len(text) - len(sentence.text)
                moved = [each._replace(start=each.start + shift, end=each.end + shift) for each in sentence.mentions]
                sentence = sentence._replace(text=text, mentions=moved)
        self.kept.append(sentence)
