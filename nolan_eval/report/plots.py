"""The geometry of the report's chart: labelled bars with their intervals, in percent of its width."""

from typing import NamedTuple

from nolan_eval.report.tables import unit
from nolan_eval.report.verdicts import meaning
from nolan_eval.results import Results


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


def chart(results: Results) -> Plot:
    """The main metric of each arm."""
    main = results.metrics[0]
    found = [(results.arms[score.arm], score.overall[main.name]) for score in results.scores]
    drawn = [
        (arm, each.value, [each.value if point is None else point for point in (each.value, each.low, each.high)])
        for arm, each in found
        if each.value is not None
    ]
    most = max((point for *_, points in drawn for point in points), default=1) or 1

    def place(value: float) -> float:
        return round(100 * value / most, 2)

    suffix = unit(main.name).replace("points", " points")
    marks = [
        Mark(arm.label, "control" if arm.is_control else "nolan", f"{value:.1f}{suffix}", *map(place, points))
        for arm, value, points in drawn
    ]
    return Plot(f"{meaning(main.name).capitalize()} ({main.better} is better)", marks)
