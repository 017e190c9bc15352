"""The screen that ends a run, and the exit status."""

import re
import sys
from pathlib import Path

from prony._arguments import note
from prony._output import terminal
from prony._rig import Result
from prony_analysis.runs import Summary
from prony_analysis.targets import Target
from prony_common.catalogue import GPU_PLATFORMS
from prony_common.checks import Check
from prony_common.files import file_names
from prony_common.findings import Finding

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
PARTS = {
    "ok": ("request_count", "avg"),
    "failed": ("error_request_count", "avg"),
    "input": ("input_sequence_length", "avg"),
    "TTFT p50": ("time_to_first_token", "p50"),
    "ITL p50": ("inter_token_latency", "p50"),
    "latency p50": ("request_latency", "p50"),
    "p99": ("request_latency", "p99"),
}
SHOWN_ERRORS = 5
SHOWN_GROUPS = 8


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 or value == int(value) else 1 if value >= 100 else 2}f}"


def _heading(summary: Summary) -> str:
    config = summary["input_config"]
    phase = config["phases"][-1]
    models = ", ".join(model["name"] for model in config["models"]["items"])
    load = [f"{phase['rate']:g} requests/s ({phase['type']})"] if "rate" in phase else []
    load += [f"concurrency {phase['concurrency']:,}"] if "concurrency" in phase else []
    load += ["at the file's times"] if phase["type"] == "fixed_schedule" else []
    load = [f"{len(summary['by_phase'])} phases"] if "by_phase" in summary else load
    return f"{models} at {', '.join(config['endpoint']['urls'])}, {', '.join(load)}"


def _table(summary: Summary) -> terminal.Rows:
    repeats = {
        "time_to_first_output_token": summary.get("time_to_first_output_token") == summary.get("time_to_first_token"),
        "effective_latency": all(phase["type"] == "concurrency" for phase in summary["input_config"]["phases"]),
        "usage_prompt_cache_read_tokens": not summary.get("usage_prompt_cache_read_tokens", {}).get("sum"),
    }
    shown = {tag: title for tag, title in ROWS.items() if tag in summary and not repeats.get(tag)}
    rows = [[title, *(_number(summary[tag][name]) for name in STATISTICS)] for tag, title in shown.items()]
    return [["", *STATISTICS.values()], *rows]


def _breakdown(key: str, groups: list[Summary]) -> terminal.Rows:
    columns = {title: place for title, place in PARTS.items() if any(place[0] in group for group in groups)}
    rows = [[f"By {key}", *columns]]
    for group in groups[:SHOWN_GROUPS]:
        label = str(group[key] + 1) if key == "turn" else re.sub(r"^https?://|/v\d/.*", "", group[key])
        rows.append([label, *(_number(group[tag][name]) if tag in group else "" for tag, name in columns.values())])
    return rows + [[f"{len(groups) - SHOWN_GROUPS} more", *[""] * len(columns)]] * (len(groups) > SHOWN_GROUPS)


def _facts(summary: Summary) -> list[tuple[str, str]]:
    def mean(tag: str) -> str:
        return _number(summary[tag]["avg"])

    ledger = summary["ledger"]
    facts = []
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
    for platform in (each for each in GPU_PLATFORMS if f"{each}_total_gpu_energy" in summary):
        per_token = f"{platform}_energy_per_output_token"
        each = (
            f"{mean(per_token)} mJ an output token"
            if per_token in summary
            else f"{mean(f'{platform}_energy_per_request')} J a request"
        )
        facts.append(("Energy", f"{each}, at {mean(f'{platform}_average_gpu_power')} W"))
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
    return facts + [("", reason) for reason in summary["verdict_reasons"]]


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


def _top_finding(result: Result) -> list[tuple[str, str]]:
    if not result.findings:
        return []
    label, title = (facts := finding_facts(result.findings[0]))[0]
    more = f" prony explain shows {len(result.findings) - 1} more." if result.findings[1:] else ""
    return [(label, title + more), *facts[1:]]


def health(summary: Summary, max_error_rate: float) -> tuple[Check, Check]:
    """Whether the run is whole, and whether few enough of its requests failed."""
    ledger = summary["ledger"]
    errors = summary["error_summary"]
    whole = Check("the run is whole", "pass", summary["verdict"])
    if summary["verdict"] == "incomplete":
        whole = Check(whole.name, "fail", f"The run is incomplete. {' '.join(summary['verdict_reasons'])}")
    elif not ledger["succeeded"]:
        cause = errors[0]["error_details"]["message"] if errors else ""
        whole = Check(whole.name, "fail", f"No request succeeded. {cause}".rstrip())
    share = ledger["failed"] / max(1, ledger["failed"] + ledger["succeeded"])
    detail = f"{share:.1%} of the requests failed, and --max-error-rate allows {100 * max_error_rate:g}%."
    return whole, Check("few requests fail", "pass" if share <= max_error_rate else "fail", detail)


def conclude(result: Result, output: str | None, max_error_rate: float, targets: list[Target]) -> int:
    summary = result.summary
    checks = [target.check(result.summary) for target in targets]
    whole, few_errors = health(summary, max_error_rate)
    facts = [*_facts(summary), *terminal.check_facts(checks)]
    table = _table(summary) if summary["ledger"]["succeeded"] else []
    if output == "json":
        terminal.print_json(summary)
    elif output == "junit":
        print(terminal.junit({_heading(summary): [whole, few_errors, *checks]}))
    elif output == "markdown":
        print(terminal.markdown(_heading(summary), table, [*facts, *_top_finding(result)]), end="")
    else:
        terminal.print_heading(_heading(summary))
        parts = [
            _breakdown(key, summary[f"by_{key}"]) for key in ("phase", "turn", "url", "model") if f"by_{key}" in summary
        ]
        for rows in [table, *parts] if table else []:
            terminal.print_table(rows)
        terminal.print_facts([*facts, *_files(summary, result.folder), *_top_finding(result)])
    sys.stdout.flush()
    if not (failed := next((check for check in (whole, few_errors, *checks) if not check.passed), None)):
        return 0
    if output in ("json", "junit") or failed is few_errors or not summary["ledger"]["succeeded"]:
        note(f"Missed {failed.name}: {failed.detail}." if failed in checks else failed.detail)
    return 1 if failed is whole else terminal.GATE_FAILED
