"""One measured load, in the form that a fit needs: a load to simulate, and the figures that should come out."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from prony_analysis.timeline import Floats, Mask
from prony_prediction.server_model import Limits
from prony_prediction.simulate import (
    GAPS,
    ITL,
    LATENCY,
    THROUGHPUT,
    TTFT,
    Load,
    Times,
    gap_figures,
    latencies,
    statistics,
)
from prony_prediction.trust import crowd_doubt

Data = Literal["token times", "records", "summaries"]
MEAN_GAP = f"{GAPS}.avg"
TOLERANCES = {
    f"{TTFT}.p50": 0.05,
    f"{TTFT}.avg": 0.10,
    f"{TTFT}.p95": 0.10,
    f"{TTFT}.p99": 0.30,
    f"{ITL}.p50": 0.025,
    f"{ITL}.avg": 0.04,
    f"{ITL}.p95": 0.08,
    f"{LATENCY}.p50": 0.04,
    f"{LATENCY}.avg": 0.04,
    f"{LATENCY}.p95": 0.08,
    f"{GAPS}.p50": 0.05,
    f"{GAPS}.p90": 0.15,
    f"{GAPS}.p99": 0.15,
    MEAN_GAP: 0.04,
    THROUGHPUT: 0.02,
}
"""The figures that are fitted, and how closely a good model is expected to meet each. Tails are noisy."""
GROUP_TOLERANCES = {TTFT: 0.10, ITL: 0.04, LATENCY: 0.04}
SPREAD_OF_A_REQUEST = 0.3
QUEUE_STEPS = 8


@dataclass
class Groups:
    """Requests that are alike in length or near in time. Their mean logarithms are fitted."""

    tag: str
    labels: NDArray[np.int64]
    """-1 for a request in no group."""
    measured: Floats

    def means(self, values: Floats) -> Floats:
        inside = (self.labels >= 0) & (values > 0)
        counts = np.bincount(self.labels[inside], minlength=len(self.measured))
        sums = np.bincount(self.labels[inside], np.log(values[inside]), minlength=len(self.measured))
        return np.asarray(sums / np.where(counts, counts, np.nan))


@dataclass
class Typical:
    """Of a whole run, in ms and requests per second. Where a figure is missing, it is worked out from the others."""

    throughput: float
    latency: float
    ttft: float
    itl: float

    @property
    def in_flight(self) -> float:
        return self.throughput * self.latency / 1000

    @property
    def may_queue(self) -> bool:
        return self.ttft > QUEUE_STEPS * self.itl


@dataclass(eq=False)
class Observation:
    name: str
    data: Data
    load: Load
    counted: Mask
    """The requests whose figures are compared. The others only keep the server as busy as it was."""
    measured: dict[str, float]
    typical: Typical
    requests: int
    offered: float | None = None
    """Requests per second, in an open loop."""
    is_excerpt: bool = False
    """The load is a steady stretch that stands for a longer run."""
    times: tuple[Floats, Floats] | None = None
    """When each request got its first and its last token, in seconds, if the records say so."""
    alone: tuple[Floats, Floats] | None = None
    """The prefilled tokens and the TTFT of the requests that had the server to themselves until their first token."""
    timeless: Mask | None = None
    """Requests that count towards the throughput, but whose latencies were not measured."""
    groups: list[Groups] = field(default_factory=list)
    replicas: int = 1
    limits: Limits = field(default_factory=Limits)

    @property
    def is_streamed(self) -> bool:
        return any(key.startswith(TTFT) for key in self.measured)

    @property
    def is_behind(self) -> bool:
        return bool(self.offered and self.typical.throughput < 0.8 * self.offered)

    def figures(self, times: Times) -> dict[str, float]:
        """Of a simulation, taken in the way that the measured ones were."""
        timed = self.counted if self.timeless is None else self.counted & ~self.timeless
        values = {tag: each[timed] for tag, each in latencies(self.load, times).items()}
        found = gap_figures(times) if f"{GAPS}.p50" in self.measured else {}
        found |= request_figures(values, self.load.output_tokens[timed])
        if (done := self.counted & times.done).any():
            found[THROUGHPUT] = self._throughput(times, done)
        return found

    def _throughput(self, times: Times, done: Mask) -> float:
        if self.is_excerpt and self.load.arrivals is None and self.load.concurrency:
            return self.load.concurrency / float(np.mean(times.end[done] - times.sent[done]))
        if self.is_excerpt:
            return (int(done.sum()) - 1) / max(1e-9, float(np.ptp(times.first[done])))
        return int(done.sum()) / (self.load.cutoff or float(times.end[done].max() - times.sent[done].min()))

    @property
    def _fitted(self) -> list[str]:
        keys = [key for key in TOLERANCES if key in self.measured]
        return [key for key in keys if key != f"{TTFT}.p99" or f"{TTFT}.p95" not in keys]

    def misses(self, times: Times) -> Floats:
        """The logarithm of simulated / measured. A figure that the simulation did not reach counts as far too slow."""
        found = self.figures(times)
        whole = np.log([max(1e-9, found.get(key, np.nan)) / self.measured[key] for key in self._fitted])
        whole[[key not in found for key in self._fitted]] = 3
        values = latencies(self.load, times) if self.groups else {}
        parts = [np.nan_to_num(each.means(values[each.tag]) - each.measured, nan=3) for each in self.groups]
        return np.concatenate([whole, *parts])

    def tolerances(self) -> Floats:
        """For each of the misses. Other requests than the measured ones differ from them by chance too."""
        chance = SPREAD_OF_A_REQUEST / np.sqrt(min(self.requests, self.counted.sum()))
        share = {LATENCY: 1, TTFT: 1} if self.data == "summaries" else {TTFT: 1}
        whole = [np.hypot(TOLERANCES[key], chance * share.get(key.partition(".")[0], 0.3)) for key in self._fitted]
        parts = [np.full(len(each.measured), GROUP_TOLERANCES[each.tag]) for each in self.groups]
        crowd = crowd_doubt(self.typical.in_flight / self.replicas)
        whole = [np.hypot(each, crowd * key.startswith(TTFT)) for key, each in zip(self._fitted, whole, strict=True)]
        return np.concatenate([whole, *parts])


def request_figures(values: dict[str, Floats], output_tokens: Floats) -> dict[str, float]:
    found: dict[str, float] = {}
    for tag, each in values.items():
        found |= statistics(tag, each)
    if (known := ~np.isnan(values[ITL])).any():
        found[MEAN_GAP] = float(np.average(values[ITL][known], weights=np.maximum(1, output_tokens[known] - 1)))
    return found


def typical_of(measured: dict[str, float], output_tokens: float) -> Typical | None:
    """None if the figures say too little."""

    def mean(tag: str) -> float:
        return measured.get(f"{tag}.avg") or measured.get(f"{tag}.p50", 0)

    gaps = max(1, output_tokens - 1)
    itl = measured.get(MEAN_GAP) or mean(ITL)
    latency = mean(LATENCY) or (mean(TTFT) and mean(TTFT) + itl * gaps)
    if not latency or THROUGHPUT not in measured:
        return None
    itl = itl or (latency - mean(TTFT)) / (gaps + 1) or latency
    return Typical(measured[THROUGHPUT], latency, mean(TTFT) or itl, max(1e-6, itl))
