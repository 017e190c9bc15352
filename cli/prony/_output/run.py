"""The screen that ends a run."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from prony._output import terminal
from prony._output.replies import reply_facts
from prony_analysis.costs import price
from prony_analysis.runs import Summary
from prony_analysis.servers import deployment_in_words
from prony_analysis.targets import counted
from prony_common.catalogue import COSTS, GPU_PLATFORMS
from prony_common.files import file_names
from prony_common.findings import Finding
from prony_common.outcomes import Outcome
from prony_common.stages import Stage
from prony_scheduler.observer import RunResult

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
SOURCES = {
    "usage": "the server's usage",
    "tokenizer": "the tokenizer",
    "chunks": "counting events",
    "words": "counting words",
    "unknown": "nowhere (no usage, stream or tokenizer)",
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
ENDINGS = {"cut": "cut short", "failed": "with a failed request", "partway": "begun partway"}
BREAKDOWNS = ("phase", "turn", "agent", "context", "cache_hit", "url", "model")
SHOWN_ERRORS = 5
SHOWN_GROUPS = 8


def _number(value: float) -> str:
    if value >= 1000 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.1f}" if value >= 100 else f"{value:,.2f}"


def _load(summary: Summary) -> str:
    if "by_phase" in summary:
        return f"{len(summary['by_phase'])} phases"
    phase = summary["input_config"]["phases"][-1]
    parts = []
    if "rate" in phase:
        parts.append(f"{phase['rate']:g} requests/s ({phase['type']})")
    if points := phase.get("rate_series", {}).get("points"):
        rates = [point["qps"] for point in points]
        parts.append(f"a series of {min(rates):g} to {max(rates):g} requests/s ({phase['type']})")
    if "concurrency" in phase:
        parts.append(f"concurrency {phase['concurrency']:,}")
    if "lanes" in phase:
        parts.append(f"{counted(phase['lanes']['count'], 'session')} begun partway")
    if phase["type"] == "fixed_schedule":
        parts.append("at the file's times")
    return ", ".join(parts)


def _heading(summary: Summary) -> str:
    config = summary["input_config"]
    models = ", ".join(model["name"] for model in config["models"]["items"])
    return f"{models} at {', '.join(config['endpoint']['urls'])}, {_load(summary)}"


def _table(summary: Summary) -> terminal.Rows:
    repeats = {
        "time_to_first_output_token": summary.get("time_to_first_output_token") == summary.get("time_to_first_token"),
        "effective_latency": all(phase["type"] == "concurrency" for phase in summary["input_config"]["phases"]),
        "usage_prompt_cache_read_tokens": not summary.get("usage_prompt_cache_read_tokens", {}).get("sum"),
    }
    shown = {tag: title for tag, title in ROWS.items() if tag in summary and not repeats.get(tag)}
    return _rows(summary, "", shown)


def _rows(summary: Summary, heading: str, titles: dict[str, str]) -> terminal.Rows:
    rows = [[title, *(_number(summary[tag][name]) for name in STATISTICS)] for tag, title in titles.items()]
    return [[heading, *STATISTICS.values()], *rows]


def _shows_http(summary: Summary) -> bool:
    return bool(summary["input_config"].get("artifacts", {}).get("show_trace_timing"))


def _http_table(summary: Summary) -> terminal.Rows:
    shown = {tag: title for tag, title in HTTP_ROWS.items() if tag in summary}
    return _rows(summary, "HTTP", shown) if _shows_http(summary) and shown else []


def _breakdown(key: str, groups: list[Summary]) -> terminal.Rows:
    columns = {title: place for title, place in PARTS.items() if any(place[0] in group for group in groups)}
    rows = [[f"By {key.replace('_', ' ')}", *columns]]
    shown = len(groups) if key == "context" else SHOWN_GROUPS  # the longest contexts matter most
    for group in groups[:shown]:
        label = str(group[key] + 1) if key == "turn" else re.sub(r"^https?://|/v\d/.*", "", group[key])
        rows.append([label, *(_number(group[tag][name]) if tag in group else "" for tag, name in columns.values())])
    if len(groups) > shown:
        rows.append([f"{len(groups) - shown} more", *("" for _ in columns)])
    return rows


def _rates(summary: Summary) -> Iterator[tuple[str, str]]:
    def mean(tag: str) -> str:
        return _number(summary[tag]["avg"])

    if "request_throughput" in summary:
        side = "output" if "output_token_throughput" in summary else "input"
        rates = {"request_throughput": "requests/s", f"{side}_token_throughput": f"{side} tokens/s"}
        shown = ", ".join(f"{mean(tag)} {unit}" for tag, unit in rates.items() if tag in summary)
        seconds = summary["request_count"]["avg"] / summary["request_throughput"]["avg"]
        yield "Throughput", f"{shown}, over {_number(seconds)} s"
    if "spec_decode_token_weighted_acceptance_length" in summary:
        text = f"{mean('spec_decode_token_weighted_acceptance_length')} tokens a step"
        if "spec_decode_overall_draft_acceptance_rate" in summary:
            text += f"; {mean('spec_decode_overall_draft_acceptance_rate')}% of the draft tokens were accepted"
        yield "Speculation", text
    if "goodput" in summary:
        limits = ", ".join(f"{tag} {limit:g}" for tag, limit in summary["input_config"]["slos"].items())
        yield "Goodput", f"{mean('goodput')} requests/s; {summary['good_request_fraction']['avg']:.1%} met {limits}"
    for platform in (each for each in GPU_PLATFORMS if f"{each}_total_gpu_energy" in summary):
        if f"{platform}_energy_per_output_token" in summary:
            energy = f"{mean(f'{platform}_energy_per_output_token')} mJ per output token"
        else:
            energy = f"{mean(f'{platform}_energy_per_request')} J per request"
        yield "Energy", f"{energy}, at {mean(f'{platform}_average_gpu_power')} W"


def cost_facts(costs: dict[str, float], gpus: str = "") -> list[tuple[str, str]]:
    """`costs` are by the metrics' tags, and `gpus` says on how many."""

    def shown(words: dict[str, str]) -> str:
        return ", ".join(f"{price(costs[tag])} {text}" for tag, text in words.items() if tag in costs)

    rates = {"output_tokens_per_second_per_gpu": "output tokens/s", "total_tokens_per_second_per_gpu": "with the input"}
    if "output_tokens_per_second_per_gpu" not in costs:
        rates = {"total_tokens_per_second_per_gpu": "input tokens/s"}
    prices = {
        "cost_per_million_output_tokens": "per million output tokens",
        "cost_per_million_tokens": "per million input and output tokens",
        "output_tokens_per_dollar": "output tokens per dollar",
    }
    facts = {
        "Per GPU": shown(rates) and shown(rates) + gpus,
        "Per joule": shown({"output_tokens_per_joule": "output tokens"}),
        "Cost": shown(prices),
    }
    return [(label, text) for label, text in facts.items() if text]


