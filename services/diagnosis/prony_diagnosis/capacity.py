"""Rules for requests that wait for a place in the batch, or for room in the KV cache."""

import numpy as np

from prony_analysis.servers import FULL
from prony_analysis.targets import counted, number
from prony_analysis.timeline import Track
from prony_common.findings import Finding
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
)
from prony_diagnosis.phases import prefill_fills_the_engine

WAITING_SHARE = 0.1
QUEUED_SAMPLES = 0.25
STREAMS_RANK = (0.6, 0.74)
ASK_FOR_WORKERS = "Add the workers' metrics with --server-metrics to see why."


def queued_samples(evidence: Evidence, track: Track) -> np.ndarray:
    waiting, running = (np.nan_to_num(evidence.timeline.during(track, name)) for name in ("waiting", "running"))
    return np.asarray((waiting > 0) & (waiting >= WAITING_SHARE * (waiting + running)))


def _raise_the_limit(evidence: Evidence, running: float, track: Track | None = None) -> str:
    if evidence.advice.flag("batch_requests") == "--continuous-batching":
        return "Let it serve several requests at once (--continuous-batching), add a replica, or lower the load."
    hint = evidence.advice.hint("batch_requests", track, "" if np.isnan(running) else f"it seems to be {running:.0f}")
    return (
        f"Raise the batch limit{hint}, add a replica, or lower the load; prony search finds the load that it can take."
    )


def _queueing_in_metrics(evidence: Evidence, track: Track) -> Finding | None:
    queued = queued_samples(evidence, track)
    wait_ms = evidence.servers.wait_ms([track])

    def waits_less_than(limit_ms: float) -> bool:
        return wait_ms is not None and 0 < wait_ms < limit_ms

    if queued.mean() < QUEUED_SAMPLES or queued.sum() < 2 or evidence.servers.outwaits_the_run(track):
        return None
    if waits_less_than(max(2 * evidence.figure(ITL), 0.2 * evidence.figure(TTFT))):
        return None  # requests only wait for the engine's next step
    waiting, running = (evidence.timeline.during(track, name) for name in ("waiting", "running"))
    usual_running = median(running[queued])
    servers = evidence.servers
    pool = servers.pool_of(track)
    full_share = servers.batch_is_full(track)[queued].mean()
    # Between two steps, a small batch has lost a request and not yet taken the next.
    at_limit = full_share >= 0.5 or (full_share >= 0.2 and usual_running >= quantile(running, 1) - 1)
    if not at_limit and wait_ms is None:
        return None  # the gauge may be counting requests in their prefill
    is_stated = at_limit and servers.amount("batch_requests", track)
    if not is_stated and (pool == "prefill" or (not pool and prefill_fills_the_engine(evidence))):
        return None  # they wait for other prompts' prefill, and a larger batch would not shorten that
    if not (at_limit and queued.mean() >= 2 * QUEUED_SAMPLES) and waits_less_than(0.2 * evidence.figure(LATENCY)):
        return None  # requests that arrive together wait for each other's prefill
    text = f"In {queued.mean():.0%} of {len(queued)} samples of {track.name}, requests were waiting: typically "
    text += number(median(waiting[queued]))
    text += "." if np.isnan(usual_running) else f", while {number(usual_running)} ran."
    if wait_ms:
        text += f" They waited {number(wait_ms)} ms on average."
    if servers.has_other_traffic:
        text += " Other clients' requests are among them."
    where = f"the {pool} pool's" if pool else "the server's"
    return finding(
        "queueing",
        f"Requests queue at {where} batch limit" if at_limit else "Requests queue in the server",
        text,
        _raise_the_limit(evidence, quantile(running, 1), track)
        if at_limit
        else "The batch is not full, so a larger one would not help. Add a replica, or lower the load.",
        rank=(0.52, 0.76) if at_limit else (0.45, 0.6),
        strength=queued.mean(),
        firm=queued.sum() >= MIN_SAMPLES // 2,
    )


