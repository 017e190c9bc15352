"""The summary of a run, in the shape of AIPerf's profile_export_aiperf.json with Prony's own keys added."""

from datetime import datetime
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from prony_analysis.outcomes import run_outcome
from prony_analysis.targets import Metric, parse_targets
from prony_common.catalogue import ERROR_ADJUSTED, METRICS, PER_REQUEST, WITH_CUT_OFF
from prony_common.files import SUMMARY_FORMAT
from prony_common.observe import trace_id
from prony_common.plan import SECOND, Phase, Plan
from prony_common.records import SUCCEEDED
from prony_common.scenarios import submission
from prony_records import cut_off, http_trace, speculation, trust
from prony_records.collector import Collector
from prony_records.occupancy import occupancy
from prony_records.series import PERCENTILES, SpooledValues
from prony_records.session_reuse import reuse_figures
from prony_records.sessions import session_figures
from prony_records.totals import PhaseTotals
from prony_workload.endpoints import api_of
from prony_workload.reuse import possible_reuse

AIPERF_SCHEMA_VERSION = "1.4"
SUMS = {
    "total_isl": "input_sequence_length",
    "total_osl": "output_sequence_length",
    "total_output_tokens": "output_token_count",
    "total_reasoning_tokens": "reasoning_token_count",
    "total_usage_prompt_tokens": "usage_prompt_tokens",
    "total_usage_completion_tokens": "usage_completion_tokens",
    "total_usage_prompt_cache_read_tokens": "usage_prompt_cache_read_tokens",
    "total_usage_total_tokens": "usage_total_tokens",
}
OCCUPANCIES = {
    "effective_concurrency": ("sent_at", "last_at"),
    "effective_prefill_concurrency": ("sent_at", "first_at"),
    "effective_decode_concurrency": ("first_at", "last_at"),
}


def window(collector: Collector, *numbers: int) -> tuple[int, int]:
    """From the start, which without a timetable is the first request, to the end of the last reply."""
    phase = collector.plan.phases[numbers[0]]
    totals = collector.totals(*numbers)
    return totals.start_ns if phase.paced else min(totals.first_due_ns, totals.end_ns), totals.end_ns


def windows(collector: Collector, numbers: list[int]) -> list[tuple[int, int]]:
    """One for each phase. A seamless phase overlaps the one before, and that time counts once."""
    found: list[tuple[int, int]] = []
    covered_until = 0
    for start, end in (window(collector, number) for number in numbers):
        found.append((min(max(start, covered_until), end), end))
        covered_until = max(covered_until, end)
    return found


def _seconds(collector: Collector, numbers: list[int]) -> float:
    return sum(end - start for start, end in windows(collector, numbers)) / SECOND


def _error_adjusted(series: SpooledValues, errors: int) -> dict[str, float]:
    """Nearest-rank percentiles in which each error counts as infinitely slow. Infinite ones are left out."""
    ranks = {f"p{percent}": round(percent / 100 * (series.count + errors - 1)) for percent in PERCENTILES} | {"min": 0}
    finite = {name: rank for name, rank in ranks.items() if rank < series.count}
    return dict(zip(finite, series.ranked(np.array(list(finite.values()), np.int64)).tolist(), strict=True))


