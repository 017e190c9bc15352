"""Rules for figures that do not mean what they seem to."""

from prony_analysis.targets import Metric, number
from prony_common.findings import Finding
from prony_common.records import CLIENT_FAILURE
from prony_diagnosis.evidence import INPUT, ITL, LATENCY, OUTPUT, TTFT, Evidence, finding, quantile

CACHED_SHARE = 0.2
SHORT_SHARE = 0.1
BURST_SHARE = 0.45


def client_limited(evidence: Evidence) -> Finding | None:
    summary = evidence.run.summary
    reasons = summary.get("verdict_reasons", [])  # the last one is the fix
    if summary.get("verdict") != "client-limited" or len(reasons) < 2:
        return None
    lag = max(Metric(name, "p99").of(summary.get("client", {})) or 0 for name in ("send_lag_ms", "loop_lag_ms"))
    failed = any(group["error_details"].get("type") == CLIENT_FAILURE for group in summary.get("error_summary") or [])
    lag_share = lag / (evidence.figure(TTFT, "p50") or evidence.figure(LATENCY, "p50") or 1)
    title = "The client, not the server, was the limit"
    strength = 1 if failed else 2 * lag_share
    return finding("client-limited", title, " ".join(reasons[:-1]), reasons[-1], rank=(0.5, 0.99), strength=strength)


def _share_in_bursts(evidence: Evidence) -> float | None:
    """The share of events that arrived together with the one before, if that points to buffering."""
    requests = evidence.requests
    if not requests or len(requests.gaps) < 20 or not requests.gaps.mean() >= 1:
        return None
    mean_gap = requests.gaps.mean()
    share = float((requests.gaps < min(1, 0.1 * mean_gap)).mean())
    summary = evidence.run.summary
    statistic = "p99" if summary.get("verdict") == "client-limited" else "p90"
    client_lag = Metric("loop_lag_ms", statistic).of(summary.get("client", {})) or 0
    if share < BURST_SHARE or client_lag > mean_gap:  # a client that reads late sees bursts too
        return None
    return share


def buffering_proxy(evidence: Evidence) -> Finding | None:
    latency = evidence.figure(LATENCY, "p50")
    tokens = evidence.figure(OUTPUT, "p50")
    if not evidence.figure(TTFT) or tokens < 8 or latency < 20:
        return None
    server_itl = evidence.server_mean_ms("itl")
    server_ttft = evidence.server_mean_ms("ttft")
    decoding = latency - evidence.figure(TTFT, "p50")
    share: float | None
    if decoding < min(0.03 * latency, 0.25 * tokens):
        text = f"Replies of {number(tokens)} tokens came all at once, after {number(evidence.figure(TTFT, 'p50'))} ms."
        share = 1.0
        firm = server_ttft is None or server_ttft < 0.8 * evidence.figure(TTFT)
    else:
        share = _share_in_bursts(evidence)
        if share is None or not evidence.requests:
            return None
        gaps = evidence.requests.gaps
        pause = number(quantile(gaps, (1 + share) / 2))
        text = f"{share:.0%} of the events came together with the one before, between pauses of {pause} ms."
        firm = len(gaps) >= 200
    if server_ttft is not None and server_itl is not None:
        text += f" The server's own mean TTFT is {number(server_ttft)} ms and its ITL {number(server_itl)} ms;"
        text += f" the client saw {number(evidence.figure(TTFT))} and {number(evidence.figure(ITL))}."
    return finding(
        "buffering-proxy",
        "Something on the way buffers the stream",
        text,
        "Turn off buffering and compression for this route (nginx: proxy_buffering off), or bypass the proxy.",
        rank=(0.72, 0.77),
        strength=share,
        firm=firm,
    )


def _cached_share(evidence: Evidence) -> tuple[float, str, bool]:
    """The share of input tokens that came from the cache, the source of that figure, and whether it is reliable."""
    timeline = evidence.timeline
    if from_usage := evidence.figure("usage_prompt_cache_read_tokens") / evidence.figure(INPUT):
        return from_usage, "The replies' usage shows", True
    hits = timeline.increase(timeline.servers, "cache_hits")
    queries = timeline.increase(timeline.servers, "cache_queries")
    if hits is not None and queries:
        return hits / queries, "The server's counters show", True
    rates = [timeline.around(track, "cache_hit_rate") for track in timeline.servers]
    final_rates = [values[-1] for values in rates if len(values) and values[-1] >= values[0]]
    return min(1, max(final_rates, default=0)), "The server's hit rate, which may include earlier traffic, shows", False


def prefix_cache(evidence: Evidence) -> Finding | None:
    """A chat template and a conversation's earlier turns are cached in real traffic too, so they do not count."""
    input_tokens = evidence.figure(INPUT)
    if not input_tokens or not evidence.figure("request_count") or "by_turn" in evidence.run.summary:
        return None
    share, source, firm = _cached_share(evidence)
    template_share = max(0, 1 - (evidence.figure("prompt_token_count") or input_tokens) / input_tokens)
    if share - template_share < CACHED_SHARE:
        return None
    step = "If real traffic shares less, drop the shared prefix, --num-dataset-entries or --random-seed."
    if any(dataset.get("type") in ("file", "public") for dataset in evidence.run.config.get("datasets", [])):
        step = "prony dataset inspect shows the trace's own reuse. If this is higher, add --reset-kv-cache."
        firm = firm and share > 0.9
    return finding(
        "prefix-cache",
        "Prefix-cache hits inflate the result",
        f"{source} that {share:.0%} of the input tokens were served from the cache, and not prefilled.",
        step,
        rank=(0.45, 0.58),
        strength=share,
        firm=firm,
    )


def short_outputs(evidence: Evidence) -> Finding | None:
    summary = evidence.run.summary
    shortfall = -evidence.figure("osl_mismatch_diff_pct") / 100
    succeeded = evidence.figure("request_count")
    count = evidence.figure("short_output_count" if "short_output_count" in summary else "osl_mismatch_count")
    if shortfall < 0.05 or count <= SHORT_SHARE * succeeded:
        return None
    # The run's own warning has a fix that suits its endpoint.
    fixes = (text.partition("asked length. ")[2] for text in summary.get("warnings", []) if "stopped short" in text)
    return finding(
        "short-outputs",
        "Replies are shorter than requested",
        f"{count:,.0f} of {succeeded:,.0f} stopped early, so the output is {shortfall:.0%} less than requested.",
        next(fixes, "Add --extra-inputs ignore_eos:true, if the server supports it."),
        rank=(0.42, 0.55),
        strength=shortfall,
    )


RULES = (client_limited, buffering_proxy, prefix_cache, short_outputs)