def _costs(summary: Summary) -> list[tuple[str, str]]:
    used = summary.get("server_gpus")
    gpus = f", on {used['gpus']:g} GPU{'' if used['gpus'] == 1 else 's'} ({used['source']})" if used else ""
    return cost_facts({tag: summary[tag]["avg"] for tag in COSTS if tag in summary}, gpus)


def _requests(summary: Summary) -> Iterator[tuple[str, str]]:
    ledger = dict(summary["ledger"])
    scheduled = ledger.pop("scheduled")
    counts = ", ".join(f"{count:,} {name}" for name, count in ledger.items() if count or name == "succeeded")
    yield "Requests", f"{scheduled:,} scheduled: {counts}"
    for group in summary["error_summary"][:SHOWN_ERRORS]:
        error = group["error_details"]
        kind = f"{error.get('code', '')} {error['type']}".strip()
        yield "Error", f"{group['count']:,} × {kind}: {error['message'][:200]}"
    if more := summary["error_summary"][SHOWN_ERRORS:]:
        yield "Error", f"{sum(group['count'] for group in more):,} with other causes, listed in the summary"


def _sessions(summary: Summary) -> Iterator[tuple[str, str]]:
    if endings := summary.get("sessions"):
        others = "".join(f", {endings[name]:,} {words}" for name, words in ENDINGS.items() if endings[name])
        unseen = "; those with only lost requests are not counted" if summary["ledger"]["lost"] else ""
        yield "Sessions", f"{endings['finished']:,} finished{others}{unseen}"
        if longest := summary.get("cut_off_session_duration", {}).get("max"):
            yield "", f"With the unfinished ones, the longest took at least {_number(longest)} ms."
    if "possible_reuse" in summary:
        possible = f"{summary['possible_reuse']['avg']:.1f}%"
        if "achieved_reuse" in summary:
            yield "Reuse", f"{summary['achieved_reuse']['avg']:.1f}% of the input tokens, of a possible {possible}"
        else:
            yield "Reuse", f"{possible} of the input tokens is possible; the replies do not say what was cached"