def _with_cut_off(totals: PhaseTotals, figures: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    """Only the latencies that the cut-off requests make worse."""
    worse = {}
    for tag, counted in WITH_CUT_OFF.items():
        is_unmeasurable = totals.outcomes[SUCCEEDED] and not figures[tag]  # as the TTFT is without streaming
        if totals[counted].count and not is_unmeasurable:
            waits = totals[counted].values()
            if waits.max() > figures[tag].get("min", 0):
                worse[counted] = cut_off.statistics_with(totals[tag], waits)
    return worse


def _reply_checks(plan: Plan, totals: PhaseTotals) -> dict[str, Any] | None:
    return totals.replies.describe(plan.replies, totals["valid_reply"].count) if plan.replies else None


def _metrics(collector: Collector, numbers: list[int]) -> dict[str, dict[str, Any]]:
    totals = collector.totals(*numbers)
    seconds = _seconds(collector, numbers)
    succeeded, failed, _ = totals.outcomes
    start_ns, end_ns = window(collector, *numbers)
    figures = {tag: totals[tag].statistics() for tag in (*PER_REQUEST, "inter_chunk_latency", "error_isl")}
    scalars: dict[str, float] = {"request_count": succeeded, "completed_request_count": succeeded + failed}
    scalars |= {total: totals[tag].sum for total, tag in SUMS.items() if totals[tag].count}
    if failed:
        scalars["error_request_count"] = failed
        figures |= {f"adj_{tag}": _error_adjusted(totals[tag], failed) for tag in ERROR_ADJUSTED}
    if succeeded + failed:
        scalars["request_error_rate"] = 100 * failed / (succeeded + failed)
    if totals["osl_mismatch_diff_pct"].count:
        scalars["osl_mismatch_count"] = totals.counts["osl_mismatch"]
        scalars["short_output_count"] = totals.counts["stopped_early"] + totals.counts["lower_limit"]
        scalars["early_stop_count"] = totals.counts["stopped_early"]
    figures |= _with_cut_off(totals, figures)
    if totals["spec_decode_steps"].count:
        tags = "spec_decode_steps", "spec_decode_draft_tokens", "spec_decode_accepted_draft_tokens"
        scalars |= speculation.run_figures(*(totals[tag].sum for tag in tags))
    if (found := _reply_checks(collector.plan, totals)) and found["checked"]:
        scalars["checked_reply_count"] = found["checked"]
        scalars["valid_reply_rate"] = 100 - 100 * found["invalid"] / found["checked"]
    judged = succeeded + failed + totals.counts["cut_off_late"]
    if collector.plan.slos and judged and seconds > 0:
        good = scalars["good_request_count"] = totals["good_request_count"].sum
        scalars |= {"goodput": good / seconds, "good_request_fraction": good / judged}
    if succeeded and seconds > 0:
        scalars["benchmark_duration"] = (totals.last_output_ns - totals.first_sent_ns) / SECOND
        scalars["request_throughput"] = succeeded / seconds
        if "total_isl" in scalars:
            scalars["input_token_throughput"] = scalars["total_isl"] / seconds
        if "total_osl" in scalars:
            scalars["output_token_throughput"] = scalars["total_osl"] / seconds
        if "total_isl" in scalars and "total_osl" in scalars:
            scalars["total_token_throughput"] = (scalars["total_isl"] + scalars["total_osl"]) / seconds
        period = start_ns - totals.start_ns, end_ns - totals.start_ns
        for tag, (opens, closes) in OCCUPANCIES.items():
            if figures["time_to_first_token"] or tag == "effective_concurrency":
                figures[tag] = occupancy(totals[opens], totals[closes], period, collector.scratch)
    figures |= {tag: {"avg": float(value)} for tag, value in scalars.items()}
    return {tag: {"unit": METRICS[tag].unit, **statistics} for tag, statistics in figures.items() if statistics}


def _client(collector: Collector, totals: PhaseTotals, phase: Phase, bus: str, paused_ms: float) -> dict[str, Any]:
    workers = collector.workers.describe()
    lag = totals["send_lag"]
    slots_ms = totals["occupied"].sum + max(lag.sum, paused_ms)  # a pause includes the lag of the turn after it
    events = max(1, totals.counts["events"])
    return {
        "bus": bus,
        "clock_source": "+".join(sorted({worker["clock_source"] for worker in workers})) or None,
        "reader": "+".join(sorted({worker["reader"] for worker in workers})) or None,
        "records_managers": collector.plan.records_managers,
        "send_lag_ms": lag.statistics(),
        "loop_lag_ms": collector.workers.loop_lag.statistics(),
        "idle_slot_share": None if phase.paced else lag.sum / (slots_ms or 1),
        "coalesced_share": totals.counts["coalesced"] / events,
        "doubtful_share": min(1, totals.counts["doubtful"] / events),
        "reopened_connections": totals.counts["reopened"],
        "load_gaps": collector.workers.load_gaps(totals.start_ns),
        "workers": workers,
    }


def _token_sources(totals: PhaseTotals, plan: Plan) -> dict[str, Any]:
    tokenizer = plan.workload.vocabulary.tokenizer
    from_usage = totals["usage_prompt_tokens"].count if plan.endpoint.use_server_token_count else 0
    all_inputs = totals["input_sequence_length"].count
    inputs = {"usage": from_usage, "tokenizer" if tokenizer else "words": all_inputs - from_usage}
    return {
        "input": "+".join(source for source, count in inputs.items() if count) or None,
        "output": "+".join(source for source, count in totals.token_sources.items() if count) or None,
        "tokenizer": tokenizer,
    }


def _possible_reuse(collector: Collector, summary: dict[str, Any]) -> float | None:
    if not api_of(collector.plan.endpoint).takes_text:
        return None
    first_turns = collector.breakdown.first_turns() if collector.plan.workload.multi_turn else summary
    sent = sum(Metric(tag).of(first_turns) or 0 for tag in ("request_count", "error_request_count"))
    tokens = Metric("prompt_token_count").of(first_turns) or Metric("input_sequence_length").of(first_turns) or 0
    first = collector.plan.phases[collector.measured[0]].first
    return possible_reuse(collector.plan.workload, collector.dataset, range(first, first + round(sent)), tokens)


def _sessions(collector: Collector, numbers: list[int]) -> tuple[dict[str, Any], float]:
    """With the ms for which they paused."""
    plan = collector.plan
    if not any(plan.phases[number].multi_turn for number in numbers):
        return {}, 0
    figures, endings, paused_ms = session_figures(plan, collector.script, collector.turns, numbers, collector.scratch)
    found: dict[str, Any] = {tag: {"unit": METRICS[tag].unit, **each} for tag, each in figures.items() if each}
    if numbers == collector.measured and api_of(plan.endpoint).takes_text:
        found |= reuse_figures(plan, collector.script, collector.dataset, collector.turns, collector.scratch)
    return found | {"sessions": endings}, paused_ms


def local_time(nanoseconds: int) -> str:
    return (datetime.fromtimestamp(nanoseconds / SECOND) if nanoseconds else datetime.now()).isoformat()


def summarize(collector: Collector, bus: str, numbers: list[int], parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Of one phase, or of several that have the summaries `parts`."""
    plan = collector.plan
    state = collector.state
    phase = plan.phases[numbers[0]]
    totals = collector.totals(*numbers)
    ledger = collector.ledger(*numbers)
    start_ns, end_ns = window(collector, *numbers)
    sessions, paused_ms = _sessions(collector, numbers)
    summary: dict[str, Any] = {
        "schema_version": AIPERF_SCHEMA_VERSION,
        "prony_format_version": SUMMARY_FORMAT,
        "prony_version": version("prony"),
        "benchmark_id": plan.run,
        **({"trace_id": trace_id()} if trace_id() else {}),
        "outcome": None,
        "verdict": "valid",
        "verdict_reasons": [],
        "warnings": [],
        "ledger": msgspec.to_builtins(ledger),
        **_metrics(collector, numbers),
        **sessions,
        "token_count_source": _token_sources(totals, plan),
        "client": _client(collector, totals, phase, bus, paused_ms),
        "input_config": plan.input_config,
        "run_info": {"benchmark_id": plan.run, "random_seed": plan.workload.seed, "cli_command": plan.command},
        "was_cancelled": bool(state.stop and state.stop.interrupted),
        "is_complete": True,
        "error_summary": [
            {"error_details": msgspec.to_builtins(failure), "count": count}
            for failure, count in totals.errors.most_common()
        ],
        "start_time": local_time(start_ns),
        "end_time": local_time(end_ns),
        "utc_offset": f"{datetime.fromisoformat(local_time(start_ns)).astimezone():%z}",
    }
    if found := _reply_checks(plan, totals):
        summary["reply_checks"] = found
    if histogram := {str(accepted): steps for accepted, steps in sorted(totals.accepted_drafts.items()) if steps}:
        summary["pooled_spec_decode_acceptance_histogram"] = histogram
    if numbers == collector.measured:
        summary |= collector.breakdown.by_key(_seconds(collector, numbers))
        summary["slowest_requests"] = collector.slowest.describe(plan, start_ns)
        if (reuse := _possible_reuse(collector, summary)) is not None:
            summary["possible_prefix_reuse"] = {"unit": "%", "avg": 100 * reuse}
        if collector.warmups:
            summary["warmup_metrics"] = _metrics(collector, collector.warmups)
            summary["warmup_ledger"] = msgspec.to_builtins(collector.ledger(*collector.warmups))
    distortions = list(trust.distortions(phase, summary))
    if parts:
        named = [(plan.phases[number], part) for number, part in zip(numbers, parts, strict=True)]
        distortions = [f"In {each.title}: {text}" for each, part in named for text in trust.distortions(each, part)]
        summary["by_phase"] = [
            {"phase": each.title, **{k: v for k, v in part.items() if k in METRICS}} for each, part in named
        ]
    stop_reason = state.stop.reason if state.stop else None
    shortfalls = list(trust.shortfalls(ledger, stop_reason, collector.batches.missing, state.departures))
    if distortions:
        summary |= {"verdict": "client-limited", "verdict_reasons": [*distortions, trust.remedy(summary)]}
    if shortfalls:
        summary |= {"verdict": "incomplete", "is_complete": False}
        summary["verdict_reasons"] = shortfalls + summary["verdict_reasons"]
    summary["warnings"] = [*state.incidents, *trust.warnings(plan, phase, summary, totals.counts, bool(distortions))]
    summary["notes"] = [*plan.notes, *http_trace.notes(plan)]
    if "scenario" in plan.input_config:
        summary["metadata"] = submission(summary, was_cut_short=bool(state.stop))
        if reasons := summary["metadata"]["submission_invalid_reasons"]:
            summary["warnings"].append(f"This is no valid submission for its scenario: {', '.join(reasons)}.")
    if plan.gpus:
        _add_costs(plan, summary, plan.gpus, "as given")
    # The targets are for the whole run, not for each of its phases.
    _decide_outcome(plan, summary, plan.targets if numbers == collector.measured else [])
    return summary


def _add_costs(plan: Plan, summary: dict[str, Any], gpus: float, source: str) -> None:
    from prony_analysis.costs import cost_metrics

    price = {"gpu_hour_cost": plan.gpu_hour_cost} if plan.gpu_hour_cost else {}
    summary["server_gpus"] = {"gpus": gpus, "source": source, **price}
    summary |= cost_metrics(summary, gpus, plan.gpu_hour_cost)


def _decide_outcome(plan: Plan, summary: dict[str, Any], targets: list[str]) -> None:
    outcome = run_outcome(summary, parse_targets(targets, "A target"), plan.max_error_rate)
    summary["outcome"] = msgspec.to_builtins(outcome)


def complete_with_telemetry(plan: Plan, summary: dict[str, Any]) -> None:
    """The samples may show the number of GPUs, and they give figures that a target may limit."""
    from prony_analysis.used_gpus import gpu_count

    count = gpu_count(summary)
    if count.gpus:
        _add_costs(plan, summary, count.gpus, count.source)
    _decide_outcome(plan, summary, plan.targets)
