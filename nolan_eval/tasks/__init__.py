"""Each task reads its own files and judges its own answers. The rest of the package sees only these types."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from nolan_client.errors import raise_all


class Question(BaseModel, frozen=True):
    part: str  # a POPE split, an MME subtask, or the name of a file
    image: Path
    prompt: str
    truth: tuple[str, ...]  # the right answer, or the objects in the image


class Metric(BaseModel, frozen=True):
    """Every metric is a ratio of two sums over images, which is what lets one bootstrap serve them all."""

    name: str
    better: Literal["higher", "lower"] | None = "higher"
    scale: float = 100
    summed: bool = False  # the whole is the sum of the parts' values, not their pooled counts
    guard: bool = False  # a gain in the main metric does not count if this one is harmed
    ratio: bool = False  # comparisons also give the ratio


class Verdict(BaseModel, frozen=True):
    """The object check's, on one mention."""

    name: str
    probability: float | None
    supported: bool | None


class Checked(BaseModel):
    removed: list[str]
    verdicts: list[Verdict]  # on the delivered text and the removed


class Judgement(NamedTuple):
    reading: str  # what the scorer took the answer to say
    faults: int


Answered = Sequence[tuple[Question, str]]  # one image's questions in one part, with their answers
Tally = dict[str, tuple[float, float]]  # each metric's numerator and denominator


@dataclass(frozen=True)
class Task:
    name: str
    questions: list[Question]
    metrics: Sequence[Metric]  # the first gives the verdict
    judge: Callable[[Question, str], Judgement]
    tally: Callable[[Answered], Tally]
    captions: bool = False
    fields: dict[str, Any] = field(default_factory=dict)  # for every request
    # For each object that a checked answer named: whether it is invented, and the verdicts on its mentions.
    labelled: Callable[[Question, str, Checked], list[tuple[bool, list[Verdict]]]] | None = None


def first_images(images: Iterable[Path], limit: int | None) -> set[Path]:
    """A fixed shuffle, so that a larger limit keeps the images of a smaller one."""
    return set(sorted(set(images), key=lambda image: (sha256(image.name.encode()).digest(), image))[:limit])


def check_images(places: dict[Path, str], problems: Sequence[str] = ()) -> None:
    """`places` says where each image was named."""
    missing = [
        f"{place}: no image at {image}"
        for image, place in places.items()
        if not (image.is_file() and image.stat().st_size)
    ]
    if len(missing) == len(places) > 0:
        missing = [f"{missing[0]}, and none of the others is there; name their folder with --images"]
    raise_all([*problems, *missing])
