"""The results file. A change that an older reader would misread needs a new version."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from nolan_client.errors import Problem
from nolan_eval.answers.journal import check_format
from nolan_eval.arms import Arm
from nolan_eval.tasks import Checked, Metric, Question

FORMAT, VERSION = "nolan-eval-results", 1

Verdict = Literal["helps", "harms", "cannot tell"]


class Estimate(BaseModel):
    """A value and its 95% interval. Null stands for undefined or unbounded."""

    value: float | None
    low: float | None
    high: float | None


class Estimates(BaseModel):
    """An estimate for each metric."""

    images: int
    overall: dict[str, Estimate]
    parts: dict[str, dict[str, Estimate]]


class Score(Estimates):
    arm: str
    failed: int  # questions without an answer


class Comparison(Estimates):
    """Its figures are the arm's minus the control's, on the images that both answered."""

    arm: str
    control: str
    ratios: dict[str, Estimate]
    verdict: Verdict


class Flagging(BaseModel):
    """How well the object check told invented objects from real ones, in one arm's answers before they were edited."""

    arm: str
    objects: int
    invented: int
    auroc: Estimate
    precision: Estimate
    recall: Estimate


class Recommendation(BaseModel):
    decoding: str
    flags: str | None
    reason: str


class Answer(BaseModel):
    text: str
    reading: str
    faults: int
    checked: Checked | None = None


class Item(BaseModel):
    question: Question
    answers: dict[str, Answer]  # by arm
    failures: dict[str, str]


class Setup(BaseModel):
    model: str
    max_tokens: int
    seed: int


class Results(Setup):
    format: str = FORMAT
    version: int = VERSION
    benchmark: str
    metrics: list[Metric]
    arms: dict[str, Arm]
    scores: list[Score]
    comparisons: list[Comparison]
    recommendations: list[Recommendation]
    flagging: list[Flagging] = []
    items: list[Item]

    @property
    def failed(self) -> int:
        return sum(score.failed for score in self.scores)


def load(path: Path) -> Results:
    text = path.read_bytes()
    check_format(path, text, FORMAT, VERSION)
    try:
        return Results.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Problem(f"{path} is damaged at {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
