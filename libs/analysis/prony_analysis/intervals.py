"""Confidence intervals for a run's figures, and for the change between two runs.

The usual standard error assumes independent values. Latencies are not independent: a slow request is often followed by
another. The usual interval is then too narrow, and noise looks like a change.

So a series, in the order of its requests, is split into cosine waves. Fast waves cancel out in the mean, so only slow
waves show how uncertain the mean is. Their average power estimates its variance, and each wave is one degree of freedom
for Student's t. The stronger the autocorrelation, the fewer waves are slow enough to use, and the wider the interval.

A percentile uses the same method on a series of 0 and 1: whether each value is below the percentile. Repeated runs are
independent of each other, so they get the usual t interval.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from prony_analysis.student import critical
from prony_analysis.timeline import Floats

FEWEST_VALUES = 8
MOST_VALUES = 1 << 16
FEWEST_WAVES = 3
MOST_WAVES = 48
# A wave is slow enough if its period is at least this many correlation times.
WAVE_LENGTH_FACTOR = 12
# The scale of the assumed tail beyond the most extreme value, in standard deviations.
TAIL_DEVIATIONS = 3


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Level(NamedTuple):
    """The logarithm of a typical value, from a sample of this `size`."""

    value: float
    error: float
    freedom: float
    size: int


def slowest_waves(series: Floats) -> Floats:
    """The amplitudes of the slowest cosine waves: the orthonormal DCT-II, without its constant term."""
    count = len(series)
    # Numpy has no DCT. It is the FFT of the series padded to twice its length, shifted by half a sample.
    spectrum = np.fft.rfft(series, 2 * count)[1 : min(count, MOST_WAVES + 1)]
    shift = np.exp(-0.5j * np.pi * np.arange(1, len(spectrum) + 1) / count)
    amplitudes: Floats = math.sqrt(2 / count) * (spectrum * shift).real
    return amplitudes


def standard_error(series: Floats) -> tuple[float, int]:
    """The standard error of the series' mean, and its degrees of freedom."""
    # Averaging neighbours keeps the slow waves, and limits the work for a long series.
    if block := len(series) // MOST_VALUES:
        series = series[: len(series) // block * block].reshape(-1, block).mean(axis=1)
    power = slowest_waves(series - series.mean()) ** 2
    variance = series.var()
    waves = len(power)
    while variance and waves > FEWEST_WAVES:
        # This many neighbouring values tell as much as one independent value.
        correlation_time = max(1, power[:waves].mean() / variance)
        slow_enough = waves * correlation_time * WAVE_LENGTH_FACTOR <= 2 * len(series)
        # If the slower waves are much stronger than the faster ones, the average of all is too low.
        evenly_strong = power[: waves // 2].mean() <= 2 * power[waves // 2 : waves].mean()
        if slow_enough and evenly_strong:
            break
        waves = max(FEWEST_WAVES, waves * 3 // 4)
    return math.sqrt(power[:waves].mean() / len(series)), waves


def mean_of(series: Floats, confidence: float) -> Estimate:
    error, freedom = standard_error(series)
    mean = float(series.mean())
    margin = error * critical(confidence, freedom)
    return Estimate(mean, mean - margin, mean + margin)


def _correlation_below(series: Floats, limit: float) -> tuple[float, int]:
    """The correlation time of being at or below `limit`, and its degrees of freedom."""
    below = series <= limit
    error, freedom = standard_error(below.astype(np.float64))
    return max(1, len(series) * error**2 / (below.var() or 1)), freedom


def quantile_of(series: Floats, share: float, confidence: float) -> Estimate:
    """Woodruff's method: find an interval for the share of values below the quantile, and turn its ends into values."""
    value, median = np.quantile(series, [share, 0.5]).tolist()
    # A tail has too few values to show the autocorrelation reliably. So measure it at the median too.
    correlation_time, freedom = max(_correlation_below(series, median), _correlation_below(series, value))
    variance = share * (1 - share)
    margin = math.sqrt(variance * correlation_time / len(series)) * critical(confidence, freedom)

    def value_at(wanted: float) -> float:
        """A share below 0 or above 1 lies outside the data. Assume an exponential tail there."""
        inside = min(1.0, max(0.0, wanted))
        same_tail = (wanted - 0.5) * (share - 0.5) > 0
        scale = TAIL_DEVIATIONS * series.std() if same_tail else 2 * np.ptp(np.quantile(series, [0.25, 0.75]))
        beyond = math.log1p(abs(wanted - inside) / min(share, 1 - share)) * float(scale)
        return float(np.quantile(series, inside)) + math.copysign(beyond, wanted - inside)

    return Estimate(value, value_at(share - margin), value_at(share + margin))


def share_of(share: float, count: float, confidence: float) -> Estimate:
    """Wilson's interval, which has a width even for a share of 0 or 1."""
    pull = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / count
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Estimate(share, centre - margin, centre + margin)


def level_of(series: Floats, wave: float) -> Level:
    """The mean of the middle half of the logarithms, with Yuen's error. A cold start or a few stalls do not move it.

    `wave` is how many requests are in flight together, and so are expected to be alike.
    """
    logs = np.log(series)
    quarter = len(logs) // 4
    middle = np.sort(logs)[quarter : len(logs) - quarter]
    clipped = logs.clip(middle[0], middle[-1])
    error, freedom = standard_error(clipped)
    # A level that wanders from wave to wave, as a queue does, may wander farther than one run shows.
    correlation_time = len(logs) * error**2 / (float(clipped.var()) or 1)
    error *= max(1, correlation_time / wave)
    return Level(float(middle.mean()), error * len(logs) / len(middle), freedom, len(logs))


def level_over_repeats(values: Floats) -> Level:
    logs = np.log(values)
    return Level(float(logs.mean()), float(logs.std(ddof=1)) / math.sqrt(len(logs)), len(logs) - 1, len(logs))


def shift(base: Level, new: Level, confidence: float) -> Estimate:
    """The interval of `new - base`. Equal runs have equal noise, so the two pool their degrees of freedom."""
    freedom = (1 / base.size + 1 / new.size) ** 2 / sum(1 / (each.size**2 * each.freedom) for each in (base, new))
    margin = math.hypot(base.error, new.error) * critical(confidence, freedom)
    change = new.value - base.value
    return Estimate(change, change - margin, change + margin)


def over_repeats(values: Floats, confidence: float, others: Floats | None = None) -> Estimate:
    """Student's interval for the mean. With `others`, it has Welch's degrees of freedom for their difference."""
    samples = [values] if others is None else [values, others]
    variances = [sample.var(ddof=1) / len(sample) for sample in samples]
    freedom = 1.0
    if any(variances):
        weights = [variance**2 / (len(sample) - 1) for variance, sample in zip(variances, samples, strict=True)]
        freedom = sum(variances) ** 2 / sum(weights)
    mean = float(values.mean())
    margin = math.sqrt(variances[0]) * critical(confidence, freedom)
    return Estimate(mean, mean - margin, mean + margin)


def difference(base: Estimate, new: Estimate) -> Estimate:
    """The interval of `new - base`. Each end is found separately, so that skewed intervals give a skewed result."""
    change = new.value - base.value
    down = math.hypot(new.value - new.low, base.high - base.value)
    up = math.hypot(new.high - new.value, base.value - base.low)
    return Estimate(change, change - down, change + up)
