"""When a run began. A summary's `start_time` is on the clock of the machine that wrote it, and names no zone."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct

from prony_analysis.runs import Run

ZONE_STEP = timedelta(minutes=15)
WIDEST_ZONE = timedelta(hours=14)
LONGEST_RECORD = 1 << 20


class _Metadata(Struct):
    request_start_ns: int


class _Record(Struct):
    metadata: _Metadata


def _first_request(run: Run) -> datetime | None:
    if not run.records_path.is_file() or run.records_path.is_symlink():
        return None
    with suppress(OSError, ValueError, OverflowError, msgspec.DecodeError), run.records_path.open("rb") as file:
        record = msgspec.json.decode(file.readline(LONGEST_RECORD), type=_Record)
        return datetime.fromtimestamp(record.metadata.request_start_ns / 1e9, UTC)
    return None


def _in_utc(on_clock: datetime, run: Run) -> datetime:
    """The records' times are true ones, so they tell the zone. Without them, it is taken to be this machine's."""
    if not on_clock.tzinfo and (request := _first_request(run)):
        as_if_utc = on_clock.replace(tzinfo=UTC)
        zone = round((as_if_utc - request) / ZONE_STEP) * ZONE_STEP
        if abs(zone) <= WIDEST_ZONE:
            return as_if_utc - zone
    return on_clock.astimezone(UTC)


def started_at(run: Run) -> datetime | None:
    """An imported file that has no date goes by when it was saved."""
    moment = run.summary.get("started_at") or run.summary.get("start_time") or (run.source and run.source.saved)
    with suppress(ValueError, OverflowError, OSError):
        return _in_utc(datetime.fromisoformat(str(moment)), run)
    return None
