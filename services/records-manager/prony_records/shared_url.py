"""Notices a metrics URL that several processes answer in turn, as behind a load balancer.

Each change of process would look like a counter's reset, and add that process's whole past to the run.
"""

import re
from itertools import pairwise

import numpy as np

from prony_common.plan import SECOND
from prony_records.samples import Readings, forward_filled

COUNT = re.compile(r".*_(total|count|success)")
MOST_COUNTERS = 500
FALLING_SHARE = 0.25  # a few may be gauges under a counter's name


def _starts_differ(readings: Readings) -> bool:
    """After a restart, the new process is younger than the reading before it."""
    known = [(number, start) for number, start in enumerate(readings.process_starts) if start is not None]
    seen = set()
    for (before, old), (number, new) in pairwise(known):
        if abs(new - old) < 1e-3:
            continue
        seen.add(old)
        restarted = new > old and (number in readings.after_failure or new > readings.times[before] / SECOND - 1)
        if new in seen or not restarted:
            return True
    return False


def _counters_differ(readings: Readings) -> bool:
    """One fall is a restart. Several are not, and nor is one that the next reading undoes."""
    numbers = [n for n, each in enumerate(readings.series) if each.type != "gauge" and COUNT.fullmatch(each.name)]
    moving = 0
    falls = np.zeros(len(readings.times) - 1)
    undone = np.zeros(len(readings.times) - 1)
    for number in numbers[:MOST_COUNTERS]:
        column = readings.column(number)
        absent = np.isnan(column)
        values = np.where(absent & ~np.isnan(forward_filled(column)), -1, column)  # vanishing is falling
        if (np.abs(np.diff(values)) > 0).any():
            fell = np.diff(values) < 0
            moving += 1
            falls += fell
            undone[:-1] += fell[:-1] & (values[2:] >= values[:-2])
    without_downtime = [
        step
        for step in np.flatnonzero(falls > FALLING_SHARE * moving).tolist()
        if step + 1 not in readings.after_failure
    ]
    return len(without_downtime) > 1 or any(undone[step] == falls[step] for step in without_downtime)


def is_shared(readings: Readings) -> bool:
    return len(readings.times) > 1 and (_starts_differ(readings) or _counters_differ(readings))
