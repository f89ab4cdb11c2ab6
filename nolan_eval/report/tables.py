"""The results as tables of text, which the terminal and the HTML page both show."""

from collections import Counter
from typing import NamedTuple

from nolan_eval.results import Comparison, Estimate, Results
from nolan_eval.scores.bootstrap import FEWEST_CHANGED


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many columns hold words, before those that hold numbers


def number(value: float | None, spec: str = ".1f") -> str:
    return "n/a" if value is None else format(value, spec)


def interval(estimate: Estimate, spec: str = "+.1f") -> str:
    if estimate.value is None:
        return "n/a"
    return f"{number(estimate.value, spec)} [{number(estimate.low, spec)}, {number(estimate.high, spec)}]"


def heading(results: Results) -> str:
    images = len({item.question.image for item in results.items})
    return f"{results.benchmark} on {results.model}: {len(results.items)} questions, {images} images"


def _scores(results: Results) -> Table:
    names = [metric.name for metric in results.metrics]
    rows = [
        [score.arm, *(number(score.overall[name].value) for name in names), str(score.images), str(score.failed)]
        for score in results.scores
    ]
    return Table("Scores", ["arm", *names, "images", "failed"], rows)


def _parts(results: Results) -> Table:
    main, parts = results.metrics[0].name, list(results.scores[0].parts)
    rows = [[score.arm, *(number(score.parts[part][main].value) for part in parts)] for score in results.scores]
    return Table(f"Each part's {main}", ["arm", *parts], rows if len(parts) > 1 else [])


def _comparisons(results: Results) -> Table:
    main, *others = results.metrics
    shown = [main.name, *(metric.name for metric in others if metric.guard or metric.name == "yes rate")]
    ratios = [metric.name for metric in results.metrics if metric.ratio]

    def row(each: Comparison) -> list[str]:
        figures = [interval(each.overall[name]) for name in shown]
        figures[1:1] = [interval(each.ratios[name], ".2f") for name in ratios]
        return [each.arm, each.control, each.verdict, *figures]

    header = ["arm", "against", "verdict", main.name, *(f"{name} ratio" for name in ratios), *shown[1:]]
    title = f"Differences, with 95% intervals (a verdict needs {FEWEST_CHANGED} images that changed)"
    return Table(title, header, [row(each) for each in results.comparisons], labels=3)


def _failures(results: Results) -> Table:
    failures = [(reason, item.question.image.name) for item in results.items for reason in item.failures.values()]
    examples, counts = dict(failures), Counter(reason for reason, _ in failures)
    rows = [[reason, examples[reason], str(count)] for reason, count in counts.most_common(10)]
    title = "Failed requests. Their images are not scored; run the command again to retry them"
    return Table(title, ["reason", "for example", "count"], rows, labels=2)


def tables(results: Results) -> list[Table]:
    return [table for build in (_scores, _parts, _comparisons, _failures) if (table := build(results)).rows]
