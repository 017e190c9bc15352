"""Requests that ran out of time: at the end of the grace period, or at the request time-out.

Leaving them out would flatter a server for the requests that it served worst. Their latencies are unknown, but are at
least what they had waited. So one that has outlasted a limit has missed it, and one that has not says nothing about it.
"""

import numpy as np
from numpy.typing import NDArray

from prony_common.catalogue import LARGER_IS_BETTER, WITH_CUT_OFF
from prony_common.plan import SECOND
from prony_common.records import CANCELLED, FAILED, SUCCEEDED, TIMED_OUT, UNKNOWN, Failure
from prony_records.joined import Joined, Rows
from prony_records.metrics import Measured, measure
from prony_records.series import PERCENTILES, Floats, SpooledValues, statistics_of

FAR_LONGER = 3  # times as long as the slowest success
FAR_LONGER_BY_S = 0.5
SILENT_S = 2  # where no success gives a measure
SPEEDS = ("output_token_throughput_per_user", "e2e_output_token_throughput", "prefill_throughput_per_user")
PER_TOKEN = ("inter_token_latency", "output_token_throughput_per_user", "e2e_output_token_throughput")


def _started(rows: Rows) -> NDArray[np.int64]:
    return np.where(rows["sent"] > 0, rows["sent"], rows["began"])


def awaits_judgement(joined: Joined) -> NDArray[np.bool_]:
    """The rows that the grace period cut off. Whether they failed depends on successes that may be reported later."""
    is_cut_off = np.zeros(len(joined.rows), bool)
    is_cut_off[list(joined.cut_off)] = True
    return np.asarray(is_cut_off & (joined.rows["outcome"] == CANCELLED))


class Successes:
    """The slowest and the largest of a phase's successes, which show how long a request may fairly take."""

    def __init__(self) -> None:
        self.slowest_s: float | None = None
        self._largest = np.ones(3)

    def add(self, measured: Measured) -> None:
        rows = measured.rows
        succeeded = rows["outcome"] == SUCCEEDED
        if succeeded.any():
            slowest_s = int((rows["end"] - rows["sent"])[succeeded].max()) / SECOND
            self.slowest_s = max(self.slowest_s or 0, slowest_s)
            sizes = [rows[name][succeeded].max() for name in ("asked_input", "asked_output", "events")]
            self._largest = np.maximum(self._largest, sizes)

    def merge(self, other: "Successes") -> None:
        if other.slowest_s is not None:
            self.slowest_s = max(self.slowest_s or 0, other.slowest_s)
            self._largest = np.maximum(self._largest, other._largest)

    def times_larger(self, rows: Rows, events: list[int]) -> Floats:
        """How much more work each request is than any success. Output past its limit, or without one, is no excuse."""
        sizes = np.column_stack([rows["asked_input"], rows["asked_output"], np.minimum(events, rows["asked_output"])])
        return np.asarray((sizes / self._largest).max(axis=1).clip(1))


def fail_overdue(joined: Joined, successes: Successes) -> None:
    """Makes errors of those that waited far longer than any success."""
    rows = joined.rows
    so_far = [np.frombuffer(joined.cut_off[number], np.int64) for number in range(len(rows))]
    started = _started(rows)
    waited = (rows["end"] - started) / SECOND
    if successes.slowest_s is None:
        last_heard = np.array([stamps[-1] if len(stamps) else at for stamps, at in zip(so_far, started, strict=True)])
        overdue = rows["end"] - last_heard > SILENT_S * SECOND
        comparison = "See if the server is stuck, or raise --benchmark-grace-period."
    else:
        expected = successes.slowest_s * successes.times_larger(rows, [len(stamps) for stamps in so_far])
        overdue = waited > np.maximum(FAR_LONGER * expected, expected + FAR_LONGER_BY_S)
        comparison = f"The slowest success took {successes.slowest_s:,.2f} s."
    if overdue.any():
        wait = f"after {waited[overdue].min():,.1f} s or more"
        failure = Failure(TIMED_OUT, f"No complete reply had come when the grace period ended, {wait}. {comparison}")
        rows["outcome"][overdue] = FAILED
        joined.failures |= dict.fromkeys(np.flatnonzero(overdue).tolist(), failure)


def best_possible(joined: Joined) -> dict[str, Floats]:
    """The metrics of the rows in `joined.cut_off`, had all the rest of each reply come just as it was cut off."""
    rows = joined.rows[list(joined.cut_off)]
    so_far = [np.frombuffer(stamps, np.int64) for stamps in joined.cut_off.values()]
    events = np.array([len(stamps) for stamps in so_far])
    rows["outcome"] = SUCCEEDED
    rows["events"] = events + 1
    rows["answer_event"] = np.where(rows["answer_event"] == UNKNOWN, events, rows["answer_event"])
    rows["sent"] = _started(rows)
    for name in ("written", "first_byte"):
        rows[name] = np.where(rows[name] > 0, rows[name], rows["end"])
    stamps = np.concatenate([np.append(own, end) for own, end in zip(so_far, rows["end"], strict=True)])
    tokens = np.column_stack([np.maximum(rows["asked_output"], events + 1), np.zeros(len(rows))])
    measured = measure(rows, stamps, tokens, trust_usage=False)
    longest_gaps = np.zeros(len(rows))
    np.maximum.at(longest_gaps, np.repeat(np.arange(len(rows)), measured.gap_counts), measured.gaps)
    metrics = measured.metrics | {"inter_chunk_latency": np.where(events > 0, longest_gaps, np.nan)}
    for tag in PER_TOKEN:  # with no limit, any number of tokens might have followed
        metrics[tag] = np.where(rows["asked_output"] > 0, metrics[tag], np.nan)
    return {tag: metrics[tag] for tag in (*WITH_CUT_OFF, *SPEEDS)}


def count_misses(best: dict[str, Floats], slos: dict[str, float], chosen: NDArray[np.bool_]) -> int:
    """How many of the chosen requests could no longer have met every SLO."""
    missed = np.zeros(len(chosen), bool)
    for tag in slos.keys() & best.keys():
        missed |= best[tag] < slos[tag] if tag in LARGER_IS_BETTER else best[tag] > slos[tag]
    return int((missed & chosen).sum())


def statistics_with(successes: SpooledValues, waits: Floats) -> dict[str, float]:
    """Statistics that any limit can be checked against, as if the waits above that limit were among the successes.

    The k longest waits count against any limit below the k-th, so each k proves the smaller of that wait and of the
    statistic with those k added. The answer is the highest that any k proves.
    """
    if not successes.count:
        return {name: value for name, value in statistics_of(waits).items() if name not in ("std", "count", "sum")}
    kth = np.concatenate([[np.inf], np.sort(waits)[::-1]])
    sizes = successes.count + np.arange(len(kth))
    candidates = {"avg": (successes.sum + np.concatenate([[0], kth[1:].cumsum()])) / sizes}
    percents = {f"p{percent}": percent for percent in PERCENTILES} | {"min": 0, "max": 100}
    positions = np.outer(list(percents.values()), sizes - 1) / 100
    ranks = np.array([np.floor(positions), np.ceil(positions)], np.int64)
    values = successes.ranked(np.minimum(ranks, successes.count - 1).ravel()).reshape(ranks.shape)
    low, high = np.where(ranks < successes.count, np.minimum(values, kth), kth)
    candidates |= dict(zip(percents, low + (high - low) * (positions - ranks[0]), strict=True))
    return {name: float(np.minimum(each, kth).max()) for name, each in candidates.items()}
