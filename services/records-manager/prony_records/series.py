"""Exact statistics of any number of values in bounded memory, and a sketch for live figures."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Tally = tuple[Floats, NDArray[np.int64]]
"""Distinct values in order, and how often each occurs."""

PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
HELD_VALUES = 1 << 15
CHUNK_VALUES = 1 << 18
SKETCH_ENTRY = np.dtype([("value", "<f4"), ("count", "<i8")])


def ratio(numerator: Floats | float, denominator: Floats) -> Floats:
    """NaN where the denominator is not above zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _coarse(values: Floats) -> Floats:
    """Rounds toward zero to ten bits of mantissa, which keeps the values' order."""
    return (values.view(np.int64) & ~((1 << 42) - 1)).view(np.float64)


def _joined(*tallies: Tally) -> Tally:
    merged, position = np.unique(np.concatenate([values for values, _ in tallies]), return_inverse=True)
    return merged, np.bincount(position, np.concatenate([counts for _, counts in tallies])).astype(np.int64)


def _merged(tally: Tally, values: Floats) -> Tally:
    return _joined(tally, np.unique(values, return_counts=True))


def _tally(chunks: Iterable[Floats]) -> Tally:
    tally: Tally = np.empty(0), np.empty(0, np.int64)
    held = bytearray()
    for chunk in chunks:
        held += chunk.tobytes()
        if len(held) > tally[0].nbytes:  # merging sorts the whole tally, so it must not happen for a few values
            tally = _merged(tally, np.frombuffer(bytes(held)))
            held.clear()
    return _merged(tally, np.frombuffer(held)) if held else tally


class Sketch:
    """Quantiles that are accurate to 0.1%."""

    def __init__(self) -> None:
        self._tally = _tally([])

    def add(self, values: Floats) -> None:
        self._tally = _merged(self._tally, _coarse(values))

    def to_bytes(self) -> bytes:
        return np.rec.fromarrays(self._tally, SKETCH_ENTRY).tobytes()

    @classmethod
    def of_parts(cls, parts: Iterable[bytes]) -> Self:
        entries = np.frombuffer(b"".join(parts), SKETCH_ENTRY)
        sketch = cls()
        sketch._tally = _joined((entries["value"].astype(np.float64), entries["count"]))
        return sketch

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
        self._has_file = False
        self._others: list[SpooledValues] = []
        self.count = 0
        self.sum = 0.0

    def add(self, values: Floats) -> None:
        self._buffer += values.tobytes()
        self.count += len(values)
        self.sum += float(values.sum())
        if len(self._buffer) > 8 * HELD_VALUES:
            self.spill()

    def spill(self) -> None:
        if self._buffer:
            with self._path.open("ab") as file:
                file.write(self._buffer)
            self._buffer = bytearray()
            self._has_file = True

    def merge(self, other: "SpooledValues") -> None:
        """The other's values stay where they are, and come after these."""
        self._others.append(other)
        self.count += other.count
        self.sum += other.sum

    def chunks(self) -> Iterator[Floats]:
        if self._has_file:
            with self._path.open("rb") as file:
                while data := file.read(8 * HELD_VALUES):
                    yield np.frombuffer(data)
        if self._buffer:
            yield np.frombuffer(bytes(self._buffer))
        for other in self._others:
            yield from other.chunks()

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


@contextmanager
def split_up(chunks: Iterable[tuple[NDArray[Any], Floats]], scratch: Path) -> Iterator[dict[int, SpooledValues]]:
    """The values under each key, in the keys' order. A chunk has a key for each of its values."""
    groups: dict[int, SpooledValues] = {}
    held = 0
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for keys, values in chunks:
            if held >= CHUNK_VALUES:
                held = 0
                for group in groups.values():
                    group.spill()
            held += len(values)
            order = keys.argsort(kind="stable")
            distinct, starts = np.unique(keys[order], return_index=True)
            for key, own in zip(map(int, distinct.tolist()), np.split(values[order], starts[1:]), strict=False):
                if key not in groups:
                    groups[key] = SpooledValues(Path(folder, str(key)))
                groups[key].add(own[~np.isnan(own)])
        yield dict(sorted(groups.items()))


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
