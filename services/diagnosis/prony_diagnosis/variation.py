"""Rules for a server that is slower at some times than at others."""

from itertools import pairwise

import numpy as np

from prony_analysis.requests import Requests
from prony_analysis.targets import Metric, number
from prony_common.findings import Finding
from prony_diagnosis.evidence import INPUT, ITL, LATENCY, OUTPUT, TTFT, Evidence, finding, median, quantile
from prony_diagnosis.pauses import FEWEST_GAPS

COLD_FACTOR = 1.4
COLD_DIFFERENCE_MS = 4
COLD_FIRST_TOKEN_MS = 250
DRIFT_FACTOR = 1.15
DRIFT_PARTS = 4
MIN_DIFFERENCE_MS = 1


def _speed_metric(requests: Requests) -> Metric:
    """ITL if most requests have one, since it leaves out the time in a queue."""
    return Metric(ITL if len(requests.known(ITL)) > requests.ok.sum() / 2 else LATENCY, "p50")


def similar(requests: Requests, one: np.ndarray, other: np.ndarray, *tags: str) -> bool:
    """Whether two groups of requests have about the same medians of these metrics."""
    ratios = (median(requests.metrics[tag][one]) / (median(requests.metrics[tag][other]) or np.nan) for tag in tags)
    return not any(ratio > 1.25 or ratio < 0.8 for ratio in ratios)


def _slow_at_first(
    evidence: Evidence, requests: Requests, early: np.ndarray, later: np.ndarray
) -> tuple[Metric, float, float] | None:
    """The metric in which the first wave of requests was slower, with its early and its later value."""
    metric = _speed_metric(requests)
    values = evidence.own_pace(metric.tag)
    first = median(values[early])
    settled = median(values[later])
    threshold = max(COLD_FACTOR * settled, 1.2 * quantile(values[later], 0.9), settled + COLD_DIFFERENCE_MS)
    lengths = (INPUT, OUTPUT) if metric.tag == LATENCY else (INPUT,)
    # In a very short reply, one wait for another prompt's prefill looks like slow steps.
    too_short = metric.tag == ITL and median(requests.metrics[OUTPUT]) <= FEWEST_GAPS + 1
    if first >= threshold and not too_short and similar(requests, early, later, *lengths):
        return metric, first, settled
    # The first wave's prompts wait for each other, so only its fastest TTFT is compared.
    ttfts = requests.metrics[TTFT]
    first = quantile(ttfts[early], 0)
    settled = median(ttfts[later])
    wave_prefill = len(early) * quantile(ttfts[later], 0)
    threshold = max(3 * settled, settled + max(COLD_FIRST_TOKEN_MS, wave_prefill), 1.5 * quantile(ttfts[later], 0.95))
    if first >= threshold and similar(requests, early, later, INPUT):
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
    slow = _slow_at_first(evidence, requests, early, later)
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
    values = evidence.own_pace(metric.tag)
    parts = np.array_split(counted, DRIFT_PARTS)
    medians = [median(values[part]) for part in parts]
    rising = all(later > 0.99 * earlier for earlier, later in pairwise(medians))
    separated = quantile(values[parts[-1]], 0.25) > quantile(values[parts[0]], 0.75)
    large = medians[-1] >= max(DRIFT_FACTOR * medians[0], medians[0] + MIN_DIFFERENCE_MS / 2)
    if not (rising and separated and large):
        return None
    spans = [np.ptp(requests.due[part]) for part in parts]
    if (requests.whole and spans[-1] < 0.8 * spans[0]) or not similar(requests, parts[0], parts[-1], INPUT, OUTPUT):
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


RULES = (cold_start, drift)
