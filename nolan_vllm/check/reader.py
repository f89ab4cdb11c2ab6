"""One text on its way through the check: chunks go in, and come out with their findings once the verdicts are in."""

from collections import deque
from collections.abc import Mapping

from pydantic import BaseModel, Field

from nolan_vllm.check.editor import Editor
from nolan_vllm.check.sentences import Sentence, Splitter

LEAST_PROBABILITY = 0.4  # of an object that is supported
NOTHING_LEFT = "[The answer was held back: it named objects that were not found in the picture.]"


class Found(BaseModel):
    """One mention of an object. Where the model gave no yes or no, the verdict is null."""

    name: str
    start: int = Field(description="In Unicode code points.")
    end: int
    probability: float | None = Field(description="Of a yes, when the model is asked whether the picture has it.")
    supported: bool | None
    tool_call: int | None = Field(
        None, exclude_if=lambda index: index is None, description="The places are in this call's arguments."
    )


class Removed(BaseModel):
    text: str
    objects: list[Found] = Field(description="Their places are in `text`.")


class Unchecked(BaseModel):
    start: int
    end: int
    reason: str
    tool_call: int | None = Field(None, exclude_if=lambda index: index is None)


class Findings(BaseModel):
    objects: list[Found] = []
    removed: list[Removed] = []
    unchecked: list[Unchecked] = []

    def extend(self, other: "Findings") -> None:
        self.objects += other.objects
        self.removed += other.removed
        self.unchecked += other.unchecked


class Reader:
    """`probabilities` is filled by whoever asks the model. A sentence waits until it has all of its names."""

    def __init__(
        self, probabilities: Mapping[str, float | None], fix: bool, quoted: str = "", tool_call: int | None = None
    ) -> None:
        self.probabilities, self.tool_call = probabilities, tool_call
        self.splitter, self.editor = Splitter(quoted), Editor() if fix else None
        self.waiting: deque[Sentence] = deque()
        self.unsent, self.length = "", 0
        self.has_words = self.has_losses = self.ending = False

    def add(self, chunk: str, last: bool = False) -> list[str]:
        """The names to ask about."""
        sentences = list(self.splitter.add(chunk, last))
        self.waiting += sentences
        self.unsent, self.ending = self.unsent + chunk, last
        return [mention.name for sentence in sentences for mention in sentence.mentions]

    def take(self) -> tuple[str, Findings]:
        """The text and the findings that are ready. Without `fix`, no text waits."""
        ready, findings = [], Findings()
        while self.waiting and all(each.name in self.probabilities for each in self.waiting[0].mentions):
            ready.append(self.waiting.popleft())
        text, self.unsent = self.unsent, ""
        if editor := self.editor:
            for sentence in ready:
                editor.add(sentence, all(each.supported is not False for each in self._found(sentence, 0)))
            findings.removed = [Removed(text=each.text, objects=self._found(each, 0)) for each in editor.removed]
            ready, editor.kept, editor.removed = editor.kept, [], []
            text = "".join(sentence.gap + sentence.text for sentence in ready)
            self.has_words |= bool(text.strip())
            self.has_losses |= bool(findings.removed)
            if self.ending and not self.waiting and self.has_losses and not self.has_words:
                text, self.has_words = NOTHING_LEFT, True
        for sentence in ready:
            start = self.length + len(sentence.gap)
            self.length = start + len(sentence.text)
            findings.objects += (found := self._found(sentence, start))
            if reason := sentence.unread or ("no verdict" if any(each.supported is None for each in found) else None):
                findings.unchecked += [Unchecked(start=start, end=self.length, reason=reason, tool_call=self.tool_call)]
        return text, findings

    def _found(self, sentence: Sentence, offset: int) -> list[Found]:
        return [
            Found(
                name=name,
                start=offset + start,
                end=offset + end,
                probability=(probability := self.probabilities[name]),
                supported=None if probability is None else probability >= LEAST_PROBABILITY,
                tool_call=self.tool_call,
            )
            for name, start, end in sentence.mentions
        ]
