"""The screen that ends a run, and the exit status."""

import re
import sys
from pathlib import Path
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from prony._arguments import note
from prony_common.errors import printable
from prony_common.files import file_names

Summary = dict[str, Any]

GATE_FAILED = 3
STATISTICS = {"avg": "mean", "p50": "p50", "p90": "p90", "p95": "p95", "p99": "p99", "max": "max"}
ROWS = {
    "time_to_first_token": "First token (ms)",
    "time_to_first_output_token": "First answer token (ms)",
    "inter_token_latency": "Inter-token latency (ms)",
    "inter_chunk_latency": "Single gaps (ms)",
    "request_latency": "Request latency (ms)",
    "effective_latency": "  from due time (ms)",
    "output_token_throughput_per_user": "Tokens/s per user",
    "input_sequence_length": "Input tokens",
    "usage_prompt_cache_read_tokens": "  of them cached",
    "output_sequence_length": "Output tokens",
    "reasoning_token_count": "  of them reasoning",
}
SOURCES = {
    "usage": "the server's usage",
    "tokenizer": "the tokenizer",
    "chunks": "counting events",
    "words": "counting words",
    "unknown": "nowhere (no usage, stream or tokenizer)",
}
COLOURS = {"valid": "green", "client-limited": "yellow", "incomplete": "red"}
PARTS = {
    "ok": ("request_count", "avg"),
    "failed": ("error_request_count", "avg"),
    "input": ("input_sequence_length", "avg"),
    "TTFT p50": ("time_to_first_token", "p50"),
    "ITL p50": ("inter_token_latency", "p50"),
    "latency p50": ("request_latency", "p50"),
    "p99": ("request_latency", "p99"),
}
SHOWN_ERRORS, SHOWN_GROUPS = 5, 8


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 or value == int(value) else 1 if value >= 100 else 2}f}"


def _heading(summary: Summary) -> str:
    config = summary["input_config"]
    phase, models = config["phases"][-1], ", ".join(model["name"] for model in config["models"]["items"])
    load = [f"{phase['rate']:g} requests/s ({phase['type']})"] if "rate" in phase else []
    load += [f"concurrency {phase['concurrency']:,}"] if "concurrency" in phase else []
    load += ["at the file's times"] if phase["type"] == "fixed_schedule" else []
    load = [f"{len(summary['by_phase'])} phases"] if "by_phase" in summary else load
    return f"{models} at {', '.join(config['endpoint']['urls'])}, {', '.join(load)}"


def _table(summary: Summary) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), show_edge=False)
    for title in STATISTICS.values():
        table.add_column(title, justify="right", no_wrap=True, min_width=6)
    repeats = {
        "time_to_first_output_token": summary.get("time_to_first_output_token") == summary.get("time_to_first_token"),
        "effective_latency": all(phase["type"] == "concurrency" for phase in summary["input_config"]["phases"]),
        "usage_prompt_cache_read_tokens": not summary.get("usage_prompt_cache_read_tokens", {}).get("sum"),
    }
    for tag, title in ROWS.items():
        if tag in summary and not repeats.get(tag):
            table.add_row(title, *(_number(summary[tag][name]) for name in STATISTICS))
    return table


def _breakdown(key: str, groups: list[Summary]) -> Table:
    columns = {title: place for title, place in PARTS.items() if any(place[0] in group for group in groups)}
    table = Table(f"By {key}", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), show_edge=False)
    for title in columns:
        table.add_column(title, justify="right", no_wrap=True)
    for group in groups[:SHOWN_GROUPS]:
        label = str(group[key] + 1) if key == "turn" else re.sub(r"^https?://|/v\d/.*", "", group[key])
        table.add_row(
            Text(printable(label)),
            *(_number(group[tag][name]) if tag in group else "" for tag, name in columns.values()),
        )
    if len(groups) > SHOWN_GROUPS:
        table.add_row(f"{len(groups) - SHOWN_GROUPS} more")
    return table


