"""Whether a measured load shows a limit: requests waited, while the batch or the KV cache stayed at its top.

First tokens that are late for another reason, such as a busy client, look like a queue to a fit. But then the number of
requests that decode goes up and down, where a limit would hold it level.
"""

from typing import NamedTuple

import numpy as np

from prony_analysis.timeline import Floats
from prony_prediction.observations import QUEUE_STEPS, Observation

MOMENTS = 400
FEWEST_MOMENTS = 20
TOP = 0.97
"""The quantile that stands for the top. Tokens arrive a little unevenly, so a limit seems to be passed now and then."""
FULL_BATCH = 0.9
FULL_CACHE = 0.8
"""From these shares of its top, less one request, each is full. Records do not show what preemption frees."""
MISCOUNT = 1.03
LONG_QUEUE = 1.25
"""Requests in flight, over the limit."""
NEAR_BY_MEANS = (0.6, 1.15)
"""Of a limit. A mean over a whole run includes its start and its end."""


class Levels(NamedTuple):
    """Of one replica, at evenly spaced moments of a run."""

    in_flight: Floats
    decoding: Floats
    context: Floats
    queued: Floats


def _levels(seen: Observation) -> Levels | None:
    load = seen.load
    if not (seen.times and seen.is_streamed) or load.arrivals is None:
        return None
    first, end = seen.times
    sent = load.arrivals.copy()
    if (slots := load.concurrency) and slots < len(sent):  # each later start follows from an end
        sent[slots:] = np.maximum(sent[slots:], np.sort(end)[:-slots])
    # A request that was cut off has no time for its first token. It had its turn after those that were sent before it.
    first = np.where(np.isnan(first), np.fmax(sent, np.fmax.accumulate(first)), first)
    long_wait_s = QUEUE_STEPS * seen.typical.itl / 1000 / 2
    rows = []
    for now in np.linspace(0, np.nanmax(seen.times[0]), MOMENTS, endpoint=False):
        decoding = (first <= now) & (now < end)
        written = load.output_tokens[decoding] * (now - first[decoding]) / (end - first)[decoding]
        context = load.input_tokens[decoding].sum() + written.sum()
        queued = (sent + long_wait_s <= now) & (now < first)
        rows.append([((sent <= now) & (now < end)).sum(), decoding.sum(), context, queued.sum()])
    return Levels(*np.array(rows, np.float64).T / seen.replicas)


def _stays_above(level: Floats, least: float, share_of_the_time: float) -> bool:
    return len(level) >= FEWEST_MOMENTS and bool(np.mean(level >= least) >= share_of_the_time)


def _mean_decoding(seen: Observation) -> float:
    """By Little's law."""
    return seen.typical.throughput * max(0, seen.typical.latency - seen.typical.ttft) / 1000 / seen.replicas


class Evidence:
    """Runs without start times give only means, which cannot show a level. They are asked for less."""

    def __init__(self, observed: list[Observation]) -> None:
        levels = [(seen, _levels(seen)) for seen in observed]
        self._timed = [(seen, own) for seen, own in levels if own]
        self._untimed = [seen for seen, own in levels if not own]
        self.top_batch = max((round(np.quantile(own.decoding, TOP)) for _, own in self._timed), default=0)
        """The most requests that decoded together for more than a moment."""

    def batch_stayed_at(self, size: int) -> bool:
        """Equal replies end together, and few decode while the next are prefilled. So with a long queue, it is enough
        that the batch is right at its limit for a part of the time."""
        for _, own in self._timed:
            is_near = _stays_above(own.decoding[own.in_flight > size], FULL_BATCH * size - 1, 3 / 4)
            if is_near or _stays_above(own.decoding[own.in_flight > LONG_QUEUE * size + 1], size / MISCOUNT, 1 / 4):
                return True
        return False

    def cache_stayed_full(self) -> bool:
        """While the batch is at its top, the cache is at its own too. So only the other moments count."""
        for seen, own in self._timed:
            least = FULL_CACHE * float(np.quantile(own.context, TOP)) - float(seen.load.input_tokens.mean())
            has_room = own.decoding < FULL_BATCH * self.top_batch - 1
            if _stays_above(own.context[(own.queued > 0) & has_room], least, 1 / 2):
                return True
        return False

    def _waited_by_means(self) -> list[Observation]:
        return [seen for seen in self._untimed if not seen.is_streamed or seen.typical.may_queue or seen.is_behind]

    def allows_batch(self, size: int) -> bool:
        low, high = NEAR_BY_MEANS
        means = [_mean_decoding(seen) for seen in self._untimed if seen.is_streamed]
        if MISCOUNT * size < self.top_batch or high * size < max(means, default=0):
            return False
        by_means = any(not seen.is_streamed or _mean_decoding(seen) >= low * size for seen in self._waited_by_means())
        return by_means or self.batch_stayed_at(size)

    def allows_cache(self) -> bool:
        return bool(self._waited_by_means()) or self.cache_stayed_full()
