"""Rules for a run that was cut short, and for requests that failed."""

import re
from typing import Any, Literal

from prony_analysis.targets import counted
from prony_common.findings import Finding
from prony_common.records import CLIENT_FAILURE, TIMED_OUT
from prony_common.scenarios import CONTEXT_OVERFLOW
from prony_diagnosis.evidence import OUTPUT, Evidence, finding
from prony_workload.connecting import NO_HTTP2

Cause = Literal["rate", "overload", "request", "timeout", "server"]

OVERLOAD_WORDS = re.compile(r"overload|busy|capacity|queue is full|too many|pending requests", re.I)
LIMIT_REQUIRED = re.compile(r"\bmax_\w*tokens\b.*\brequired\b")


def incomplete(evidence: Evidence) -> Finding | None:
    summary = evidence.run.summary
    if summary.get("verdict") != "incomplete" and not summary.get("was_cancelled"):
        return None
    reason = next(iter(summary.get("verdict_reasons", [])), "It was interrupted.")
    succeeded = evidence.figure("request_count")
    covered = f" The figures cover only the {counted(succeeded, 'request')} that succeeded." if succeeded else ""
    return finding(
        "incomplete",
        "The run is incomplete",
        reason + covered,
        "Remove that cause, and run it again.",
        rank=(1, 1),
        strength=1,
    )


def _cause_of(details: dict[str, Any]) -> Cause | None:
    code = details.get("code") or 0
    if details.get("type") == CLIENT_FAILURE or code == 499:
        return None
    if details.get("type") == TIMED_OUT or code in (408, 504):
        return "timeout"
    if code == 429:
        return "rate"
    if 400 <= code < 500:
        return "request"
    if code == 529 or OVERLOAD_WORDS.search(f"{details.get('type')} {details.get('message')}"):
        return "overload"
    return "server"


def _failures(evidence: Evidence, *causes: Cause) -> tuple[float, str, Cause | None] | None:
    """The share of the requests that failed for these causes, a sentence about them, and the commonest cause."""
    groups = evidence.run.summary.get("error_summary") or []
    groups = [group for group in groups if _cause_of(group["error_details"]) in causes]
    count = sum(group["count"] for group in groups)
    total = max(1, count, evidence.figure("request_count") + evidence.figure("error_request_count"))
    if count < 0.01 * total:
        return None
    details = max(groups, key=lambda group: group["count"])["error_details"]
    error = " ".join(str(part) for part in (details.get("code"), details.get("message", "")[:160].rstrip(".")) if part)
    return count / total, f"{count:,} of {total:,.0f} requests failed; most often: {error}.", _cause_of(details)


def rate_limited(evidence: Evidence) -> Finding | None:
    if not (failures := _failures(evidence, "rate")):
        return None
    share, text, _ = failures
    return finding(
        "rate-limited",
        "The server or its gateway limits the rate",
        f"{text} The latencies cover only the requests that were accepted.",
        f"Raise the quota or the queue's limit{evidence.advice.hint('queue_limit')}, or lower the load with "
        "--request-rate.",
        rank=(0.8, 0.95),
        strength=4 * share,
    )


def overloaded(evidence: Evidence) -> Finding | None:
    if not (failures := _failures(evidence, "overload")):
        return None
    share, text, _ = failures
    return finding(
        "overloaded",
        "The server is overloaded, and sheds requests",
        f"{text} The latencies cover only the requests that were accepted.",
        "Lower the load, or add a replica; prony search finds the load that it can take. A higher limit for "
        f"shedding{evidence.advice.hint('queue_limit')} would make these requests wait instead.",
        rank=(0.84, 0.95),
        strength=4 * share,
    )


def server_errors(evidence: Evidence) -> Finding | None:
    if not (failures := _failures(evidence, "request", "timeout", "server")):
        return None
    share, text, cause = failures
    context = evidence.servers.amount("context_tokens")
    too_long = context and evidence.figure("error_isl", "p50") + evidence.figure(OUTPUT, "p50") > context
    if too_long or (cause == "request" and CONTEXT_OVERFLOW.search(text)):
        step = f"Send shorter requests, or raise the context length{evidence.advice.hint('context_tokens')}"
    elif cause == "request" and LIMIT_REQUIRED.search(text):
        step = "Give the requests an output limit, such as --osl 128"
    elif cause == "timeout":
        step = "Lower the load if they wait in a queue. If they only need longer, raise the limit that ended them "
        step += "(Prony's are --request-timeout-seconds and --benchmark-grace-period)"
    elif cause == "server" and "proxy" in text.lower() and "proxy" in evidence.run.config.get("endpoint", {}):
        step = "Check the proxy, and its address and login in --proxy"
    elif NO_HTTP2.rstrip(".") in text:
        step = "Leave out --http2"
    elif re.search(r"most often: 40[45]\b", text):
        step = "Check the path in --url, and --endpoint-type; --endpoint PATH replaces the type's path"
        if "model" in text.lower():
            for_bodies = " (for a file of whole bodies, --extra-inputs model:NAME)" if evidence.has_input_file else ""
            step = f"Pass --model with a name that the server lists{for_bodies}"
    elif "most often: Connection refused" in text:
        step = "Check that the server still runs, and read its log for why it stopped listening"
    elif cause == "server":
        step = "Read the server's log for that error"
    else:
        step = "The server refuses the requests as they are, so change what its message names"
    step += "; the figures leave these requests out."
    return finding("server-errors", "Requests fail", text, step, rank=(0.45, 0.93), strength=5 * share)


RULES = (incomplete, rate_limited, overloaded, server_errors)
