"""The workers' CPU use, clocks and delays over the measured period."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from prony_common.plan import MILLISECOND, SECOND
from prony_common.records import Batch, Vitals
from prony_records.series import SpooledValues


class WorkerTotals:
    def __init__(self, path: Path) -> None:
        self.loop_lag = SpooledValues(path)
        self._latest: dict[str, Vitals] = {}
        self._meters: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._gaps: list[tuple[int, int]] = []

    def add(self, worker: str, batch: Batch) -> None:
        vitals = batch.vitals
        self._latest[worker] = vitals
        self.loop_lag.add(np.array(vitals.loop_lags_ns, np.float64) / MILLISECOND)
        self._meters[worker].update(
            wall=vitals.wall_ns, cpu=vitals.cpu_ns, cpu_wait=vitals.cpu_wait_ns, throttled=vitals.throttled_ns
        )
        self._gaps += [(start + batch.shift_ns, start + batch.shift_ns + length) for start, length in vitals.load_gaps]

    def merge(self, other: "WorkerTotals") -> None:
        self.loop_lag.merge(other.loop_lag)
        for worker, vitals in other._latest.items():
            if worker not in self._latest or vitals.clock_steps > self._latest[worker].clock_steps:
                self._latest[worker] = vitals
            self._meters[worker].update(other._meters[worker])
        self._gaps += other._gaps

    def describe(self) -> list[dict[str, Any]]:
        """Each share is of the time during which the worker had an assignment.

        The kernel books a wait only when it ends, so one that began earlier could make a share over 1.
        """
        return [
            {
                "worker": worker,
                "host": vitals.host,
                **{
                    f"{meter}_share": min(1, self._meters[worker][meter] / max(1, self._meters[worker]["wall"]))
                    for meter in ("cpu", "cpu_wait", "throttled")
                },
                "reader": vitals.reader,
                "clock_source": "kernel" if vitals.kernel_stamps else "user-space",
                "clock_offset_ms": vitals.clock_offset_ns / MILLISECOND,
                "clock_offset_uncertainty_ms": vitals.clock_uncertainty_ns / MILLISECOND,
                "clock_steps": vitals.clock_steps,
            }
            for worker, vitals in self._latest.items()
        ]

    def load_gaps(self, start_ns: int) -> list[dict[str, float]]:
        """The periods in which a worker had no leased request to send. Overlapping periods are joined."""
        joined: list[list[int]] = []
        for start, end in sorted(self._gaps):
            if joined and start <= joined[-1][1]:
                joined[-1][1] = max(joined[-1][1], end)
            else:
                joined.append([start, end])
        return [{"at_seconds": (start - start_ns) / SECOND, "seconds": (end - start) / SECOND} for start, end in joined]
