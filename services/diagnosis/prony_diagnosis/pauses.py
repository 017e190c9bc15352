"""Sorts the gaps between a stream's events into steady decoding and pauses, and gives each pause its cause."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prony_analysis.requests import Requests
from prony_analysis.timeline import Floats, Mask

FEWEST_GAPS = 4
LONG_FACTOR = 2
LONG_FLOOR_MS = 5
BURST_SHARE = 0.25


@dataclass
class Pauses:
    """Each array has an item for each gap. `excess` is the ms by which a long gap exceeds the `usual`, else 0."""

    gaps: Floats
    owners: NDArray[np.int64]
    usual: Floats
    excess: Floats
    by_prefill: Mask
    preempted: Mask
    streams: NDArray[np.int64]
    """How many replies were streaming at the time."""

    @property
    def unexplained(self) -> Mask:
        return np.asarray((self.excess > 0) & ~self.by_prefill & ~self.preempted)

    def share(self, which: Mask) -> float:
        return float(self.excess[which].sum() / self.gaps.sum())


def _open_at(moments: Floats, opens: Floats, closes: Floats, weights: Floats) -> Floats:
    """The summed weight of the intervals that hold each moment."""

    def passed(times: Floats) -> Floats:
        order = times.argsort()
        return np.asarray(np.append(0, weights[order].cumsum())[times[order].searchsorted(moments, "right")])

    return passed(opens) - passed(closes)


def _quantile_of_each(
    values: Floats, owners: NDArray[np.int64], count: int, level: float, fewest: int = FEWEST_GAPS
) -> Floats:
    """For each request; NaN for one with too few values."""
    lengths = np.bincount(owners, minlength=count)
    places = lengths.cumsum() - lengths + (level * lengths).astype(np.int64)
    ordered = np.append(values[np.argsort(owners + values / (values.max(initial=0) + 1))], np.nan)
    return np.asarray(ordered[np.where(lengths >= fewest, places, -1)])


def _usual_gaps(gaps: Floats, owners: NDArray[np.int64], own_short: Floats, quiet: Mask) -> Floats:
    """Replicas differ, so each request has its own. A `quiet` gap cannot have held a prefill: no prompt was waiting."""
    own_quiet = _quantile_of_each(gaps[quiet], owners[quiet], len(own_short), 0.5)
    if quiet.sum() >= 2 * FEWEST_GAPS:
        overall = float(np.median(gaps[quiet]))
    else:
        overall = min(float(np.quantile(gaps, 0.25)), gaps[quiet].max() if quiet.any() else np.inf)
    # A request whose every step also held a prefill has no short gap of its own, unless one quiet gap bears it out.
    any_quiet = _quantile_of_each(gaps[quiet], owners[quiet], len(own_short), 0, fewest=1)
    fallback = np.where(own_short < LONG_FACTOR * np.fmax(overall, any_quiet), own_short, overall)
    return np.asarray(np.where(np.isnan(own_quiet), fallback, own_quiet))


def _is_long(gaps: Floats, usual: Floats) -> Mask:
    return np.asarray(gaps > np.maximum(LONG_FACTOR * usual, usual + LONG_FLOOR_MS))


def _in_a_row_with(marked: Mask, long: Mask, owners: NDArray[np.int64]) -> Mask:
    """The long gaps that have a marked one among their neighbours in the stream. A prompt may take several steps."""
    follows = np.append(False, long[:-1] & (owners[1:] == owners[:-1]))
    row = (long & ~follows).cumsum()
    return np.asarray(long & np.isin(row, row[marked & long]))


def pauses_of(requests: Requests, ttft_ms: Floats, input_tokens: Floats, preemptions: int) -> Pauses | None:
    """None if there are too few gaps, or if the events come in bursts, which hide the server's steps."""
    gaps = requests.gaps
    owners = requests.gap_owner
    streamed = ~np.isnan(ttft_ms)
    if len(gaps) < FEWEST_GAPS or not streamed[owners].all() or not gaps.sum() > 0:
        return None
    apart = gaps >= min(0.5, 0.1 * gaps.mean())
    if 1 - apart.mean() > BURST_SHARE:
        return None
    first_tokens = 1000 * requests.start + ttft_ms
    elapsed = gaps.cumsum()
    ends = first_tokens[owners] + elapsed - (elapsed - gaps)[owners.searchsorted(owners)]
    begins = ends - gaps
    sent = 1000 * requests.start[streamed]
    firsts = first_tokens[streamed]
    ones = np.ones(len(sent))
    quiet = _open_at(ends - gaps / 2, sent, firsts, ones) == 0
    own_short = _quantile_of_each(gaps[apart], owners[apart], len(requests), 0.25)
    usual = _usual_gaps(gaps[apart], owners[apart], own_short, quiet[apart])[owners]
    long = _is_long(gaps, usual)
    excess = np.where(long, gaps - usual, 0)

    # A preemption makes one long gap in one stream.
    preempted = np.zeros(len(gaps), bool)
    if preemptions:
        preempted[excess.argsort()[-preemptions:]] = True
    preempted &= long

    # A prefill ends with a first token, and cannot have taken much longer than the waiting prompts need.
    tokens = np.nan_to_num(input_tokens[streamed], nan=1).clip(1)
    needed_ms = tokens * np.quantile(ttft_ms[streamed] / tokens, 0.25)
    work_ms = _open_at(begins + np.minimum(usual + LONG_FLOOR_MS, gaps / 2), sent, firsts, needed_ms)
    ordered = np.sort(firsts)
    has_first_token = ordered.searchsorted(ends + usual / 2) > ordered.searchsorted(begins + usual / 2)
    by_prefill = _in_a_row_with(has_first_token, long, owners) & (excess <= 2 * work_ms) & ~preempted

    # What is long for the others, but usual for this stream and not due to a prefill, is a slower replica's step.
    own_pace = ~by_prefill & ~preempted & ~_is_long(gaps, np.fmax(usual, own_short[owners]))
    excess[own_pace] = 0

    streams = _open_at(ends - gaps / 2, firsts, 1000 * requests.end[streamed], ones).round().astype(np.int64)
    return Pauses(gaps, owners, usual, excess, by_prefill, preempted, streams)
