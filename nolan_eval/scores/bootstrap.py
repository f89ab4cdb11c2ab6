"""Percentile intervals from resampling images, as the questions about one image rise and fall together."""

from collections.abc import Sequence

import numpy as np

from nolan_eval.results import Estimate
from nolan_eval.tasks import Metric

RESAMPLES, BATCH = 10_000, 500
# With fewer changed images a bootstrap is too sure of itself: even five that all agree are a 1 in 16 chance.
FEWEST_CHANGED = 6


def resample(counts: np.ndarray, metrics: Sequence[Metric]) -> np.ndarray:
    """From counts [image, part, metric, numerator or denominator] to values [draw, part, metric].

    Draw 0 is the sample itself, and the last part is the whole. The draws depend only on the number of images, so
    two arms' values on the same images are paired.
    """
    images, generator = len(counts), np.random.default_rng(0)
    totals = [counts.sum(0, keepdims=True)]
    for _ in range(RESAMPLES // BATCH if images > 1 else 0):
        picks = generator.integers(images, size=(BATCH, images)) + images * np.arange(BATCH)[:, None]
        weights = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        totals.append(np.tensordot(weights, counts, 1))
    top, bottom = np.moveaxis(np.concatenate(totals), -1, 0)
    parts, pooled = divide(top, bottom), divide(top.sum(1), bottom.sum(1))
    whole = np.where([metric.summed for metric in metrics], parts.sum(1), pooled)
    return np.concatenate([parts, whole[:, None]], 1) * [metric.scale for metric in metrics]


def divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return top / bottom


def estimate(draws: np.ndarray, risk: float = 0.05) -> Estimate:
    """Draws in which the metric is undefined are left out."""
    defined = draws[1:][~np.isnan(draws[1:])]
    ends = np.quantile(defined, [risk / 2, 1 - risk / 2], method="nearest") if len(defined) else (np.nan, np.nan)
    value, low, high = (round(float(each), 6) + 0.0 if np.isfinite(each) else None for each in (draws[0], *ends))
    return Estimate(value=value, low=low, high=high)
