"""The results as tables of text, which the terminal and the HTML page both show."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from nolan_eval.results import Comparison, Estimate, Results
from nolan_eval.scores.bootstrap import FEWEST_CHANGED

UNITS = {"length": "words", "score": "points"}  # the rest are percentages
Naming = Callable[[str], str]  # what to call an arm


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


def unit(metric: str) -> str:
    return UNITS.get(metric, "%")


def change(results: Results, comparison: Comparison, metric: str) -> str:
    found = comparison.overall[metric]
    if not found.value == found.low == found.high == 0:
        return interval(found)
    pairs = [[item.answers.get(arm) for arm in (comparison.arm, comparison.control)] for item in results.items]
    same = all(ours.reading == theirs.reading for ours, theirs in pairs if ours and theirs)
    return "no answer changed" if same else "no score changed"


def heading(results: Results) -> str:
    images = len({item.question.image for item in results.items})
    return f"{results.benchmark} on {results.model}: {len(results.items)} questions, {images} images"


def _scores(results: Results, called: Naming) -> Table:
    names = [metric.name for metric in results.metrics]
    rows = [
        [
            called(score.arm),
            *(number(score.overall[name].value) for name in names),
            str(score.images),
            str(score.failed),
        ]
        for score in results.scores
    ]
    return Table("Scores", ["arm", *(f"{name} ({unit(name)})" for name in names), "images", "failed"], rows)


def _parts(results: Results, called: Naming) -> Table:
    main, parts = results.metrics[0].name, list(results.scores[0].parts)
    rows = [[called(score.arm), *(number(score.parts[part][main].value) for part in parts)] for score in results.scores]
    return Table(f"Each part's {main} ({unit(main)})", ["arm", *parts], rows if len(parts) > 1 else [])


def _comparisons(results: Results, called: Naming) -> Table:
    main, *others = results.metrics
    shown = [main.name, *(metric.name for metric in others if metric.guard or metric.name == "yes rate")]
    ratios = [metric.name for metric in results.metrics if metric.ratio]

    def row(each: Comparison) -> list[str]:
        figures = [change(results, each, name) for name in shown]
        figures[1:1] = [interval(each.ratios[name], ".2f") for name in ratios]
        return [called(each.arm), called(each.control), each.verdict, *figures]

    header = ["arm", "against", "verdict", main.name, *(f"{name} ratio" for name in ratios), *shown[1:]]
    title = f"Differences in points, with 95% intervals (a verdict needs {FEWEST_CHANGED} images that changed)"
    return Table(title, header, [row(each) for each in results.comparisons], labels=3)


def _flagging(results: Results, called: Naming) -> Table:
    rows = [
        [
            called(each.arm),
            *map(str, (each.objects, each.invented)),
            *(interval(each.auroc, ".2f"), interval(each.precision, ".0f"), interval(each.recall, ".0f")),
        ]
        for each in results.flagging
    ]
    header = ["arm", "objects", "invented", "AUROC", "precision (%)", "recall (%)"]
    return Table("How well the check flags invented objects", header, rows)


def _failures(results: Results, _: Naming) -> Table:
    failures = [(reason, item.question.image.name) for item in results.items for reason in item.failures.values()]
    examples, counts = dict(failures), Counter(reason for reason, _ in failures)
    rows = [[reason, examples[reason], str(count)] for reason, count in counts.most_common(10)]
    title = "Failed requests. Their images are not scored; run the command again to retry them"
    return Table(title, ["reason", "for example", "count"], rows, labels=2)


def tables(results: Results, called: Naming = str) -> list[Table]:
    builders = (_scores, _parts, _comparisons, _flagging, _failures)
    return [table for build in builders if (table := build(results, called)).rows]
