"""One side of a comparison: a run or its repeats, with the noise in each of its figures."""

from functools import cache, cached_property

import numpy as np

from prony_analysis import intervals
from prony_analysis.intervals import FEWEST_VALUES, Estimate, Level
from prony_analysis.outcomes import failed_share
from prony_analysis.requests import Requests, read_requests
from prony_analysis.runs import Run
from prony_analysis.targets import ERRORS, VALID, Metric
from prony_analysis.timeline import Floats

TTFT = "time_to_first_token"
ITL = "inter_token_latency"
LATENCY = "request_latency"
COMPARED = (
    *(Metric(tag, statistic) for tag in (TTFT, ITL, LATENCY) for statistic in ("p50", "p99")),
    Metric("session_duration", "p50"),
    Metric("session_wait", "p50"),
    Metric("request_throughput"),
    Metric("output_token_throughput"),
    Metric("output_tokens_per_second_per_gpu"),
    Metric("output_tokens_per_dollar"),
    ERRORS,
    VALID,
)
# The quantity in each request that a rate adds up.
RATES = {
    "request_throughput": None,
    "output_token_throughput": "output_sequence_length",
    "output_tokens_per_second_per_gpu": "output_sequence_length",
    "output_tokens_per_dollar": "output_sequence_length",
    "input_token_throughput": "input_sequence_length",
    "goodput": "good_request_count",
}


def _value(run: Run, metric: Metric) -> float | None:
    value = metric.implied_by(run.summary)
    if value is None and metric == ERRORS and (share := failed_share([run.summary])) is not None:
        return 100 * share  # some of AIPerf's summaries have only the counts
    return value


def _rate(run: Run, requests: Requests, metric: Metric, confidence: float) -> Estimate | None:
    """A rate is an amount over a time, and both add up request by request."""
    ok = requests.ok
    tag = RATES[metric.tag]
    amounts: Floats = np.nan_to_num(requests.metrics[tag][ok]) if tag else np.ones(ok.sum())
    if run.closed_loop:  # by Little's law, the latencies are what takes the time
        times = (requests.end - requests.due if requests.timed else np.nan_to_num(requests.metrics[LATENCY]))[ok]
    elif not requests.timed:
        return None
    else:
        order = requests.end[ok].argsort()
        times = np.diff(requests.end[ok][order])
        amounts = amounts[order][1:]
    if len(times) < FEWEST_VALUES or times.mean() <= 0 or not amounts.any():
        return None
    shares = intervals.mean_of(amounts / amounts.mean() - times / times.mean(), confidence)
    return Estimate(*((1 + share) * run.figure(metric.tag) for share in shares))


def _within_run(run: Run, requests: Requests, metric: Metric, confidence: float) -> Estimate | None:
    if metric.tag in RATES:
        return _rate(run, requests, metric, confidence)
    if not metric.distributed or len(series := requests.known(metric.tag)) < FEWEST_VALUES:
        return None
    if metric.share_above is None:
        return intervals.mean_of(series, confidence)
    return intervals.quantile_of(series, 1 - metric.share_above, confidence) if 0 < metric.share_above < 1 else None


class Side:
    """`extra` are the metrics that are wanted besides the usual ones."""

    def __init__(self, label: str, runs: list[Run], extra: list[Metric]) -> None:
        self.label = label
        self.runs = runs
        self._metrics = [*COMPARED, *extra]
        # The table and each rule ask for the same figures, and a base is asked once for each side that it faces.
        self.mean = cache(self._mean)
        self.level = cache(self._level)
        self._own_estimate = cache(self._estimate_from_requests)

    @cached_property
    def requests(self) -> Requests | None:
        tags = [
            RATES.get(metric.tag) or metric.tag
            for metric in self._metrics
            if metric.distributed or RATES.get(metric.tag)
        ]
        if VALID.tag in self.runs[0].summary:
            tags.append("valid_reply")
        return read_requests(self.runs[0].records_path, tags)

    @property
    def is_repeated(self) -> bool:
        return len(self.runs) > 1

    @property
    def count(self) -> int:
        """The requests that succeeded or failed, in all repeats."""
        return round(sum(run.figure("request_count") + run.figure("error_request_count") for run in self.runs))

    @cached_property
    def waves(self) -> float:
        """How many times over the requests in flight were replaced, in all repeats. A wave has two requests or more."""
        if not self.requests or not self.requests.ok.any():
            return np.inf
        ok = self.requests.ok
        if self.requests.timed:
            latency = (self.requests.end - self.requests.start)[ok].mean()
            span = self.requests.end[ok].max() - self.requests.start[ok].min()
        else:
            latency = self.runs[0].figure(LATENCY) / 1000
            span = self.runs[0].figure("benchmark_duration") or np.inf
        return len(self.runs) * float(min(span / latency, ok.sum() / 2)) if latency > 0 else np.inf

    def values(self, metric: Metric) -> Floats:
        return np.array(metric.to_average([_value(run, metric) for run in self.runs]))

    def _mean(self, metric: Metric) -> float:
        """NaN if it was not measured. The error rate of repeats is that of all their requests."""
        if metric == ERRORS and self.is_repeated and (share := failed_share([run.summary for run in self.runs])):
            return 100 * share
        values = self.values(metric)
        return float(values.mean()) if len(values) else np.nan

    def estimate(self, metric: Metric, confidence: float, other: "Side") -> Estimate | None:
        """None if the noise cannot be estimated."""
        values = self.values(metric)
        others = other.values(metric)
        if len(values) > 1:
            return intervals.over_repeats(values, confidence, others if len(others) > 1 else None)
        return self._own_estimate(metric, confidence)

    def _estimate_from_requests(self, metric: Metric, confidence: float) -> Estimate | None:
        if not self.requests or not (found := _within_run(self.runs[0], self.requests, metric, confidence)):
            return None
        return Estimate(*(self.mean(metric) + each - found.value for each in found))

    def _level(self, metric: Metric) -> Level | None:
        """Where most of the requests lie, in what decides the metric."""
        if self.is_repeated:
            values = self.values(Metric(metric.tag, "p50") if metric.distributed else metric)
            return intervals.level_over_repeats(values) if len(values) > 1 and values.min() > 0 else None
        follows_latency = metric.tag in RATES and self.runs[0].closed_loop
        if not self.requests or not (metric.distributed or follows_latency):
            return None
        series = self.requests.known(LATENCY if follows_latency else metric.tag)
        if len(series) < FEWEST_VALUES or series.min() <= 0:
            return None
        level = intervals.level_of(series, max(2, len(series) / self.waves))
        return level._replace(value=-level.value) if follows_latency else level
