"""How far a result can be trusted: rules that turn the client's own metrics into reasons and warnings.

Stored summaries are searched for some of these phrases, so they must not change. The load search looks for "on this
side", "read together" and "own."; the diagnosis looks for "stopped short" and "asked length. ".
"""

from collections.abc import Iterator
from typing import Any

from prony_common.events import Ledger
from prony_common.plan import Phase, Plan
from prony_common.records import CLIENT_FAILURE

Figures = dict[str, Any]

LATE_P95_MS = 10
LATE_P99_MS = 50
IDLE_SHARE = 0.05
IDLE_FLOOR_MS = 100
COALESCED_SHARE = 0.05
LAG_SHARE_OF_FIGURE = 0.05
LAG_FLOOR_MS = 2
BUSY_SHARE = 0.8
STARVED_SHARE = 0.1
MATERIAL_SHARE = 0.1
SHORTER = "ask for shorter replies (--osl, or an input file's lengths), or use prompts that ask for long answers"
IGNORE_EOS = "Add --extra-inputs ignore_eos:true."
OLD_DYNAMO = """Dynamo before 1.3 needs '{"nvext": {"ignore_eos": true}}'."""
FIXES_FOR_SHORT_REPLIES = {
    **dict.fromkeys(["vllm", "sglang", "llamacpp", "tensorrt_llm"], IGNORE_EOS),
    "nvidia": f"{IGNORE_EOS} {OLD_DYNAMO}",
    **dict.fromkeys(
        ["library", "openai", "system", "huggingface_generate"],
        f"This server has no option to force longer replies: {SHORTER}.",
    ),
}
DEFAULT_FIX_FOR_SHORT_REPLIES = "On vLLM, SGLang, TensorRT-LLM and llama.cpp, add --extra-inputs ignore_eos:true."


def _figure(figures: Figures, tag: str, statistic: str = "avg") -> float:
    return float(figures.get(tag, {}).get(statistic, 0))


def distortions(phase: Phase, summary: Figures) -> Iterator[str]:
    """The ways in which the client, not the server, shaped the figures."""
    client = summary["client"]
    late_p95 = _figure(client, "send_lag_ms", "p95")
    late_p99 = _figure(client, "send_lag_ms", "p99")
    loop_lag = _figure(client, "loop_lag_ms", "p99")
    if phase.paced and (late_p95 > LATE_P95_MS or late_p99 > LATE_P99_MS):
        yield f"Requests went out late: by {late_p95:,.0f} ms at p95 and {late_p99:,.0f} ms at p99."
    idle_ms = _figure(client, "send_lag_ms", "sum") / (phase.concurrency or 1)
    if not phase.paced and client["idle_slot_share"] > IDLE_SHARE and idle_ms > IDLE_FLOOR_MS:
        idle = client["idle_slot_share"]
        slots = phase.concurrency or 1
        effect = f"the server saw an average concurrency of {slots * (1 - idle):,.1f}"
        if phase.multi_turn:  # sessions pause, so the server sees fewer requests than slots anyway
            effect = "the sessions went on more slowly than asked"
        yield f"Concurrency slots were empty {idle:.0%} of the time, so {effect}."
    if client["coalesced_share"] > COALESCED_SHARE and _read_too_late(summary):
        yield (
            f"{client['coalesced_share']:.0%} of the stream events were read together with a later one, so TTFT and "
            f"the times between tokens may be wrong by {loop_lag:,.0f} ms."
        )
    first_token = _figure(summary, "time_to_first_token", "p50") or _figure(summary, "request_latency", "p50")
    typical_lag = _figure(client, "loop_lag_ms", "p90")
    if client["doubtful_share"] > 0.5 and typical_lag > max(LAG_FLOOR_MS, LAG_SHARE_OF_FIGURE * first_token):
        yield (
            f"Most reads had no kernel timestamp, so latencies include up to {loop_lag:,.0f} ms of delay that is "
            "the client's own."
        )
    for group in summary["error_summary"]:
        if group["error_details"]["type"] == CLIENT_FAILURE:
            yield f"{group['count']:,} requests failed on this side (the client): {group['error_details']['message']}"


def _highest(client: Figures, share: str) -> float:
    return max((worker[share] for worker in client["workers"]), default=0.0)


