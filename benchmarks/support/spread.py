"""A median, and how far to trust it."""

import math
import statistics
from itertools import accumulate

LEGEND = "median (its 95% interval, or the range of under 9 values)"


def spread(values: list[float]) -> str:
    ordered, count = sorted(values), len(values)
    # The number of values under the true median is binomial, whatever the noise is like.
    tails = accumulate(math.comb(count, below) / 2**count for below in range(count))
    left_out = max(0, sum(tail <= 0.025 for tail in tails) - 1)
    return f"{statistics.median(values):.2f} ({ordered[left_out]:.2f} to {ordered[-1 - left_out]:.2f}), n={count}"
