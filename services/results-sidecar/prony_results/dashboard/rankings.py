"""The leaderboard: one metric, ranked within each workload."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec import Struct

from prony_analysis.targets import Metric
from prony_results.dashboard.index import Index
from prony_results.dashboard.jobs import Job
from prony_results.dashboard.listing import Page, matching
from prony_results.dashboard.measures import (
    Measure,
    Repeats,
    measure_of,
    repeats_of,
    set_as_job,
    stored_runs,
    value_column,
    value_of_set,
)

REASONS = {
    "errors": "had too many errors",
    "missed": "missed a target or another limit",
    "incomplete": "did not finish",
    "unmeasured": "did not measure this",
}
DIRECTIONS = {
    "higher": "Higher is better.",
    "lower": "Lower is better.",
    "neither": "The highest is first. Neither more nor less of this is better.",
}
# The first in the order of the alphabet is the one to tell.
FAULT = """CASE WHEN too_many_errors THEN 'errors' WHEN phase != 'Completed' THEN 'incomplete'
    WHEN status = 'missed' THEN 'missed' END"""
# A job that is only repeats was judged on their mean, so it speaks for them. Those of a sweep's point go out together.
FAULT_OF_SET = f"""coalesce(
    (SELECT coalesce({FAULT}, '') FROM jobs AS whole WHERE whole.id = jobs.repeats_of),
    (SELECT min({FAULT}) FROM jobs AS other WHERE other.repeats_of = jobs.repeats_of AND other.repeats_of != ''))"""


class Rank(Struct):
    """Equal values share a `place`. `against_first` is the difference from the first value, as a share of it."""

    value: float
    job: Job
    place: int
    against_first: float | None
    repeats: Repeats | None


class LeftOut(Struct):
    """`words` go on from a count of runs."""

    reason: str
    words: str
    runs: int


class Board(Struct):
    """The ranks of one workload: `total` in all, of `runs` runs, since a set of repeats has one rank."""

    workload: str
    runs: int
    ranks: list[Rank]
    workload_id: str
    total: int
    left_out: list[LeftOut]


class Leaderboard(Page[Board]):
    """`left_out` counts the runs of every workload, also of those that have no rank and so no board."""

    measure: Measure
    direction: str
    left_out: list[LeftOut]


@dataclass
class _Tally:
    """The runs of one workload."""

    ranked: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    order: tuple[bool, bool, float] = (True, True, 0)


def _reason(metric: Metric) -> str:
    """Why a run is not ranked, or null."""
    fault = f"CASE WHEN repeats_of = '' THEN {FAULT} ELSE nullif({FAULT_OF_SET}, '') END"
    return f"coalesce({fault}, CASE WHEN {value_column(metric)} ISNULL THEN 'unmeasured' END)"


def _left_out(counts: Counter[str]) -> list[LeftOut]:
    return [LeftOut(reason, words, counts[reason]) for reason, words in REASONS.items() if counts[reason]]


def _tallies(index: Index, metric: Metric, where: str, given: dict[str, str]) -> dict[str, _Tally]:
    columns = f"workload_id, {_reason(metric)}, count(DISTINCT measurement), min(parent != repeats_of), max(started)"
    tallies = defaultdict[str, _Tally](_Tally)
    for workload_id, reason, count, in_sweeps, newest in index.rows(
        f"SELECT {columns} {stored_runs(metric, where)} GROUP BY 1, 2", given
    ):
        tally = tallies[workload_id]
        if reason:
            tally.left_out[reason] = count
        else:
            tally.ranked = count
            tally.order = (count == 1, in_sweeps, -newest)  # contests first, and sweeps' points after
    return tallies


def _ranks(index: Index, metric: Metric, where: str, given: dict[str, str], shown: slice) -> tuple[list[Rank], int]:
    runs = stored_runs(metric, f"{where} AND workload_id = :own AND {_reason(metric)} ISNULL")
    results = defaultdict[object, dict[int, float]](dict)
    # With min(), SQLite takes the other columns from that row: the original, which is indexed before its copies.
    columns = f"min(jobs.number), repeats_of, {value_column(metric)}"
    for number, set_id, value in index.rows(f"SELECT {columns} {runs} GROUP BY measurement ORDER BY started", given):
        results[set_id or number][number] = value
    means = {key: value_of_set(index, metric, values) for key, values in results.items()}
    ordered = sorted(means, key=means.__getitem__, reverse=not metric.smaller_is_better)
    values = [means[key] for key in ordered]
    ranks = []
    for key in ordered[shown]:
        entries = [index.entry(number) for number in results[key]]
        is_set = isinstance(key, str)
        job = set_as_job(index, entries) if is_set else entries[0].job
        against_first = (means[key] - values[0]) / abs(values[0]) if values[0] else None
        repeats = repeats_of(job, metric, list(results[key].values())) if is_set else None
        ranks.append(Rank(means[key], job, values.index(means[key]) + 1, against_first, repeats))
    return ranks, len(ordered)


@lru_cache(maxsize=16)
def _leaderboard(
    index: Index,
    _changes: int,
    scope: str,
    metric: Metric,
    top: int,
    limit: int,
    offset: int,
    skip: int,
    **exactly: str,
) -> Leaderboard:
    where, given = matching(scope, **exactly)
    boards = []
    tallies = _tallies(index, metric, where, given)
    contested = sorted((key for key in tallies if tallies[key].ranked), key=lambda key: tallies[key].order)
    for workload_id in contested[offset : offset + limit]:
        own = given | {"own": workload_id}
        ranks, total = _ranks(index, metric, where, own, slice(skip, skip + top))
        [(label,)] = index.rows(f"SELECT workload FROM jobs WHERE workload_id = :own AND {where} LIMIT 1", own)
        label = ranks[0].job.workload if ranks else label
        tally = tallies[workload_id]
        boards.append(Board(label, tally.ranked, ranks, workload_id, total, _left_out(tally.left_out)))
    measure = measure_of(metric)
    left_out = _left_out(sum((tally.left_out for tally in tallies.values()), Counter()))
    return Leaderboard(boards, len(contested), measure, DIRECTIONS[measure.better], left_out)


def leaderboard(
    index: Index, scope: str, metric: Metric, top: int, limit: int, offset: int, skip: int = 0, **exactly: str
) -> Leaderboard:
    """`limit` and `offset` choose the boards, and `top` and `skip` the ranks of each.

    It looks at every run, so it is made again only when the index has changed.
    """
    with index.steady:
        [(changes,)] = index.rows("SELECT total_changes()", {})
        return _leaderboard(index, changes, scope, metric, top, limit, offset, skip, **exactly)
