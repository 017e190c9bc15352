"""Rules for a server that is slower at some times, or in some of its parts."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from prony_analysis.requests import Requests
from prony_analysis.targets import Metric, number
from prony_common.findings import Finding
from prony_diagnosis.evidence import INPUT, ITL, LATENCY, OUTPUT, TTFT, Evidence, finding, median, quantile

COLD_FACTOR = 1.4
COLD_FIRST_TOKEN_MS = 250
DRIFT_FACTOR = 1.15
DRIFT_PARTS = 4
MIN_DIFFERENCE_MS = 1
REPLICA_FACTOR = 1.25
MIN_REQUESTS_PER_REPLICA = 8


def _speed_metric(requests: Requests) -> Metric:
    """ITL if most requests have one, since it leaves out the time in a queue."""
    return Metric(ITL if len(requests.known(ITL)) > requests.ok.sum() / 2 else LATENCY, "p50")


def _similar(requests: Requests, one: np.ndarray, other: np.ndarray, *tags: str) -> bool:
    """Whether two groups of requests have about the same medians of these metrics."""
    ratios = (median(requests.metrics[tag][one]) / (median(requests.metrics[tag][other]) or np.nan) for tag in tags)
    return not any(ratio > 1.25 or ratio < 0.8 for ratio in ratios)


def _slow_at_first(requests: Requests, early: np.ndarray, later: np.ndarray) -> tuple[Metric, float, float] | None:
    """The metric in which the first wave of requests was slower, with its early and its later value."""
    metric = _speed_metric(requests)
    values = requests.metrics[metric.tag]
    first = median(values[early])
    settled = median(values[later])
    threshold = max(COLD_FACTOR * settled, 1.2 * quantile(values[later], 0.9), settled + MIN_DIFFERENCE_MS)
    lengths = (INPUT, OUTPUT) if metric.tag == LATENCY else (INPUT,)
    if first >= threshold and _similar(requests, early, later, *lengths):
        return metric, first, settled
    # The first wave's prompts wait for each other, so only its fastest TTFT is compared.
    ttfts = requests.metrics[TTFT]
    first = quantile(ttfts[early], 0)
    settled = median(ttfts[later])
    wave_prefill = len(early) * quantile(ttfts[later], 0)
    threshold = max(3 * settled, settled + max(COLD_FIRST_TOKEN_MS, wave_prefill), 1.5 * quantile(ttfts[later], 0.95))
    if first >= threshold and _similar(requests, early, later, INPUT):
        return Metric(TTFT, "p50"), first, settled
    return None


def cold_start(evidence: Evidence) -> Finding | None:
    requests = evidence.requests
    if not requests or not evidence.steady_load or requests.ok.sum() < 8:
        return None
    succeeded = np.flatnonzero(requests.ok)
    early = succeeded[requests.start[succeeded] < requests.end[succeeded].min()]
    later = succeeded[len(succeeded) // 2 :]
    if not 0 < len(early) <= len(succeeded) // 2:
        return None
    slow = _slow_at_first(requests, early, later)
    if not slow:
        return None
    metric, first, settled = slow
    return finding(
        "cold-start",
        "The server began cold",
        f"In the first wave of requests ({len(early):,}), the {metric.title.split(' ', 1)[1]} was {number(first)} ms, "
        f"against {number(settled)} ms in the run's second half.",
        "Add a warm-up, such as --warmup-duration 30s, unless the cold start is what you want to measure.",
        rank=(0.6, 0.7),
        strength=1 - settled / first,
        firm=len(later) >= 10,
    )


def drift(evidence: Evidence) -> Finding | None:
    requests = evidence.requests
    if not requests or not evidence.steady_load:
        return None
    succeeded = np.flatnonzero(requests.ok)
    # The first wave finds an empty server, so it is left out.
    counted = succeeded[requests.start[succeeded] >= requests.end[succeeded].min(initial=np.inf)]
    if len(counted) < 5 * DRIFT_PARTS:
        return None
    metric = _speed_metric(requests)
    values = requests.metrics[metric.tag]
    parts = np.array_split(counted, DRIFT_PARTS)
    medians = [median(values[part]) for part in parts]
    rising = all(later > 0.99 * earlier for earlier, later in pairwise(medians))
    separated = quantile(values[parts[-1]], 0.25) > quantile(values[parts[0]], 0.75)
    large = medians[-1] >= max(DRIFT_FACTOR * medians[0], medians[0] + MIN_DIFFERENCE_MS / 2)
    if not (rising and separated and large):
        return None
    spans = [np.ptp(requests.due[part]) for part in parts]
    if (requests.whole and spans[-1] < 0.8 * spans[0]) or not _similar(requests, parts[0], parts[-1], INPUT, OUTPUT):
        return None  # the load itself grew
    return finding(
        "drift",
        "The server got slower as the run went on",
        f"From quarter to quarter the {metric.title} was {', '.join(map(number, medians))} ms, under the same load.",
        "Run longer with --slice-duration to see whether it settles; look for heat, a leak, or another tenant.",
        rank=(0.55, 0.68),
        strength=1 - medians[0] / medians[-1],
        firm=len(counted) >= 10 * DRIFT_PARTS and (evidence.run.closed_loop or medians[-1] > 1.5 * medians[0]),
    )


def _figures_by_replica(evidence: Evidence) -> Iterator[tuple[str, dict[str, tuple[float, float]]]]:
    """A metric's title, and for each replica its value and its count of requests."""
    for metric in (Metric(ITL, "p50"), Metric(TTFT, "p50"), Metric(LATENCY, "p50")):
        by_host = {}
        for group in evidence.run.summary.get("by_url", []):
            if value := metric.of(group):
                host = "/".join(str(group.get("url")).split("/")[2:3])
                by_host[host] = (value, Metric("request_count").of(group) or 0)
        yield metric.title, by_host
    by_server = {}
    for track in evidence.timeline.servers:
        if value := evidence.server_mean_ms("itl", [track]):
            count = evidence.timeline.increase([track], "ttft_count") or MIN_REQUESTS_PER_REPLICA
            by_server[track.name] = (value, count)
    yield "server's own mean ITL", by_server


