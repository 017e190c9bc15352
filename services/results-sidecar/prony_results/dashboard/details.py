"""One job in full, read from their files."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from prony_analysis import charts, records
from prony_analysis.explanation import Explanation
from prony_analysis.outcomes import outcome_of
from prony_analysis.replicas import Replicas, replicas_of
from prony_analysis.requests import missing_records
from prony_analysis.run_traces import KernelClass, kernel_classes
from prony_analysis.runs import Run, load_run
from prony_analysis.search import HISTORY_FILE
from prony_analysis.settings import MOST_SETTINGS
from prony_analysis.timeline import Timeline
from prony_analysis.words import Facts, Rows
from prony_analysis.words.explained import gpu_facts
from prony_analysis.words.run import RunWords, run_words
from prony_common.baselines import COMPARISON_FILE
from prony_common.catalogue import METRICS
from prony_common.errors import PronyError
from prony_common.files import PHASE_MANIFEST, PHASES, REPORTS, SWEEP_FILE, kernel_profile_name
from prony_common.live import Live
from prony_results.dashboard.jobs import Entry, Job

RECORDS_BUDGET_BYTES = 16 << 20
BLOCKS = 200
MAX_TIMELINE_BYTES = 32 << 20
MOST_FILES = 2000
OTHER_FILES = (
    *(PHASE_MANIFEST, HISTORY_FILE, SWEEP_FILE, COMPARISON_FILE, *REPORTS),
    *("inputs.json", "profile_export_console.txt"),
)
FOLDERS = ("sweep_aggregate", "aggregate", PHASES)
LOGS = ("logs/prony.log", "logs/aiperf.log")


class Download(Struct):
    path: str
    size: int
    modified: datetime


class Detail(Struct):
    """`summary` is the content of profile_export_aiperf.json, with `settings` in place of its config and command.
    `words` are its figures as the terminal prints them. `files` are the first 2,000 of /downloads.
    `notes` say which settings are left out. `read_at` is that of the job."""

    job: Job
    live: Live | None
    summary: dict[str, Any]
    settings: dict[str, str]
    files: list[Download]
    words: RunWords | None
    notes: list[str]
    read_at: datetime | None


class Explained(Explanation, kw_only=True):
    """`gpu_facts` are the `efficiency` in words. Only a run with the server's trace has `kernel_classes`."""

    gpu_facts: Facts
    kernel_classes: list[KernelClass]
    replicas: Replicas | None


class Charts(Struct):
    """Charts are Plotly's JSON. If `sampled`, they show stretches from all over the run, not every request.
    `missing` is a sentence if the records are cut short."""

    timeline: charts.Chart | None
    distributions: list[charts.Chart]
    slowest: list[dict[str, Any]]
    sampled: bool
    notes: list[str]
    slowest_rows: Rows
    slowest_note: str
    missing: str


def open_run(entry: Entry) -> Run:
    """A file that is a link counts as absent, and so does a timeline that would take too much memory."""
    if not entry.folder or not entry.summary_name or (entry.folder / entry.summary_name).is_symlink():
        raise PronyError(f"{entry.job.name} has no results of its own.", "Choose a run that has ended.")
    run = load_run(entry.folder / entry.summary_name)
    if run.records_path.is_symlink() or not run.records_path.is_file():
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
    paths = [folder / name for name in (*entry.names, kernel_profile_name(entry.names), *OTHER_FILES, *LOGS)]
    for top in (folder / name for name in FOLDERS if not (folder / name).is_symlink()):
        paths += (
            Path(place, name)
            for place, _, names in os.walk(top)
            for name in sorted(names)
            if name.endswith((".json", ".jsonl", ".csv"))
        )
    real = [path for path in paths if path.is_file() and path.resolve() == path]
    return [
        Download(name, (stat := path.stat()).st_size, datetime.fromtimestamp(stat.st_mtime, UTC))
        for path in real
        if (name := path.relative_to(folder).as_posix()).isprintable()
    ]


def _with_job_outcome(run: Run, job: Job) -> Run:
    """In a cluster, a run that passed by itself may have missed against its baseline, or been stopped afterwards."""
    if job.outcome and job.outcome.status != outcome_of(run.summary).status:
        run.summary["outcome"] = msgspec.to_builtins(job.outcome)
    return run


def detail(entry: Entry) -> Detail:
    summary = open_run(entry).summary if entry.summary_name else {}
    outcome = outcome_of(summary) if summary else None
    words = run_words(summary, outcome) if outcome else None
    shown = {key: value for key, value in summary.items() if key not in ("input_config", "run_info")}
    for tag in (tag for tag in shown if tag in METRICS and shown[tag]):
        shown[tag] |= {"title": METRICS[tag].title, "unit": METRICS[tag].unit}
    if outcome:
        shown["outcome"] = outcome
    notes = []
    if len(entry.settings) > MOST_SETTINGS:
        notes.append(f"At most {MOST_SETTINGS} settings of the config are listed; {entry.summary_name} has all.")
    files = downloads(entry)[:MOST_FILES]
    return Detail(entry.job, entry.now, shown, entry.settings, files, words, notes, entry.job.read_at)


def explained(entry: Entry, explain: Callable[[Run], Explanation]) -> Explained:
    run = _with_job_outcome(open_run(entry), entry.job)
    found = explain(run)
    return Explained(
        **msgspec.structs.asdict(found),
        gpu_facts=gpu_facts(found.efficiency, run.summary) if found.efficiency else [],
        kernel_classes=kernel_classes(run),
        replicas=replicas_of(run),
    )


def run_charts(entry: Entry) -> Charts:
    run = open_run(entry)
    requests = records.requests_to_draw(run, RECORDS_BUDGET_BYTES, BLOCKS)
    slowest = records.slowest_requests(run, requests)
    notes = records.records_notes(run, requests)
    if _is_long(run.folder / run.names.timeline):
        notes.append("The server's and the GPUs' series are too long to draw here; prony report draws them.")
    return Charts(
        timeline=charts.timeline(requests, run.timeline),
        distributions=charts.distributions({entry.job.name: requests}) if requests else [],
        slowest=slowest,
        sampled=bool(requests and not requests.whole),
        notes=notes,
        slowest_rows=records.slowest_rows(slowest),
        slowest_note=records.slowest_note(run, requests, len(slowest)),
        missing=missing_records(run, requests) if requests else "",
    )
