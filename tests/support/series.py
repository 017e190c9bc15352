"""Simulated series of runs, and how often the change-point method is right about them."""

import numpy as np

from prony_analysis.change_points import find_shifts

NOISES = {
    "normal": lambda dice, shape: dice.standard_normal(shape),
    "heavy-tailed": lambda dice, shape: dice.standard_t(3, shape),
}
# So large that the smallest size of a shift hides few false alarms.
LOUD = 0.2


def noisy_series(noise, deviation, count, tries):
    """The noise is in the logarithm, as with latencies."""
    return 100 * np.exp(deviation * NOISES[noise](np.random.default_rng(count), (tries, count)))


def false_alarms(noise, count, tries):
    """The shares of series with no shift in which one is marked, and in which the newest run is."""
    kinds = [{each.kind for each in find_shifts(series)} for series in noisy_series(noise, LOUD, count, tries).tolist()]
    return np.mean([bool(each - {"unconfirmed"}) for each in kinds]), np.mean(["unconfirmed" in each for each in kinds])


def power(noise, deviation, drop, before, after, tries):
    """The share of series in which the drop is marked, at most one run from where it is."""
    series = noisy_series(noise, deviation, before + after, tries)
    series[:, before:] *= 1 - drop
    found = [find_shifts(each) for each in series.tolist()]
    return np.mean([any(abs(each.run - before) <= 1 and each.kind != "unconfirmed" for each in own) for own in found])
