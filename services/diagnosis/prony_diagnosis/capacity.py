"""Rules for a server that has more work than it can handle."""

import numpy as np

from prony_analysis.targets import number
from prony_analysis.timeline import Track
from prony_common.findings import Finding
from prony_common.records import CLIENT_FAILURE
from prony_diagnosis.evidence import (
    INPUT,
    ITL,
    MIN_SAMPLES,
    TTFT,
    Evidence,
    finding,
    median,
    quantile,
    strongest,
)

WAITING_SHARE = 0.1
QUEUED_SAMPLES = 0.25
DYNAMO_WAITING_SHARE = 0.3  # its queue counts requests in prefill too
KV_FULL = 0.9
STALL_FACTOR = 4
STALL_MS = 50
STALL_SHARE = 0.15
LONG_PROMPT = 1024
BATCH_FLAGS = {
    "vllm": "--max-num-seqs",
    "sglang": "--max-running-requests",
    "tgi": "--max-batch-size",
    "llama.cpp": "--parallel",
    "tensorrt-llm": "max_batch_size",
    "triton": "max_batch_size",
}


def _queued(evidence: Evidence, track: Track) -> np.ndarray:
    waiting, running = (np.nan_to_num(evidence.timeline.during(track, name)) for name in ("waiting", "running"))
    share = DYNAMO_WAITING_SHARE if track.kind == "dynamo" else WAITING_SHARE
    return np.asarray((waiting > 0) & (waiting >= share * (waiting + running)))


def _queueing_in_metrics(evidence: Evidence, track: Track) -> Finding | None:
    queued = _queued(evidence, track)
    wait_ms = evidence.server_mean_ms("queue", [track])

    def waits_less_than(limit_ms: float) -> bool:
        return wait_ms is not None and 0 < wait_ms < limit_ms

    if queued.mean() < QUEUED_SAMPLES or queued.sum() < 2:
        return None
    if waits_less_than(max(2 * evidence.figure(ITL), 0.2 * evidence.figure(TTFT))):
        return None  # requests only wait for the engine's next step
    waiting, running = (evidence.timeline.during(track, name) for name in ("waiting", "running"))
    usual_running = median(running[queued])
    at_limit = not usual_running < 0.8 * quantile(running, 1)  # also true if the server does not report it
    steady = at_limit and queued.mean() >= 2 * QUEUED_SAMPLES
    if not steady and waits_less_than(0.2 * evidence.figure("request_latency")):
        return None  # requests that arrive together wait for each other's prefill
    text = f"In {queued.mean():.0%} of {len(queued)} samples of {track.name}, requests were waiting: typically "
    text += number(median(waiting[queued]))
    text += "." if np.isnan(usual_running) else f", while {number(usual_running)} ran."
    if wait_ms:
        text += f" They waited {number(wait_ms)} ms on average."
    flag = f" ({BATCH_FLAGS[track.kind]})" if track.kind in BATCH_FLAGS else ""
    return finding(
        "queueing",
        "Requests queue at the server's batch limit" if at_limit else "Requests queue in the server",
        text,
        f"Raise the batch limit{flag}, add a replica, or lower the load; prony search finds the load that it can take.",
        rank=(0.52, 0.76) if at_limit else (0.45, 0.6),
        strength=queued.mean(),
        firm=queued.sum() >= MIN_SAMPLES // 2,
    )


def _queueing_in_streams(evidence: Evidence) -> Finding | None:
    """More requests are in flight than ever stream at once."""
    most_streaming = evidence.figure("effective_decode_concurrency", "p99")
    usual_streaming = evidence.figure("effective_decode_concurrency", "p50")
    in_flight = evidence.figure("effective_concurrency", "p50")
    median_ttft = evidence.figure(TTFT, "p50")
    best_ttft = evidence.figure(TTFT, "min")
    if not most_streaming or usual_streaming < 0.7 * most_streaming:
        return None
    if in_flight < max(most_streaming + 1, 1.15 * most_streaming):
        return None
    if median_ttft < 2 * best_ttft or median_ttft - best_ttft < 0.05 * evidence.figure("request_latency", "p50"):
        return None
    return finding(
        "queueing",
        "Requests queue at the server's batch limit",
        f"About {number(in_flight)} requests were in flight, but no more than {number(most_streaming)} streamed at "
        f"once. The median TTFT is {number(median_ttft)} ms, against {number(best_ttft)} ms at best.",
        f"Raise the server's batch limit, add a replica, or keep the concurrency near {number(most_streaming)}.",
        rank=(0.6, 0.74),
        strength=1 - most_streaming / in_flight,
        firm=in_flight >= 1.4 * most_streaming,
    )


def queueing(evidence: Evidence) -> Finding | None:
    """The client's view counts too, since the queue may be in front of the server that was sampled."""
    in_metrics = [_queueing_in_metrics(evidence, track) for track in evidence.servers_with("waiting")]
    firm = [each for each in in_metrics if each and each.confidence == "firm"]
    return strongest(firm or [*in_metrics, _queueing_in_streams(evidence)])