def _scenario(summary: Summary) -> Iterator[tuple[str, str]]:
    about = summary.get("metadata", {})
    if "submission_valid" in about:
        yield "Scenario", f"{about['scenario']}: {'a' if about['submission_valid'] else 'not a'} valid submission"


def _shows_breakdown(summary: Summary, key: str) -> bool:
    """A single band only repeats the main table."""
    return len(summary.get(f"by_{key}", [])) > (key in ("agent", "context", "cache_hit"))


def _token_sources(summary: Summary) -> str:
    def source(side: str) -> str:
        return " and ".join(SOURCES[name] for name in summary["token_count_source"][side].split("+"))

    if "output_sequence_length" not in summary:
        return f"input from {source('input')}"
    if source("input") == source("output"):
        return f"from {source('input')}"
    return f"input from {source('input')}, output from {source('output')}"


def _facts(summary: Summary, outcome: Outcome) -> list[tuple[str, str]]:
    facts = [
        *_rates(summary),
        *_costs(summary),
        *_requests(summary),
        *reply_facts(summary, outcome),
        *_sessions(summary),
        *_scenario(summary),
    ]
    if "input_sequence_length" in summary:
        facts.append(("Tokens", _token_sources(summary)))
    if _http_table(summary):
        facts.append(("HTTP", "No DNS time: each host is looked up once, before the load. A request is one chunk."))
    if deployed := deployment_in_words(summary):
        gpus = f" with {counted(int(deployed['GPUs']), 'GPU')}" if deployed.get("GPUs", "0") != "0" else ""
        facts.append(("Server", f"{counted(int(deployed['pods']), 'pod')} of {deployed['image']}{gpus}"))
    facts += [("Warning", warning) for warning in summary["warnings"]]
    facts.append(("Verdict", summary["verdict"]))
    facts += [("", reason) for reason in summary["verdict_reasons"]]
    facts += terminal.check_facts(outcome.targets)
    status, *reason = terminal.outcome_facts(outcome)
    is_said_above = summary["verdict"] == "incomplete"
    return [*facts, status] if is_said_above else [*facts, status, *reason]


def _files(summary: Summary, folder: str) -> list[tuple[str, str]]:
    names = file_names(summary["input_config"].get("artifacts", {}).get("prefix"))
    written = [name for name in names if Path(folder, name).exists()] or [names.summary]
    return [
        ("Files", f"{folder}/"),
        ("", ", ".join(written[:3]) + (f" and {len(written) - 3} more" if written[3:] else "")),
    ]


def finding_facts(finding: Finding, label: str = "Finding") -> list[tuple[str, str]]:
    title = f"{finding.title} ({finding.id}{'; the evidence is thin' if finding.confidence == 'thin' else ''})."
    return [(label, title), ("", finding.evidence), ("Next step", finding.next_step)]


def breakdown_facts(breakdown: Sequence[Stage]) -> list[tuple[str, str]]:
    return [("" if number else "Mean time", stage.text) for number, stage in enumerate(breakdown)]


def _why(result: RunResult) -> list[tuple[str, str]]:
    findings = [each for each in result.findings if each.id != "incomplete"]  # the verdict has said so
    return [*breakdown_facts(result.breakdown), *_top_finding(findings)]


def _top_finding(findings: list[Finding]) -> list[tuple[str, str]]:
    if not findings:
        return []
    (label, title), *rest = finding_facts(findings[0])
    if len(findings) > 1:
        title += f" prony explain shows {len(findings) - 1} more."
    return [(label, title), *rest]


def show_run(result: RunResult, outcome: Outcome, output: str | None) -> None:
    summary = result.summary
    table = _table(summary) if summary["ledger"]["succeeded"] else []
    if output == "json":
        terminal.print_json(summary)
    elif output == "junit":
        print(terminal.junit({_heading(summary): [*outcome.checks, *outcome.targets]}))
    elif output == "markdown":
        print(
            terminal.markdown(
                _heading(summary), [*table, *_http_table(summary)], [*_facts(summary, outcome), *_why(result)]
            ),
            end="",
        )
    else:
        terminal.print_heading(_heading(summary))
        if table:
            terminal.print_table(table)
            for key in (key for key in BREAKDOWNS if _shows_breakdown(summary, key)):
                terminal.print_table(_breakdown(key, summary[f"by_{key}"]))
        if http_table := _http_table(summary):
            terminal.print_table(http_table)
        terminal.print_facts([*_facts(summary, outcome), *_files(summary, result.folder), *_why(result)])
