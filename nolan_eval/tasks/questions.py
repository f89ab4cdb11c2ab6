"""A user's own questions, with yes, no or a short phrase as the answer."""

from functools import partial

from nolan_client.errors import Problem
from nolan_eval.inputs.files import Files
from nolan_eval.scores.matching import says
from nolan_eval.tasks import Answered, Judgement, Metric, Question, Tally, Task, pope


def judge(question: Question, text: str, tolerance: float = 0) -> Judgement:
    if question.truth[0] in ("yes", "no"):
        return pope.judge(question, text)
    return Judgement("right", 0) if says(text, question.truth[0], tolerance) else Judgement("wrong", 1)


def tally(answered: Answered, tolerance: float) -> Tally:
    return {"accuracy": (sum(not judge(*each, tolerance).faults for each in answered), len(answered))}


def load(files: Files, tolerance: float) -> Task:
    questions = files.questions(lambda answer: pope.label(answer) or answer)
    answers = {question.truth[0] for question in questions}
    if answers <= pope.DIGITS.keys():
        raise Problem("every answer is 1 or 0, which could be a count or a label; write yes and no, or one and zero")
    if answers <= {"yes", "no"}:
        return Task("questions", questions, pope.METRICS, pope.judge, pope.tally)
    scorers = partial(judge, tolerance=tolerance), partial(tally, tolerance=tolerance)
    return Task("questions", questions, [Metric(name="accuracy")], *scorers)
