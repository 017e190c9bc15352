"""History: one metric over time, with a line for each workload on each server."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from prony_analysis.change_points import FEWEST_RUNS, Kind, Shift, find_shifts
from prony_analysis.settings import with_warm_up_apart
from prony_analysis.targets import OF_FAILURES, Metric
from prony_results.dashboard.index import VISIBLE, Index
from prony_results.dashboard.jobs import SERVER_SETTING, Job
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

KIND_WORDS: dict[Kind, str] = {"step": "", "drift": " gradually", "unconfirmed": ", not confirmed"}


class ChangedSetting(Struct):
    setting: str
    before: str
    after: str


class LevelChange(Struct):
    """A `step` begins at this run. In a `drift`, no one run is the cause. `unconfirmed` is a newest run that is far
    off. `before` and `after` are the medians of the two levels."""

    kind: Kind
    before: float
    after: float
    verdict: Literal["better", "worse", "changed"]
    words: str


class Mark(Struct):
    """A run, or a set of `repeats`. `changes` are against the point before it on its line.

    `shift` is there if a step or a drift begins here. It is the change as a share of the old level, or of the new one
    if the old was zero. A run `is_baseline` if a stored benchmark was compared with it.
    """

    job: Job
    value: float
    changes: list[ChangedSetting]
    shift: float | None = None
    level: LevelChange | None = None
    repeats: Repeats | None = None
    is_baseline: bool = False


class Trend(Struct):
    """One that `is_too_short` cannot show a lasting shift yet."""

    model: str
    endpoint: str
    points: list[Mark]
    namespace: str
    workload: str
    workload_id: str
    is_too_short: bool


class History(Page[Trend]):
    """`total` counts the runs, of which the newest are given. The line that has the newest run is first."""

    measure: Measure


class _Point(NamedTuple):
    mark: Mark
    settings: dict[str, str]


def changed_settings(before: dict[str, str], after: dict[str, str]) -> list[ChangedSetting]:
    """The server's come first. One that the server told in only one of the runs has not been seen to change."""
    if before == after:
        return []
    before, after = with_warm_up_apart(before), with_warm_up_apart(after)
    of_server = [name for name in before if name.startswith(SERVER_SETTING) and name in after]
    of_run = [name for name in before | after if not name.startswith(SERVER_SETTING)]
    pairs = ((name, before.get(name, ""), after.get(name, "")) for name in (*of_server, *of_run))
    return [ChangedSetting(*each) for each in pairs if each[1] != each[2]]


@lru_cache(maxsize=256)
def _shifts(values: tuple[float, ...], is_percent: bool) -> list[Shift]:
    """An open page asks for the same lines again and again."""
    return find_shifts(values, is_percent)


def _level_change(shift: Shift, metric: Metric) -> LevelChange:
    moved = shift.after - shift.before
    if metric.unit == "%":
        size = f"{moved:+z.1f} points"
    elif shift.before:
        size = f"{moved / abs(shift.before):+z,.0%}"
    else:
        size = "from zero"
    change = LevelChange(shift.kind, shift.before, shift.after, "changed", size + KIND_WORDS[shift.kind])
    if metric.larger_is_better or metric.smaller_is_better:
        change.verdict = "better" if (moved > 0) == metric.larger_is_better else "worse"
    return change


def _trend(points: list[_Point], metric: Metric) -> Trend:
    marks = [each.mark for each in points]
    for before, after in pairwise(points):
        after.mark.changes = changed_settings(before.settings, after.settings)
    for shift in _shifts(tuple(mark.value for mark in marks), metric.unit == "%"):
        marks[shift.run].level = _level_change(shift, metric)
        if shift.kind != "unconfirmed":
            marks[shift.run].shift = (shift.after - shift.before) / abs(shift.before or shift.after)
    job = marks[-1].job
    return Trend(job.model, job.endpoint, marks, job.namespace, job.workload, job.workload_id, len(marks) < FEWEST_RUNS)


def _points(index: Index, metric: Metric, runs: str, given: dict[str, str], window: str) -> list[_Point]:
    """The oldest first. A set of repeats is whole, even if the window takes in only some of its runs."""
    select = f"SELECT jobs.number, repeats_of, {value_column(metric)} {runs}"
    points = []
    seen_sets = set()
    for number, set_id, value in reversed(index.rows(f"{select} ORDER BY started DESC {window}", given)):
        if not set_id:
            entry = index.entry(number)
            points.append(_Point(Mark(entry.job, value, []), entry.settings))
        elif set_id not in seen_sets:
            seen_sets.add(set_id)
            rows = index.rows(
                f"{select} AND repeats_of = :own AND repeats_of != '' ORDER BY started", given | {"own": set_id}
            )
            values = {row[0]: row[2] for row in rows}
            entries = list(map(index.entry, values))
            job = set_as_job(index, entries)
            repeats = repeats_of(job, metric, list(values.values()))
            mark = Mark(job, value_of_set(index, metric, values), [], repeats=repeats)
            points.append(_Point(mark, entries[0].settings))
    return points


def history_of(
    index: Index, scope: str, metric: Metric, children: bool, limit: int, offset: int = 0, **exactly: str
) -> History:
    where, given = matching(scope, **exactly)
    ended = "(phase = 'Completed' OR too_many_errors)" if metric.tag in OF_FAILURES else "phase = 'Completed'"
    conditions = [where, ended, f"{value_column(metric)} NOT NULL"]
    is_shown = "true" if children else "parent = repeats_of"  # both are empty, or the job is nothing but repeats
    # A copy must not confirm its original's shift.
    same = "first.measurement = jobs.measurement AND first.namespace = jobs.namespace AND first.number < jobs.number"
    conditions += [is_shown, f"NOT EXISTS (SELECT 1 FROM jobs AS first WHERE {same} AND {is_shown})"]
    runs = stored_runs(metric, " AND ".join(conditions))
    with index.steady:
        points = _points(index, metric, runs, given, f"LIMIT {limit} OFFSET {offset}")
        [(total,)] = index.rows(f"SELECT count(*) {runs}", given)
        baselines = set(index.rows(f"SELECT namespace, baseline FROM jobs WHERE baseline != '' AND {VISIBLE}", given))
    lines = defaultdict[object, list[_Point]](list)
    for point in points:
        job = point.mark.job
        point.mark.is_baseline = (job.namespace, job.id) in baselines
        lines[job.namespace, job.endpoint, job.workload_id].append(point)
    trends = [_trend(line, metric) for line in lines.values()]
    trends.sort(key=lambda trend: trend.points[-1].job.started, reverse=True)
    return History(trends, total, measure_of(metric))
