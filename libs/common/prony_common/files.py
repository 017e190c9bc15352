"""Result files: their names, and writing them whole or not at all."""

import os
from pathlib import Path
from typing import BinaryIO

from prony_common.plan import Plan

SUMMARY_JSON = "profile_export_aiperf.json"
SUMMARY_CSV = "profile_export_aiperf.csv"
RECORDS_JSONL = "profile_export.jsonl"
READY_MARKER = ".aiperf_results_ready.json"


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
