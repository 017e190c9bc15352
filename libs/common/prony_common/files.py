"""Result files: their names, and writing them whole or not at all."""

import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

from prony_common.plan import Plan

READY_MARKER = ".aiperf_results_ready.json"
PHASES, PHASE_MANIFEST = "phases", "phase_manifest.json"


class FileNames(NamedTuple):
    summary: str
    table: str
    records: str
    raw: str
    slices: str
    slices_table: str


def file_names(prefix: str | None = None) -> FileNames:
    totals, lines = prefix or "profile_export_aiperf", prefix or "profile_export"
    slices = f"{totals}_timeslices"
    return FileNames(
        f"{totals}.json", f"{totals}.csv", f"{lines}.jsonl", f"{lines}_raw.jsonl", f"{slices}.json", f"{slices}.csv"
    )


def results_folder(results: Path, plan: Plan, only_run: str | None) -> Path:
    """A service that was started for one run uses `results` itself."""
    return results if only_run else results / plan.namespace / plan.run


def commit(draft: BinaryIO, path: Path) -> None:
    draft.flush()
    os.fsync(draft.fileno())
    Path(draft.name).replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    draft_path = path.with_name(f".{path.name}.partial")
    try:
        with draft_path.open("wb") as draft:
            draft.write(data)
            commit(draft, path)
    finally:
        draft_path.unlink(missing_ok=True)