def _held_back(evidence: Evidence) -> tuple[float, float, str] | None:
    """If more requests are in flight than ever stream at once: those two numbers, and sentences about them."""
    most_streaming = evidence.figure("effective_decode_concurrency", "p99")
    usual_streaming = evidence.figure("effective_decode_concurrency", "p50")
    in_flight = evidence.figure("effective_concurrency", "p50")
    median_ttft = evidence.figure(TTFT, "p50")
    best_ttft = evidence.figure(TTFT, "min")
    one_at_a_time = most_streaming == 1 and any(kind.one_at_a_time for kind in evidence.advice.kinds)
    if not most_streaming or not evidence.streamed or (usual_streaming < 0.7 * most_streaming and not one_at_a_time):
        return None
    if in_flight < max(most_streaming + 1, 1.15 * most_streaming):
        return None
    if median_ttft < 1.5 * best_ttft or median_ttft - best_ttft < 0.05 * evidence.figure(LATENCY, "p50"):
        return None
    text = f"About {number(in_flight)} requests were in flight, but no more than {number(most_streaming)} streamed at "
    text += f"once. The median TTFT is {number(median_ttft)} ms, against {number(best_ttft)} ms at best."
    return in_flight, most_streaming, text


def _replicas(evidence: Evidence) -> float:
    servers = evidence.servers
    return max(
        servers.amount("workers") or 1, len(servers.doing("decode")), len(evidence.run.summary.get("by_url", []))
    )


def _past_the_stated_limit(evidence: Evidence) -> Finding | None:
    """A full batch of a known size shows a queue too short to move the median, as just past a search's answer."""
    limit = evidence.servers.amount("batch_requests")
    streaming = evidence.figure("effective_decode_concurrency", "p99")
    # The figure leaves out requests that were cut off, so its median is too low in a trial that was stopped.
    was_cut = evidence.run.summary.get("ledger", {}).get("cancelled")
    in_flight = evidence.figure("effective_concurrency", "p90" if was_cut else "p50")
    if not limit or streaming != limit * _replicas(evidence) or in_flight < streaming + 1:
        return None
    slow_ttft, best_ttft = evidence.figure(TTFT, "p99"), evidence.figure(TTFT, "min")
    if slow_ttft - best_ttft < 0.25 * evidence.figure(LATENCY, "p50") or _waits_in_front(evidence):
        return None
    text = f"About {number(in_flight)} requests were in flight, and the server runs at most {number(streaming)} at "
    text += f"once. The p99 TTFT is {number(slow_ttft)} ms, against {number(best_ttft)} ms at best."
    step = _raise_the_limit(evidence, limit)
    strength, firm = 1 - streaming / in_flight, in_flight >= 1.15 * streaming
    return finding("queueing", _at_the_limit(evidence), text, step, rank=STREAMS_RANK, strength=strength, firm=firm)


def _waits_in_front(evidence: Evidence) -> bool:
    return evidence.times.get("network", 0) >= 0.5 * evidence.figure(TTFT)


def _at_the_limit(evidence: Evidence) -> str:
    return f"Requests queue at the {'decode pool' if evidence.servers.disaggregated else 'server'}'s batch limit"


def _queueing_in_streams(evidence: Evidence) -> Finding | None:
    if not (held_back := _held_back(evidence)):
        return None
    in_flight, streaming, text = held_back
    advice = evidence.advice
    servers = evidence.servers
    limit = evidence.servers.amount("batch_requests")
    replicas = _replicas(evidence)
    one_at_a_time = streaming == replicas and any(kind.one_at_a_time for kind in advice.kinds)
    at_limit = one_at_a_time or bool(limit and streaming >= FULL * limit * replicas)
    if not at_limit and (
        prefill_fills_the_engine(evidence) or evidence.figure(TTFT, "p50") < 2 * evidence.figure(TTFT, "min")
    ):
        return None
    firm = in_flight >= 1.4 * streaming
    if _waits_in_front(evidence):
        title = "Requests queue before they reach the engine"
        step = f"Raise the limit of the gateway in front of it{advice.hint('queue_limit')}, or lower the load."
    elif servers.reporting("waiting", servers.engines) and limit and not at_limit:
        return None  # the engines' own metrics show no full batch
    elif limit and not at_limit:
        title = "Requests queue in the server"
        step = f"The batch limit of {number(limit)} is not reached, so the KV cache may be full. {ASK_FOR_WORKERS}"
        firm = False
    else:
        title = _at_the_limit(evidence)
        step = _raise_the_limit(evidence, streaming / replicas)
        text += "" if at_limit else " A full KV cache would look the same from here."
    return finding("queueing", title, text, step, rank=STREAMS_RANK, strength=1 - streaming / in_flight, firm=firm)


