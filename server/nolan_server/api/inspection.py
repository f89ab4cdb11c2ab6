"""The object check on a server: its questions run in the engine while the answer goes on."""

import asyncio
from contextlib import aclosing, suppress
from typing import Any
from uuid import uuid4

from vllm.exceptions import VLLMClientError

from nolan_server import metrics
from nolan_vllm.check.questions import MOST_NAMES, Questions
from nolan_vllm.check.reader import LEAST_PROBABILITY, Findings, Reader

PREFIX = f"check-{uuid4().hex}-"  # of a question's id. No client can guess it
AT_ONCE, AT_ONCE_FOR_A_REQUEST = 128, 32
_turns = asyncio.Semaphore(AT_ONCE)


def hide_questions(engine: Any) -> None:
    """From vLLM's request metrics, and from its limit on the queue, which their request has passed already."""

    def unless_hidden(stock: Any) -> Any:
        return lambda state, *args: None if state.request_id.startswith(PREFIX) else stock(state, *args)

    outputs, admit = engine.output_processor, engine.check_admission
    outputs._update_stats_from_output = unless_hidden(outputs._update_stats_from_output)
    outputs._update_stats_from_finished = unless_hidden(outputs._update_stats_from_finished)
    engine.check_admission = lambda n=1, request_id=None: (request_id or "").startswith(PREFIX) or admit(n, request_id)


class Inspection:
    """For one request. Its choices share the verdicts."""

    def __init__(self, engine: Any, questions: Questions, fix: bool, quoted: str) -> None:
        self.engine, self.questions, self.fix, self.quoted = engine, questions, fix, quoted
        self.placement: dict[str, Any] = {}  # the request's adapter, priority and engine
        self.probabilities: dict[str, float | None] = {}
        self.asked: dict[str, asyncio.Task[None]] = {}
        self.turns = asyncio.Semaphore(AT_ONCE_FOR_A_REQUEST)
        self.readers: dict[int, dict[int | None, Reader]] = {}

    def add(self, choice: int, chunk: str, tool_call: int | None = None) -> None:
        readers = self.readers.setdefault(choice, {})
        if tool_call not in readers:
            readers[tool_call] = Reader(self.probabilities, self.fix, self.quoted, tool_call)
        self._ask(readers[tool_call].add(chunk))

    async def take(self, choice: int, findings: Findings, last: bool) -> str:
        """The text that is ready, whose findings go into `findings`. At the last, it waits for every verdict."""
        readers, text = self.readers.get(choice, {}), ""
        if last:
            for reader in readers.values():
                self._ask(reader.add("", last=True))
            await asyncio.gather(*self.asked.values())
        for tool_call, reader in readers.items():
            ready, found = reader.take()
            text += ready if tool_call is None else ""
            findings.extend(found)
        return text

    def close(self) -> None:
        for task in self.asked.values():
            task.cancel()

    def _ask(self, names: list[str]) -> None:
        for name in names:
            if name not in self.asked and len(self.asked) < MOST_NAMES:
                self.asked[name] = asyncio.create_task(self._answer(name))
            elif name not in self.asked:
                self.probabilities[name] = None

    async def _answer(self, name: str) -> None:
        probability = None
        async with self.turns, _turns:
            prompt, params = self.questions.prompt(name), self.questions.params
            results = self.engine.generate(prompt, params, PREFIX + uuid4().hex, **self.placement)
            with suppress(VLLMClientError):  # the images left no room in the context for the question
                async with aclosing(results):
                    async for result in results:
                        probability = self.questions.probability(result)
        self.probabilities[name] = probability
        if probability is not None:
            metrics.CHECKED.inc()
            metrics.UNSUPPORTED.inc(probability < LEAST_PROBABILITY)
