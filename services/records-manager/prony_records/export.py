"""Writes the result files."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prony_common.catalogue import CONDITIONS, METRICS
from prony_common.errors import PronyError
from prony_common.files import PHASE_MANIFEST, PHASES, FileNames, commit, file_names, pretty_json, write_atomically
from prony_common.messages import Written
from prony_common.plan import Plan
from prony_records.collector import Collector
from prony_records.series import PERCENTILES
from prony_records.summary import complete_with_telemetry, summarize, windows
from prony_records.telemetry import telemetry_files

Summary = dict[str, Any]
Files = dict[str, bytes]
"""Each file's content, by its path in the result folder."""

COLUMNS = ("avg", "min", "max", "sum", *(f"p{percent}" for percent in PERCENTILES), "std")


def summary_csv(summary: Summary) -> str:
    distributions = []
    scalars = []
    for tag in sorted(METRICS.keys() & summary.keys() - CONDITIONS.keys()):
        title, unit = METRICS[tag]
        figures = summary[tag]
        title = title if unit == "requests" else f"{title} ({unit})"
        if figures.keys() == {"unit", "avg"}:
            scalars.append([title, format(figures["avg"], ".6g" if unit == "$" else ".2f")])
        else:
            distributions.append([title, *(f"{figures[name]:.2f}" if name in figures else "" for name in COLUMNS)])
    text = io.StringIO()
    csv.writer(text).writerows([["Metric", *COLUMNS], *distributions, [], ["Metric", "Value"], *scalars])
    return text.getvalue()


def slices_csv(slices: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["Timeslice", "Start_NS", "End_NS", "Metric", "Unit", "Stat", "Value"])
    for number, figures in enumerate(slices):
        for tag in sorted(METRICS.keys() & figures.keys()):
            place = number, figures["start_ns"], figures["end_ns"], *METRICS[tag]
            table.writerows([*place, name, f"{figures[tag][name]:.2f}"] for name in COLUMNS if name in figures[tag])
    return text.getvalue()


@contextmanager
def writing_results(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"Cannot write the results in {folder}: {error.strerror}."
        raise PronyError(cause, "Make room there, or choose another folder.") from error


def _phase_files(plan: Plan, summaries: dict[int, Summary]) -> Files:
    names = file_names(plan.export.prefix)
    files = {}
    for number, summary in summaries.items():
        folder = f"{PHASES}/{plan.phases[number].title}"
        files[f"{folder}/{names.table}"] = summary_csv(summary).encode()
        files[f"{folder}/{names.summary}"] = pretty_json(summary)
    if summaries:
        listing = [
            {"phase_index": number, "phase_name": phase.title, "phase_kind": phase.kind}
            for number, phase in enumerate(plan.phases)
        ]
        files[PHASE_MANIFEST] = pretty_json({"phases": listing})
    return files


def _telemetry(collector: Collector, summary: Summary, _: FileNames) -> Files:
    files = telemetry_files(collector.plan, collector.samples, windows(collector, collector.measured), summary)
    complete_with_telemetry(collector.plan, summary)
    return files


def _time_slices(collector: Collector, _: Summary, names: FileNames) -> Files:
    plan = collector.plan
    if not plan.export.slice_seconds:
        return {}
    slices = collector.breakdown.slices(collector.totals(*collector.measured).end_ns)
    return {
        names.slices: pretty_json({"timeslices": slices, "input_config": plan.input_config}),
        names.slices_table: slices_csv(slices).encode(),
    }


def _summary(_: Collector, summary: Summary, names: FileNames) -> Files:
    return {names.table: summary_csv(summary).encode(), names.summary: pretty_json(summary)}


# Files are written in this order. The summary is last, so a folder that has one has all the other files.
EXPORTERS = (_telemetry, _time_slices, _summary)


def write_results(collector: Collector, folder: Path, bus: str) -> Written:
    plan = collector.plan
    measured = collector.measured
    names = file_names(plan.export.prefix)
    by_phase = {number: summarize(collector, bus, [number], []) for number in measured} if len(measured) > 1 else {}
    summary = summarize(collector, bus, measured, list(by_phase.values()))
    files = _phase_files(plan, by_phase)
    for exporter in EXPORTERS:
        files |= exporter(collector, summary, names)
    drafts = {}
    if plan.export.level != "summary":
        drafts[names.records] = collector.records
    if plan.export.level == "raw":
        drafts[names.raw] = collector.raw
    for name, draft in drafts.items():
        commit(draft.whole(), folder / name)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, data)
    return Written(names.summary, {name: (folder / name).stat().st_size for name in (*drafts, *files)})
