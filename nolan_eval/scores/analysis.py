"""From answers to scores, comparisons, verdicts and a recommendation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nolan_eval.arms import Arm, controls, plain
from nolan_eval.results import Comparison, Estimate, Flagging, Item, Recommendation, Results, Score, Setup, Verdict
from nolan_eval.scores.bootstrap import FEWEST_CHANGED, divide, estimate, resample
from nolan_eval.scores.flagging import flagging
from nolan_eval.tasks import Metric, Task


def _direction(metric: Metric, difference: Estimate) -> Verdict:
    if difference.low is None or difference.high is None or difference.low <= 0 <= difference.high:
        return "cannot tell"
    return "helps" if (difference.low > 0) == (metric.better == "higher") else "harms"


class Analysis:
    def __init__(self, task: Task, arms: Sequence[Arm], items: list[Item]) -> None:
        self.task, self.metrics, self.arms, self.items = task, task.metrics, arms, items
        self.parts = list(dict.fromkeys(item.question.part for item in items))
        self.counts = {arm: self._counts(arm) for arm in arms}

    def _counts(self, arm: Arm) -> np.ndarray:
        """[image, part, metric, 2]. An image with a failed request holds NaN, and is left out."""
        groups: dict[Any, dict[str, list[Item]]] = defaultdict(lambda: defaultdict(list))
        for item in self.items:
            groups[item.question.image][item.question.part].append(item)
        counts = np.zeros((len(groups), len(self.parts), len(self.metrics), 2))
        for row, image in zip(counts, sorted(groups), strict=True):
            for part, items in groups[image].items():
                if any(arm.name in item.failures for item in items):
                    row[:] = np.nan
                    break
                tally = self.task.tally([(item.question, item.answers[arm.name].text) for item in items])
                row[self.parts.index(part)] = [tally[metric.name] for metric in self.metrics]
        return counts

    def _answered(self, *arms: Arm) -> np.ndarray:
        """Each arm's counts, on the images that all of them answered."""
        counts = np.stack([self.counts[arm] for arm in arms])
        return counts[:, ~np.isnan(counts).any((0, 2, 3, 4))]

    def _figures(self, images: int, draws: np.ndarray) -> dict[str, Any]:
        *parts, whole = (
            {metric.name: estimate(part[:, index]) for index, metric in enumerate(self.metrics)}
            for part in draws.swapaxes(0, 1)
        )
        return {"images": images, "overall": whole, "parts": dict(zip(self.parts, parts, strict=True))}

    def score(self, arm: Arm) -> Score:
        [counts] = self._answered(arm)
        failed = sum(arm.name in item.failures for item in self.items)
        return Score(arm=arm.name, failed=failed, **self._figures(len(counts), resample(counts, self.metrics)))

    def compare(self, arm: Arm, control: Arm, risk: float = 0.05) -> Comparison:
        """`risk` is the verdict's. The intervals are always at 95%."""
        counts, control_counts = self._answered(arm, control)
        draws, control_draws = resample(counts, self.metrics), resample(control_counts, self.metrics)
        differences, ratios = draws - control_draws, divide(draws, control_draws)
        changed = (counts != control_counts).any((1, 3)).sum(0)
        signs: set[Verdict] = set()
        for index, metric in enumerate(self.metrics):
            sign = _direction(metric, estimate(differences[:, -1, index], risk))
            counted = sign != "cannot tell" if index == 0 else metric.guard and sign == "harms"
            if counted and changed[index] >= FEWEST_CHANGED:
                signs.add(sign)
        return Comparison(
            arm=arm.name,
            control=control.name,
            ratios={each.name: estimate(ratios[:, -1, i]) for i, each in enumerate(self.metrics) if each.ratio},
            verdict=signs.pop() if len(signs) == 1 else "cannot tell",
            **self._figures(len(counts), differences),
        )

    def recommend(self, candidates: list[Arm]) -> Recommendation:
        """The best of several arms looks better than it is, so they share the 5% risk (Bonferroni)."""
        main, control = self.metrics[0], plain(candidates[0])
        decoding = "sampled" if control.sampled else "greedy"
        found = {arm: self.compare(arm, control, 0.05 / len(candidates)) for arm in candidates}
        if all(comparison.verdict == "harms" for comparison in found.values()):
            reason = f"Every setting tried is worse than {control.name}."
            return Recommendation(decoding=decoding, flags="--nolan-mode off", reason=reason)
        gains = {arm: abs(each.overall[main.name].value or 0) for arm, each in found.items() if each.verdict == "helps"}
        if not gains:
            tried = f" ({len(candidates)} were tried, so each needs stronger evidence)" if len(candidates) > 1 else ""
            reason = f"No setting is shown to beat {control.name}{tried}. More images would narrow the intervals."
            return Recommendation(decoding=decoding, flags=None, reason=reason)
        best = max(gains, key=lambda arm: (gains[arm], -arm.gamma))
        reason = f"It beats {control.name} by {gains[best]:.1f} in {main.name}."
        others = controls(best, self.arms, self.task.captions)[1:]
        if unbeaten := [other.name for other in others if self.compare(best, other).verdict != "helps"]:
            reason += f" It is not shown to beat {' or '.join(unbeaten)}."
        return Recommendation(decoding=decoding, flags=best.flags, reason=reason)

    def flagging(self, arm: Arm) -> Flagging:
        labelled = self.task.labelled
        assert labelled
        answers = [(item.question, item.answers.get(arm.name)) for item in self.items]
        return flagging(
            arm.name, [labelled(asked, said.text, said.checked) for asked, said in answers if said and said.checked]
        )

    def results(self, setup: Setup) -> Results:
        arms, captions = self.arms, self.task.captions
        groups = ([arm for arm in arms if not arm.is_control and arm.sampled == sampled] for sampled in (False, True))
        return Results(
            **setup.model_dump(),
            benchmark=self.task.name,
            metrics=list(self.metrics),
            arms={arm.name: arm for arm in arms},
            scores=[self.score(arm) for arm in arms],
            comparisons=[self.compare(arm, control) for arm in arms for control in controls(arm, arms, captions)],
            recommendations=[self.recommend(group) for group in groups if group],
            flagging=[self.flagging(arm) for arm in arms if arm.fix and self.task.labelled],
            items=self.items,
        )
