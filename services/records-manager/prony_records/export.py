"""Writes the three result files."""

import csv
import io
from pathlib import Path
from typing import Any

import msgspec

from prony_common.catalogue import METRICS
from prony_common.files import RECORDS_JSONL, SUMMARY_CSV, SUMMARY_JSON, commit, write_atomically
from prony_records.collector import Collector
from prony_records.series import PERCENTILES
from prony_records.summary import summarize

COLUMNS = ("avg", "min", "max", "sum", *(f"p{percent}" for percent in PERCENTILES), "std")


def summary_csv(summary: dict[str, Any]) -> str:
    distributions, scalars = [], []
    for tag in sorted(METRICS.keys() & summary.keys()):
        (title, unit), figures = METRICS[tag], summary[tag]
        title = title if unit == "requests" else f"{title} ({unit})"
        if figures.keys() == {"unit", "avg"}:
            scalars.append([title, f"{figures['avg']:.2f}"])
        else:
            distributions.append([title, *(f"{figures[name]:.2f}" if name in figures else "" for name in COLUMNS)])
    text = io.StringIO()
    csv.writer(text).writerows([["Metric", *COLUMNS], *distributions, [], ["Metric", "Value"], *scalars])
    return text.getvalue()


def write_results(collector: Collector, folder: Path, bus: str) -> dict[str, int]:
    """Returns the files' sizes. The summary comes last, so a folder that has one has the others."""
    summary = summarize(collector, bus)
    commit(collector.records, folder / RECORDS_JSONL)
    write_atomically(folder / SUMMARY_CSV, summary_csv(summary).encode())
    write_atomically(folder / SUMMARY_JSON, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    return {name: (folder / name).stat().st_size for name in (RECORDS_JSONL, SUMMARY_CSV, SUMMARY_JSON)}
