"""The results as one HTML file that loads nothing and runs no script."""

from io import BytesIO
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageOps

from nolan_client.connection import data_url
from nolan_eval.arms import plain
from nolan_eval.report.plots import chart
from nolan_eval.report.tables import heading, tables
from nolan_eval.report.verdicts import findings
from nolan_eval.results import Answer, Results
from nolan_eval.tasks import Question

SHOWN = 25  # changed answers of each kind, for each arm
FIRST = 3  # of them, at the top of the page
THUMBNAIL = (240, 180)


class Change(NamedTuple):
    question: Question
    before: Answer
    after: Answer

    @property
    def kind(self) -> str:
        gain = self.before.faults - self.after.faults
        return "better" if gain > 0 else "worse" if gain < 0 else "different"


def _changes(results: Results, arm: str, control: str) -> dict[str, list[Change]]:
    """By kind. A question that several parts share is listed once."""
    distinct = {(item.question.image, item.question.prompt): item for item in results.items}
    kinds: dict[str, list[Change]] = {"better": [], "worse": [], "different": []}
    for item in distinct.values():
        before, after = item.answers.get(control), item.answers.get(arm)
        if before and after and (before.reading, before.faults) != (after.reading, after.faults):
            change = Change(item.question, before, after)
            kinds[change.kind].append(change)
    return kinds


def _thumbnail(path: Path) -> str | None:
    """None for an image that has moved, or that only the server can decode."""
    try:
        with Image.open(path) as image:
            image.thumbnail(THUMBNAIL)
            ImageOps.exif_transpose(image).convert("RGB").save(small := BytesIO(), "JPEG", quality=70)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return data_url(small.getvalue(), "small.jpg")


def render(results: Results) -> str:
    pairs = [(name, plain(arm).name) for name, arm in results.arms.items() if not arm.is_control]
    changes = {pair: _changes(results, *pair) for pair in pairs}
    shown = {each.question.image for kinds in changes.values() for kind in kinds.values() for each in kind[:SHOWN]}
    # The arm with the most changes leads, with one change of each kind before a second of any.
    lead = max(changes, key=lambda pair: sum(map(len, changes[pair].values())), default=None)
    first = [each for row in zip_longest(*changes[lead].values()) for each in row if each][:FIRST] if lead else []
    labels = {name: arm.label for name, arm in results.arms.items()}
    loader = PackageLoader(__package__, ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.get_template("page.html").render(
        results=results,
        heading=heading(results),
        labels=labels,
        findings=findings(results),
        tables=tables(results, labels.__getitem__),
        chart=chart(results),
        lead=lead,
        first=first,
        changes=changes,
        limit=SHOWN,
        photos={path: (index, url) for index, path in enumerate(sorted(shown)) if (url := _thumbnail(path))},
    )
