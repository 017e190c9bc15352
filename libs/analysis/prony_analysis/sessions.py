"""The sessions of a stored run, and one session's requests as a tree.

Records are in no fixed order, but lie near those that ended at the same time. A large file is therefore read a part
at a time. A session belongs to the part that has its first record. The parts on both sides are read too, so that it
is whole.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from prony_analysis.requests import MAX_LINE_BYTES, Moment, damaged_records, error_words, is_cut
from prony_analysis.runs import Run
from prony_common.errors import PronyError
from prony_common.plan import MILLISECOND, SECOND

PART_BYTES = 16 << 20
DEEPEST = 8
PLACED_BY_TIME = "A subagent stands below the last request that its parent sent before it began."
IN_PARTS = (
    f"The records are read in parts of {PART_BYTES >> 20} MiB. "
    "A session that lasts beyond the next part lacks its later requests."
)


class _Metadata(Struct, gc=False):
    request_start_ns: Moment | None = None
    request_end_ns: Moment | None = None
    benchmark_phase: str = "profiling"
    was_cancelled: bool = False
    phase_index: int | None = None
    session_num: int | None = None
    turn_index: int | None = None
    agent_index: int | None = None
    x_request_id: str | None = None
    x_correlation_id: str | None = None
    parent_correlation_id: str | None = None
    root_correlation_id: str | None = None


class _Value(Struct, gc=False):
    value: float | None = None


class _Metrics(Struct, gc=False):
    time_to_first_token: _Value | None = None
    input_sequence_length: _Value | None = None
    usage_prompt_cache_read_tokens: _Value | None = None
    output_sequence_length: _Value | None = None


class _Record(Struct):
    metadata: _Metadata
    metrics: _Metrics | None = None
    error: dict[str, Any] | None = None

    @property
    def start(self) -> int:
        return self.metadata.request_start_ns or 0

    @property
    def end(self) -> int:
        return max(self.start, self.metadata.request_end_ns or 0)

    @property
    def agent(self) -> str:
        return self.metadata.x_correlation_id or ""

    @property
    def failure(self) -> str:
        return error_words(self.error, self.metadata.was_cancelled)

    def value(self, tag: str) -> float | None:
        cell: _Value | None = getattr(self.metrics, tag, None)
        return cell.value if cell else None


class Session(Struct):
    """`start_seconds` counts from about the first request of the run. `failed` includes cancelled requests."""

    id: str
    start_seconds: float
    duration_ms: float
    requests: int
    failed: int
    subagents: int
    longest_input: float | None


class SessionRequest(Struct):
    """`depth` is 0 for the main agent. `turn` counts that agent's requests from 1. Times are from the session's start.
    A figure that was not measured is null."""

    agent: str
    depth: int
    turn: int
    start_ms: float
    latency_ms: float
    time_to_first_token_ms: float | None
    input_tokens: float | None
    cached_tokens: float | None
    output_tokens: float | None
    x_request_id: str
    error: str


def has_sessions(run: Run) -> bool:
    """AIPerf's summary does not say, so its first records do."""
    if run.source or "prony_version" in run.summary:
        return bool(run.summary.get("sessions") or run.summary.get("by_turn"))
    return any(record.metadata.turn_index for _, record in _records(run, 0, PART_BYTES))