def _read_too_late(summary: Figures) -> bool:
    """Whether the worker's delays were long enough to merge events.

    A buffering proxy also merges events, which makes the measured gaps short. So if the worker had CPU to spare, its
    delays are compared with the latency per output token instead.
    """
    client = summary["client"]
    gap = _figure(summary, "inter_chunk_latency")
    held_back = max(_highest(client, "cpu_wait_share"), _highest(client, "throttled_share"))
    if _highest(client, "cpu_share") <= BUSY_SHARE and held_back <= STARVED_SHARE:
        if _figure(client, "loop_lag_ms", "p90") <= LAG_FLOOR_MS:
            return False
        gap = max(gap, _figure(summary, "request_latency") / (_figure(summary, "output_sequence_length") or 1))
    return _figure(client, "loop_lag_ms", "p99") > max(LAG_FLOOR_MS, gap)


def remedy(summary: Figures) -> str:
    client = summary["client"]
    if any(group["error_details"]["type"] == CLIENT_FAILURE for group in summary["error_summary"]):
        return "Raise the limit on open files (ulimit -n) or ports, or cap the load with --concurrency."
    if (throttled := _highest(client, "throttled_share")) > STARVED_SHARE:
        return f"A CPU quota throttled a worker {throttled:.0%} of the time: raise the container's CPU limit."
    if (busy := _highest(client, "cpu_share")) > BUSY_SHARE:
        return f"A worker used {busy:.0%} of a core: add cores and raise --workers-max, or add machines."
    if (waited := _highest(client, "cpu_wait_share")) > STARVED_SHARE:
        return f"A worker waited for a core {waited:.0%} of the time: give Prony cores that nothing else uses."
    if client["load_gaps"]:
        return "Workers had to wait for requests to send: check nats-server and the timing-manager, and run again."
    return "The workers were paused or slow to wake: run Prony on a quieter machine, or with more cores."


def shortfalls(ledger: Ledger, stop_reason: str | None, missing_batches: int, departures: int) -> Iterator[str]:
    """The reasons why the run is incomplete."""
    if stop_reason:
        yield stop_reason
    if ledger.lost:
        yield f"Requests were lost with a worker: {ledger.lost:,}. They may have reached the server."
    if departures and not stop_reason:
        yield (
            "A worker was shut down under load. Its requests in flight were cancelled, and its part of the load "
            "was interrupted."
        )
    if missing_batches:
        yield f"{missing_batches:,} record batches are missing from the log."


def _usage_dispute(summary: Figures, counts: dict[str, int]) -> str:
    disputed = counts["usage_too_low"] + counts["usage_too_high"]
    text = (
        f"The server's usage and the stream disagree in {disputed:,} of {summary['ledger']['succeeded']:,} replies: "
        f"it counts {counts['disputed_tokens']:,} output tokens in their {counts['disputed_events']:,} events."
    )
    if counts["usage_refuted"]:
        which = "Those" if counts["usage_refuted"] == disputed else f"{counts['usage_refuted']:,} of those"
        if summary["token_count_source"]["tokenizer"]:
            return f"{text} {which} were counted from the stream instead."
        return f"{text} {which} were counted by their events instead. Pass --tokenizer for exact counts."
    if counts["usage_too_high"]:
        cause = "The text is too short for that, so the server miscounts or hides tokens"
    else:
        cause = "The server miscounts, or something splits its tokens"
    return f"{text} {cause}. The figures use the usage; --no-use-server-token-count sets it aside."


def fix_for_short_replies(plan: Plan) -> str:
    extra = plan.endpoint.extra
    places = [each for each in (extra, extra.get("nvext"), extra.get("parameters")) if isinstance(each, dict)]
    if not any(place.get("ignore_eos") is True for place in places):
        return FIXES_FOR_SHORT_REPLIES.get(plan.server or plan.endpoint.type, DEFAULT_FIX_FOR_SHORT_REPLIES)
    if plan.server == "nvidia" and "nvext" not in extra:
        return f"The server did not honour ignore_eos. {OLD_DYNAMO}"
    return f"The server did not honour ignore_eos: {SHORTER}."


