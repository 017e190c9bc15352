"""How many requests were open at once, weighted by time."""

from pathlib import Path

import numpy as np

from prony_records import series
from prony_records.series import Floats, SpooledValues, split_up


def _time_at_levels(starts: Floats, ends: Floats, level: int, period: tuple[float, float]) -> Floats:
    """`level` intervals were open before these."""
    times = np.concatenate([np.sort(starts), np.sort(ends)])
    order = times.argsort(kind="stable")
    levels = (level + np.concatenate([[0], np.where(order < len(starts), 1, -1).cumsum()])).clip(0)
    durations = np.diff(times[order].clip(*period), prepend=period[0], append=period[1])
    return np.bincount(levels, durations).astype(np.float64)


def occupancy(
    starts: SpooledValues, ends: SpooledValues, period: tuple[float, float], scratch: Path
) -> dict[str, float]:
    """A long run is taken one window of time after the other, so that its length costs no memory."""
    step = series.CHUNK_VALUES // 4
    borders = np.unique(starts.ranked(np.arange(step, starts.count, step))) if starts.count > step else np.empty(0)
    edges = np.concatenate([period[:1], borders.clip(*period), period[1:]])
    time_at = np.zeros(1)
    level = 0
    with (
        split_up(((borders.searchsorted(chunk), chunk) for chunk in starts.chunks()), scratch) as own_starts,
        split_up(((borders.searchsorted(chunk), chunk) for chunk in ends.chunks()), scratch) as own_ends,
    ):
        for window in range(len(borders) + 1):
            opened, closed = (
                each[window].values() if window in each else np.empty(0) for each in (own_starts, own_ends)
            )
            more = _time_at_levels(opened, closed, level, (edges[window], edges[window + 1]))
            time_at = np.pad(time_at, (0, max(0, len(more) - len(time_at))))
            time_at[: len(more)] += more
            level += len(opened) - len(closed)
    shares = time_at / time_at.sum()
    levels = np.arange(len(time_at))
    mean = float(shares @ levels)
    seen = np.flatnonzero(time_at)
    return {
        "avg": mean,
        **{f"p{percent}": float(np.searchsorted(shares.cumsum(), percent / 100)) for percent in (50, 90, 95, 99)},
        "min": float(seen[0]),
        "max": float(seen[-1]),
        "std": float(shares @ (levels - mean) ** 2) ** 0.5,
    }
