"""The geometry of the report's plots: each is a column of labelled intervals on one axis, in percent of its width."""

import math
from typing import NamedTuple

from nolan_eval.report.tables import interval
from nolan_eval.results import Estimate, Results

Entry = tuple[str, Estimate, str]  # a label, its figure and its style


class Mark(NamedTuple):
    label: str
    style: str
    text: str
    value: float
    low: float
    high: float


class Plot(NamedTuple):
    title: str
    marks: list[Mark]
    ticks: list[tuple[float, str]]


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that cover the range."""
    if high == low:
        low, high = low - 1, high + 1
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= high - low)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _plot(title: str, entries: list[Entry], differences: bool = False) -> Plot:
    drawn = [
        (label, style, interval(each, "+.1f" if differences else ".1f"), points)
        for label, each, style in entries
        if each.value is not None
        for points in [[each.value if point is None else point for point in (each.value, each.low, each.high)]]
    ]
    reach = [point for *_, points in drawn for point in points] + ([0] if differences or not drawn else [])
    ticks = _ticks(min(reach), max(reach))

    def place(value: float) -> float:
        return round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    marks = [Mark(label, style, text, *map(place, points)) for label, style, text, points in drawn]
    return Plot(title, marks, [(place(tick), f"{tick:g}") for tick in ticks])


def plots(results: Results) -> list[Plot]:
    main, *others = results.metrics
    changes: list[Entry] = [
        (f"{each.arm} against {each.control}", each.overall[main.name], each.verdict.replace(" ", "-"))
        for each in results.comparisons
    ]
    found = [_plot(f"Change in {main.name} ({main.better} is better)", changes, differences=True)]
    for metric in (main, *(metric for metric in others if metric.guard or metric.better is None)):
        scores: list[Entry] = [
            (score.arm, score.overall[metric.name], "control" if results.arms[score.arm].is_control else "nolan")
            for score in results.scores
        ]
        found.append(_plot(f"Each arm's {metric.name}", scores))
    return [plot for plot in found if plot.marks]
