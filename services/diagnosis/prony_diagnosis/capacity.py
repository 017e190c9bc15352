"""Rules for a server that has more to do than it can."""

import numpy as np

from prony_analysis.targets import number
from prony_analysis.timeline import Track
from prony_common.findings import Finding
from prony_common.records import CLIENT_FAILURE
from prony_diagnosis.evidence import FEWEST_SAMPLES, INPUT, ITL, TTFT, Evidence, finding, known, middle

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
    just_a_step = wait_ms is not None and 0 < wait_ms < max(2 * evidence.figure(ITL), 0.2 * evidence.figure(TTFT))
    if queued.mean() < QUEUED_SAMPLES or queued.sum() < 2 or just_a_step:
        return None
    waiting, running = (evidence.timeline.during(track, name) for name in ("waiting", "running"))
    level = middle(running[queued])
    most = middle(running, 1)
    at_limit = not level < 0.8 * most
    steady = at_limit and queued.mean() >= 2 * QUEUED_SAMPLES
    if not steady and wait_ms is not None and 0 < wait_ms < 0.2 * evidence.figure("request_latency"):
        return None  # requests that come together wait for each other's prefill
    text = f"In {queued.mean():.0%} of {len(queued)} samples of {track.name}, requests were waiting: typically "
    text += number(middle(waiting[queued])) + (f", while {number(level)} ran." if level == level else ".")
    text += f" They waited {number(wait_ms)} ms on average." if wait_ms else ""
    flag = f" ({BATCH_FLAGS[track.kind]})" if track.kind in BATCH_FLAGS else ""
    return finding(
        "queueing",
        "Requests queue at the server's batch limit" if at_limit else "Requests queue in the server",
        text,
        f"Raise the batch limit{flag}, add a replica, or lower the load; prony search finds what it holds.",
        rank=(0.52, 0.76) if at_limit else (0.45, 0.6),
        strength=queued.mean(),
        firm=queued.sum() >= FEWEST_SAMPLES // 2,
    )


def _queueing_in_streams(evidence: Evidence) -> Finding | None:
    """However many requests are in flight, only so many ever stream at once."""
    most, usual = (evidence.figure("effective_decode_concurrency", name) for name in ("p99", "p50"))
    in_flight = evidence.figure("effective_concurrency", "p50")
    first = evidence.figure(TTFT, "p50")
    quickest = evidence.figure(TTFT, "min")
    if not most or usual < 0.7 * most or in_flight < max(most + 1, 1.15 * most) or first < 2 * quickest:
        return None
    if first - quickest < 0.05 * evidence.figure("request_latency", "p50"):
        return None
    return finding(
        "queueing",
        "Requests queue at the server's batch limit",
        f"About {number(in_flight)} requests were in flight, but no more than {number(most)} streamed at once. The "
        f"median TTFT is {number(first)} ms, against {number(quickest)} ms at best.",
        f"Raise the server's batch limit, add a replica, or keep the concurrency near {number(most)}.",
        rank=(0.6, 0.74),
        strength=1 - most / in_flight,
        firm=in_flight >= 1.4 * most,
    )


def queueing(evidence: Evidence) -> Finding | None:
    """The client's view counts too, since a queue may stand before the server that was sampled."""
    found = [_queueing_in_metrics(evidence, track) for track in evidence.servers_with("waiting")]
    firm = [each for each in found if each and each.confidence == "firm"]
    return max(
        firm or filter(None, [*found, _queueing_in_streams(evidence)]), key=lambda each: each.score, default=None
    )


