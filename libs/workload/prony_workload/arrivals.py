"""When requests are due. Times count from the phase's start, so a late send does not delay the others."""

from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from prony_common.plan import SECOND, Phase, Replay, Workload
from prony_workload.datasets.packed import Dataset
from prony_workload.draws import Purpose

BLOCK = 4096


class Timetable(Protocol):
    def due(self, index: int) -> int: ...

    def count_until(self, elapsed_ns: int) -> int:
        """How many are due by then."""


class Schedule:
    """Arrivals at a rate. The first request is due after one gap. `smoothness` is as in a Phase.

    Times are drawn in blocks, each with its own seed, so any index can be looked up without keeping them all.
    """

    def __init__(self, rate: float, smoothness: float | None, seed: int, phase: int, ramp_s: float = 0) -> None:
        self._gap_ns = SECOND / rate
        self._shape = smoothness
        self._seed = [seed, Purpose.ARRIVALS, phase]
        self._ramp_ns = ramp_s * SECOND
        # The time at which each block starts: as it would be without the ramp, and with it.
        self._steady_starts = [0.0]
        self._starts = [0]
        self._block = lru_cache(maxsize=64)(self._draw_block)

    def _steady(self, block: int) -> NDArray[np.float64]:
        if self._shape is None:
            return np.arange(block * BLOCK + 1, (block + 1) * BLOCK + 1, dtype=np.float64) * self._gap_ns
        gaps = default_rng([*self._seed, block]).gamma(self._shape, self._gap_ns / self._shape, BLOCK)
        return np.asarray(gaps.cumsum() + self._steady_starts[block])

    def _ramped(self, steady: NDArray[np.float64]) -> list[int]:
        # While the rate climbs linearly, the time needed for a given count of requests goes with its square root.
        times = np.where(steady < self._ramp_ns / 2, np.sqrt(2 * self._ramp_ns * steady), steady + self._ramp_ns / 2)
        return list(map(round, times.tolist()))

    def _extend(self) -> None:
        last = self._steady(len(self._starts) - 1)[-1:]
        self._steady_starts.append(float(last[0]))
        self._starts += self._ramped(last)

    def _draw_block(self, block: int) -> list[int]:
        while len(self._starts) <= block:
            self._extend()
        return self._ramped(self._steady(block))

    def due(self, index: int) -> int:
        return self._block(index // BLOCK)[index % BLOCK]

    def count_until(self, elapsed_ns: int) -> int:
        while self._starts[-1] <= elapsed_ns:
            self._extend()
        block = max(0, bisect_left(self._starts, elapsed_ns + 1) - 1)
        return block * BLOCK + bisect_right(self._block(block), elapsed_ns)


class TraceSchedule:
    """Each conversation begins at the time of its first row."""

    def __init__(self, dataset: Dataset, first: int, replay: Replay) -> None:
        self._dataset = dataset
        self._numbers = range(first, len(dataset))
        self._replay = replay

    def _due(self, number: int) -> int:
        return round((self._dataset.start_time(number) - self._replay.origin_ns) / self._replay.speedup)

    def due(self, index: int) -> int:
        return self._due(self._numbers[index])

    def count_until(self, elapsed_ns: int) -> int:
        return bisect_right(self._numbers, elapsed_ns, key=self._due)


class UserSchedule:
    """The first users begin one gap apart. After them, a new user begins every `mean_turns` gaps."""

    def __init__(self, rate: float, users: int, mean_turns: float) -> None:
        self._gap_ns = SECOND / rate
        self._users = users
        self._mean_turns = mean_turns

    def due(self, index: int) -> int:
        gaps = min(index, self._users) + max(0, index - self._users) * self._mean_turns
        return round(self._gap_ns * gaps)

    def count_until(self, elapsed_ns: int) -> int:
        return bisect_right(range(1 << 40), elapsed_ns, key=self.due)


def _mean_turns(workload: Workload) -> float:
    if workload.dataset:
        return workload.dataset.requests / workload.dataset.conversations
    return workload.turns.mean if workload.turns else 1


def timetable(workload: Workload, phase: Phase, number: int, dataset: Dataset | None) -> Timetable | None:
    """None for a phase that only has a concurrency."""
    if phase.replay and dataset:
        return TraceSchedule(dataset, phase.first, phase.replay)
    if not phase.rate:
        return None
    if phase.users:
        return UserSchedule(phase.rate, phase.users, _mean_turns(workload))
    return Schedule(phase.rate, phase.smoothness, workload.seed, number, phase.rate_ramp)
