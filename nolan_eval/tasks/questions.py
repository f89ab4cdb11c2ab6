"""A user's own questions, with yes, no or a short phrase as the answer."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from nolan_client.errors import Problem
from nolan_eval.tasks import Answered, Judgement, Metric, Question, Tally, Task, pope

NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
SPELLINGS = {word: str(number) for number, word in enumerate(NUMBERS)}
ARTICLES = {"a", "an", "the"}
UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"  # in Chinese and Japanese each character counts as a word
WORD = re.compile(rf"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[{UNSPACED}]|[^\W\d{UNSPACED}]+")


def _spelling(word: str) -> str:
    """One form for each number, so that two, 2 and 2.0 agree, as do 1,200 and 1200, and 12,5 and 12.5."""
    word = re.sub(r",(?=\d{3}\b)", "", word).replace(",", ".")
    return SPELLINGS.get(word) or (word.rstrip("0").rstrip(".") if "." in word else word)


def _words(text: str) -> list[str]:
    return [_spelling(word) for word in WORD.findall(unicodedata.normalize("NFKC", text).casefold())]


def _says(text: str, answer: str) -> bool:
    said, wanted = _words(text), _words(answer)
    if len(wanted) > 1 and wanted[0] in ARTICLES:
        wanted = wanted[1:]
    if not wanted or wanted[0] in ARTICLES:  # option A, which any sentence could hold by chance
        return text.strip(" \n.()").casefold() == answer.strip(".()").casefold()
    return any(said[start : start + len(wanted)] == wanted for start in range(len(said)))


def judge(question: Question, text: str) -> Judgement:
    if question.truth[0] in ("yes", "no"):
        return pope.judge(question, text)
    return Judgement("right", 0) if _says(text, question.truth[0]) else Judgement("wrong", 1)


def tally(answered: Answered) -> Tally:
    return {"accuracy": (sum(not judge(question, text).faults for question, text in answered), len(answered))}


def load(files: Sequence[Path], folder: Path | None, suffix: str, limit: int | None) -> Task:
    problems: list[str] = []
    parts = {
        path: [row._replace(answer=pope.label(row.answer) or row.answer) for row in rows]
        for path, rows in pope.read_parts(files, problems).items()
    }
    questions = pope.to_questions(parts, folder, suffix, limit, problems)
    answers = {row.answer for rows in parts.values() for row in rows}
    if answers <= pope.DIGITS.keys():
        raise Problem("every answer is 1 or 0, which could be a count or a label; write yes and no, or one and zero")
    if answers <= {"yes", "no"}:
        return Task("questions", questions, pope.METRICS, pope.judge, pope.tally)
    return Task("questions", questions, [Metric(name="accuracy")], judge, tally)
