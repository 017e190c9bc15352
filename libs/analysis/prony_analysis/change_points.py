"""Where a series of runs moves to a new level.

The method is optimal partitioning with an absolute loss (Fearnhead and Rigaill, "Changepoint Detection in the Presence
of Outliers"). Of all ways to cut the series into levels, it takes the one with the least sum of the runs' distances
from their levels, in units of the noise, plus a penalty for each cut. A level has at least two runs, so cutting out a
single outlier gains nothing. `bench/change_points.py` measures how often it is right.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist, median, median_high, median_low
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from prony_analysis.student import critical
from prony_analysis.timeline import Floats

Kind = Literal["step", "drift", "unconfirmed"]

FEWEST_RUNS = 5
FEWEST_FOR_THE_NEWEST = 4
# A level between two others needs this many runs. The first and the last may be longer than what is seen of them.
LASTING = 3
SMALLEST_SHARE = 0.05
SMALLEST_POINTS = 1.0
# Of the smallest shift. Equal values would otherwise have no noise at all.
LEAST_NOISE = 0.1
NEIGHBOURS = 9
MOST_LEVELS = 400
NEWEST_CONFIDENCE = 0.99
NORMAL = NormalDist()


class Shift(NamedTuple):
    """`run` counts from 0, and is the first of the new level. `before` and `after` are the medians of the two levels.

    In a `drift`, the runs on both sides of it are close to each other. `unconfirmed` is a newest run that is far off.
    """

    run: int
    before: float
    after: float
    kind: Kind


def _scaled(values: Floats, is_percent: bool) -> tuple[Floats, float]:
    """The values on a scale where the noise is about the same at each level, and the smallest shift on that scale."""
    if is_percent:
        return values, SMALLEST_POINTS
    if values.min() > 0:
        return np.log(values), math.log1p(SMALLEST_SHARE)
    return values, SMALLEST_SHARE * float(np.median(np.abs(values[values != 0])))


def _noise(series: Floats, least: float) -> Floats:
    """A standard deviation for each run, from the steps between neighbours.

    The largest steps are left out, since they may be shifts or outliers. A stretch that is noisier than the rest has
    its own.
    """
    steps = np.abs(np.diff(series)) / math.sqrt(2)
    kept = len(steps) - min(len(steps) // 2, 3 + len(series) // 10)
    share = kept / len(steps)
    expected = 2 * (NORMAL.pdf(0) - NORMAL.pdf(NORMAL.inv_cdf((1 + share) / 2))) / share
    overall = max(least, float(np.sort(steps)[:kept].mean()) / expected)
    if len(steps) < NEIGHBOURS:
        return np.full(len(series), overall)
    nearby = np.median(sliding_window_view(steps, NEIGHBOURS), axis=1) / NORMAL.inv_cdf(0.75)
    nearby = np.pad(nearby, (NEIGHBOURS // 2, NEIGHBOURS - NEIGHBOURS // 2), mode="edge")
    return np.maximum(overall, nearby)


def _penalty(count: int) -> float:
    """It is set by simulation, for false alarms in 1 or 2 of 100 series. A short series knows little of its noise."""
    return 3 + 0.7 * math.log(count) + 18 / math.pow(count - 3, 1.2)


def _cuts(series: Floats, noise: Floats) -> list[int]:
    """The best partition, by dynamic programming over a grid of levels."""
    spacing = max(noise.min() / 4, np.ptp(series) / MOST_LEVELS)
    levels = np.unique(np.round(series / spacing)) * spacing
    losses = np.abs(series[:, None] - levels) / noise[:, None]
    penalty = _penalty(len(series))
    # costs[run, level] is that of the best partition up to the run, if it ends at that level.
    costs = np.full_like(losses, np.inf)
    costs[1] = losses[0] + losses[1]
    least = [math.inf, costs[1].min()]
    for run in range(2, len(series)):
        costs[run] = np.minimum(costs[run - 1], losses[run - 1] + (least[run - 2] + penalty)) + losses[run]
        least.append(costs[run].min())
    cuts = []
    run = len(series) - 1
    level = costs[run].argmin()
    while run > 2:
        if losses[run - 1, level] + (least[run - 2] + penalty) < costs[run - 1, level]:
            cuts.append(run - 1)
            run -= 2
            level = costs[run].argmin()
        else:
            run -= 1
    return cuts[::-1]


def _first_run(series: list[float], start: int, cut: int, end: int, smallest: float) -> int | None:
    """Where the level from `cut` to `end` begins: at runs in a row that are nearer to it than to the old one."""
    before = median(series[start:cut])
    middles = median_low(series[cut:end]), median_high(series[cut:end])
    after = min(middles, key=lambda middle: abs(middle - before))  # so that one of two runs cannot make a level
    if abs(after - before) < smallest:
        return None

    def is_new(run: int) -> bool:
        return abs(series[run] - after) < abs(series[run] - before)

    first = next((run for run in range(cut, end - 1) if is_new(run) and is_new(run + 1)), None)
    if first is None:
        return None
    while first > start + 2 and is_new(first - 1):
        first -= 1
    return first if end - first >= LASTING or end == len(series) else None


def _starts(series: list[float], cuts: list[int], smallest: float) -> list[int]:
    """Of the levels that are large and long enough to count. The others become part of the level before them."""
    starts = [0]
    for cut, end in pairwise([*cuts, len(series)]):
        if first := _first_run(series, starts[-1], cut, end, smallest):
            starts.append(first)
    return starts


def _kind(before: list[float], after: list[float]) -> Kind:
    whole = abs(median(after) - median(before))
    at_once = abs(after[0] - before[-1])
    soon = abs(median(after[:LASTING]) - median(before[-LASTING:]))
    return "drift" if at_once < 0.5 * whole and soon < 0.8 * whole else "step"


def _newest_is_far_off(level: list[float], noise: float, count: int, smallest: float) -> bool:
    *earlier, newest = level
    if len(earlier) < 2:
        return False
    own_noise = median(abs(one - other) for one, other in pairwise(earlier[-NEIGHBOURS:]))
    limit = critical(NEWEST_CONFIDENCE, count / 2) * max(noise, own_noise)
    return abs(newest - median(earlier)) > max(2 * smallest, limit)


def find_shifts(values: Sequence[float], is_percent: bool = False) -> list[Shift]:
    """`values` are finite, and the oldest is first. A percentage shifts by points, and any other value by a share."""
    if len(values) < FEWEST_FOR_THE_NEWEST or min(values) == max(values):
        return []
    scaled, smallest = _scaled(np.array(values, dtype=float), is_percent)
    noise = _noise(scaled, LEAST_NOISE * smallest)
    series = scaled.tolist()
    starts = _starts(series, _cuts(scaled, noise) if len(series) >= FEWEST_RUNS else [], smallest)
    levels = [slice(start, end) for start, end in pairwise([*starts, len(series)])]
    shifts = [
        Shift(new.start, median(values[old]), median(values[new]), _kind(series[old], series[new]))
        for old, new in pairwise(levels)
        if abs(median(series[new]) - median(series[old])) >= smallest  # what a level took in may have moved it
    ]
    if _newest_is_far_off(series[levels[-1]], noise[-1], len(series), smallest):
        shifts.append(Shift(len(series) - 1, median(values[starts[-1] : -1]), values[-1], "unconfirmed"))
    return shifts
