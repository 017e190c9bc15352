"""A stored run's records as columns, in the order in which the requests were sent."""

import math
import random
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec
import numpy as np
from msgspec import Meta, Struct, defstruct
from numpy.typing import NDArray

from prony_analysis.runs import Run
from prony_analysis.targets import counted
from prony_analysis.timeline import Floats
from prony_common.catalogue import PER_SESSION
from prony_common.errors import PronyError
from prony_common.plan import SECOND

GAPS = "inter_chunk_latency"
MAX_LINE_BYTES = 64 << 20
BLOCKS = 8
# A count from stretches of a file is rough, since lines differ in length and the warm-up's are not counted.
SURELY_SHORT = 0.7
Moment = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Metadata(Struct, gc=False):
    request_start_ns: Moment | None
    request_end_ns: Moment | None
    credit_issued_ns: Moment | None = None
    benchmark_phase: str = "profiling"
    was_cancelled: bool = False
    session_num: Moment | None = None
    phase_index: Moment | None = None
    x_request_id: str | None = None


class _Value(Struct, gc=False):
    value: float | None


class _Values(Struct, gc=False):
    value: msgspec.Raw


_decode_gaps = msgspec.json.Decoder(list[float]).decode


@dataclass
class Requests:
    """Of the measured phases. Times are seconds since `origin_ns`, and NaN is a figure that a request lacks."""

    origin_ns: int
    due: Floats
    start: Floats
    end: Floats
    ok: NDArray[np.bool_]
    metrics: dict[str, Floats]
    gaps: Floats
    """Every gap between events in ms, if they were asked for, with the request that each belongs to in `gap_owner`."""
    gap_owner: NDArray[np.int64]
    whole: bool
    gaps_every: int = 1
    """Only one of this many requests has its gaps there."""
    timed: bool = True
    """False for imported records that do not say when each request was sent. All of them then start at 0."""
    phase: NDArray[np.int64] | None = None
    """Each request's place in the config's phases, or -1."""
    labels: list[tuple[str, str]] | None = None
    """Each request's X-Request-ID and its error, if they were asked for. Either may be empty."""
    read_share: float = 1
    """Of the file's bytes."""

    def __len__(self) -> int:
        return len(self.start)

    @property
    def listed(self) -> NDArray[np.bool_]:
        """The successes whose gaps were read."""
        return self.ok if self.gaps_every == 1 else np.bincount(self.gap_owner, minlength=len(self)) > 0

    def known(self, tag: str) -> Floats:
        values = self.gaps if tag == GAPS else self.metrics[tag]
        return np.asarray(values[~np.isnan(values)])


def _session_times(requests: Requests, sessions: list[tuple[int | None, int | None]]) -> dict[str, Floats]:
    """Each session's times in ms, at its first request. Records do not say whether a session was cut short."""
    firsts: dict[tuple[int | None, int | None], int] = {}
    duration = np.full(len(requests), np.nan)
    wait = duration.copy()
    starts = requests.start.tolist()
    for number, (session, end) in enumerate(zip(sessions, requests.end.tolist(), strict=True)):
        first = firsts.setdefault(session, number)
        if first == number:
            duration[first] = wait[first] = 0
        covered_until = starts[first] + duration[first]
        wait[first] += max(0, end - max(starts[number], covered_until))
        duration[first] = max(covered_until, end) - starts[first]
    failed = [firsts[sessions[number]] for number in np.flatnonzero(~requests.ok).tolist()]
    duration[failed] = wait[failed] = np.nan
    return {"session_duration": 1000 * duration, "session_wait": 1000 * wait}


def error_words(error: dict[str, Any] | None, was_cancelled: bool) -> str:
    """Empty for a success."""
    if error:
        return str(error.get("message") or "It failed.")[:300]
    return "It was cancelled." if was_cancelled else ""


def damaged_records(path: Path, position: int, error: Exception) -> PronyError:
    fix = "Use the file as it was written, or remove it to go by the summary alone."
    return PronyError(f"{path} is damaged in the line at byte {position:,}: {error}.", fix)


def is_cut(line: bytes) -> bool:
    """Whether the file ends in the middle of this line."""
    if line.endswith(b"\n") or len(line) >= MAX_LINE_BYTES or not line.startswith(b"{"):
        return False
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError:
        return True
    return False


