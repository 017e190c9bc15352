"""Rules for replicas that differ in speed or in load."""

from collections.abc import Iterator

import numpy as np

from prony_analysis.targets import Metric, number
from prony_analysis.timeline import Track
from prony_common.findings import Finding
from prony_diagnosis.capacity import QUEUED_SAMPLES, queued_samples
from prony_diagnosis.evidence import (
    INPUT,
    ITL,
    LATENCY,
    MIN_SAMPLES,
    OUTPUT,
    TTFT,
    Evidence,
    finding,
    median,
    quantile,
    strongest,
    without_nan,
)
from prony_diagnosis.variation import MIN_DIFFERENCE_MS, similar

REPLICA_FACTOR = 1.25
MIN_REQUESTS_PER_REPLICA = 8
UNEVEN_FACTOR = 2
CROWDED = 4


def _latest_by_worker(evidence: Evidence, work: str, gauge: str, weight: float) -> dict[str, tuple[float, float]]:
    """A gauge keeps its value while the worker is idle, so only a new value is a sample. It counts as `weight`."""
    by_worker = {}
    for track in evidence.servers.doing(work, evidence.servers.routed):
        values = without_nan(evidence.timeline.during(track, gauge))
        fresh = values[1:][np.diff(values) != 0]
        by_worker[track.name] = (1000 * median(fresh), weight * len(fresh))
    return by_worker


def _figures_by_replica(evidence: Evidence) -> Iterator[tuple[str, dict[str, tuple[float, float]]]]:
    """A metric's title, and for each replica its value and its count of requests."""
    for metric in (Metric(ITL, "p50"), Metric(TTFT, "p50"), Metric(LATENCY, "p50")):
        by_host = {}
        for group in evidence.run.summary.get("by_url", []):
            if value := metric.of(group):
                host = "/".join(str(group.get("url")).split("/")[2:3])
                by_host[host] = (value, Metric("request_count").of(group) or 0)
        yield metric.title, by_host
    servers = evidence.servers
    by_engine = {}
    for track in servers.doing("decode"):
        if value := servers.mean_ms("itl", [track]):
            by_engine[track.name] = (value, servers.requests_at([track]) or MIN_REQUESTS_PER_REPLICA)
    yield "server's own mean ITL", by_engine
    if len(by_engine) < 2:
        yield "ITL that the gateway saw", _latest_by_worker(evidence, "decode", "last_itl", 3)
        if evidence.figure(INPUT, "p90") < 1.5 * evidence.figure(INPUT, "p10"):
            yield "TTFT that the gateway saw", _latest_by_worker(evidence, "prefill", "last_ttft", 1.5)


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
    if jumps.max() < REPLICA_FACTOR or not mixed or not similar(requests, timed[slow], timed[~slow], INPUT, OUTPUT):
        return None
    # On one engine a stall hits every stream at once, and leaves the median gap as it was.
    # A very short reply may have more gaps that hold a prefill than steady ones.
    steady = ~evidence.pauses.by_prefill if evidence.pauses else True
    fast_gap, slow_gap = (
        median(requests.gaps[np.isin(requests.gap_owner, timed[group]) & steady]) for group in (~slow, slow)
    )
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


def _in_flight(evidence: Evidence, track: Track) -> float | None:
    mean_of = evidence.servers.mean_of
    running = mean_of("running", track)
    return mean_of("in_flight", track) if running is None else running + (mean_of("waiting", track) or 0)


def _uneven(evidence: Evidence, text: str, strength: float, pool: str = "") -> Finding:
    step = f"Route by load{evidence.advice.hint('even_routing')}, and check that the router knows every replica."
    title = f"The load is spread unevenly over the {f'{pool} pool' if pool else 'replicas'}"
    return finding("uneven-routing", title, text, step, rank=(0.825, 0.84), strength=strength)


def _uneven_among(evidence: Evidence, tracks: list[Track]) -> Finding | None:
    """Sending most requests to one replica, for the sake of its cache, does no harm until that one is crowded."""
    counted = [(track, count) for track in tracks if (count := evidence.servers.requests_at([track])) is not None]
    if len(counted) < 2:
        return None
    busiest, most = max(counted, key=lambda pair: pair[1])
    others = [track for track, _ in counted if track is not busiest]
    total = sum(count for _, count in counted)
    fair = total / len(counted)
    least = min(count for _, count in counted)
    beyond_chance = max(most - fair, fair - least) >= 3 * (fair * (1 - 1 / len(counted))) ** 0.5
    if total < 2 * MIN_REQUESTS_PER_REPLICA or most < UNEVEN_FACTOR * least or not beyond_chance:
        return None
    load = _in_flight(evidence, busiest) or 0
    lightest = min(_in_flight(evidence, track) or 0 for track in others)
    queued = queued_samples(evidence, busiest)
    # A lone request also counts as waiting, until its prefill has ended.
    crowded = load >= CROWDED or (load > 1.5 and len(queued) >= MIN_SAMPLES and queued.mean() >= QUEUED_SAMPLES)
    if not crowded or load < UNEVEN_FACTOR * lightest:
        return None  # a faster replica rightly gets more requests
    text = f"{busiest.name} got {most:,.0f} of {total:,.0f} requests, and had {number(load)} in flight on average. "
    text += f"The least used of the {len(counted)} replicas got {least:,.0f}, and had {number(lightest)}."
    return _uneven(evidence, text, 1 - least / most, evidence.servers.pool_of(busiest))


def _unused_workers(evidence: Evidence, gateway: Track) -> Finding | None:
    """Dynamo's frontend counts no requests for each worker, but shows which ones ever gave a token."""
    servers = evidence.servers
    known = int(np.nan_to_num(quantile(evidence.timeline.during(gateway, "known_workers"), 0)))
    if servers.disaggregated or servers.mean_of("models", gateway) != 1:
        return None
    own = [track for track in servers.routed if track.source == gateway.source]
    used = sum(len(np.unique(without_nan(evidence.timeline.during(track, "last_itl")))) > 1 for track in own)
    load = evidence.figure("effective_concurrency", "p50")
    is_long_enough = evidence.figure("request_count") >= 2 * MIN_REQUESTS_PER_REPLICA * known
    if not 0 < used < known or load < max(CROWDED * used, 2 * known) or not is_long_enough:
        return None
    text = f"The router knows {known} workers, but sent all requests to {used}, with {number(load)} in flight."
    return _uneven(evidence, text, 1 - used / known)


def uneven_routing(evidence: Evidence) -> Finding | None:
    servers = evidence.servers
    counted = strongest(
        _uneven_among(evidence, servers.doing(work, tracks))
        for tracks in (servers.engines, servers.routed)
        for work in ("prefill", "decode")
    )
    gateways = servers.reporting("known_workers", servers.gateways)
    return counted or strongest(_unused_workers(evidence, gateway) for gateway in gateways)


RULES = (slow_replica, uneven_routing)
