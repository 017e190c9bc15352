"""Confidence intervals for figures whose neighbouring values are correlated, and for changes between them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import stdtrit

from prony_analysis.timeline import Floats

FEWEST_VALUES = 8
MOST_VALUES = 1 << 16
FEWEST_WAVES = 3
MOST_WAVES = 48
# The fastest wave that is used lasts this many correlation times.
WAVE_LENGTH_FACTOR = 12
TAIL_DEVIATIONS = 3


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def critical(confidence: float, freedom: float) -> float:
    return float(stdtrit(freedom, (1 + confidence) / 2))


def standard_error(series: Floats) -> tuple[float, int]:
    """Of the mean, and its degrees of freedom.

    The mean's variance is the series' power at frequency 0. That is read from its slowest cosine waves, of which
    the fewer are used the longer the series remembers.
    """
    if block := len(series) // MOST_VALUES:
        series = series[: len(series) // block * block].reshape(-1, block).mean(axis=1)
    power = dct(series - series.mean(), norm="ortho")[1 : MOST_WAVES + 1] ** 2
    variance = series.var()
    waves = len(power)
    while variance and waves > FEWEST_WAVES:
        correlation_time = max(1, power[:waves].mean() / variance)
        slow = power[: waves // 2].mean()
        fast = power[waves // 2 : waves].mean()
        if waves * correlation_time * WAVE_LENGTH_FACTOR <= 2 * len(series) and slow <= 2 * fast:
            break
        waves = max(FEWEST_WAVES, waves * 3 // 4)
    return math.sqrt(power[:waves].mean() / len(series)), waves


def mean_of(series: Floats, confidence: float) -> Estimate:
    error, freedom = standard_error(series)
    mean = float(series.mean())
    reach = error * critical(confidence, freedom)
    return Estimate(mean, mean - reach, mean + reach)


def quantile_of(series: Floats, share: float, confidence: float) -> Estimate:
    """Woodruff's method: an interval for the share of values below it, turned back into values."""
    value, median = np.quantile(series, [share, 0.5]).tolist()
    variance = share * (1 - share)
    spreads = []
    # A tail's few values may hide how long the series remembers, so its halves are asked too.
    for below in (series <= median, series <= value):
        error, freedom = standard_error(below.astype(np.float64))
        spreads.append((max(1, len(series) * error**2 / (below.var() or 1)), freedom))
    correlation_time, freedom = max(spreads)
    reach = math.sqrt(variance * correlation_time / len(series)) * critical(confidence, freedom)

    def at(wanted: float) -> float:
        """Past the lowest or highest value, a tail is taken to be exponential."""
        inside = min(1.0, max(0.0, wanted))
        own_tail = (wanted - 0.5) * (share - 0.5) > 0
        scale = TAIL_DEVIATIONS * series.std() if own_tail else 2 * np.ptp(np.quantile(series, [0.25, 0.75]))
        beyond = math.log1p(abs(wanted - inside) / min(share, 1 - share)) * float(scale)
        return float(np.quantile(series, inside)) + math.copysign(beyond, wanted - inside)

    return Estimate(value, at(share - reach), at(share + reach))


def over_repeats(values: Floats, confidence: float, others: Floats | None = None) -> Estimate:
    """Student's interval. Beside `others`, it has Welch's degrees of freedom for their difference."""
    parts = [(each.var(ddof=1) / len(each), len(each) - 1) for each in (values, others) if each is not None]
    total = sum(variance for variance, _ in parts)
    freedom = total**2 / sum(variance**2 / count for variance, count in parts) if total else 1
    mean = float(values.mean())
    reach = math.sqrt(parts[0][0]) * critical(confidence, freedom)
    return Estimate(mean, mean - reach, mean + reach)


def difference(base: Estimate, new: Estimate) -> Estimate:
    """Each end combines the two ends that push that way, so skewed intervals stay skewed."""
    change = new.value - base.value
    down = math.hypot(new.value - new.low, base.high - base.value)
    return Estimate(change, change - down, change + math.hypot(new.high - new.value, base.value - base.low))
