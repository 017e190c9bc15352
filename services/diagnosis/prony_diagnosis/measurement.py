"""Rules for figures that do not mean what they seem to."""

import numpy as np

from prony_analysis.outcomes import failed_share
from prony_analysis.targets import Metric, number
from prony_common.findings import Finding
from prony_common.records import CLIENT_FAILURE
from prony_diagnosis.evidence import (
    COUNTED_INPUT,
    ITL,
    LATENCY,
    OUTPUT,
    SENT_INPUT,
    TTFT,
    Evidence,
    finding,
    median,
    quantile,
    without_nan,
)

SHORT_SHARE = 0.1
BURST_SHARE = 0.45
# A log's count of a prompt may include this much of a chat template and a system prompt, which are not sent.
TEMPLATE_TOKENS = 40


def client_limited(evidence: Evidence) -> Finding | None:
    summary = evidence.run.summary
    reasons = summary.get("verdict_reasons", [])  # the last one is the fix
    if summary.get("verdict") != "client-limited" or len(reasons) < 2:
        return None
    lag = max(Metric(name, "p99").of(summary.get("client", {})) or 0 for name in ("send_lag_ms", "loop_lag_ms"))
    failed = any(group["error_details"].get("type") == CLIENT_FAILURE for group in summary.get("error_summary") or [])
    if not failed and (failed_share([summary]) or 0) > 0.5:
        return None  # instant failures keep any client busy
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
    requests = evidence.requests
    # Events that all come in one read have gaps of 0, so only the records tell them from a single event.
    if not (evidence.streamed or requests) or tokens < 8 or latency < 20:
        return None
    if requests and len(requests.gaps) < 3 * requests.listed.sum():
        return None  # a proxy holds events back, but does not make one of them: the server did, as for a tool call
    servers = evidence.servers
    server_itl, server_ttft = (
        servers.mean_ms(what, servers.gateways) or servers.mean_ms(what, servers.doing("decode"))
        for what in ("itl", "ttft")
    )
    decoding = latency - evidence.figure(TTFT, "p50")
    share: float | None
    if decoding < min(0.03 * latency, 0.25 * tokens):
        text = f"Replies of {number(tokens)} tokens came all at once, after {number(evidence.figure(TTFT, 'p50'))} ms."
        share = 1.0
        firm = server_ttft is None or server_ttft < 0.8 * evidence.figure(TTFT)
    else:
        share = _share_in_bursts(evidence)
        if share is None or not requests:
            return None
        gaps = requests.gaps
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


def input_truncated(evidence: Evidence) -> Finding | None:
    """Another tokenizer also counts fewer tokens, but its counts do not pile up at a limit."""
    requests = evidence.requests
    if requests:
        sent, counted = requests.metrics[SENT_INPUT], requests.metrics[COUNTED_INPUT]
    else:
        sent, counted = (np.array([evidence.figure(tag) or np.nan]) for tag in (SENT_INPUT, COUNTED_INPUT))
    slack = TEMPLATE_TOKENS if evidence.has_input_file else 4
    short = (counted > 0) & (counted < 0.97 * sent - slack)
    if not short.any() or short.sum() < 0.01 * len(without_nan(counted)):
        return None
    ceiling = quantile(counted, 1)
    at_ceiling = short & (counted >= ceiling - 8)
    context = evidence.servers.amount("context_tokens")
    near_limit = 0 <= context - ceiling <= 8 + evidence.figure(OUTPUT, "max") if context else -ceiling % 64 <= 8
    piled_up = at_ceiling.sum() >= 0.5 * short.sum()
    kept = float(counted[short].sum() / sent[short].sum())
    if kept >= 0.5 and not (piled_up and near_limit):
        return None
    text = f"Prompts of about {number(median(sent[short]))} tokens were sent, and the server counted "
    text += f"{number(median(counted[short]))}. So the figures are those of shorter prompts."
    if requests:
        text = f"In {short.sum():,} of {len(without_nan(counted)):,} requests the input was cut. {text}"
    may_be_the_file = evidence.has_input_file and not near_limit
    if may_be_the_file:
        text += " If the file is a log, it may have kept only a part of each prompt."
    hint = evidence.advice.hint("context_tokens", seen=f"it seems to be {ceiling:,.0f}" if piled_up else "")
    return finding(
        "input-truncated",
        "The server cuts the prompts short",
        text,
        f"Raise the server's context length{hint}, or send shorter prompts.",
        rank=(0.78, 0.9),
        strength=1 - kept,
        firm=bool(piled_up) and not may_be_the_file,
    )


def short_outputs(evidence: Evidence) -> Finding | None:
    summary = evidence.run.summary
    shortfall = -evidence.figure("osl_mismatch_diff_pct") / 100
    succeeded = evidence.figure("request_count")
    counts = (tag for tag in ("early_stop_count", "short_output_count") if tag in summary)  # older results lack them
    count = evidence.figure(next(counts, "osl_mismatch_count"))
    if shortfall < 0.05 or count <= SHORT_SHARE * succeeded:
        return None
    # The run's own warning has a fix that suits its endpoint.
    fixes = (text.partition("asked length. ")[2] for text in summary.get("warnings", []) if "stopped short" in text)
    step = next(fixes, "Add --extra-inputs ignore_eos:true, if the server supports it.")
    extra = evidence.run.config.get("endpoint", {}).get("extra")
    if isinstance(extra, dict) and extra.get("stop"):
        step = "Leave the stop strings out of --extra-inputs: they end a reply even with ignore_eos."
    return finding(
        "short-outputs",
        "Replies are shorter than requested",
        f"{count:,.0f} of {succeeded:,.0f} stopped early, so the output is {shortfall:.0%} less than requested.",
        step,
        rank=(0.42, 0.55),
        strength=shortfall,
    )


RULES = (client_limited, buffering_proxy, input_truncated, short_outputs)
