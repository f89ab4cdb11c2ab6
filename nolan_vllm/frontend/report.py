"""The `nolan` object of an answer: what was applied and, on request, the trace and the check's findings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field
from vllm import RequestOutput
from vllm.tokenizers import TokenizerLike
from vllm.tokenizers.detokenizer_utils import convert_prompt_ids_to_tokens, detokenize_incrementally

from nolan_vllm.check.reader import Findings, Found, Removed, Unchecked
from nolan_vllm.frontend.fields import OFF, Decoding
from nolan_vllm.messages.statistics import TokenStatistics, take_statistics
from nolan_vllm.method.conversation import Message, count_images

LOWEST_LOGPROB = -9999.0  # OpenAI's stand-in for -inf, which JSON lacks


class Token(BaseModel):
    """One generated token. Where the mode is `off` there is no prior, and the numbers are null."""

    token: str = Field(description="The text that it adds. A character that spans tokens belongs to its last one.")
    divergence: float | None = Field(None, description="How much the image changed the prediction, in nats.")
    alpha: float | None = None
    logprob_with_image: float | None = None
    logprob_without_image: float | None = None


def _if_asked(description: str | None = None) -> Any:
    return Field(None, description=description, exclude_if=lambda value: value is None)


class Report(BaseModel):
    mode: str
    gamma: float
    cutoff: float
    tokens: list[Token] | None = _if_asked()
    check: str | None = _if_asked("The check that was applied: off if the request has no image.")
    objects: list[Found] | None = _if_asked("Each mention of an object in the delivered text.")
    removed: list[Removed] | None = _if_asked("What fix held back.")
    unchecked: list[Unchecked] | None = _if_asked("The parts of the delivered text that could not be checked.")


class Tracer:
    """Turns one choice's tokens, in order, into trace entries."""

    def __init__(self, tokenizer: TokenizerLike, prompt: list[int]) -> None:
        self.tokenizer = tokenizer
        self.pieces, self.prefix, self.read = convert_prompt_ids_to_tokens(tokenizer, prompt)

    def _text(self, token_id: int) -> str:
        pieces, text, self.prefix, self.read = detokenize_incrementally(
            self.tokenizer, [token_id], self.pieces, self.prefix, self.read, spaces_between_special_tokens=False
        )
        self.pieces += pieces
        return text

    def entries(self, token_ids: Sequence[int], statistics: list[TokenStatistics]) -> list[Token]:
        if not statistics:
            return [Token.model_validate({"token": self._text(token_id)}) for token_id in token_ids]
        return [
            Token(
                token=self._text(token_id),
                divergence=each.divergence,
                alpha=each.alpha,
                logprob_with_image=max(LOWEST_LOGPROB, min(each.logprob_with_image, 0)),
                logprob_without_image=max(LOWEST_LOGPROB, min(each.logprob_without_image, 0)),
            )
            for token_id, each in zip(token_ids, statistics, strict=True)
        ]


class Reporter:
    """Collects one request's statistics and findings as they come, and hands them out as reports."""

    def __init__(self, traced: bool | None, tokenizer: TokenizerLike) -> None:
        self.applied, self.traced, self.tokenizer = OFF, traced, tokenizer
        self.check: str | None = None
        self.opens_a_turn = False  # then the space that a template leaves to the model is not part of the answer
        self.begun: set[int] = set()
        self.tracers: dict[int, Tracer] = {}
        self.tokens: dict[int, list[Token]] = defaultdict(list)
        self.findings: dict[int, Findings] = defaultdict(Findings)
        self.sent: dict[tuple[int, str], int] = defaultdict(int)

    def start(self, messages: list[Message], asked: Decoding, check: str | None, continues: bool) -> bool:
        """Note what applies to this conversation. True if its objects are to be checked."""
        self.applied, self.opens_a_turn = asked.applied_to(messages), not continues
        if check not in (None, "off"):
            self.check = check if count_images(messages) else "off"
        return self.check not in (None, "off")

    def record(self, result: RequestOutput) -> list[TokenStatistics]:
        """Take the statistics out of an engine's output, keep them for the trace, and return them."""
        every = []
        for output in result.outputs:
            every += (statistics := take_statistics(output))
            opening = self.opens_a_turn and output.index not in self.begun
            if opening and output.text:
                output.text = output.text.removeprefix(" ")
                self.begun.add(output.index)
            if self.traced:
                if output.index not in self.tracers:
                    self.tracers[output.index] = Tracer(self.tokenizer, result.prompt_token_ids or [])
                entries = self.tracers[output.index].entries(output.token_ids, statistics)
                if self.opens_a_turn and entries and not self.tokens[output.index]:
                    entries[0].token = entries[0].token.removeprefix(" ")
                self.tokens[output.index] += entries
        return every

    def report(self, choice: int | None) -> Report:
        """What was applied, with all the entries of `choice`."""
        return Report(**self.applied.model_dump(), check=self.check, **self._lists(choice))

    def news(self, choice: int) -> Report:
        """Like `report`, with the entries that no earlier news has carried."""
        lists = {name: entries[self.sent[choice, name] :] for name, entries in self._lists(choice).items()}
        for name, entries in lists.items():
            self.sent[choice, name] += len(entries)
        return Report(**self.applied.model_dump(), check=self.check, **lists)

    def _lists(self, choice: int | None) -> dict[str, Any]:
        tokens, findings = ([], Findings()) if choice is None else (self.tokens[choice], self.findings[choice])
        return ({"tokens": tokens} if self.traced else {}) | (dict(findings) if self.check in ("flag", "fix") else {})
