"""Filling in a JSON schema from an image, scored field by field."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jsonschema import SchemaError, validators

from nolan_client.errors import Problem
from nolan_eval.inputs.files import Files
from nolan_eval.inputs.rows import read_text
from nolan_eval.scores.matching import DATE, is_close, same_date, words
from nolan_eval.tasks import Answered, Judgement, Metric, Question, Tally, Task

METRICS = (Metric(name="fields right"), Metric(name="all right"), Metric(name="valid JSON", guard=True))
INVALID = "not valid under the schema"


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves, each under its path, such as items.0.price."""
    if isinstance(value, dict | list) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(inner, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def _agree(given: Any, wanted: Any, tolerance: float) -> bool:
    if not all(type(each) in (str, int, float) for each in (given, wanted)):
        return type(given) is type(wanted) and given == wanted
    if DATE.fullmatch(str(given)) and same_date(str(given), str(wanted)):
        return True
    said, right = words(str(given)), words(str(wanted))
    return said == right or (type(wanted) is not str and len(said) == 1 and is_close(said[0], right[0], tolerance))


def judge(validator: Any, tolerance: float, question: Question, text: str) -> Judgement:
    wanted = dict(_fields(json.loads(question.truth[0])))
    try:
        is_valid = validator.is_valid(value := json.loads(text))
    except (ValueError, RecursionError):
        is_valid = False
    if not is_valid:
        return Judgement(INVALID, len(wanted))
    given = dict(_fields(value))
    wrong = [path for path, right in wanted.items() if not _agree(given.get(path), right, tolerance)]
    return Judgement(f"wrong: {', '.join(wrong)}" if wrong else "right", len(wrong))


def tally(validator: Any, tolerance: float, answered: Answered) -> Tally:
    readings, faults = zip(*(judge(validator, tolerance, *each) for each in answered), strict=True)
    fields = sum(len(dict(_fields(json.loads(question.truth[0])))) for question, _ in answered)
    return {
        "fields right": (fields - sum(faults), fields),
        "all right": (faults.count(0), len(answered)),
        "valid JSON": (len(answered) - readings.count(INVALID), len(answered)),
    }


def _truth(answer: str) -> str:
    if not (answer.startswith("{") and json.loads(answer)):
        raise ValueError("the answer must be a JSON object with the right fields")
    return answer


def load(files: Files, schema_file: Path, tolerance: float) -> Task:
    try:
        schema = json.loads(read_text(schema_file))
        names, kind = ", ".join(schema["properties"]), validators.validator_for(schema)
        kind.check_schema(schema)
    except (ValueError, LookupError, TypeError, SchemaError) as error:
        reason = getattr(error, "message", error)
        raise Problem(f"{schema_file}: expected a JSON schema with properties ({reason})") from None
    questions = files.questions(_truth, question=f"Extract {names} as JSON.", objects=True)
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
    scorers = partial(judge, kind(schema), tolerance), partial(tally, kind(schema), tolerance)
    return Task("extraction", questions, METRICS, *scorers, fields={"response_format": form})
