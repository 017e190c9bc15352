"""Rules for a server that is slower at some times, or in some of its parts."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from prony_analysis.requests import Requests
from prony_analysis.targets import Metric, number
from prony_common.findings import Finding
from prony_diagnosis.evidence import INPUT, ITL, LATENCY, OUTPUT, TTFT, Evidence, finding, known, middle

COLD_FACTOR = 1.4
COLD_FIRST_TOKEN_MS = 250
DRIFT_FACTOR = 1.15
DRIFT_PARTS = 4
SMALLEST_MS = 1
REPLICA_FACTOR = 1.25
FEWEST_PER_REPLICA = 8


def _pace(requests: Requests) -> Metric:
    """The figure that says how fast the server works, whatever waits before it."""
    return Metric(ITL if len(requests.known(ITL)) > requests.ok.sum() / 2 else LATENCY, "p50")


def _alike(requests: Requests, one: np.ndarray, other: np.ndarray, *tags: str) -> bool:
    ratios = (middle(requests.metrics[tag][one]) / (middle(requests.metrics[tag][other]) or np.nan) for tag in tags)
    return not any(ratio > 1.25 or ratio < 0.8 for ratio in ratios)


def cold_start(evidence: Evidence) -> Finding | None:
    if not (requests := evidence.requests) or not evidence.steady_load or requests.ok.sum() < 8:
        return None
    good = np.flatnonzero(requests.ok)
    pace = _pace(requests)
    early = good[requests.start[good] < requests.end[good].min()]
    later = good[len(good) // 2 :]
    if not 0 < len(early) <= len(good) // 2:
        return None
    values = requests.metrics[pace.tag]
    first_tokens = requests.metrics[TTFT]
    at_first = middle(values[early])
    then = middle(values[later])
    slow = at_first >= max(COLD_FACTOR * then, 1.2 * middle(values[later], 0.9), then + SMALLEST_MS)
    if not slow or not _alike(requests, early, later, INPUT, *([OUTPUT] * (pace.tag == LATENCY))):
        # A first wave of prompts delays its own first tokens, but not the quickest of them by this much.
        pace = Metric(TTFT, "p50")
        at_first = middle(first_tokens[early], 0)
        then = middle(first_tokens[later])
        burst = len(early) * middle(first_tokens[later], 0)
        slow = at_first >= max(
            3 * then, then + max(COLD_FIRST_TOKEN_MS, burst), 1.5 * middle(first_tokens[later], 0.95)
        )
        if not slow or not _alike(requests, early, later, INPUT):
            return None
    return finding(
        "cold-start",
        "The server began cold",
        f"The first {len(early):,} requests had a {pace.title.split(' ', 1)[1]} of {number(at_first)} ms, against "
        f"{number(then)} ms in the run's second half.",
        "Add a warm-up, such as --warmup-duration 30s, unless the cold start is what you want to measure.",
        rank=(0.6, 0.7),
        strength=1 - then / at_first,
        firm=len(later) >= 10,
    )


def drift(evidence: Evidence) -> Finding | None:
    if not (requests := evidence.requests) or not evidence.steady_load:
        return None
    good = np.flatnonzero(requests.ok)
    pace = _pace(requests)
    good = good[requests.start[good] >= requests.end[good].min(initial=np.inf)]  # the first wave finds an empty server
    if len(good) < 5 * DRIFT_PARTS:
        return None
    parts = np.array_split(good, DRIFT_PARTS)
    levels = [middle(requests.metrics[pace.tag][part]) for part in parts]
    rising = all(later > 0.99 * earlier for earlier, later in pairwise(levels))
    apart = middle(requests.metrics[pace.tag][parts[-1]], 0.25) > middle(requests.metrics[pace.tag][parts[0]], 0.75)
    if not (rising and apart and levels[-1] >= max(DRIFT_FACTOR * levels[0], levels[0] + SMALLEST_MS / 2)):
        return None
    spans = [np.ptp(requests.due[part]) for part in parts]
    if (requests.whole and spans[-1] < 0.8 * spans[0]) or not _alike(requests, parts[0], parts[-1], INPUT, OUTPUT):
        return None  # the load itself grew
    return finding(
        "drift",
        "The server got slower as the run went on",
        f"From quarter to quarter the {pace.title} was {', '.join(map(number, levels))} ms, under the same load.",
        "Run longer with --slice-duration to see whether it settles; look for heat, a leak, or another tenant.",
        rank=(0.55, 0.68),
        strength=1 - levels[0] / levels[-1],
        firm=len(good) >= 10 * DRIFT_PARTS and (evidence.run.closed_loop or levels[-1] > 1.5 * levels[0]),
    )


def _replicas(evidence: Evidence) -> Iterator[tuple[str, dict[str, tuple[float, float]]]]:
    """Ways to tell them apart: a figure's name, and for each replica its value and its count of requests."""
    for figure in (Metric(ITL, "p50"), Metric(TTFT, "p50"), Metric(LATENCY, "p50")):
        yield (
            figure.title,
            {
                "/".join(str(group.get("url")).split("/")[2:3]): (value, Metric("request_count").of(group) or 0)
                for group in evidence.run.summary.get("by_url", [])
                if (value := figure.of(group))
            },
        )
    yield (
        "server's own mean ITL",
        {
            track.name: (value, evidence.timeline.increase([track], "ttft_count") or FEWEST_PER_REPLICA)
            for track in evidence.timeline.servers
            if (value := evidence.server_mean_ms("itl", [track]))
        },
    )


