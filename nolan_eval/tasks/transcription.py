"""Reading the text in an image, scored by word error rate."""

import re
import unicodedata

from rapidfuzz.distance import Levenshtein

from nolan_eval.inputs.files import Files
from nolan_eval.scores.matching import UNSPACED
from nolan_eval.tasks import Answered, Judgement, Metric, Question, Tally, Task

PROMPT = "Transcribe the text in the image exactly."
METRICS = (Metric(name="word error rate", better="lower"), Metric(name="exact"))


def _words(text: str) -> list[str]:
    """Case and accents count. Line breaks do not, nor does punctuation around a word."""
    spaced = re.sub(f"([{UNSPACED}])", r" \1 ", unicodedata.normalize("NFC", text))
    return [word for each in spaced.split() if (word := each.strip(".,;:!?\"'()\u3001\u3002"))]


def judge(question: Question, text: str) -> Judgement:
    errors = Levenshtein.distance(_words(question.truth[0]), _words(text))
    return Judgement(f"word errors: {errors}", errors)


def tally(answered: Answered) -> Tally:
    errors = [judge(*each).faults for each in answered]
    length = sum(len(_words(question.truth[0])) for question, _ in answered)
    return {"word error rate": (sum(errors), length), "exact": (errors.count(0), len(errors))}


def load(files: Files) -> Task:
    return Task("transcription", files.questions(question=PROMPT), METRICS, judge, tally)
