"""The `nolan` object of an answer: what was applied and, on request, the trace."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import BaseModel, Field
from vllm import RequestOutput
from vllm.tokenizers import TokenizerLike
from vllm.tokenizers.detokenizer_utils import convert_prompt_ids_to_tokens, detokenize_incrementally

from nolan_vllm.frontend.fields import OFF
from nolan_vllm.messages.statistics import TokenStatistics, take_statistics

LOWEST_LOGPROB = -9999.0  # OpenAI's stand-in for -inf, which JSON lacks


class Token(BaseModel):
    """One generated token. Where the mode is `off` there is no prior, and the numbers are null."""

    token: str = Field(description="The text that it adds. A character that spans tokens belongs to its last one.")
    divergence: float | None = Field(None, description="How much the image changed the prediction, in nats.")
    alpha: float | None = None
    logprob_with_image: float | None = None
    logprob_without_image: float | None = None


class Report(BaseModel):
    mode: str
    gamma: float
    cutoff: float
    tokens: list[Token] | None = Field(None, exclude_if=lambda tokens: tokens is None)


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
    """Collects one request's statistics as they come, and hands them out as reports."""

    def __init__(self, traced: bool | None, tokenizer: TokenizerLike) -> None:
        self.applied, self.traced, self.tokenizer = OFF, traced, tokenizer
        self.tracers: dict[int, Tracer] = {}
        self.unreported: dict[int, list[Token]] = defaultdict(list)
        self.previewed: dict[int, int] = defaultdict(int)

    def record(self, result: RequestOutput) -> list[TokenStatistics]:
        """Take the statistics out of an engine's output, keep them for the trace, and return them."""
        every = []
        for output in result.outputs:
            every += (statistics := take_statistics(output))
            if self.traced:
                if output.index not in self.tracers:
                    self.tracers[output.index] = Tracer(self.tokenizer, result.prompt_token_ids or [])
                self.unreported[output.index] += self.tracers[output.index].entries(output.token_ids, statistics)
        return every

    def report(self, choice: int | None) -> Report:
        """What was applied, with the entries of `choice` that no earlier report has carried."""
        return self._report([] if choice is None else self.unreported.pop(choice, []))

    def preview(self, choice: int) -> Report:
        """Like `report`, for the entries that no earlier preview has carried. `report` still has them all."""
        entries = self.unreported[choice][self.previewed[choice] :]
        self.previewed[choice] += len(entries)
        return self._report(entries)

    def _report(self, entries: list[Token]) -> Report:
        return Report(**self.applied.model_dump(), tokens=entries if self.traced else None)
