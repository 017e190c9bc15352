"""Exact statistics of any number of values in bounded memory, and a sketch for live figures."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Tally = tuple[Floats, NDArray[np.int64]]
"""Distinct values in order, and how often each occurs."""

PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
HELD_VALUES = 1 << 15
CHUNK_VALUES = 1 << 20


def ratio(numerator: Floats | float, denominator: Floats) -> Floats:
    """NaN where the denominator is not above zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _coarse(values: Floats) -> Floats:
    """Rounds toward zero to ten bits of mantissa, which keeps the values' order."""
    return (values.view(np.int64) & ~((1 << 42) - 1)).view(np.float64)


def _merged(tally: Tally, values: Floats) -> Tally:
    distinct, counts = np.unique(values, return_counts=True)
    merged, position = np.unique(np.concatenate([tally[0], distinct]), return_inverse=True)
    return merged, np.bincount(position, np.concatenate([tally[1], counts])).astype(np.int64)


def _tally(chunks: Iterable[Floats]) -> Tally:
    tally: Tally = np.empty(0), np.empty(0, np.int64)
    for chunk in chunks:
        tally = _merged(tally, chunk)
    return tally


class Sketch:
    """Quantiles that are accurate to 0.1%."""

    def __init__(self) -> None:
        self._tally = _tally([])

    def add(self, values: Floats) -> None:
        self._tally = _merged(self._tally, _coarse(values))

    def quantile(self, share: float) -> float | None:
        values, counts = self._tally
        if not len(values):
            return None
        return float(values[np.searchsorted(counts.cumsum(), counts.sum() * share)])


class SpooledValues:
    """Numbers in the order of their arrival. When there are many, they move from memory to the file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._buffer = bytearray()
        self.count = 0
        self.sum = 0.0

    def add(self, values: Floats) -> None:
        self._buffer += values.tobytes()
        self.count += len(values)
        self.sum += float(values.sum())
        if len(self._buffer) > 8 * HELD_VALUES:
            with self._path.open("ab") as file:
                file.write(self._buffer)
            self._buffer = bytearray()

    def chunks(self) -> Iterator[Floats]:
        if len(self._buffer) < 8 * self.count:
            with self._path.open("rb") as file:
                while data := file.read(8 * CHUNK_VALUES):
                    yield np.frombuffer(data)
        if self._buffer:
            yield np.frombuffer(bytes(self._buffer))

    def values(self) -> Floats:
        return np.concatenate([np.empty(0), *self.chunks()])

    def ranked(self, ranks: NDArray[np.int64]) -> Floats:
        """The values that would be at these positions after sorting."""
        if self.count <= CHUNK_VALUES:
            values = self.values()
            values.sort()
            return values[ranks]
        # One pass finds the narrow bands that hold these ranks, and a second looks only inside them.
        bands, sizes = _tally(map(_coarse, self.chunks()))
        band_of_rank = np.searchsorted(sizes.cumsum(), ranks, side="right")
        wanted = np.isin(np.arange(len(bands)), band_of_rank)
        values, counts = _tally(chunk[np.isin(_coarse(chunk), bands[wanted])] for chunk in self.chunks())
        skipped = np.where(wanted, 0, sizes).cumsum()[band_of_rank]
        return np.asarray(values[np.searchsorted(counts.cumsum(), ranks - skipped, side="right")])

    def statistics(self) -> dict[str, float]:
        return _statistics(self.count, self.sum, self.ranked, self.chunks())


def _statistics(
    count: int, total: float, ranked: Callable[[NDArray[np.int64]], Floats], chunks: Iterable[Floats]
) -> dict[str, float]:
    """Percentiles interpolate linearly, and `std` is that of the population, as numpy's defaults do."""
    if not count:
        return {}
    positions = np.array([*PERCENTILES, 0, 100]) / 100 * (count - 1)
    below = np.floor(positions).astype(np.int64)
    low, high = ranked(np.concatenate([below, np.minimum(below + 1, count - 1)])).reshape(2, -1)
    interpolated = low + (high - low) * (positions - below)
    names = [*(f"p{percent}" for percent in PERCENTILES), "min", "max"]
    mean = total / count
    squares = sum(float(np.square(chunk - mean).sum()) for chunk in chunks)
    return {
        "avg": mean,
        **dict(zip(names, interpolated.tolist(), strict=True)),
        "std": (squares / count) ** 0.5,
        "count": count,
        "sum": total,
    }


def statistics_of(values: Floats) -> dict[str, float]:
    return _statistics(len(values), float(values.sum()), np.sort(values).take, [values])
