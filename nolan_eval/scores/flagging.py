"""The AUROC, precision and recall of the object check, with intervals from resampling images."""

from collections.abc import Sequence

import numpy as np

from nolan_eval.results import Flagging
from nolan_eval.scores.bootstrap import divide, estimate
from nolan_eval.tasks import Verdict

RESAMPLES = 2000


def flagging(arm: str, images: Sequence[list[tuple[bool, list[Verdict]]]]) -> Flagging:
    """An object's score is the lowest probability among its mentions, or 1 if it has none."""
    rows = [
        (
            image,
            invented,
            any(each.supported is False for each in verdicts),
            min((each.probability for each in verdicts if each.probability is not None), default=1),
        )
        for image, objects in enumerate(images)
        for invented, verdicts in objects
    ]
    image, invented, flagged, score = np.array(rows, float).reshape(-1, 4).T
    count = max(1, len(images))
    drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)
    weights = np.vstack([np.ones(count), drawn])[:, image.astype(int)]  # draw 0 is the sample itself
    bad, good = weights[:, invented == 1], weights[:, invented == 0]
    ordered = (np.sign(score[invented == 0] - score[invented == 1, None]) + 1) / 2
    caught = weights @ (invented * flagged)
    return Flagging(
        arm=arm,
        objects=len(rows),
        invented=int(invented.sum()),
        auroc=estimate(divide((bad @ ordered * good).sum(1), bad.sum(1) * good.sum(1))),
        precision=estimate(100 * divide(caught, weights @ flagged)),
        recall=estimate(100 * divide(caught, bad.sum(1))),
    )
