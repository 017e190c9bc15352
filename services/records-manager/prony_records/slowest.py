"""Single requests, picked out of the batches; and the slowest of a run."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from prony_common.plan import SECOND, Plan
from prony_common.records import Failure
from prony_records.metrics import Measured

SLOWEST = 20
TAGS = ("time_to_first_token", "inter_token_latency", "input_sequence_length", "output_sequence_length")
Key = tuple[int, int, int]
"""A request's phase, index and turn."""


class Picked(NamedTuple):
    row: dict[str, Any]
    first_ns: int
    metrics: dict[str, float]
    failure: Failure | None


def pick(measured: Measured, failures: dict[int, Failure], number: int) -> tuple[Key, Picked]:
    row = dict(zip(measured.rows.dtype.names or (), measured.rows[number].tolist(), strict=True))
    metrics = {tag: value for tag in TAGS if (value := float(measured.metrics[tag][number])) == value}
    first = int(measured.first[number]) if row["events"] else 0
    return (row["phase"], row["index"], row["turn"]), Picked(row, first, metrics, failures.get(number))


class Slowest:
    """By latency; a request that failed counts with the time that it took to fail."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, Key, Picked]] = []

    def add(self, measured: Measured, failures: dict[int, Failure]) -> None:
        rows = measured.rows
        latency = measured.metrics["request_latency"]
        took = np.where(np.isnan(latency), np.where(rows["began"] > 0, rows["end"] - rows["began"], 0) / 1e6, latency)
        slow = np.flatnonzero(took > (self._heap[0][0] if len(self._heap) == SLOWEST else 0))
        for number in slow[np.argsort(took[slow])[-SLOWEST:]].tolist():
            add = heapq.heappush if len(self._heap) < SLOWEST else heapq.heappushpop
            add(self._heap, (float(took[number]), *pick(measured, failures, number)))

    @property
    def picked(self) -> dict[Key, Picked]:
        return {key: each for _, key, each in self._heap}

    def describe(self, plan: Plan, start_ns: int) -> list[dict[str, Any]]:
        return [
            {
                "x_request_id": plan.request_id_format(phase) % (turn, index),
                "start_seconds": ((each.row["sent"] or each.row["began"]) - start_ns) / SECOND,
                "request_latency": took,
                **each.metrics,
                **({"error": each.failure.message[:300]} if each.failure else {}),
            }
            for took, (phase, index, turn), each in sorted(self._heap, reverse=True)
        ]
