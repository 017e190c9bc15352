"""When each request of a rate is due. Times count from the phase's start, so a late send shifts no other."""

from bisect import bisect_left
from functools import lru_cache

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from prony_common.plan import SECOND

BLOCK = 4096
_ARRIVALS = 2


class Schedule:
    """The first request is due after one gap. `smoothness` is the gaps' gamma shape; None spaces them evenly."""

    def __init__(self, rate: float, smoothness: float | None, seed: int, phase: int) -> None:
        self._gap_ns, self._shape, self._seed = SECOND / rate, smoothness, [seed, _ARRIVALS, phase]
        self._starts = [0]
        self._block = lru_cache(maxsize=64)(self._draw_block)

    def _draw_block(self, block: int) -> list[int]:
        while len(self._starts) <= block:
            self._starts.append(int(self._times(len(self._starts) - 1)[-1]))
        times: list[int] = list(map(int, self._times(block).tolist()))
        return times

    def _times(self, block: int) -> NDArray[np.float64]:
        if self._shape is None:
            return (np.arange(block * BLOCK + 1, (block + 1) * BLOCK + 1, dtype=np.float64) * self._gap_ns).round()
        gaps = default_rng([*self._seed, block]).gamma(self._shape, self._gap_ns / self._shape, BLOCK)
        return np.asarray(gaps.cumsum().round() + float(self._starts[block]))

    def due(self, index: int) -> int:
        return self._block(index // BLOCK)[index % BLOCK]

    def count_until(self, elapsed_ns: int) -> int:
        """How many requests are due by then."""
        while self._starts[-1] <= elapsed_ns:
            self._starts.append(int(self._times(len(self._starts) - 1)[-1]))
        block = max(0, bisect_left(self._starts, elapsed_ns + 1) - 1)
        return block * BLOCK + bisect_left(self._block(block), elapsed_ns + 1)
