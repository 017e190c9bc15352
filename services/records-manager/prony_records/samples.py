"""Folds the telemetry service's readings into a column for each series."""

import zlib
from array import array
from collections import Counter
from functools import cached_property

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from prony_common.messages import AnyEntry, Sampling, Scrape, SeriesName
from prony_common.plan import Source, Telemetry
from prony_records.series import Floats


def held(values: Floats) -> Floats:
    """Each gap takes the value before it."""
    return np.asarray(values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))])


def accumulated(counter: Floats) -> Floats:
    """How far a counter has risen since the first reading. One that falls, or appears late, has started from 0."""
    values = np.nan_to_num(held(counter))
    steps = np.diff(values, prepend=values[:1])
    return np.where(steps < 0, values, steps).cumsum()


class Readings:
    """Of one source. A telemetry service that was restarted is a new sampler, with its own numbers for the series."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.url = source.urls[0]
        self.series: list[SeriesName] = []
        self.errors: Counter[str] = Counter()
        self.latencies = array("q")
        self._times = array("q")
        self._rows = array("I")
        self._ids = array("I")
        self._values = array("d")
        self._known: dict[bytes, int] = {}
        self._samplers: dict[str, int] = {}
        self._current = ""
        self._own_ids = list[int]()

    def add(self, scrape: Scrape) -> None:
        if scrape.number != self._samplers.get(scrape.sampler, 0):
            return  # it came twice, or follows a gap in the log
        self._samplers[scrape.sampler] = scrape.number + 1
        if scrape.error:
            self.errors[scrape.error] += 1
            return
        if scrape.sampler != self._current:
            if not scrape.new_series and scrape.changed:
                return  # the late word of a sampler that has been replaced
            self._current = scrape.sampler
            self._own_ids = []
            self._change(list(range(len(self.series))), np.full(len(self.series), np.nan).tobytes())
        for name in (
            msgpack.decode(zlib.decompress(scrape.new_series), type=list[SeriesName]) if scrape.new_series else []
        ):
            self._own_ids.append(self._known.setdefault(msgpack.encode([name.name, name.labels]), len(self.series)))
            self.series += [name] * (len(self._known) - len(self.series))
        self._change([self._own_ids[number] for number in array("I", scrape.changed)], scrape.values)
        self.url = scrape.url
        self._times.append(max([scrape.at_ns, *self._times[-1:]]))
        self.latencies.append(scrape.latency_ns)

    def _change(self, ids: list[int], values: bytes) -> None:
        self._rows.extend([len(self._times)] * len(ids))
        self._ids.extend(ids)
        self._values.frombytes(values)

    @cached_property
    def times(self) -> NDArray[np.int64]:
        return np.array(self._times, np.int64)

    @cached_property
    def _changes(self) -> list[NDArray[np.int64]]:
        ids = np.array(self._ids)
        order = ids.argsort(kind="stable")
        return np.split(order, ids[order].searchsorted(np.arange(1, len(self.series))))

    def column(self, number: int) -> Floats:
        """The series' value at each of `times`, or NaN where it was absent."""
        changes = self._changes[number]
        latest = np.frombuffer(self._rows, np.uint32)[changes].searchsorted(np.arange(len(self.times)), "right")
        return np.asarray(np.append(np.nan, np.frombuffer(self._values)[changes])[latest])


class Samples:
    def __init__(self, telemetry: Telemetry) -> None:
        self.sources = list(map(Readings, telemetry.sources))
        self.over = not self.sources

    def read(self, entry: AnyEntry) -> None:
        if isinstance(entry, Scrape):
            self.sources[entry.source].add(entry)
        elif isinstance(entry, Sampling):
            self.over |= entry.over