def _slow_replica(title: str, text: str, factor: float, firm: bool) -> Finding:
    step = "Compare its GPUs, settings and neighbours with the others'; a run against it alone confirms it."
    return finding("slow-replica", title, text, step, rank=(0.78, 0.83), strength=1 - 1 / factor, firm=firm)


def _two_speeds(evidence: Evidence) -> Finding | None:
    """Behind a load balancer, replicas show only as two groups of requests that run side by side."""
    if not (requests := evidence.requests) or not evidence.steady_load or "by_model" in evidence.run.summary:
        return None
    timed = np.flatnonzero(~np.isnan(requests.metrics[ITL]))
    if len(values := np.sort(requests.metrics[ITL][timed])) < 40 or values[0] < SMALLEST_MS:
        return None
    edge = len(values) // 10
    skip = len(values) // 50 + 1
    jumps = (values[skip:] / values[:-skip])[edge:-edge]
    cut = values[edge + int(jumps.argmax()) + skip]
    slow = requests.metrics[ITL][timed] >= cut
    fast_ms = middle(values[values < cut])
    slow_ms = middle(values[values >= cut])
    mixed = all(0.05 < part.mean() < 0.95 for part in np.array_split(slow, 4))
    if jumps.max() < REPLICA_FACTOR or not mixed or not _alike(requests, timed[slow], timed[~slow], INPUT, OUTPUT):
        return None
    # On one engine a stall hits every stream at once, and leaves the usual gap as it was.
    usual = [middle(known(requests.gaps[np.isin(requests.gap_owner, timed[group])])) for group in (~slow, slow)]
    if not usual[1] >= REPLICA_FACTOR * usual[0] > 0:
        return None
    text = f"Throughout the run {slow.mean():.0%} of the replies had an ITL near {number(slow_ms)} ms"
    text += f", and the rest near {number(fast_ms)} ms."
    return _slow_replica("One replica behind the URL may be slow", text, slow_ms / fast_ms, firm=False)


def slow_replica(evidence: Evidence) -> Finding | None:
    for title, replicas in _replicas(evidence):
        counted = {name: value for name, (value, count) in replicas.items() if count >= FEWEST_PER_REPLICA}
        if len(counted) > 1:
            worst = counted.pop(name := max(counted, key=counted.__getitem__))
            others = float(np.median(list(counted.values())))
            noisy = "TTFT" in title  # a first wave falls unevenly
            if worst >= (
                max(2 * others, others + 100) if noisy else max(REPLICA_FACTOR * others, others + SMALLEST_MS)
            ):
                text = f"The {title} is {number(worst)} ms at {name}, against {number(others)} ms at the others."
                return _slow_replica(f"One replica is slow: {name}", text, worst / others, replicas[name][1] >= 20)
    return _two_speeds(evidence)


RULES = (cold_start, drift, slow_replica)