def _lines(file: BinaryIO, size: int, budget: int | None, count: int) -> Iterator[tuple[int, bytes]]:
    """All of them, or beyond the budget some blocks from the first to the last."""
    blocks = [(0, size)]
    if budget and size > budget:
        length = budget // count
        blocks = [(start := (size - length) * n // (count - 1), start + length) for n in range(count)]
    for start, end in blocks:
        file.seek(start)
        position = start + (len(file.readline(MAX_LINE_BYTES)) if start else 0)
        while position < end and (line := file.readline(MAX_LINE_BYTES)):
            if not line.isspace():
                yield position, line if position else line.removeprefix(b"\xef\xbb\xbf")
            position += len(line)


def read_requests(
    path: Path,
    tags: Sequence[str],
    budget_bytes: int | None = None,
    blocks: int = BLOCKS,
    gaps_every: int = 1,
    with_labels: bool = False,
    may_be_cut: bool = False,
) -> Requests | None:
    """None if the run kept no records. A caller that says which are missing passes `may_be_cut`."""
    scalars = [tag for tag in dict.fromkeys(tags) if tag != GAPS]
    fields = [(tag, (_Values if tag == GAPS else _Value) | None, None) for tag in dict.fromkeys(tags)]
    metrics = defstruct("Metrics", fields, gc=False)
    shape = [("metadata", _Metadata), ("metrics", metrics | None, None), ("error", dict[str, Any] | None, None)]
    decode = msgspec.json.Decoder(defstruct("Record", shape, gc=False)).decode  # type: ignore[arg-type]
    empty = metrics()
    times = array("q")
    values = array("d")
    gaps = array("d")
    counts = array("q")
    phases = array("q")
    wants_sessions = not PER_SESSION.keys().isdisjoint(tags)
    sessions = []
    labels = []
    dice = random.Random(0)
    position = 0
    timed = True
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            for position, line in _lines(file, size, budget_bytes, blocks):  # noqa: B007
                if may_be_cut and is_cut(line):
                    continue
                record: Any = decode(line)
                if (about := record.metadata).benchmark_phase == "warmup":
                    continue
                ok = not record.error and not about.was_cancelled
                start = about.request_start_ns or 0
                timed = timed and about.request_start_ns is not None
                found = (ok and record.metrics) or empty
                times.extend((about.credit_issued_ns or start, start, about.request_end_ns or start, ok))
                phases.append(-1 if about.phase_index is None else about.phase_index)
                if wants_sessions:
                    sessions.append((about.phase_index, about.session_num))
                if with_labels:
                    labels.append((about.x_request_id or "", error_words(record.error, about.was_cancelled)))
                for tag in scalars:
                    values.append(math.nan if not (cell := getattr(found, tag)) or cell.value is None else cell.value)
                cell = getattr(found, GAPS, None)
                # Replicas often take turns, so the choice follows no period.
                own = _decode_gaps(cell.value) if cell and not dice.randrange(gaps_every) else []
                gaps.fromlist(own)
                counts.append(len(own))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise PronyError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise damaged_records(path, position, error) from None
    if not counts:
        return None
    table = np.frombuffer(times, np.int64).reshape(-1, 4)
    order = table[:, 1].argsort(kind="stable")
    origin = int(table[:, 0].min())
    due, starts, ends = ((table[order, column] - origin) / SECOND for column in range(3))
    columns = dict(zip(scalars, np.frombuffer(values).reshape(len(table), len(scalars))[order].T, strict=True))
    owners = np.repeat(order.argsort(), counts)
    by_owner = owners.argsort(kind="stable")
    whole = not budget_bytes or size <= budget_bytes
    ok_column = table[order, 3] > 0
    all_gaps = np.array(gaps)[by_owner]
    read = Requests(origin, due, starts, ends, ok_column, columns, all_gaps, owners[by_owner], whole, gaps_every, timed)
    read.phase = np.frombuffer(phases, np.int64)[order]
    read.read_share = min(1, (budget_bytes or size) / size)
    if with_labels:
        read.labels = [labels[number] for number in order.tolist()]
    if wants_sessions:
        read.metrics |= _session_times(read, [sessions[number] for number in order.tolist()])
    return read


def recorded_count(run: Run) -> int:
    """How many measured requests have a record, by the summary."""
    if ledger := run.summary.get("ledger"):
        return int(sum(ledger.get(key, 0) for key in ("succeeded", "failed", "cancelled")))
    return round(run.figure("request_count") + run.figure("error_request_count"))


def missing_records(run: Run, requests: Requests) -> str:
    """A sentence if the file holds fewer requests than the summary counts. An import says itself what it holds."""
    expected = recorded_count(run)
    held = len(requests) / requests.read_share
    if run.source or held >= (expected if requests.whole else SURELY_SHORT * expected):
        return ""
    count = f"{held:,.0f}" if requests.whole else f"about {held:,.0f}"
    return (
        f"The records are cut short: {run.names.records} has {count} of the {counted(expected, 'request')}. "
        "Charts, sessions and findings show only those; the summary's figures are of all."
    )
