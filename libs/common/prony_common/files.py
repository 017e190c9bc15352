"""Result files: their names, and writing them whole or not at all."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from prony_common.text import decoded_log

SUMMARY_FORMAT = 1
READY_MARKER = ".aiperf_results_ready.json"
SERIES_FILE = "series_state.json"
SWEEP_FILE = "sweep.json"
PHASES = "phases"
PHASE_MANIFEST = "phase_manifest.json"
OUTPUTS_FILE = "outputs.json"
MLFLOW_FILE = "mlflow_export.json"
REPORT_FILE = "report.html"
JOINT_REPORT_FILE = "comparison.html"
REPORTS = (REPORT_FILE, JOINT_REPORT_FILE)
RESERVED_NAMES = (
    READY_MARKER,
    SERIES_FILE,
    SWEEP_FILE,
    "search_history.json",
    PHASE_MANIFEST,
    OUTPUTS_FILE,
    MLFLOW_FILE,
    REPORT_FILE,
)


class FileNames(NamedTuple):
    summary: str
    table: str
    records: str
    raw: str
    slices: str
    slices_table: str
    timeline: str
    gpus: str
    server_json: str
    server_csv: str
    server_jsonl: str
    server_parquet: str


def file_names(prefix: str | None = None) -> FileNames:
    totals = prefix or "profile_export_aiperf"
    lines = prefix or "profile_export"
    server = f"{prefix}_server_metrics" if prefix else "server_metrics_export"
    gpus = f"{prefix}_gpu_telemetry" if prefix else "gpu_telemetry_export"
    return FileNames(
        summary=f"{totals}.json",
        table=f"{totals}.csv",
        records=f"{lines}.jsonl",
        raw=f"{lines}_raw.jsonl",
        slices=f"{totals}_timeslices.json",
        slices_table=f"{totals}_timeslices.csv",
        timeline=f"{lines}_timeline.json",
        gpus=f"{gpus}.jsonl",
        server_json=f"{server}.json",
        server_csv=f"{server}.csv",
        server_jsonl=f"{server}.jsonl",
        server_parquet=f"{server}.parquet",
    )


def kernel_profile_name(names: FileNames) -> str:
    """In a folder of its own, since a folder with a profile.json is taken for a profile."""
    return f"{names.records.removesuffix('.jsonl')}_kernels/profile.json"


def pretty_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _inert(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(cell, float):
        return f"{cell:.4f}"
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else cell


def table_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode()


def text_lines(stream: Any) -> Iterator[str]:
    """A line of over 1 MiB comes in pieces."""
    text = decoded_log(stream)
    while line := text.readline(1 << 20):
        yield line


def commit(draft: BinaryIO, path: Path) -> None:
    draft.flush()
    os.fsync(draft.fileno())
    Path(draft.name).replace(path)


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    draft_path = path.with_name(f".{path.name}.partial")
    try:
        with draft_path.open("wb") as draft:
            draft.writelines([data] if isinstance(data, (bytes, bytearray)) else data)
            commit(draft, path)
    finally:
        draft_path.unlink(missing_ok=True)
