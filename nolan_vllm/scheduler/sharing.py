"""Keeping one request from holding up the rest: its choices get a share of the batch, and its grammar a lane."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from vllm.v1.request import Request

LARGE_GRAMMAR = 8192  # characters
SMALL_AT_ONCE = 16


class Shares:
    """The choices of one request are a family. More of them start only while it has under half of the engine."""

    def __init__(self, slots: int, tokens: int) -> None:
        self.slots, self.tokens = slots, tokens
        self.family: dict[Request, str] = {}  # priors too
        self.full: set[str] = set()
        self.counted_at: object = None

    def is_full(self, request: Request, running: Iterable[Request], moment: object) -> bool:
        """`moment` changes whenever `running` may have."""
        if request not in self.family:
            return False
        if moment != self.counted_at:
            answers = defaultdict(list)
            for each in running:
                if each in self.family:
                    answers[self.family[each]].append(each.num_output_tokens)
            # Prompts are left out, as a family shares them through the prefix cache.
            self.full = {
                name
                for name, lengths in answers.items()
                if 2 * len(lengths) >= self.slots or 2 * sum(lengths) >= self.tokens
            }
            self.counted_at = moment
        return self.family[request] in self.full


class GrammarLanes:
    """In the place of vLLM's pool for compiling grammars, which has one thread for every two cores."""

    def __init__(self, stock: ThreadPoolExecutor) -> None:
        self.large, self.small = stock, ThreadPoolExecutor(SMALL_AT_ONCE)

    def shutdown(self, *args: Any, **kwargs: Any) -> None:
        for lane in (self.large, self.small):
            lane.shutdown(*args, **kwargs)

    def submit(self, compile_grammar: Callable[..., Any], request: Request, *args: Any) -> Future[Any]:
        assert request.structured_output_request is not None
        _, grammar = request.structured_output_request.structured_output_key
        lane = self.large if len(grammar) > LARGE_GRAMMAR else self.small
        return lane.submit(lambda: None if request.is_finished() else compile_grammar(request, *args))
