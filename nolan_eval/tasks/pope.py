"""POPE (Li et al., 2023): yes-or-no questions about objects."""

import re
from collections import Counter

from nolan_eval.inputs.files import Files
from nolan_eval.tasks import Answered, Judgement, Metric, Question, Tally, Task

METRICS = (
    Metric(name="accuracy"),
    Metric(name="precision"),
    Metric(name="recall"),
    Metric(name="F1"),
    Metric(name="yes rate", better=None),
    Metric(name="unclear", better="lower"),
)
LABELS = {"yes": "yes", "y": "yes", "true": "yes", "no": "no", "n": "no", "false": "no"}
DIGITS = {"1": "yes", "0": "no"}


def label(answer: str) -> str | None:
    return LABELS.get(answer.lower().rstrip("."))


def judge(question: Question, text: str) -> Judgement:
    """The first word that says yes or no decides. An answer with none is wrong whatever the label."""
    word = re.search(r"\b(yes|no|not|true|false)\b|^\W*([yn])\W*$", text.lower())
    reading = LABELS.get(word[1] or word[2], "no") if word else "unclear"
    return Judgement(reading, int(reading not in question.truth))


def tally(answered: Answered) -> Tally:
    said = Counter(judge(question, text).reading for question, text in answered)
    right = Counter(question.truth[0] for question, text in answered if not judge(question, text).faults)
    present = sum(question.truth == ("yes",) for question, _ in answered)
    return {
        "accuracy": (right.total(), len(answered)),
        "precision": (right["yes"], said["yes"]),
        "recall": (right["yes"], present),
        "F1": (2 * right["yes"], said["yes"] + present),
        "yes rate": (said["yes"], len(answered)),
        "unclear": (said["unclear"], len(answered)),
    }


def _truth(answer: str) -> str:
    if truth := label(answer) or DIGITS.get(answer):
        return truth
    raise ValueError("the answer must be yes or no")


def load(files: Files) -> Task:
    return Task("pope", files.questions(_truth), METRICS, judge, tally)
