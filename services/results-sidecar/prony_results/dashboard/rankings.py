"""One metric across runs: ranked within each workload, and over time."""

from collections import defaultdict
from statistics import median

from msgspec import Struct

from prony_analysis.targets import Metric
from prony_results.dashboard.index import METRIC_NUMBERS, Index
from prony_results.dashboard.jobs import SERVER_SETTING, Entry, Job
from prony_results.dashboard.listing import Page, matching

FEWEST_BEFORE = 3
MOST_BEFORE = 10
SMALLEST_SHIFT = 0.1
DEVIATIONS = 6


class Measure(Struct):
    metric: str
    statistic: str
    title: str
    unit: str
    larger_is_better: bool


class Rank(Struct):
    value: float
    job: Job


class Board(Struct):
    """The best of the `runs` completed runs of one workload. A run with too many errors is not ranked."""

    workload: str
    runs: int
    ranks: list[Rank]
    workload_id: str


class Leaderboard(Page[Board]):
    measure: Measure


class ChangedSetting(Struct):
    setting: str
    before: str
    after: str


class Mark(Struct):
    """`changes` are against the run before. `shift` is the share by which the value left the level of the workload's
    earlier runs, if it clearly did."""

    job: Job
    value: float
    changes: list[ChangedSetting]
    shift: float | None


class Trend(Struct):
    model: str
    endpoint: str
    points: list[Mark]


class History(Page[Trend]):
    """`total` counts the runs, of which the newest are given."""

    measure: Measure


def measure_of(metric: Metric) -> Measure:
    return Measure(metric.tag, metric.statistic, metric.title, metric.unit, metric.larger_is_better)


def _measured(metric: Metric, where: str) -> str:
    chosen = f"metric = {METRIC_NUMBERS[metric.tag]} AND {metric.statistic} NOT NULL AND phase = 'Completed'"
    return f"FROM jobs CROSS JOIN figures USING (number) WHERE {chosen} AND {where}"


def _values(index: Index, metric: Metric, chosen: str, given: dict[str, str]) -> list[tuple[float, Entry]]:
    query = f"SELECT number, {metric.statistic} {chosen}"
    with index.steady:
        return [(value, index.entry(number)) for number, value in index.rows(query, given)]


def leaderboard(
    index: Index, scope: str, metric: Metric, top: int, limit: int, offset: int, **exactly: str
) -> Leaderboard:
    where, given = matching(scope, **exactly)
    runs = _measured(metric, f"{where} AND NOT too_many_errors")
    best = "DESC" if metric.larger_is_better else "ASC"
    order = "count(*) = 1, min(parent != ''), max(started) DESC"  # contests first, and sweeps' points after
    groups = index.rows(f"SELECT workload_id, count(*) {runs} GROUP BY 1 ORDER BY {order}", given)
    ranked = f"{runs} AND workload_id = :own ORDER BY 2 {best}, started LIMIT {top}"
    boards = []
    for workload_id, count in groups[offset : offset + limit]:
        found = _values(index, metric, ranked, given | {"own": workload_id})
        ranks = [Rank(value, entry.job) for value, entry in found]
        if ranks:  # none, if the runs were removed in the meantime
            boards.append(Board(ranks[0].job.workload, count, ranks, workload_id))
    return Leaderboard(boards, len(groups), measure_of(metric))


def shift_of(value: float, earlier: list[float]) -> float | None:
    if len(earlier) < FEWEST_BEFORE or not (level := median(earlier)):
        return None
    scatter = median(abs(each - level) for each in earlier)
    return value / level - 1 if abs(value - level) > max(SMALLEST_SHIFT * abs(level), DEVIATIONS * scatter) else None


def changed_settings(before: dict[str, str], after: dict[str, str]) -> list[ChangedSetting]:
    """The server's come first. One that the server told in only one of the runs has not been seen to change."""
    of_server = [name for name in before if name.startswith(SERVER_SETTING) and name in after]
    of_run = [name for name in before | after if not name.startswith(SERVER_SETTING)]
    pairs = ((name, before.get(name, ""), after.get(name, "")) for name in (*of_server, *of_run))
    return [ChangedSetting(*each) for each in pairs if each[1] != each[2]]


def history(index: Index, scope: str, metric: Metric, children: bool, limit: int, **exactly: str) -> History:
    where, given = matching(scope, **exactly)
    runs = _measured(metric, where if children else f"{where} AND parent = ''")
    trends: dict[tuple[str, str], list[Mark]] = defaultdict(list)
    levels = defaultdict[object, list[float]](list)
    settings = dict[object, dict[str, str]]()
    for value, entry in reversed(_values(index, metric, f"{runs} ORDER BY started DESC LIMIT {limit}", given)):
        job = entry.job
        key = (job.model, job.endpoint)
        level = levels[job.model, job.endpoint, job.workload_id]
        shift = shift_of(value, level[-MOST_BEFORE:])
        trends[key].append(Mark(job, value, changed_settings(settings.get(key, entry.settings), entry.settings), shift))
        if shift:
            level.clear()  # a new level is marked once
        level.append(value)
        settings[key] = entry.settings
    newest_first = sorted(trends.items(), key=lambda pair: pair[1][-1].job.started, reverse=True)
    [(total,)] = index.rows(f"SELECT count(*) {runs}", given)
    return History([Trend(*key, points) for key, points in newest_first], total, measure_of(metric))