def _facts(summary: Summary, folder: str) -> list[tuple[str, str]]:
    def mean(tag: str) -> str:
        return _number(summary[tag]["avg"])

    ledger, facts = summary["ledger"], []
    if "request_throughput" in summary:
        rates = {"request_throughput": "requests/s", "output_token_throughput": "output tokens/s"}
        rates |= {} if "output_token_throughput" in summary else {"input_token_throughput": "input tokens/s"}
        shown = ", ".join(f"{mean(tag)} {unit}" for tag, unit in rates.items() if tag in summary)
        facts.append(("Throughput", f"{shown}, over {mean('benchmark_duration')} s"))
    if "goodput" in summary:
        limits = ", ".join(f"{tag} {limit:g}" for tag, limit in summary["input_config"]["slos"].items())
        facts.append(
            ("Goodput", f"{mean('goodput')} requests/s; {summary['good_request_fraction']['avg']:.1%} met {limits}")
        )
    outcomes = ", ".join(
        f"{count:,} {name}" for name, count in list(ledger.items())[1:] if count or name == "succeeded"
    )
    facts.append(("Requests", f"{ledger['scheduled']:,} scheduled: {outcomes}"))
    for group in summary["error_summary"][:SHOWN_ERRORS]:
        error = group["error_details"]
        facts.append(
            (
                "Error",
                f"{group['count']:,} × {error.get('code', '')} {error['type']}: {error['message'][:200]}".replace(
                    "×  ", "× "
                ),
            )
        )
    if more := summary["error_summary"][SHOWN_ERRORS:]:
        facts.append(("Error", f"{sum(group['count'] for group in more):,} with other causes, listed in the summary"))
    if "output_sequence_length" not in summary and ledger["succeeded"]:
        facts.append(("Tokens", f"input from {SOURCES[summary['token_count_source']['input'].split('+')[0]]}"))
    elif ledger["succeeded"]:
        inputs, outputs = (
            " and ".join(SOURCES[name] for name in summary["token_count_source"][side].split("+"))
            for side in ("input", "output")
        )
        facts.append(
            ("Tokens", f"from {inputs}" if inputs == outputs else f"input from {inputs}, output from {outputs}")
        )
    facts += [("Warning", warning) for warning in summary["warnings"]]
    facts.append(("Verdict", summary["verdict"]))
    facts += [("", reason) for reason in summary["verdict_reasons"]]
    names = file_names(summary["input_config"].get("artifacts", {}).get("prefix"))
    written = [name for name in names if Path(folder, name).exists()] or [names.summary]
    return [*facts, ("Files", f"{folder}/"), ("", ", ".join(written))]


def print_report(summary: Summary, folder: str) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 120)
    console.print(Text(f"\n{printable(_heading(summary))}\n", "bold"), soft_wrap=True)
    if summary["ledger"]["succeeded"]:
        console.print(_table(summary), "")
        for key in ("phase", "turn", "url", "model"):
            if f"by_{key}" in summary:
                console.print(_breakdown(key, summary[f"by_{key}"]), "")
    for label, fact in _facts(summary, folder):
        style = {"Verdict": f"bold {COLOURS.get(fact)}", "Error": "red", "Warning": "yellow"}.get(label, "")
        text = Text(printable(fact), style)
        lines = [text] if label == "Files" else text.wrap(console, max(20, console.width - 12))
        for number, line in enumerate(lines):
            console.print(Text.assemble((f"{'' if number else label:<12}", "bold"), line), soft_wrap=True)


def conclude(summary: Summary, folder: str, output: str | None, max_error_rate: float) -> int:
    if output == "json":
        print(msgspec.json.format(msgspec.json.encode(summary)).decode())
    else:
        print_report(summary, folder)
    sys.stdout.flush()
    ledger = summary["ledger"]
    if summary["verdict"] == "incomplete":
        if output == "json":
            note(f"The run is incomplete. {' '.join(summary['verdict_reasons'])}")
        return 1
    if not ledger["succeeded"]:
        cause = summary["error_summary"][0]["error_details"]["message"] if summary["error_summary"] else ""
        note(f"No request succeeded. {cause if output == 'json' else ''}".rstrip())
        return 1
    if (error_rate := ledger["failed"] / (ledger["failed"] + ledger["succeeded"])) > max_error_rate:
        note(f"{error_rate:.1%} of the requests failed, and --max-error-rate allows {100 * max_error_rate:g}%.")
        return GATE_FAILED
    return 0