def _slow_replica(title: str, text: str, factor: float, firm: bool) -> Finding:
    step = "Compare its GPUs, settings and other workloads with the other replicas'; benchmark it alone to confirm."
    return finding("slow-replica", title, text, step, rank=(0.78, 0.83), strength=1 - 1 / factor, firm=firm)


def _two_speeds(evidence: Evidence) -> Finding | None:
    """Behind a load balancer, replicas show only as two groups of requests that run side by side."""
    requests = evidence.requests
    if not requests or not evidence.steady_load or "by_model" in evidence.run.summary:
        return None
    timed = np.flatnonzero(~np.isnan(requests.metrics[ITL]))
    values = np.sort(requests.metrics[ITL][timed])
    if len(values) < 40 or values[0] < MIN_DIFFERENCE_MS:
        return None
    # The groups are split at the largest jump in the sorted ITLs, away from both ends.
    margin = len(values) // 10
    step = len(values) // 50 + 1
    jumps = (values[step:] / values[:-step])[margin:-margin]
    split = values[margin + int(jumps.argmax()) + step]
    slow = requests.metrics[ITL][timed] >= split
    fast_ms = median(values[values < split])
    slow_ms = median(values[values >= split])
    mixed = all(0.05 < part.mean() < 0.95 for part in np.array_split(slow, 4))
    if jumps.max() < REPLICA_FACTOR or not mixed or not _similar(requests, timed[slow], timed[~slow], INPUT, OUTPUT):
        return None
    # On one engine a stall hits every stream at once, and leaves the median gap as it was.
    fast_gap, slow_gap = (median(requests.gaps[np.isin(requests.gap_owner, timed[group])]) for group in (~slow, slow))
    if not slow_gap >= REPLICA_FACTOR * fast_gap > 0:
        return None
    text = f"Throughout the run {slow.mean():.0%} of the replies had an ITL near {number(slow_ms)} ms"
    text += f", and the rest near {number(fast_ms)} ms."
    return _slow_replica("One replica behind the URL may be slow", text, slow_ms / fast_ms, firm=False)


def slow_replica(evidence: Evidence) -> Finding | None:
    for title, replicas in _figures_by_replica(evidence):
        values = {name: value for name, (value, count) in replicas.items() if count >= MIN_REQUESTS_PER_REPLICA}
        if len(values) < 2:
            continue
        name = max(values, key=values.__getitem__)
        worst = values.pop(name)
        others = float(np.median(list(values.values())))
        if "TTFT" in title:  # it is noisier, since the first wave is spread unevenly
            threshold = max(2 * others, others + 100)
        else:
            threshold = max(REPLICA_FACTOR * others, others + MIN_DIFFERENCE_MS)
        if worst >= threshold:
            text = f"The {title} is {number(worst)} ms at {name}, against {number(others)} ms at the others."
            return _slow_replica(f"One replica is slow: {name}", text, worst / others, firm=replicas[name][1] >= 20)
    return _two_speeds(evidence)


RULES = (cold_start, drift, slow_replica)
