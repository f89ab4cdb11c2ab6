from pathlib import Path

import numpy as np
import pytest

from nolan_eval.arms import GREEDY, SAMPLING, Arm
from nolan_eval.results import Answer, Item
from nolan_eval.scores import bootstrap
from nolan_eval.scores.analysis import Analysis
from nolan_eval.tasks import Question, Task, chair, pope

PLUS, BASE = Arm(mode="plus", gamma=0.8), Arm(mode="base", gamma=1)


def analyse(texts, per_image=1, metrics=pope.METRICS, tally=pope.tally):
    """`texts` has each arm's answers. The truth is always yes."""
    items = [
        Item(
            question=Question(part="all", image=Path(str(index // per_image)), prompt="?", truth=("yes",)),
            answers={arm.name: Answer(text=text, reading="", faults=0) for arm, text in zip(texts, row, strict=True)},
            failures={},
        )
        for index, row in enumerate(zip(*texts.values(), strict=True))
    ]
    return Analysis(Task("test", [], metrics, pope.judge, tally), list(texts), items)


def said(yes, no):
    return ["yes"] * yes + ["no"] * no


def test_an_interval_matches_the_binomial_one():
    accuracy = analyse({GREEDY: said(280, 120)}).score(GREEDY).overall["accuracy"]
    margin = 196 * (0.7 * 0.3 / 400) ** 0.5
    assert (accuracy.low, accuracy.value, accuracy.high) == pytest.approx((70 - margin, 70, 70 + margin), abs=0.3)


def test_repeating_the_questions_about_an_image_does_not_narrow_an_interval():
    once, often = (analyse({GREEDY: said(14 * n, 6 * n)}, n).score(GREEDY).overall["accuracy"] for n in (1, 10))
    assert once == often


def test_pairing_finds_a_gain_that_the_separate_intervals_hide():
    analysis = analyse({GREEDY: said(50, 50), PLUS: said(58, 42)})
    assert analysis.score(PLUS).overall["accuracy"].low < 50
    assert (analysis.compare(PLUS, GREEDY).verdict, analysis.compare(GREEDY, PLUS).verdict) == ("helps", "harms")


@pytest.mark.parametrize(("images", "verdict"), [(1, "cannot tell"), (5, "cannot tell"), (6, "helps")])
def test_a_verdict_needs_enough_changed_images(images, verdict):
    assert analyse({GREEDY: said(0, images), PLUS: said(images, 0)}).compare(PLUS, GREEDY).verdict == verdict


def test_equal_arms_seldom_get_a_verdict(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 1000)
    trials = np.random.default_rng(0).choice(["yes", "no"], (200, 2, 40)).tolist()
    verdicts = [analyse({GREEDY: a, PLUS: b}).compare(PLUS, GREEDY).verdict for a, b in trials]
    assert 0.9 <= verdicts.count("cannot tell") / len(trials) < 1


@pytest.mark.parametrize(
    ("before", "after", "ratio", "verdict"),
    [
        ("4 5", "1 5", 0.25, "helps"),
        ("4 5", "1 2", 0.25, "cannot tell"),
        ("4 5", "4 2", 1, "harms"),
        ("0 5", "1 5", None, "harms"),
    ],
)
def test_fewer_inventions_help_only_if_recall_holds(before, after, ratio, verdict):
    def tally(answered):
        invented, found = map(int, answered[0][1].split())
        return {"CHAIRi": (invented, 10), "CHAIRs": (invented > 0, 1), "recall": (found, 10), "length": (9, 1)}

    comparison = analyse({GREEDY: [before] * 8, PLUS: [after] * 8}, 1, chair.METRICS, tally).compare(PLUS, GREEDY)
    assert (comparison.ratios["CHAIRi"].value, comparison.verdict) == (ratio, verdict)


def test_a_recommendation_allows_for_the_number_of_settings_tried():
    before = said(0, 20) + said(8, 0) + said(72, 0)
    others = {Arm(mode="base", gamma=gamma): before for gamma in range(1, 9)}
    analysis = analyse({GREEDY: before, PLUS: said(20, 8) + said(72, 0), **others})
    assert analysis.recommend([PLUS]).flags == "--nolan-mode plus --nolan-gamma 0.8 --nolan-cutoff 0"
    assert analysis.recommend([PLUS, *others]).flags is None


def test_off_is_recommended_when_every_setting_harms():
    analysis = analyse({GREEDY: said(20, 0), PLUS: said(5, 15), BASE: said(0, 20)})
    assert analysis.recommend([PLUS, BASE]).flags == "--nolan-mode off"


def test_a_recommendation_says_when_a_control_does_as_well():
    arm, alone = Arm(mode="plus", gamma=1, cutoff=0.1, sampled=True), Arm(cutoff=0.1, sampled=True)
    analysis = analyse({GREEDY: said(5, 15), SAMPLING: said(5, 15), alone: said(20, 0), arm: said(20, 0)})
    assert analysis.recommend([arm]).reason.endswith("not shown to beat cutoff 0.1 alone.")
