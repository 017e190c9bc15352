"""Picks series by a table of names, and combines them under Prony's own names, which are called signals."""

import re
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from prony_analysis.timeline import Track
from prony_common.messages import SeriesName
from prony_common.servers.kinds import Names
from prony_records.samples import Readings
from prony_records.series import Floats

Members = dict[str, list[int]]
"""The numbers of some series, by their name without the prefix."""

COUNTER = re.compile(r"preemptions|requests|drafts|cache_hits|cache_queries|energy_j|ecc_.*|.*_(tokens|seconds|count)")


def label_of(series: SeriesName, *names: str) -> str:
    labels = {name.lower(): value for name, value in series.labels.items()}
    return next((labels[name] for name in names if labels.get(name)), "")


def grouped(readings: Readings, prefix: str, *labels: str) -> dict[str, Members]:
    """The series with this prefix, by the first of `labels` that they have."""
    groups: dict[str, Members] = defaultdict(lambda: defaultdict(list))
    for number, series in enumerate(readings.series):
        if match := re.match(prefix, series.name):
            groups[label_of(series, *labels)][series.name[match.end() :]].append(number)
    return groups


def selected(readings: Readings, members: Members, selector: str) -> list[int]:
    name, _, label = selector.partition("/")
    found = [n for n in members.get(name, []) if not label or label in readings.series[n].labels.values()]
    # A prefix may match two families with the same name after it, which count the same thing.
    return [n for n in found if readings.series[n].name == readings.series[found[0]].name]


def signals_of(
    readings: Readings, members: Members, names: Names, combine: Callable[[Readings, str, list[int]], Floats]
) -> dict[str, Floats]:
    signals = {}
    for signal, choices in names.items():
        for choice in choices.split():
            selector, _, scale = choice.partition("*")
            if found := selected(readings, members, selector):
                signals[signal] = combine(readings, signal, found) * float(scale or 1)
                break
    return signals


def highest_of_each(columns: Floats, keys: list[str]) -> Floats:
    """Series with the same key repeat one value."""
    key_of = np.array(keys)
    return np.array([np.fmax.reduce(columns[key_of == key]) for key in np.unique(key_of)])


def added_up(columns: Floats) -> Floats:
    return np.where(np.isnan(columns).all(axis=0), np.nan, np.nansum(columns, axis=0))


def track_of(name: str, kind: str, readings: Readings, signals: dict[str, Floats]) -> Track:
    lists = {signal: np.where(np.isnan(values), None, values).tolist() for signal, values in signals.items()}  # type: ignore[call-overload]
    return Track(name, kind, readings.url, readings.times.tolist(), lists)
