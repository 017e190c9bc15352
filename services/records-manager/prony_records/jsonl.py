"""profile_export.jsonl, with one line for each request.

Encoding each request by itself is many times slower than this: requests that have the same fields share a %-template,
whole columns are encoded as JSON at once, and each line is the template filled with one value from each column.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.json import encode
from numpy.typing import NDArray

from prony_common.catalogue import METRICS
from prony_common.plan import Plan
from prony_common.records import CANCELLED, SUCCEEDED, Failure, HttpTrace
from prony_records.http_trace import trace_data
from prony_records.metrics import Measured

ROWS_AT_ONCE = 256
WHOLE_NUMBERS = {
    "http_req_connection_reused",
    "valid_reply",
    *(tag for tag, metric in METRICS.items() if metric.unit in ("tokens", "requests", "count", "images")),
}


def _encode_each(values: NDArray[Any]) -> list[bytes]:
    return encode(values.tolist())[1:-1].split(b",")


def _entry(tag: str, value: str) -> str:
    return f'"{tag}":{{"value":{value},"unit":"{METRICS[tag].unit.replace("%", "%%")}"}}'


def _layouts(measured: Measured) -> NDArray[np.int64]:
    """A number for each request, which is equal for requests whose lines have the same fields."""
    rows = measured.rows
    layouts: NDArray[np.int64] = rows["outcome"].astype(np.int64)  # the lowest two bits
    flags = [measured.gap_counts > 0, rows["first_byte"] > 0, *map(np.isnan, measured.metrics.values())]
    if measured.problems:
        flags.append(np.isin(np.arange(len(rows)), list(measured.problems)))
    for bit, flag in enumerate(flags, start=2):
        layouts |= flag.astype(np.int64) << bit
    return layouts


def _groups(layouts: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Rows of one layout, and so few that their text fits into memory that was used before."""
    for layout in set(layouts.tolist()):
        rows = np.flatnonzero(layouts == layout)
        yield from np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))


def lines(
    plan: Plan,
    phase: int,
    measured: Measured,
    workers: list[bytes],
    failures: dict[int, Failure],
    traces: dict[int, HttpTrace] | None = None,
) -> Iterator[bytes]:
    """`workers` gives each row's worker as a JSON string."""
    rows = measured.rows
    kind = plan.phases[phase].kind
    name = plan.phases[phase].title
    request_id = f'"{plan.request_id_format(phase)}"'
    session_id = f'"{plan.request_id_format(plan.phase_of_sessions(phase))}"'
    agent = "" if measured.agents is None else '"agent_index":%d,'
    metadata = (
        f'{{"metadata":{{"session_num":%d,"x_request_id":{request_id},"x_correlation_id":{session_id},'
        f'"conversation_id":"session_%06d","turn_index":%d,{agent}"credit_issued_ns":%s,"request_start_ns":%s,'
        f'"request_ack_ns":%s,"request_end_ns":%s,"worker_id":%s,"benchmark_phase":"{kind}","phase_index":{phase},'
        f'"phase_name":"{name}","phase_kind":"{kind}","was_cancelled":'
    )
    gap_ends = measured.gap_counts.cumsum()
    gaps = measured.gaps.tolist()
    for chosen in _groups(_layouts(measured)):
        some = rows[chosen]
        numbers = chosen.tolist()
        example = chosen[0]
        indices = some["index"].tolist()
        turns = some["turn"].tolist()
        agents = [] if measured.agents is None else [measured.agents[chosen].tolist()]
        columns: list[list[Any]] = [
            indices,  # session_num
            *(turns, indices),  # x_request_id
            *(agents[0] if agents else [0] * len(some), indices),  # x_correlation_id
            indices,  # conversation_id
            turns,
            *agents,
            _encode_each(some["due"]),
            _encode_each(np.where(some["sent"] > 0, some["sent"], some["began"])),
            _encode_each(some["first_byte"]) if some["first_byte"][0] else [b"null"] * len(some),
            _encode_each(measured.last[chosen]),
            [workers[number] for number in numbers],
        ]
        entries = []
        for tag, values in measured.each_metric():
            if not np.isnan(values[example]):
                picked = values[chosen].astype(np.int64) if tag in WHOLE_NUMBERS else values[chosen]
                if (picked == picked[0]).all():
                    entries.append(_entry(tag, _encode_each(picked[:1])[0].decode()))
                else:
                    entries.append(_entry(tag, "%s"))
                    columns.append(_encode_each(picked))
        if measured.gap_counts[example]:
            spans = zip((gap_ends - measured.gap_counts)[chosen].tolist(), gap_ends[chosen].tolist(), strict=True)
            entries.append(_entry("inter_chunk_latency", "[%s]"))
            columns.append(encode([gaps[start:end] for start, end in spans])[2:-2].split(b"],["))
        outcome = some["outcome"][0]
        was_cancelled = "true" if outcome == CANCELLED else "false"
        template = metadata + was_cancelled + '},"metrics":{' + ",".join(entries) + "}"
        if outcome != SUCCEEDED:
            template += ',"error":%s'
            columns.append([encode(failures[number]) for number in numbers])
        if example in measured.problems:
            template += ',"problem":%s'
            columns.append([encode(measured.problems[number]) for number in numbers])
        if traces:
            template += ',"trace_data":%s'
            columns.append([trace_data(rows[number], traces[number]) for number in numbers])
        line = (template + "}\n").encode()
        yield b"".join([line % values for values in zip(*columns, strict=True)])