def warnings(plan: Plan, phase: Phase, summary: Figures, counts: dict[str, int], limited: bool) -> Iterator[str]:
    """What a reader should know even though the measurements are right."""
    client = summary["client"]
    ledger = summary["ledger"]
    succeeded = max(1, ledger["succeeded"])
    for gap in client["load_gaps"][:3]:
        yield (
            f"The load had a gap of {gap['seconds']:.1f} s, starting at {gap['at_seconds']:.1f} s: a worker was "
            "waiting for the timing-manager to give it requests."
        )
    if counts["stopped_early"] > MATERIAL_SHARE * succeeded:
        fix = fix_for_short_replies(plan)
        yield f"{counts['stopped_early']:,} of {succeeded:,} replies stopped short of the asked length. {fix}"
    if counts["lower_limit"] > MATERIAL_SHARE * succeeded:
        yield (
            f"{counts['lower_limit']:,} of {succeeded:,} replies reached a limit of the server's that is below the "
            "one asked for. Check its context length and its cap on output tokens."
        )
    if counts["usage_too_low"] + counts["usage_too_high"] > MATERIAL_SHARE * succeeded or counts["usage_refuted"]:
        yield _usage_dispute(summary, counts)
    if counts["too_long"] > MATERIAL_SHARE * succeeded:
        yield f"{counts['too_long']:,} replies were longer than requested. Try --use-legacy-max-tokens."
    cached = _figure(summary, "usage_prompt_cache_read_tokens", "sum")
    input_tokens = _figure(summary, "total_isl")
    # The chat template is the same in every request, so it is no surprise if the cache serves it.
    template_tokens = max(0, input_tokens - _figure(summary, "prompt_token_count", "sum"))
    meant_tokens = _figure(summary, "possible_prefix_reuse") / 100 * input_tokens
    surprise = cached - template_tokens - meant_tokens
    if input_tokens > 0 and surprise > MATERIAL_SHARE * input_tokens and not plan.workload.multi_turn:
        yield f"The server's prompt cache served {cached / input_tokens:.0%} of the input tokens."
    connecting = _figure(summary, "http_req_connecting")
    first_output = _figure(summary, "time_to_first_token") or _figure(summary, "request_latency")
    if connecting > max(1, MATERIAL_SHARE * first_output) and succeeded > 1:
        yield f"Opening connections took {connecting:,.1f} ms per request on average. The latencies do not include it."
    if plan.endpoint.proxy and ledger["succeeded"]:
        yield f"The requests went through the proxy {plan.endpoint.proxy}, so its delays are in the figures."
    if counts["reopened"] and plan.endpoint.http2:
        yield (
            f"{counts['reopened']:,} requests were sent again, because the server said that it had not begun them: "
            "it was closing their connection, or refused their stream."
        )
    elif counts["reopened"]:
        yield (
            f"{counts['reopened']:,} requests were written to a connection that the server had just closed. They "
            "had not reached it, and were sent on a new connection."
        )
    waited = _figure(summary, "http_req_blocked", "p99")
    if phase.paced and waited > 1:
        yield (
            f"Requests waited for a free slot of --concurrency, for {waited:,.0f} ms at p99. "
            "The latency from due time (effective_latency) includes that wait."
        )
    if ledger["unsent"] and summary["verdict"] != "incomplete":
        if phase.multi_turn:
            why = "they followed a turn that got no reply"
        else:
            why = "they were still waiting for a free slot of --concurrency when the time was up"
        yield f"{ledger['unsent']:,} requests were not sent: {why}."
    if counts["cut_off"]:
        text = f"{counts['cut_off']:,} requests were still running when the grace period ended, and were cancelled."
        late = counts["cut_off_late"]
        yield f"{text} {late:,} of them had already missed a limit of --goodput." if late else text
    if client["coalesced_share"] > COALESCED_SHARE and not limited:
        yield (
            f"{client['coalesced_share']:.0%} of the stream events arrived together with another: the server or a "
            "proxy sends them in bursts."
        )
    if any(worker["clock_steps"] for worker in client["workers"]):
        yield (
            "The wall clock stepped (jumped) during the run. Latencies use the monotonic clock, so they do not "
            "include the jump, but some replies near it were timed without kernel timestamps."
        )
    if summary["token_count_source"]["output"] == "chunks" and counts["usage_refuted"] < succeeded:
        if plan.endpoint.use_server_token_count:
            cause = "The server sent no token counts (usage)"
        else:
            cause = "The server's token counts (usage) are not used"
        yield f"{cause}, so each stream event counts as one token. Pass --tokenizer for exact counts."
    if plan.endpoint.streaming:
        if ledger["succeeded"] and "time_to_first_token" not in summary:
            yield "The replies were not streamed or had no output, so there is no TTFT and no inter-token latency."
        elif _figure(summary, "output_sequence_length") > 1 and "inter_token_latency" not in summary:
            yield "Each reply came as one stream event, so there is no inter-token latency."
