"""The screen that ends an import."""

import shlex
from collections import Counter
from pathlib import Path

from prony._output import terminal
from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import Run
from prony_analysis.settings import load_words
from prony_analysis.sources import NO_VERDICT, Source
from prony_analysis.sweeps import KEY_METRICS
from prony_analysis.targets import Metric, counted, number
from prony_analysis.words import Facts
from prony_analysis.words.facts import SHOWN_ERRORS
from prony_analysis.words.tables import ROWS, STATISTICS
from prony_common.errors import printable

MOST_SOURCES = 3
MOST_WARNINGS = 20
RECORDS = {
    "timed": "every request",
    "untimed": "every request, but not when it was sent",
    "sample": "a sample of the requests",
    "none": "none; the file has only totals",
}


def _cell(run: Run, metric: Metric) -> str:
    value = metric.of(run.summary)
    return "" if value is None else number(value)


def _listed(label: str, texts: list[str]) -> Facts:
    return [("" if place else label, text) for place, text in enumerate(dict.fromkeys(texts))]


def _print_run(run: Run) -> None:
    terminal.print_heading(", ".join(filter(None, ["Imported run", *run.models, load_words(run)])))
    tags = [tag for tag in ROWS if tag in run.summary]
    columns = {name: title for name, title in STATISTICS.items() if any(name in run.summary[tag] for tag in tags)}
    if columns:
        rows = [[ROWS[tag], *(_cell(run, Metric(tag, name)) for name in columns)] for tag in tags]
        terminal.print_table([["", *columns.values()], *rows])
    counts = f"{run.figure('request_count'):,.0f} succeeded"
    if "request_error_rate" in run.summary:
        counts += f", {run.figure('error_request_count'):,.0f} failed"
    facts = [("Throughput", outcome_of(run.summary).answer.text), ("Requests", counts)]
    for group in run.summary["error_summary"][:SHOWN_ERRORS]:
        facts.append(("Error", f"{group['count']:,} × {group['error_details']['message'][:200]}"))
    terminal.print_facts(facts)


def _print_runs(runs: list[Run]) -> None:
    terminal.print_heading(counted(len(runs), "imported run"))
    columns = {"ok": Metric("request_count"), **KEY_METRICS}
    columns = {title: metric for title, metric in columns.items() if any(metric.of(run.summary) for run in runs)}
    rows = [[run.folder.name, *(_cell(run, metric) for metric in columns.values())] for run in runs]
    terminal.print_table([["folder", *columns], *rows])
    terminal.print_facts([("Units", "latencies in ms")])


def _source_words(sources: list[Source]) -> list[str]:
    files: dict[str, dict[str, None]] = {}
    for source in sources:
        files.setdefault(source.title, {}).update(dict.fromkeys(source.files))
    return [
        f"{tool}: {', '.join(list(own)[:MOST_SOURCES])}"
        + (f" and {len(own) - MOST_SOURCES:,} more" if len(own) > MOST_SOURCES else "")
        for tool, own in files.items()
    ]


def _warnings(runs: list[Run]) -> list[str]:
    return [f"{run.folder.name}: {text}" if runs[1:] else text for run in runs for text in run.summary["warnings"]]


def show_imported(folder: Path, runs: list[Run], output: str | None) -> None:
    if output == "json":
        terminal.print_json([{"folder": printable(str(run.folder)), "summary": run.summary} for run in runs])
        return
    if runs[1:]:
        _print_runs(runs)
    else:
        _print_run(runs[0])
    sources = [run.source for run in runs if run.source]
    kinds = Counter(source.records for source in sources)
    records = [
        f"{counted(count, 'run')}: {RECORDS[kind]}" if len(kinds) > 1 else RECORDS[kind]
        for kind, count in kinds.items()
    ]
    terminal.print_facts(
        [
            *_listed("Source", _source_words(sources)),
            *_listed("Records", records),
            *_listed("Note", [text for source in sources for text in source.notes]),
            *(("Warning", text) for text in _warnings(runs)[:MOST_WARNINGS]),
            ("Verdict", f"None. {NO_VERDICT}"),
            ("Files", f"{folder}/"),
            ("Next step", f"prony report {shlex.quote(str(folder))}"),
        ]
    )
