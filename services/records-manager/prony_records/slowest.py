"""Picks single requests out of the batches, and keeps the slowest ones of a run."""

import heapq
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from prony_common.plan import MILLISECOND, SECOND, Plan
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
    values = {tag: float(measured.metrics[tag][number]) for tag in TAGS}
    metrics = {tag: value for tag, value in values.items() if not isnan(value)}
    first = int(measured.first[number]) if row["events"] else 0
    return (row["phase"], row["index"], row["turn"]), Picked(row, first, metrics, failures.get(number))


class Slowest:
    """By latency; a request that failed counts with the time that it took to fail."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, Key, Picked]] = []

    def add(self, measured: Measured, failures: dict[int, Failure]) -> None:
        rows = measured.rows
        latency = measured.metrics["request_latency"]
        until_end = np.where(rows["began"] > 0, rows["end"] - rows["began"], 0) / MILLISECOND
        took = np.where(np.isnan(latency), until_end, latency)
        threshold = self._heap[0][0] if len(self._heap) == SLOWEST else 0
        slow = np.flatnonzero(took > threshold)
        for number in slow[np.argsort(took[slow])[-SLOWEST:]].tolist():
            key, picked = pick(measured, failures, number)
            heapq.heappush(self._heap, (float(took[number]), key, picked))
            if len(self._heap) > SLOWEST:
                heapq.heappop(self._heap)

    def merge(self, other: "Slowest") -> None:
        self._heap = sorted(self._heap + other._heap, key=lambda each: each[:2])[-SLOWEST:]

    @property
    def picked(self) -> dict[Key, Picked]:
        return {key: each for _, key, each in self._heap}

    def describe(self, plan: Plan, start_ns: int) -> list[dict[str, Any]]:
        described = []
        for took, (phase, index, turn), each in sorted(self._heap, reverse=True):
            request = {
                "x_request_id": plan.request_id_format(phase) % (turn, index),
                "start_seconds": ((each.row["sent"] or each.row["began"]) - start_ns) / SECOND,
                "request_latency": took,
                **each.metrics,
            }
            if each.failure:
                request["error"] = each.failure.message[:300]
            described.append(request)
        return described