def queueing(evidence: Evidence) -> Finding | None:
    """The client's view counts too, since the queue may be in front of the engines that were sampled."""
    engines = evidence.servers.reporting("waiting", evidence.servers.engines)
    in_metrics = [_queueing_in_metrics(evidence, track) for track in engines]
    firm = [each for each in in_metrics if each and each.confidence == "firm"]
    return strongest(firm or [*in_metrics, _queueing_in_streams(evidence), _past_the_stated_limit(evidence)])


def _full_cache(evidence: Evidence, text: str, strength: float, firm: bool, track: Track | None) -> Finding:
    advice = evidence.advice
    quantize = (
        f", quantize it{advice.hint('kv_cache_type', track)}"
        if evidence.servers.setting("kv_cache_type") != "fp8"
        else ""
    )
    return finding(
        "kv-cache-full",
        "The KV cache is full, and requests are preempted" if evidence.preemptions else "The KV cache is full",
        text,
        f"{advice.more_kv_cache(track)}{quantize}, shorten the contexts, or lower the concurrency.",
        rank=(0.77, 0.82),
        strength=strength,
        firm=firm,
    )


def _full_in_metrics(evidence: Evidence, tracks: list[Track]) -> Finding | None:
    preemptions = evidence.preemptions
    requests = evidence.figure("request_count")
    blocked = [evidence.servers.cache_is_full(track) & queued_samples(evidence, track) for track in tracks]
    fullest = max(range(len(tracks)), key=lambda place: blocked[place].mean(), default=None)
    blocked_share = 0 if fullest is None else blocked[fullest].mean()
    preempted_share = (preemptions or 0) / max(1, requests)
    if preempted_share < 0.01 and blocked_share < QUEUED_SAMPLES:
        return None
    sentences = []
    if tracks:
        peak = max(quantile(evidence.timeline.during(track, "kv_usage"), 1) for track in tracks)
        sentences.append(f"Its use peaked at {peak:.0%}.")
    if blocked_share:
        sentences.append(f"Requests waited for room in {blocked_share:.0%} of the samples.")
    if preemptions is not None:
        sentences.append(f"It had {counted(preemptions, 'preemption')} in {counted(requests, 'request')}.")
    firm = (preemptions or 0) >= 3 or any(each.sum() >= MIN_SAMPLES for each in blocked)
    where = None if fullest is None else tracks[fullest]
    return _full_cache(evidence, " ".join(sentences), max(preempted_share, blocked_share), firm, where)


def _too_small_for_the_load(evidence: Evidence) -> Finding | None:
    """Where its use is not reported, the requests in flight are set against its size."""
    size = evidence.servers.amount("kv_cache_tokens")
    # Behind a load balancer, one replica may have answered for an unknown number of them.
    replicas = evidence.servers.amount("workers") or len(evidence.servers.engines)
    in_flight = min(
        evidence.figure("effective_concurrency", "p50"),
        replicas * (evidence.servers.amount("batch_requests") or np.inf),
    )
    unshared = 1 - (evidence.servers.cache_share() or 0)
    needed = in_flight * (unshared * evidence.figure(INPUT) + evidence.figure(OUTPUT))
    if not size or not replicas or needed <= replicas * size:
        return None
    pauses = evidence.pauses
    paused = bool(pauses and pauses.share(pauses.excess > 0) >= 0.05)
    if not paused and evidence.figure(TTFT) < 2 * evidence.figure(TTFT, "min"):
        return None
    text = f"The {number(in_flight)} requests in flight grow to about {number(needed)} tokens, and the cache holds "
    text += (
        f"{number(replicas * size)}. Its use was not sampled: the workers' metrics (--server-metrics) would show it."
    )
    return _full_cache(evidence, text, 1 - replicas * size / needed, needed >= 1.2 * replicas * size, None)


def kv_cache_full(evidence: Evidence) -> Finding | None:
    tracks = evidence.servers.reporting("kv_usage", evidence.servers.engines)
    return _full_in_metrics(evidence, tracks) or (None if tracks else _too_small_for_the_load(evidence))


RULES = (queueing, kv_cache_full)
