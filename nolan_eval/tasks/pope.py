"""POPE (Li et al., 2023): yes-or-no questions about objects."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nolan_eval.tasks import Answered, Judgement, Metric, Question, Tally, Task, check_images, first_images
from nolan_eval.tasks.rows import Row, read_rows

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
    """The first yes, no or not decides. An answer with none of them is wrong whatever the label."""
    word = re.search(r"\b(yes|no|not)\b", text.lower())
    reading = "unclear" if not word else "yes" if word[0] == "yes" else "no"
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


def read_parts(files: Sequence[Path], problems: list[str]) -> dict[Path, list[Row]]:
    return {path: read_rows(path, problems) for path in dict.fromkeys(files)}


def to_questions(
    parts: dict[Path, list[Row]], folder: Path | None, suffix: str, limit: int | None, problems: list[str]
) -> list[Question]:
    """One part a file. It stops here if a row was bad or an image is missing."""
    questions: list[Question] = []
    places: dict[Path, str] = {}
    stems = Counter(path.stem for path in parts)
    for path, rows in parts.items():
        images = [(folder or path.parent) / row.image.replace("\\", "/") for row in rows]
        chosen = first_images(images, limit)
        part = path.stem if stems[path.stem] == 1 else str(path)
        for row, image in zip(rows, images, strict=True):
            if image in chosen:
                places.setdefault(image, row.place)
                prompt = f"{row.question} {suffix}".strip()
                questions.append(Question(part=part, image=image, prompt=prompt, truth=(row.answer,)))
    check_images(places, problems)
    return questions


def load(files: Sequence[Path], folder: Path | None, suffix: str, limit: int | None) -> Task:
    problems: list[str] = []
    parts = read_parts(files, problems)
    for rows in parts.values():
        for index, row in enumerate(rows):
            if answer := label(row.answer) or DIGITS.get(row.answer):
                rows[index] = row._replace(answer=answer)
            else:
                problems.append(f"{row.place}: the answer must be yes or no, got {row.answer!r:.60}")
    return Task("pope", to_questions(parts, folder, suffix, limit, problems), METRICS, judge, tally)
