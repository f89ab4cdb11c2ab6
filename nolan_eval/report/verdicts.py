"""What a run found, in plain words."""

from typing import NamedTuple

from nolan_eval.arms import plain
from nolan_eval.report.tables import change, number, unit
from nolan_eval.results import Estimate, Results

MEANINGS = {
    "CHAIRi": "named objects that are not in the picture",
    "CHAIRs": "captions with an invented object",
    "recall": "real objects that are named",
    "accuracy": "answers that are right",
    "word error rate": "words read wrongly",
    "fields right": "fields filled in rightly",
}
WORDS = {"helps": "does better than", "harms": "does worse than", "cannot tell": "is not clearly better or worse than"}


class Finding(NamedTuple):
    verdict: str
    headline: str
    detail: str


def meaning(metric: str) -> str:
    return MEANINGS.get(metric, metric)


def is_sure(difference: Estimate) -> bool:
    return (difference.low or 0) > 0 or (difference.high or 0) < 0


def findings(results: Results) -> list[Finding]:
    """Each NoLan arm against plain decoding, those that help first."""
    main, scores, found = results.metrics[0].name, {score.arm: score for score in results.scores}, []
    for each in results.comparisons:
        if not (arm := results.arms[each.arm]).is_control and each.control == plain(arm).name:
            ours, theirs = (number(scores[name].overall[main].value) for name in (each.arm, each.control))
            suffix, difference = "%" * (unit(main) == "%"), change(results, each, main)
            difference = f"difference in points: {difference}" if "[" in difference else difference
            headline = f"{arm.label} {WORDS[each.verdict]} {plain(arm).label.lower()}."
            detail = f"{meaning(main).capitalize()}: {ours}{suffix} against {theirs}{suffix} ({difference})."
            for guard in (metric.name for metric in results.metrics if metric.guard):
                ours, theirs = (number(scores[name].overall[guard].value) for name in (each.arm, each.control))
                detail += f" {meaning(guard).capitalize()}: {ours}% against {theirs}%."
                if each.verdict == "cannot tell" and is_sure(each.overall[main]) and is_sure(each.overall[guard]):
                    headline = f"{arm.label} gains on one measure and loses on another."
            found.append(Finding(each.verdict, headline, detail))
    return sorted(found, key=lambda finding: finding.verdict != "helps")
