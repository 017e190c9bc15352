"""profile_export.jsonl, a line a request. Whole columns are encoded at once, which is many times faster."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.json import encode
from numpy.typing import NDArray

from prony_common.catalogue import METRICS
from prony_common.plan import Plan
from prony_common.records import CANCELLED, SUCCEEDED, Failure
from prony_records.metrics import Measured

WHOLE_UNITS = ("tokens", "requests", "ratio")


def _column(values: NDArray[Any]) -> list[bytes]:
    return encode(values.tolist())[1:-1].split(b",")


def _entry(tag: str, value: str) -> str:
    return f'"{tag}":{{"value":{value},"unit":"{METRICS[tag].unit.replace("%", "%%")}"}}'


def lines(
    plan: Plan, phase: int, measured: Measured, workers: list[bytes], failures: dict[int, Failure]
) -> Iterator[bytes]:
    """`workers` gives each row's worker as a JSON string."""
    rows = measured.rows
    kind = plan.phases[phase].kind
    name = plan.phases[phase].title
    request_id = f'"{plan.request_id_format(phase)}"'
    metadata = (
        f'{{"metadata":{{"session_num":%d,"x_request_id":{request_id},"x_correlation_id":{request_id},'
        '"conversation_id":"session_%06d","turn_index":%d,"credit_issued_ns":%s,"request_start_ns":%s,'
        f'"request_ack_ns":%s,"request_end_ns":%s,"worker_id":%s,"benchmark_phase":"{kind}","phase_index":{phase},'
        f'"phase_name":"{name}","phase_kind":"{kind}","was_cancelled":'
    )
    # Requests that have the same metrics share one template.
    shapes = rows["outcome"] + 4 * (measured.gap_counts > 0) + 8 * (rows["first_byte"] > 0)
    for bit, values in enumerate(measured.metrics.values(), start=4):
        shapes |= np.isnan(values).astype(np.int64) << bit
    gap_ends = measured.gap_counts.cumsum()
    gaps = measured.gaps.tolist()
    for shape in set(shapes.tolist()):
        chosen = np.flatnonzero(shapes == shape)
        some = rows[chosen]
        numbers = chosen.tolist()
        example = chosen[0]
        indices = some["index"].tolist()
        turns = some["turn"].tolist()
        columns: list[list[Any]] = [
            *(indices, turns, indices, [0] * len(some), indices, indices, turns),
            _column(some["due"]),
            _column(np.where(some["sent"] > 0, some["sent"], some["began"])),
            _column(some["first_byte"]) if some["first_byte"][0] else [b"null"] * len(some),
            _column(measured.last[chosen]),
            [workers[number] for number in numbers],
        ]
        entries = []
        for tag, values in measured.each_metric():
            if not np.isnan(values[example]):
                picked = values[chosen].astype(np.int64) if METRICS[tag].unit in WHOLE_UNITS else values[chosen]
                if (picked == picked[0]).all():
                    entries.append(_entry(tag, _column(picked[:1])[0].decode()))
                else:
                    entries.append(_entry(tag, "%s"))
                    columns.append(_column(picked))
        if measured.gap_counts[example]:
            spans = zip((gap_ends - measured.gap_counts)[chosen].tolist(), gap_ends[chosen].tolist(), strict=True)
            entries.append(_entry("inter_chunk_latency", "[%s]"))
            columns.append(encode([gaps[start:end] for start, end in spans])[2:-2].split(b"],["))
        template = (
            f'{metadata}{"true" if some["outcome"][0] == CANCELLED else "false"}}},"metrics":{{{",".join(entries)}}}'
        )
        if some["outcome"][0] != SUCCEEDED:
            template += ',"error":%s'
            columns.append([encode(failures[number]) for number in numbers])
        yield b"".join(map(f"{template}}}\n".encode().__mod__, zip(*columns, strict=True)))
