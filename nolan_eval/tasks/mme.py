"""MME's hallucination subset (Fu et al., 2023): two yes-or-no questions an image, in four subtasks."""

from pathlib import Path

from nolan_client.errors import Problem, raise_all
from nolan_eval.inputs.rows import read_text
from nolan_eval.tasks import Answered, Judgement, Metric, Question, Tally, Task, first_images, pope

SUBTASKS = ("existence", "count", "position", "color")
METRICS = (
    Metric(name="score", summed=True),
    Metric(name="accuracy"),
    Metric(name="accuracy+"),
    Metric(name="yes rate", better=None),
    Metric(name="unclear", better="lower"),
)


def judge(question: Question, text: str) -> Judgement:
    """As MME's own scorer, it looks at the first four characters."""
    start = text.strip().lower()[:4]
    reading = "yes" if "yes" in start else "no" if "no" in start else "unclear"
    return Judgement(reading, int(reading not in question.truth))


def tally(answered: Answered) -> Tally:
    readings, faults = zip(*(judge(question, text) for question, text in answered), strict=True)
    accuracy, both = 1 - sum(faults) / len(faults), not any(faults)
    return {
        "score": (accuracy + both, 1),
        "accuracy": (accuracy, 1),
        "accuracy+": (both, 1),
        "yes rate": (readings.count("yes"), len(readings)),
        "unclear": (readings.count("unclear"), len(readings)),
    }


def _pair(path: Path, subtask: str, suffix: str) -> list[Question]:
    # The release keeps an image either beside its questions or in a sister folder.
    folder = path.parent.parent / "images" if path.parent.name == "questions_answers_YN" else path.parent
    images = (folder / f"{path.stem}.{extension}" for extension in ("jpg", "png", "jpeg"))
    if not (image := next(filter(Path.is_file, images), None)):
        raise Problem(f"{path}: no image named {path.stem} in {folder}")
    questions = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        question, _, answer = line.strip().rpartition("\t")
        if question and (truth := pope.label(answer.strip())):
            questions.append(Question(part=subtask, image=image, prompt=f"{question} {suffix}".strip(), truth=(truth,)))
        elif line.strip():
            raise Problem(f"{path}, line {number}: expected a question, a tab, and Yes or No")
    if len(questions) != 2:
        raise Problem(f"{path}: MME has two questions an image, found {len(questions)}")
    return questions


def load(folder: Path, suffix: str, limit: int | None) -> Task:
    questions, problems = [], []
    for subtask in SUBTASKS:
        if not (files := list((folder / subtask).rglob("[!.]*.txt"))):
            problems.append(f"no questions in {folder / subtask}; give the folder that holds {', '.join(SUBTASKS)}")
        for path in sorted(first_images(files, limit)):
            try:
                questions += _pair(path, subtask, suffix)
            except Problem as problem:
                problems.append(str(problem))
    raise_all(problems)
    return Task("mme", questions, METRICS, judge, tally)
