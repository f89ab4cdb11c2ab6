"""The object check with no server: once all answers are whole, all their questions run as one batch."""

from typing import Any, NamedTuple

from vllm import RequestOutput

from nolan_vllm.check.questions import MOST_NAMES, Questions
from nolan_vllm.check.reader import Findings, Reader


class Check(NamedTuple):
    questions: Questions
    fix: bool
    quoted: str


def check_all(
    llm: Any, checks: list[Check | None], results: list[RequestOutput], findings: list[dict[int, Findings]]
) -> None:
    """It edits `results`, and fills `findings` by choice."""
    readings, asked = [], []
    for check, result, found in zip(checks, results, findings, strict=True):
        if check:
            probabilities: dict[str, float | None] = {}
            for output in result.outputs:
                reader = Reader(probabilities, check.fix, check.quoted)
                probabilities |= dict.fromkeys(reader.add(output.text, last=True))
                readings.append((reader, output, found))
            asked += [(check.questions, name, probabilities, result) for name in list(probabilities)[:MOST_NAMES]]
    if asked:
        for questions, name, _, result in asked:
            llm._add_request(questions.prompt(name), questions.params, lora_request=result.lora_request)
        answers = llm._run_engine(RequestOutput, use_tqdm=False)
        for (questions, name, probabilities, _), answer in zip(asked, answers, strict=True):
            probabilities[name] = questions.probability(answer)
    for reader, output, found in readings:
        output.text, found[output.index] = reader.take()
