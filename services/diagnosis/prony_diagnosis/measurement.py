"""Rules for figures that do not mean what they seem to."""

from prony_analysis.targets import Metric, number
from prony_common.findings import Finding
from prony_common.records import CLIENT_FAILURE
from prony_diagnosis.evidence import INPUT, ITL, LATENCY, OUTPUT, TTFT, Evidence, finding, middle

CACHED_SHARE = 0.2
SHORT_SHARE = 0.1
BURST_SHARE = 0.45


def client_limited(evidence: Evidence) -> Finding | None:
    summary = evidence.run.summary
    if summary.get("verdict") != "client-limited" or len(reasons := summary.get("verdict_reasons", [])) < 2:
        return None
    lag = max(Metric(name, "p99").of(summary.get("client", {})) or 0 for name in ("send_lag_ms", "loop_lag_ms"))
    failed = any(group["error_details"].get("type") == CLIENT_FAILURE for group in summary.get("error_summary") or [])
    harm = lag / (evidence.figure(TTFT, "p50") or evidence.figure(LATENCY, "p50") or 1)
    title = "The client, not the server, was the limit"
    strength = 1 if failed else 2 * harm
    return finding("client-limited", title, " ".join(reasons[:-1]), reasons[-1], rank=(0.5, 0.99), strength=strength)


def buffering_proxy(evidence: Evidence) -> Finding | None:
    latency = evidence.figure(LATENCY, "p50")
    tokens = evidence.figure(OUTPUT, "p50")
    requests = evidence.requests
    if not evidence.figure(TTFT) or tokens < 8 or latency < 20:
        return None
    own_itl = evidence.server_mean_ms("itl")
    own_ttft = evidence.server_mean_ms("ttft")
    decoding = latency - evidence.figure(TTFT, "p50")
    if decoding < min(0.03 * latency, 0.25 * tokens):
        text = f"Replies of {number(tokens)} tokens came all at once, after {number(evidence.figure(TTFT, 'p50'))} ms."
        share = 1.0
        firm = own_ttft is None or own_ttft < 0.8 * evidence.figure(TTFT)
    elif requests and len(gaps := requests.gaps) >= 20 and gaps.mean() >= 1:
        share = float((gaps < min(1, 0.1 * gaps.mean())).mean())
        pause = number(middle(gaps, (1 + share) / 2))
        text = f"{share:.0%} of the events came together with the one before, between pauses of {pause} ms."
        limited = evidence.run.summary.get("verdict") == "client-limited"
        lag = Metric("loop_lag_ms", "p99" if limited else "p90").of(evidence.run.summary.get("client", {})) or 0
        if share < BURST_SHARE or lag > gaps.mean():  # a client that reads late sees the same
            return None
        firm = len(gaps) >= 200
    else:
        return None
    if own_ttft is not None and own_itl is not None:
        text += f" The server's own mean TTFT is {number(own_ttft)} ms and its ITL {number(own_itl)} ms;"
        text += f" the client saw {number(evidence.figure(TTFT))} and {number(evidence.figure(ITL))}."
    return finding(
        "buffering-proxy",
        "Something on the way buffers the stream",
        text,
        "Turn off buffering and compression for this route (nginx: proxy_buffering off), or go around it.",
        rank=(0.72, 0.77),
        strength=share,
        firm=firm,
    )


def prefix_cache(evidence: Evidence) -> Finding | None:
    """A chat template is always cached, and so is a conversation's past: neither flatters."""
    timeline = evidence.timeline
    inputs = evidence.figure(INPUT) * evidence.figure("request_count")
    if not inputs or "by_turn" in evidence.run.summary:
        return None
    hits, queries = (timeline.increase(timeline.servers, f"cache_{name}") for name in ("hits", "queries"))
    rates = [timeline.around(track, "cache_hit_rate") for track in timeline.servers]
    share = evidence.figure("usage_prompt_cache_read_tokens") / evidence.figure(INPUT)
    source = "The replies' usage shows"
    firm = True
    if not share and hits is not None and queries:
        share = hits / queries
        source = "The server's counters show"
    elif not share and (last := [values[-1] for values in rates if len(values) and values[-1] >= values[0]]):
        share = min(1, max(last))
        source = "The server's hit rate, which may include earlier traffic, shows"
        firm = False
    template = max(0, 1 - (evidence.figure("prompt_token_count") or evidence.figure(INPUT)) / evidence.figure(INPUT))
    if share - template < CACHED_SHARE:
        return None
    step = "If real traffic shares less, drop the shared prefix, --num-dataset-entries or --random-seed."
    if any(dataset.get("type") in ("file", "public") for dataset in evidence.run.config.get("datasets", [])):
        step = "A trace's own reuse is fair: prony dataset inspect shows it. For more than that, add --reset-kv-cache."
        firm = firm and share > 0.9
    return finding(
        "prefix-cache",
        "Prefix-cache hits flatter the result",
        f"{source} that {share:.0%} of the input tokens were served from the cache, and not prefilled.",
        step,
        rank=(0.45, 0.58),
        strength=share,
        firm=firm,
    )


def short_outputs(evidence: Evidence) -> Finding | None:
    shortfall = -evidence.figure("osl_mismatch_diff_pct") / 100
    succeeded = evidence.figure("request_count")
    count = evidence.figure(
        "short_output_count" if "short_output_count" in evidence.run.summary else "osl_mismatch_count"
    )
    if shortfall < 0.05 or count <= SHORT_SHARE * succeeded:
        return None
    own_fixes = (
        text.partition("asked length. ")[2]
        for text in evidence.run.summary.get("warnings", [])
        if "stopped short" in text
    )
    return finding(
        "short-outputs",
        "Replies are shorter than was asked",
        f"{count:,.0f} of {succeeded:,.0f} stopped early, so the output is {shortfall:.0%} less than was meant.",
        next(own_fixes, "Add --extra-inputs ignore_eos:true, where the server knows it."),
        rank=(0.42, 0.55),
        strength=shortfall,
    )


RULES = (client_limited, buffering_proxy, prefix_cache, short_outputs)