def kv_cache_full(evidence: Evidence) -> Finding | None:
    preemptions = evidence.timeline.increase(evidence.timeline.servers, "preemptions") or 0
    tracks = evidence.servers_with("kv_usage")
    usages = [np.nan_to_num(evidence.timeline.during(track, "kv_usage")) for track in tracks]
    blocked = max(
        (((usage >= KV_FULL) & _queued(evidence, track)).mean() for usage, track in zip(usages, tracks, strict=True)),
        default=0,
    )
    share = preemptions / max(1, evidence.figure("request_count"))
    if share < 0.01 and blocked < QUEUED_SAMPLES:
        return None
    peak = f"Its use peaked at {max(map(np.max, usages)):.0%}. " if usages else ""
    held = f"Requests waited for room in {blocked:.0%} of the samples. " if blocked else ""
    return finding(
        "kv-cache-full",
        "The KV cache is full" + (", and requests are preempted" if preemptions else ""),
        f"{peak}{held}There were {preemptions:,.0f} preemptions in {evidence.figure('request_count'):,.0f} requests.",
        "Give the cache more memory, quantize it, shorten the contexts, or lower the concurrency.",
        rank=(0.77, 0.82),
        strength=max(share, blocked),
        firm=preemptions >= 3 or blocked * max(map(len, usages), default=0) >= FEWEST_SAMPLES,
    )


def prefill_stall(evidence: Evidence) -> Finding | None:
    requests = evidence.requests
    if not requests or len(gaps := requests.gaps) < 20 or (usual := middle(gaps, 0.25)) < 0.5:
        return None
    stalled = gaps >= max(STALL_MS, STALL_FACTOR * usual)
    long = requests.metrics[INPUT] >= LONG_PROMPT
    first_token = requests.start + requests.metrics[TTFT] / 1000
    if not stalled.any() or not (long := long & ~np.isnan(first_token)).any():
        return None
    elapsed = gaps.cumsum()
    owners = requests.gap_owner
    before = (elapsed - gaps)[owners.searchsorted(owners)]
    halfway = (first_token[owners] + (elapsed - before - gaps / 2) / 1000)[stalled]
    prefilling = requests.start[long].searchsorted(halfway) > np.sort(first_token[long]).searchsorted(halfway)
    share = gaps[stalled][prefilling].sum() / gaps.sum()
    if share < STALL_SHARE or prefilling.mean() < 0.7:
        return None
    return finding(
        "prefill-stall",
        "Long prefills stall the other streams",
        f"{share:.0%} of the decoding time went in gaps of about {number(middle(gaps[stalled]))} ms, where "
        f"{number(usual)} ms is usual, while a prompt of about {number(middle(known(requests.metrics[INPUT][long])))} "
        "tokens awaited its first token.",
        "Prefill in smaller chunks (vLLM: --max-num-batched-tokens), or on other GPUs.",
        rank=(0.62, 0.74),
        strength=share,
        firm=prefilling.sum() >= 10,
    )


def _refused(evidence: Evidence, limited: bool) -> tuple[float, str] | None:
    groups = [
        group
        for group in evidence.run.summary.get("error_summary") or []
        if (group["error_details"].get("code") == 429) == limited
        and group["error_details"].get("type") != CLIENT_FAILURE
        and group["error_details"].get("code") != 499
    ]
    count = sum(group["count"] for group in groups)
    total = max(1, count, evidence.figure("request_count") + evidence.figure("error_request_count"))
    if count < 0.01 * total:
        return None
    details = max(groups, key=lambda group: group["count"])["error_details"]
    said = " ".join(str(part) for part in (details.get("code"), details.get("message", "")[:160].rstrip(".")) if part)
    return count / total, f"{count:,} of {total:,.0f} requests failed; most often: {said}."


def rate_limited(evidence: Evidence) -> Finding | None:
    return (found := _refused(evidence, limited=True)) and finding(
        "rate-limited",
        "The server or its gateway limits the rate",
        f"{found[1]} The latencies are only those of the requests that were let in.",
        "Raise the quota or the queue's limit, or ask for less with --request-rate.",
        rank=(0.8, 0.95),
        strength=4 * found[0],
    )


def server_errors(evidence: Evidence) -> Finding | None:
    return (found := _refused(evidence, limited=False)) and finding(
        "server-errors",
        "Requests fail",
        found[1],
        "Read the server's log for that error; the figures leave these requests out.",
        rank=(0.45, 0.93),
        strength=5 * found[0],
    )


RULES = (queueing, kv_cache_full, prefill_stall, rate_limited, server_errors)