def kv_cache_full(evidence: Evidence) -> Finding | None:
    preemptions = evidence.timeline.increase(evidence.timeline.servers, "preemptions") or 0
    requests = evidence.figure("request_count")
    tracks = evidence.servers_with("kv_usage")
    usages = [np.nan_to_num(evidence.timeline.during(track, "kv_usage")) for track in tracks]
    blocked_share = max(
        (((usage >= KV_FULL) & _queued(evidence, track)).mean() for usage, track in zip(usages, tracks, strict=True)),
        default=0,
    )
    preempted_share = preemptions / max(1, requests)
    if preempted_share < 0.01 and blocked_share < QUEUED_SAMPLES:
        return None
    sentences = []
    if usages:
        sentences.append(f"Its use peaked at {max(map(np.max, usages)):.0%}.")
    if blocked_share:
        sentences.append(f"Requests waited for room in {blocked_share:.0%} of the samples.")
    sentences.append(f"There were {preemptions:,.0f} preemptions in {requests:,.0f} requests.")
    return finding(
        "kv-cache-full",
        "The KV cache is full, and requests are preempted" if preemptions else "The KV cache is full",
        " ".join(sentences),
        "Give the cache more memory, quantize it, shorten the contexts, or lower the concurrency.",
        rank=(0.77, 0.82),
        strength=max(preempted_share, blocked_share),
        firm=preemptions >= 3 or blocked_share * max(map(len, usages), default=0) >= MIN_SAMPLES,
    )


def prefill_stall(evidence: Evidence) -> Finding | None:
    requests = evidence.requests
    if not requests or len(requests.gaps) < 20:
        return None
    gaps = requests.gaps
    usual_gap = quantile(gaps, 0.25)
    if usual_gap < 0.5:
        return None
    stalled = gaps >= max(STALL_MS, STALL_FACTOR * usual_gap)
    first_token = requests.start + requests.metrics[TTFT] / 1000
    long = (requests.metrics[INPUT] >= LONG_PROMPT) & ~np.isnan(first_token)
    if not stalled.any() or not long.any():
        return None
    # The time of each stall's midpoint. All requests' gaps are in one array, so the earlier requests' are subtracted.
    elapsed = gaps.cumsum()
    owners = requests.gap_owner
    before_request = (elapsed - gaps)[owners.searchsorted(owners)]
    midpoints = (first_token[owners] + (elapsed - before_request - gaps / 2) / 1000)[stalled]
    # A long prompt is in prefill if more of them have started than have had their first token.
    prefilling = requests.start[long].searchsorted(midpoints) > np.sort(first_token[long]).searchsorted(midpoints)
    share = gaps[stalled][prefilling].sum() / gaps.sum()
    if share < STALL_SHARE or prefilling.mean() < 0.7:
        return None
    return finding(
        "prefill-stall",
        "Long prefills stall the other streams",
        f"{share:.0%} of the decoding time was spent in gaps of about {number(median(gaps[stalled]))} ms, where "
        f"{number(usual_gap)} ms is usual, while a prompt of about {number(median(requests.metrics[INPUT][long]))} "
        "tokens waited for its first token.",
        "Prefill in smaller chunks (vLLM: --max-num-batched-tokens), or on other GPUs.",
        rank=(0.62, 0.74),
        strength=share,
        firm=prefilling.sum() >= 10,
    )


def _failures(evidence: Evidence, rate_limits: bool) -> tuple[float, str] | None:
    """The share of requests that got 429, or that the server failed in another way, and a sentence about them."""
    groups = [
        group
        for group in evidence.run.summary.get("error_summary") or []
        if (group["error_details"].get("code") == 429) == rate_limits
        and group["error_details"].get("type") != CLIENT_FAILURE
        and group["error_details"].get("code") != 499
    ]
    count = sum(group["count"] for group in groups)
    total = max(1, count, evidence.figure("request_count") + evidence.figure("error_request_count"))
    if count < 0.01 * total:
        return None
    details = max(groups, key=lambda group: group["count"])["error_details"]
    error = " ".join(str(part) for part in (details.get("code"), details.get("message", "")[:160].rstrip(".")) if part)
    return count / total, f"{count:,} of {total:,.0f} requests failed; most often: {error}."


def rate_limited(evidence: Evidence) -> Finding | None:
    failures = _failures(evidence, rate_limits=True)
    if not failures:
        return None
    share, text = failures
    return finding(
        "rate-limited",
        "The server or its gateway limits the rate",
        f"{text} The latencies cover only the requests that were accepted.",
        "Raise the quota or the queue's limit, or lower the load with --request-rate.",
        rank=(0.8, 0.95),
        strength=4 * share,
    )


def server_errors(evidence: Evidence) -> Finding | None:
    failures = _failures(evidence, rate_limits=False)
    if not failures:
        return None
    share, text = failures
    return finding(
        "server-errors",
        "Requests fail",
        text,
        "Read the server's log for that error; the figures leave these requests out.",
        rank=(0.45, 0.93),
        strength=5 * share,
    )


RULES = (queueing, kv_cache_full, prefill_stall, rate_limited, server_errors)
