"""CHAIR (Rohrbach et al., 2018): objects that a caption names and the image lacks."""

import json
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from nolan_client.errors import Problem
from nolan_eval.inputs.vocabulary import Vocabulary, from_labels
from nolan_eval.tasks import (
    Answered,
    Checked,
    Judgement,
    Metric,
    Question,
    Tally,
    Task,
    Verdict,
    check_images,
    first_images,
)

METRICS = (
    Metric(name="CHAIRi", better="lower", ratio=True),
    Metric(name="CHAIRs", better="lower"),
    Metric(name="recall", guard=True),
    Metric(name="length", better=None, scale=1),
)


def judge(vocabulary: Vocabulary, question: Question, text: str) -> Judgement:
    invented = [name for name in vocabulary.objects(text) if name not in question.truth]
    return Judgement(f"invents {', '.join(sorted(set(invented))) or 'nothing'}", len(invented))


def tally(vocabulary: Vocabulary, answered: Answered) -> Tally:
    [(question, text)] = answered
    named, invented = vocabulary.objects(text), judge(vocabulary, question, text).faults
    return {
        "CHAIRi": (invented, len(named)),
        "CHAIRs": (invented > 0, 1),
        "recall": (len(set(named) & set(question.truth)), len(question.truth)),
        "length": (len(text.split()), 1),
    }


def labelled(
    vocabulary: Vocabulary, question: Question, text: str, checked: Checked
) -> list[tuple[bool, list[Verdict]]]:
    """An object that the check did not notice has no verdicts, and so counts as not flagged."""
    names = dict.fromkeys(name for part in (text, *checked.removed) for name in vocabulary.objects(part))
    return [
        (name not in question.truth, [each for each in checked.verdicts if name in vocabulary.objects(each.name)])
        for name in names
    ]


def _from_coco(data: dict[str, Any], field: str) -> dict[str, list[str]]:
    names = {category["id"]: category["name"] for category in data.get("categories", ())}
    by_id: dict[int, list[str]] = {image["id"]: [] for image in data["images"]}
    for annotation in data["annotations"]:
        value = annotation[field]
        by_id[annotation["image_id"]].append(names[value] if field == "category_id" else value)
    return {image["file_name"]: by_id[image["id"]] for image in data["images"]}


def _by_image(path: Path, field: str) -> dict[Path, list[str]]:
    """Reads a COCO annotation file, or an object from file names to lists."""
    try:
        data = json.loads(path.read_bytes())
        lists = _from_coco(data, field) if "annotations" in data else data
        return TypeAdapter(dict[Path, list[str]]).validate_python(lists)
    except (ValueError, LookupError, TypeError, AttributeError):
        expected = f"COCO annotations that have a {field}, or a JSON object from file names to lists of strings"
        raise Problem(f"{path}: expected {expected}") from None


def load(folder: Path, objects: Path, captions: Path | None, synonyms: Path | None, prompt: str, limit: int) -> Task:
    labels = _by_image(objects, "category_id")
    vocabulary = Vocabulary.read(synonyms) if synonyms else from_labels(chain(*labels.values()))
    described = _by_image(captions, "caption") if captions else dict.fromkeys(labels, ())
    if not labels:
        raise Problem(f"{objects} has no images")
    questions, problems = [], []
    for image in sorted(first_images(labels, limit)):
        names = {name: vocabulary.category(name) for name in labels[image]}
        missing = sorted(name for name in names if not names[name])
        problems += [f"{objects}: {name!r} is not {f'in {synonyms}' if synonyms else 'a name'}" for name in missing]
        if image not in described:
            problems.append(f"{captions} has no captions for {image}")
        truth = {*filter(None, names.values())}
        truth.update(*map(vocabulary.objects, described.get(image, ())))
        questions.append(Question(part="captions", image=folder / image, prompt=prompt, truth=tuple(sorted(truth))))
    check_images({question.image: str(objects) for question in questions}, list(dict.fromkeys(problems)))
    scorers = partial(judge, vocabulary), partial(tally, vocabulary)
    return Task("chair", questions, METRICS, *scorers, captions=True, labelled=partial(labelled, vocabulary))
