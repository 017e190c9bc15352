"""Checks that a run's files are whole, and marks them ready."""

from pathlib import Path
from typing import Any

import msgspec

from prony_common.files import READY_MARKER, write_atomically
from prony_common.messages import Finished, Written


def verify(written: Written, folder: Path) -> Finished:
    try:
        for name, size in written.files.items():
            if (found := (folder / name).stat().st_size) != size:
                return Finished(error=f"{folder / name} has {found:,} bytes, but {size:,} were written.")
        summary = msgspec.json.decode((folder / written.summary).read_bytes(), type=dict[str, Any])
        marker = {"ready": True, "was_cancelled": summary["was_cancelled"], "partial": not summary["is_complete"]}
        write_atomically(folder / READY_MARKER, msgspec.json.encode(marker))
    except (OSError, msgspec.DecodeError) as error:
        fix = "The results-sidecar and the records-manager need the same --results-dir, with room in it."
        return Finished(error=f"Cannot verify the results in {folder}: {error}.", fix=fix)
    return Finished(summary, str(folder))
