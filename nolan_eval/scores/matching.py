"""Whether a reply gives an answer, however the two spell their numbers and dates."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime

from dateutil import parser

NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
SPELLINGS = {word: str(number) for number, word in enumerate(NUMBERS)}
ARTICLES = {"a", "an", "the"}
UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"  # in Chinese and Japanese each character counts as a word
WORD = re.compile(rf"(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[{UNSPACED}]|[^\W\d{UNSPACED}]+")
NUMBER = re.compile(r"-?\d+(\.\d+)?")
DAY, MONTH = r"\d\d?(?:st|nd|rd|th|\.)?", r"[A-Za-z]{3,9}\.?"
DATE = re.compile(
    rf"\b(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|(?:{DAY}[ -]{MONTH}|{MONTH} {DAY}),?[ -]\d{{4}})\b"
)
THOUGHT = re.compile(
    r"(?s)^.*(?:</think>|</thinking>|\[/THINK\]|\u25c1/think\u25b7)|^\s*(?:<think(?:ing)?>|\[THINK\]).*"
)


def without_thinking(text: str) -> str:
    """A server with no reasoning parser leaves it in the text. The opening tag is often in the prompt."""
    return THOUGHT.sub("", text)


def _spelling(word: str) -> str:
    """One form for each number, so that two, 2 and 2.0 agree, as do 1,200 and 1200, and 12,5 and 12.5."""
    word = re.sub(r",(?=\d{3}\b)", "", word).replace(",", ".")
    return SPELLINGS.get(word) or (word.rstrip("0").rstrip(".") if "." in word else word)


def words(text: str) -> list[str]:
    return [_spelling(word) for word in WORD.findall(unicodedata.normalize("NFKC", text).casefold())]


def dates(text: str) -> set[date]:
    """Each date that the text could mean: 03/04/2026 gives two."""
    found = set()
    for written in DATE.findall(text):
        for day_first in {False, not written[:4].isdigit()}:
            with suppress(ValueError, OverflowError):
                found.add(parser.parse(written, default=datetime(1, 1, 1), dayfirst=day_first).date())
    return found


def same_date(text: str, answer: str) -> bool:
    """An ambiguous date counts if the other side is not, or is written in the same order."""
    if not DATE.fullmatch(answer):
        return False
    wanted = dates(answer)
    return any(dates(each) & wanted and min(len(dates(each)), len(wanted)) == 1 for each in DATE.findall(text))


def is_close(said: str, wanted: str, tolerance: float) -> bool:
    """Two words that are numbers, within a share of the right one."""
    if not (NUMBER.fullmatch(said) and NUMBER.fullmatch(wanted)):
        return False
    return abs(float(said) - float(wanted)) <= tolerance * abs(float(wanted)) * (1 + 1e-9)


def says(text: str, answer: str, tolerance: float = 0) -> bool:
    said, wanted = words(text), words(answer)
    if len(wanted) > 1 and wanted[0] in ARTICLES:
        wanted = wanted[1:]
    if not wanted or wanted[0] in ARTICLES:  # option A, which any sentence could hold by chance
        return text.strip(" \n.()").casefold() == answer.strip(".()").casefold()
    if same_date(text, answer) or any(said[start : start + len(wanted)] == wanted for start in range(len(said))):
        return True
    numbers = [word for word in said if NUMBER.fullmatch(word)]
    return bool(tolerance) and len(wanted) == len(numbers) == 1 and is_close(numbers[0], wanted[0], tolerance)
