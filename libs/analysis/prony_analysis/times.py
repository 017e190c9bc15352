"""When a run began. A summary's `start_time` is on the clock of the machine that wrote it, in the zone `utc_offset`."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import msgspec
from msgspec import Struct

from prony_analysis.runs import Run

ZONE_STEP = timedelta(minutes=15)
WIDEST_ZONE = timedelta(hours=14)
LONGEST_RECORD = 64 << 10


class _Metadata(Struct):
    request_start_ns: int
    request_end_ns: int = 0
    benchmark_phase: str = ""


class _Record(Struct):
    metadata: _Metadata


def _one_moment_on_both_clocks(run: Run) -> tuple[str, int]:
    """As the summary has it, and as a record has it. A warm-up may begin long before the run's `start_time`."""
    with run.records_path.open("rb") as file:
        first = msgspec.json.decode(file.readline(LONGEST_RECORD), type=_Record).metadata
        if first.benchmark_phase != "warmup":
            return run.summary["start_time"], first.request_start_ns
        file.seek(max(0, file.seek(0, os.SEEK_END) - LONGEST_RECORD))
        last = msgspec.json.decode(file.read().splitlines()[-1], type=_Record).metadata
        return run.summary["end_time"], last.request_end_ns


def _zone_by_records(run: Run) -> timezone | None:
    """For a summary that names no zone, as AIPerf's."""
    if not run.records_path.is_file() or run.records_path.is_symlink():
        return None
    with suppress(OSError, ValueError, TypeError, LookupError, OverflowError, msgspec.DecodeError):
        on_clock, nanoseconds = _one_moment_on_both_clocks(run)
        ahead = datetime.fromisoformat(on_clock).replace(tzinfo=UTC) - datetime.fromtimestamp(nanoseconds / 1e9, UTC)
        offset = round(ahead / ZONE_STEP) * ZONE_STEP
        return timezone(offset) if abs(offset) <= WIDEST_ZONE else None
    return None


def started_at(run: Run) -> datetime | None:
    """If nothing tells its zone, that is taken to be this one. An imported file that has no date goes by its saving."""
    moment = run.source and run.source.saved
    if on_clock := run.summary.get("start_time"):
        moment = f"{on_clock}{run.summary.get('utc_offset', '')}"
    with suppress(ValueError, OverflowError, OSError):
        time = datetime.fromisoformat(str(moment))
        return time.replace(tzinfo=time.tzinfo or _zone_by_records(run)).astimezone(UTC)
    return None
