"""When a run began. A summary's `start_time` is on the clock of the machine that wrote it, in the zone `utc_offset`."""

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
    """If the summary names no zone, as AIPerf's, the records' times tell it. Or else it is taken to be this one."""
    if not on_clock.tzinfo and (request := _first_request(run)):
        as_if_utc = on_clock.replace(tzinfo=UTC)
        zone = round((as_if_utc - request) / ZONE_STEP) * ZONE_STEP
        if abs(zone) <= WIDEST_ZONE:
            return as_if_utc - zone
    return on_clock.astimezone(UTC)


def started_at(run: Run) -> datetime | None:
    """An imported file that has no date goes by when it was saved."""
    moment = run.source and run.source.saved
    if on_clock := run.summary.get("start_time"):
        moment = f"{on_clock}{run.summary.get('utc_offset', '')}"
    with suppress(ValueError, OverflowError, OSError):
        return _in_utc(datetime.fromisoformat(str(moment)), run)
    return None
