"""One job in full, read from their files."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from prony_analysis import charts
from prony_analysis.outcomes import outcome_of
from prony_analysis.requests import Requests, read_requests
from prony_analysis.runs import Run, load_run
from prony_analysis.search import HISTORY_FILE
from prony_analysis.timeline import Timeline
from prony_common.catalogue import METRICS
from prony_common.errors import PronyError
from prony_common.files import PHASE_MANIFEST, PHASES, SWEEP_FILE, file_names
from prony_common.live import Live
from prony_results.dashboard.jobs import Entry, Job

RECORDS_BUDGET_BYTES = 16 << 20
BLOCKS = 200
MAX_TIMELINE_BYTES = 32 << 20
SLOWEST = 20
MOST_FILES = 2000
TAGS = (*charts.LATENCIES, "input_sequence_length", "output_sequence_length")
OTHER_FILES = (PHASE_MANIFEST, HISTORY_FILE, SWEEP_FILE, "inputs.json", "profile_export_console.txt", "report.html")
FOLDERS = ("sweep_aggregate", "aggregate", PHASES)
LOGS = ("logs/prony.log", "logs/aiperf.log")


class Download(Struct):
    path: str
    size: int


class Detail(Struct):
    """`summary` is the content of profile_export_aiperf.json, with `settings` in place of its config and command."""

    job: Job
    live: Live | None
    summary: dict[str, Any]
    settings: dict[str, str]
    files: list[Download]


class Charts(Struct):
    """Charts are Plotly's JSON. If `sampled`, they show stretches from all over the run, not every request."""

    timeline: charts.Chart | None
    distributions: list[charts.Chart]
    slowest: list[dict[str, Any]]
    sampled: bool
    notes: list[str]


def open_run(entry: Entry) -> Run:
    """A file that is a link counts as absent, and so does a timeline that would take too much memory."""
    if not entry.folder or not entry.summary_name or (entry.folder / entry.summary_name).is_symlink():
        raise PronyError(f"{entry.job.name} has no results of its own.", "Choose a run that has ended.")
    run = load_run(entry.folder / entry.summary_name)
    if (records := run.records_path).is_symlink() or not records.is_file():
        run.names = run.names._replace(records=f".{run.names.records}.absent")
    if (path := run.folder / run.names.timeline).is_symlink() or not path.is_file() or _is_long(path):
        run.timeline = Timeline()
    return run


def _is_long(timeline: Path) -> bool:
    return timeline.is_file() and timeline.stat().st_size > MAX_TIMELINE_BYTES


def downloads(entry: Entry) -> list[Download]:
    """Only what a run writes, since its folder may hold anything else besides."""
    if not (folder := entry.folder):
        return []
    prefix = None if entry.summary_name in ("", file_names().summary) else entry.summary_name.removesuffix(".json")
    paths = [folder / name for name in (*file_names(prefix), *OTHER_FILES, *LOGS)]
    for top in (folder / name for name in FOLDERS if not (folder / name).is_symlink()):
        paths += (
            Path(place, name)
            for place, _, names in os.walk(top)
            for name in sorted(names)
            if name.endswith((".json", ".jsonl", ".csv"))
        )
    real = [path for path in paths[:MOST_FILES] if path.is_file() and path.resolve() == path]
    return [
        Download(name, path.stat().st_size)
        for path in real
        if (name := path.relative_to(folder).as_posix()).isprintable()
    ]


def detail(entry: Entry) -> Detail:
    summary = open_run(entry).summary if entry.summary_name else {}
    shown = {key: value for key, value in summary.items() if key not in ("input_config", "run_info")}
    for tag in (tag for tag in shown if tag in METRICS and shown[tag]):
        shown[tag] |= {"title": METRICS[tag].title, "unit": METRICS[tag].unit}
    if summary:
        shown["outcome"] = outcome_of(summary)
    return Detail(entry.job, entry.now, shown, entry.settings, downloads(entry))


def _slowest(requests: Requests) -> list[dict[str, Any]]:
    latencies = np.where(
        requests.ok, np.nan_to_num(requests.metrics["request_latency"]), 1000 * (requests.end - requests.start)
    )
    return [
        {tag: float(values[number]) for tag, values in requests.metrics.items()}
        | {"request_latency": float(latencies[number])}
        | ({"start_seconds": float(requests.start[number])} if requests.timed else {})
        | ({} if requests.ok[number] else {"error": "It failed, or was cancelled."})
        for number in np.argsort(-latencies)[:SLOWEST]
    ]


def run_charts(entry: Entry) -> Charts:
    run = open_run(entry)
    requests = read_requests(run.records_path, TAGS, RECORDS_BUDGET_BYTES, BLOCKS)
    sampled = bool(requests and not requests.whole)
    kept = run.summary.get("slowest_requests")
    if isinstance(kept, list):
        slowest = [each for each in kept if isinstance(each, dict)]
    else:
        slowest = _slowest(requests) if requests else []
    notes = {
        "The run kept no records, so single requests cannot be drawn.": not requests,
        "The file does not say when each request was sent.": bool(requests and not requests.timed),
        "The charts show stretches from all over the run; the figures are of every request.": sampled,
        "The slowest requests are the slowest of those stretches.": sampled and not kept,
        "The server's and the GPUs' series are too long to draw here; prony report draws them.": _is_long(
            run.folder / run.names.timeline
        ),
    }
    distributions = charts.distributions({entry.job.name: requests}) if requests else []
    return Charts(
        charts.timeline(requests, run.timeline),
        distributions,
        slowest[:SLOWEST],
        sampled,
        [text for text, holds in notes.items() if holds],
    )
