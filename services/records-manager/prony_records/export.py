"""Writes the result files."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prony_common.catalogue import METRICS
from prony_common.errors import PronyError
from prony_common.files import PHASE_MANIFEST, PHASES, commit, file_names, pretty_json, write_atomically
from prony_common.messages import Written
from prony_records.collector import Collector
from prony_records.series import PERCENTILES
from prony_records.summary import summarize, window
from prony_records.telemetry import telemetry_files

COLUMNS = ("avg", "min", "max", "sum", *(f"p{percent}" for percent in PERCENTILES), "std")


def summary_csv(summary: dict[str, Any]) -> str:
    distributions = []
    scalars = []
    for tag in sorted(METRICS.keys() & summary.keys()):
        (title, unit) = METRICS[tag]
        figures = summary[tag]
        title = title if unit == "requests" else f"{title} ({unit})"
        if figures.keys() == {"unit", "avg"}:
            scalars.append([title, f"{figures['avg']:.2f}"])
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


def write_results(collector: Collector, folder: Path, bus: str) -> Written:
    """The summary comes last, so a folder that has one has the other files."""
    plan = collector.plan
    measured = collector.measured
    names = file_names(collector.plan.export.prefix)
    files: dict[str, bytes] = {}
    parts = {number: summarize(collector, bus, [number], []) for number in measured} if len(measured) > 1 else {}
    for number, part in parts.items():
        place = f"{PHASES}/{plan.phases[number].title}"
        (folder / place).mkdir(parents=True, exist_ok=True)
        files |= {f"{place}/{names.table}": summary_csv(part).encode(), f"{place}/{names.summary}": pretty_json(part)}
    if parts:
        listing = [
            {"phase_index": n, "phase_name": phase.title, "phase_kind": phase.kind}
            for n, phase in enumerate(plan.phases)
        ]
        files[PHASE_MANIFEST] = pretty_json({"phases": listing})
    summary = summarize(collector, bus, measured, list(parts.values()))
    files |= telemetry_files(plan, collector.samples, [window(collector, number) for number in measured], summary)
    if plan.export.slice_seconds:
        slices = collector.breakdown.slices(collector.totals(*measured).end_ns)
        files[names.slices] = pretty_json({"timeslices": slices, "input_config": plan.input_config})
        files[names.slices_table] = slices_csv(slices).encode()
    files |= {names.table: summary_csv(summary).encode(), names.summary: pretty_json(summary)}
    lines = {names.records: collector.records} if plan.export.level != "summary" else {}
    lines |= {names.raw: collector.raw} if plan.export.level == "raw" else {}
    for name, draft in lines.items():
        commit(draft, folder / name)
    for name, data in files.items():
        write_atomically(folder / name, data)
    return Written(names.summary, {name: (folder / name).stat().st_size for name in (*lines, *files)})
