"""The two-sided Kolmogorov-Smirnov test of two samples.

Its statistic is the largest distance between the samples' cumulative distributions. Its p-value is the probability of
a distance at least that large, if both samples come from one distribution. The exact p-value takes a step for each
value, so large samples are approximated by the one-sample test, at the effective size n·m / (n + m).
"""

import math

import numpy as np

from prony_analysis.timeline import Floats

MAX_EXACT_SAMPLE = 10_000
# Above this size, the limit distribution is within 0.00002 of the one-sample p-value.
MAX_MATRIX_SAMPLE = 2500
# Above this value of distance · √size, the p-value is below 1e-13, and the matrix would be large.
MAX_MATRIX_DISTANCE = 4


def p_value(first: Floats, second: Floats) -> float:
    """Neither sample may be empty or hold NaN."""
    n = len(first)
    m = len(second)
    gap = _largest_gap(np.sort(first), np.sort(second))
    if gap == 0:
        return 1.0
    if max(n, m) <= MAX_EXACT_SAMPLE:
        return _exact(gap, n, m)
    distance = gap / (n * m)
    size = round(n * m / (n + m))
    if size <= MAX_MATRIX_SAMPLE and distance * math.sqrt(size) <= MAX_MATRIX_DISTANCE:
        return _one_sample(distance, size)
    return _one_sample_limit(distance, size)


def _largest_gap(first: Floats, second: Floats) -> int:
    """The distance between two sorted samples, times both their sizes. That is an integer, so it compares exactly."""
    largest = 0
    for values in (first, second):
        gaps = first.searchsorted(values, "right") * len(second)
        gaps -= second.searchsorted(values, "right") * len(first)
        largest = max(largest, int(gaps.max()), -int(gaps.min()))
    return largest


def _exact(gap: int, n: int, m: int) -> float:
    """Draws all n + m values in a random order, and finds how often the distance reaches `gap` on the way."""
    total = n + m
    # inside[i] is the probability that i of the draws so far are from the first sample, and the gap was never reached.
    inside = np.zeros(n + 2)
    inside[0] = 1
    left_in_first = np.arange(n, -1, -1, dtype=np.float64)
    low = 0
    high = 0
    for drawn in range(1, total + 1):
        from_first = inside[low : high + 1] * left_in_first[low : high + 1] / (total - drawn + 1)
        inside[low : high + 1] -= from_first
        inside[low + 1 : high + 2] += from_first
        # Keep the i for which |i·m - (drawn - i)·n| < gap.
        low = max(low, (drawn * n - gap) // total + 1, drawn - m)
        new_high = min(high + 1, (drawn * n + gap - 1) // total, n)
        inside[new_high + 1 : high + 2] = 0
        high = new_high
        if low > high:
            return 1.0
    return max(0.0, 1 - float(inside[n]))


def _one_sample(distance: float, size: int) -> float:
    """Durbin's method: the values arrive as a Poisson process, whose count must stay in a band around its mean."""
    reach = math.ceil(size * distance)
    excess = reach - size * distance
    states = 2 * reach - 1
    # step[i, j] is the probability of moving from state j to state i in 1/size of the time, inside the band.
    arrivals = np.subtract.outer(np.arange(states), np.arange(states)) + 1
    poisson = np.exp([-1 - math.lgamma(count + 1) for count in range(states + 1)])
    step = np.where(arrivals >= 0, poisson[arrivals.clip(0)], 0)
    # The band is narrower than the states by `excess` on each side, so some moves at its edges leave it.
    leaving = excess ** np.arange(1, states + 1) * poisson[1:]
    step[:, 0] -= leaving
    step[-1, :] -= leaving[::-1]
    step[-1, 0] += max(0, 2 * excess - 1) ** states * poisson[states]
    stays_inside = float(np.linalg.matrix_power(step, size)[reach - 1, reach - 1])
    has_this_size = math.exp(size * math.log(size) - size - math.lgamma(size + 1))
    return max(0.0, 1 - stays_inside / has_this_size)


def _one_sample_limit(distance: float, size: int) -> float:
    """Kolmogorov's limit distribution, with Vrbik's correction for a finite size."""
    x = distance * math.sqrt(size)
    x += 1 / (6 * math.sqrt(size)) + (x - 1) / (4 * size)
    if x < 0.2:  # the series converges slowly here, and its sum is 1 to twelve digits
        return 1.0
    return 2 * sum((-1) ** (k - 1) * math.exp(-2 * (k * x) ** 2) for k in range(1, 25))
