"""When things are due. Times count from the phase's start, so a late send shifts no other."""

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
    """A rate. The first request is due after one gap. `smoothness` is as in a Phase."""

    def __init__(self, rate: float, smoothness: float | None, seed: int, phase: int, ramp_s: float = 0) -> None:
        self._gap_ns = SECOND / rate
        self._shape = smoothness
        self._seed = [seed, Purpose.ARRIVALS, phase]
        self._ramp_ns = ramp_s * SECOND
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
    """The first users begin one gap apart. A newcomer follows for each conversation's worth of gaps."""

    def __init__(self, rate: float, users: int, mean_turns: float) -> None:
        self._gap_ns = SECOND / rate
        self._users = users
        self._mean_turns = mean_turns

    def due(self, index: int) -> int:
        return round(self._gap_ns * (min(index, self._users) + max(0, index - self._users) * self._mean_turns))

    def count_until(self, elapsed_ns: int) -> int:
        return bisect_right(range(1 << 40), elapsed_ns, key=self.due)


def timetable(workload: Workload, phase: Phase, number: int, dataset: Dataset | None) -> Timetable | None:
    if phase.replay and dataset:
        return TraceSchedule(dataset, phase.first, phase.replay)
    if phase.rate and phase.users:
        info = workload.dataset
        turns = workload.turns
        return UserSchedule(
            phase.rate, phase.users, info.requests / info.conversations if info else turns.mean if turns else 1
        )
    return Schedule(phase.rate, phase.smoothness, workload.seed, number, phase.rate_ramp) if phase.rate else None