def part_count(run: Run) -> int:
    return -(-run.records_path.stat().st_size // PART_BYTES) if run.records_path.is_file() else 0


def _records(run: Run, start: int, end: int) -> Iterator[tuple[int, _Record]]:
    """The measured ones whose lines begin between these bytes."""
    decode = msgspec.json.Decoder(_Record).decode
    position = 0
    try:
        with run.records_path.open("rb") as file:
            if start:
                file.seek(start - 1)
                position = start - 1 + len(file.readline(MAX_LINE_BYTES))
            while position < end and (line := file.readline(MAX_LINE_BYTES)):
                if not line.isspace() and not is_cut(line):
                    record = decode(line.removeprefix(b"\xef\xbb\xbf"))
                    if record.metadata.benchmark_phase != "warmup":
                        yield position, record
                position += len(line)
    except FileNotFoundError:
        return
    except OSError as error:
        raise PronyError(f"Cannot read {run.records_path}: {error.strerror}.") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise damaged_records(run.records_path, position, error) from None


def _session_id(run: Run, about: _Metadata) -> str:
    """AIPerf's `session_num` counts requests, and its subagents name their root."""
    if "prony_version" not in run.summary:
        return about.root_correlation_id or about.x_correlation_id or ""
    if "by_phase" in run.summary:
        return f"{about.phase_index}.{about.session_num}"
    return str(about.session_num)


class Sessions:
    """Those that begin in one part of the records, in the order of their starts."""

    def __init__(self, run: Run, part: int = 0) -> None:
        found: dict[str, list[_Record]] = defaultdict(list)
        first_parts: dict[str, int] = {}
        for position, record in _records(run, max(0, part - 1) * PART_BYTES, (part + 2) * PART_BYTES):
            session = _session_id(run, record.metadata)
            if first_parts.setdefault(session, position // PART_BYTES) == part:
                found[session].append(record)
        for records in found.values():
            records.sort(key=lambda record: record.start)
        self._by_id = dict(sorted(found.items(), key=lambda each: each[1][0].start))
        first = next((record.start for _, record in _records(run, 0, PART_BYTES)), None)
        self._origin = min(filter(None, [first, *(records[0].start for records in found.values())]), default=0)

    def __len__(self) -> int:
        return len(self._by_id)

    def listed(self) -> list[Session]:
        return [self.about(session) for session in self._by_id]

    def __contains__(self, session: str) -> bool:
        return session in self._by_id

    def about(self, session: str) -> Session:
        records = self._by_id[session]
        inputs = [tokens for record in records if (tokens := record.value("input_sequence_length")) is not None]
        return Session(
            id=session,
            start_seconds=(records[0].start - self._origin) / SECOND,
            duration_ms=(max(record.end for record in records) - records[0].start) / MILLISECOND,
            requests=len(records),
            failed=sum(bool(record.failure) for record in records),
            subagents=len({record.agent for record in records if _is_subagent(record.metadata)}),
            longest_input=max(inputs, default=None),
        )

    def tree(self, session: str) -> list[SessionRequest]:
        """Each request is followed by those of the subagents that began after it."""
        records = self._by_id[session]
        agents: dict[str, list[_Record]] = defaultdict(list)
        for record in records:
            agents[record.agent].append(record)
        below = _placed(agents)
        subagents = [agent for agent, own in agents.items() if _is_subagent(own[0].metadata)]
        names = {agent: f"subagent {place}" for place, agent in enumerate(subagents, 1)}
        rows = []
        waiting = [(agent, 0, 0) for agent in reversed(below[None])]
        while waiting:
            agent, turn, depth = waiting.pop()
            depth = max(depth, agent in names)
            rows.append(_request(agents[agent][turn], records[0].start, names.get(agent, "main"), depth, turn))
            if turn + 1 < len(agents[agent]):
                waiting.append((agent, turn + 1, depth))
            waiting += [(child, 0, min(depth + 1, DEEPEST)) for child in reversed(below[agent, turn])]
        return rows


def _is_subagent(about: _Metadata) -> bool:
    return bool(about.agent_index or about.parent_correlation_id)


def _placed(agents: dict[str, list[_Record]]) -> dict[tuple[str, int] | None, list[str]]:
    """The agents below each request of another, and under None those whose parent had sent none before them.

    Prony's records do not name a subagent's parent, so it is taken to be the main agent.
    """
    main = next((agent for agent, own in agents.items() if not _is_subagent(own[0].metadata)), None)
    below: dict[tuple[str, int] | None, list[str]] = defaultdict(list)
    starts: dict[str | None, list[int]] = {}  # only of the agents that began earlier, so there is no cycle
    for agent, own in agents.items():
        about = own[0].metadata
        parent = (about.parent_correlation_id or main) if _is_subagent(about) else None
        if parent is not None and parent in starts:
            below[parent, bisect_right(starts[parent], own[0].start) - 1].append(agent)
        else:
            below[None].append(agent)
        starts[agent] = [record.start for record in own]
    return below


def _request(record: _Record, origin: int, agent: str, depth: int, turn: int) -> SessionRequest:
    return SessionRequest(
        agent=agent,
        depth=depth,
        turn=turn + 1,
        start_ms=(record.start - origin) / MILLISECOND,
        latency_ms=(record.end - record.start) / MILLISECOND,
        time_to_first_token_ms=record.value("time_to_first_token"),
        input_tokens=record.value("input_sequence_length"),
        cached_tokens=record.value("usage_prompt_cache_read_tokens"),
        output_tokens=record.value("output_sequence_length"),
        x_request_id=record.metadata.x_request_id or "",
        error=record.failure,
    )
