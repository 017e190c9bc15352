"""A run's figures as tables. AIPerf's and imported summaries lack some, whose cells stay empty."""

import re

from prony_analysis.runs import Summary, config_of, measured_phases
from prony_analysis.targets import Metric, counted, number
from prony_analysis.words import Rows

STATISTICS = {"avg": "mean", "p50": "p50", "p90": "p90", "p95": "p95", "p99": "p99", "max": "max"}
ROWS = {
    "time_to_first_token": "TTFT (ms)",
    "time_to_first_output_token": "First answer token (ms)",
    "time_to_tool_call": "Whole tool call (ms)",
    "inter_token_latency": "Inter-token latency (ms)",
    "inter_chunk_latency": "Gap between events (ms)",
    "request_latency": "Request latency (ms)",
    "effective_latency": "  from due time (ms)",
    "output_token_throughput_per_user": "Tokens/s per user",
    "input_sequence_length": "Input tokens",
    "usage_prompt_cache_read_tokens": "  of them cached",
    "output_sequence_length": "Output tokens",
    "reasoning_token_count": "  of them reasoning",
    "image_latency": "Latency per image (ms)",
    "image_throughput": "Images/s per request",
    "audio_duration": "Audio length (s)",
    "rtfx": "Times real time (RTFx)",
    "video_inference_time": "Inference time (ms)",
    "video_peak_memory": "Peak memory (MB)",
    "session_duration": "Finished sessions (ms)",
    "session_wait": "  of it waiting (ms)",
}
HTTP_ROWS = {
    "http_req_blocked": "Blocked (ms)",
    "http_req_connecting": "Connecting (ms)",
    "http_req_sending": "Sending (ms)",
    "http_req_waiting": "Waiting, TTFB (ms)",
    "http_req_receiving": "Receiving (ms)",
    "http_req_connection_overhead": "Blocked and connecting (ms)",
    "http_req_duration": "Sending to the end (ms)",
    "http_req_total": "Connecting to the end (ms)",
    "http_req_connection_reused": "Connection reused",
    "http_req_data_sent": "Sent (KB)",
    "http_req_data_received": "Received (KB)",
    "http_req_chunks_received": "Chunks received",
}
PARTS = {
    "ok": ("request_count", "avg"),
    "failed": ("error_request_count", "avg"),
    "input": ("input_sequence_length", "avg"),
    "TTFT p50": ("time_to_first_token", "p50"),
    "ITL p50": ("inter_token_latency", "p50"),
    "latency p50": ("request_latency", "p50"),
    "p99": ("request_latency", "p99"),
}
BREAKDOWNS = ("phase", "turn", "agent", "context", "cache_hit", "url", "model")


def figure(value: float) -> str:
    if value >= 1000 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.1f}" if value >= 100 else f"{value:,.2f}"


def known(value: object) -> str:
    """Empty for None and NaN."""
    return number(value) if isinstance(value, int | float) and value == value else ""


def _cell(summary: Summary, tag: str, statistic: str) -> str:
    value = Metric(tag, statistic).of(summary)
    return "" if value is None else figure(value)


def phase_load(phase: Summary) -> str:
    parts = []
    kind = phase.get("type", "")
    if rate := phase.get("rate"):
        parts.append(f"{rate:g} requests/s" + (f" ({kind})" if kind else ""))
    if points := (phase.get("rate_series") or {}).get("points"):
        rates = [point["qps"] for point in points]
        parts.append(f"a series of {min(rates):g} to {max(rates):g} requests/s ({kind})")
    if concurrency := phase.get("concurrency"):
        parts.append(f"concurrency {concurrency:,}")
    if lanes := phase.get("lanes"):
        parts.append(f"{counted(lanes['count'], 'session')} begun partway")
    if kind == "fixed_schedule":
        parts.append("at the file's times")
    return ", ".join(parts)


def phases_of(summary: Summary) -> list[tuple[Summary, Summary]]:
    """Each measured phase's settings and its own figures, if there are several. A phase that never began has none."""
    figures = summary.get("by_phase", [])
    return list(zip(measured_phases(summary), figures, strict=False))


def _rows(figures: Summary, heading: str, titles: dict[str, str]) -> Rows:
    measured = [name for name in STATISTICS if any(_cell(figures, tag, name) for tag in titles)]
    if not measured:
        return []
    rows = [[title, *(_cell(figures, tag, name) for name in measured)] for tag, title in titles.items()]
    return [[heading, *(STATISTICS[name] for name in measured)], *rows]


def main_table(figures: Summary, phases: list[Summary]) -> Rows:
    """Of a run or of one phase. It leaves out the rows that only repeat another."""
    repeats = {
        "time_to_first_output_token": figures.get("time_to_first_output_token") == figures.get("time_to_first_token"),
        "effective_latency": all(phase.get("type") == "concurrency" for phase in phases),
        "usage_prompt_cache_read_tokens": not Metric("usage_prompt_cache_read_tokens").of(figures),
    }
    if not Metric("request_count").of(figures):
        return []
    return _rows(figures, "", {tag: title for tag, title in ROWS.items() if figures.get(tag) and not repeats.get(tag)})


def http_table(summary: Summary) -> Rows:
    if not (config_of(summary).get("artifacts") or {}).get("show_trace_timing"):
        return []
    return _rows(summary, "HTTP", {tag: title for tag, title in HTTP_ROWS.items() if summary.get(tag)})


def _labels(summary: Summary, key: str) -> list[str]:
    groups = summary[f"by_{key}"]
    if key == "turn":
        return [str(group[key] + 1) for group in groups]
    if key == "phase":
        return [f"{figures[key]}: {phase_load(phase)}".removesuffix(": ") for phase, figures in phases_of(summary)]
    return [re.sub(r"^https?://|/v\d/.*", "", group[key]) for group in groups]


def _breakdown(summary: Summary, key: str) -> Rows:
    groups = summary[f"by_{key}"]
    columns = {title: place for title, place in PARTS.items() if any(place[0] in group for group in groups)}
    rows = [
        [label, *(_cell(group, tag, name) for tag, name in columns.values())]
        for label, group in zip(_labels(summary, key), groups, strict=False)
    ]
    return [[f"By {key.replace('_', ' ')}", *columns], *rows]


def breakdowns(summary: Summary) -> dict[str, Rows]:
    """By what they are split by. A single band would only repeat the main table."""
    if not Metric("request_count").of(summary):
        return {}
    bands = ("agent", "context", "cache_hit")
    shown = [key for key in BREAKDOWNS if len(summary.get(f"by_{key}", [])) > (1 if key in bands else 0)]
    return {key: _breakdown(summary, key) for key in shown}


def first_rows(rows: Rows, most: int) -> Rows:
    """With a last row that counts the rest."""
    header, *body = rows
    if len(body) <= most:
        return rows
    return [header, *body[:most], [f"{len(body) - most:,} more", *("" for _ in header[1:])]]


def without_empty_columns(rows: Rows) -> Rows:
    kept = [place for place in range(len(rows[0])) if any(row[place] for row in rows[1:])]
    return [[row[place] for place in kept] for row in rows] if kept else []
