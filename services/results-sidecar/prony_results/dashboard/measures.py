"""What the leaderboard and History share: the metric that was chosen, and a set of repeats as one result."""

from statistics import fmean
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from prony_analysis.intervals import over_repeats
from prony_analysis.runs import point_label
from prony_analysis.targets import ERRORS, FAILED, WITHOUT_CUT_OFF, WITHOUT_FAILURES, Metric
from prony_results.dashboard.index import METRIC_NUMBERS, Index
from prony_results.dashboard.jobs import Entry, Job, with_means

CONFIDENCE = 0.95
Direction = Literal["higher", "lower", "neither"]


class Measure(Struct):
    """`better` is `neither` for a figure such as a length or a count of requests."""

    metric: str
    statistic: str
    title: str
    unit: str
    larger_is_better: bool
    better: Direction


class Repeats(Struct):
    """The value is their mean, and `low` to `high` its 95% interval. /compare takes the set's `id` as a job."""

    id: str
    count: int
    low: float | None
    high: float | None


def measure_of(metric: Metric) -> Measure:
    better: Direction = "neither"
    if metric.larger_is_better:
        better = "higher"
    elif metric.smaller_is_better:
        better = "lower"
    return Measure(metric.tag, metric.statistic, metric.title, metric.unit, metric.larger_is_better, better)


def value_column(metric: Metric) -> str:
    """For a query of `stored_runs`. It gives what `Metric.implied_by` and `Metric.to_average` do."""
    if metric == ERRORS:  # some summaries have only the counts of requests
        return "coalesce(avg, 100 * failed_share)"
    if metric == FAILED:
        return "coalesce(avg, CASE WHEN failed_share = 0 THEN 0 END)"
    if metric.tag not in WITHOUT_FAILURES:
        return metric.statistic
    repeats = "other.repeats_of = jobs.repeats_of AND other.repeats_of != '' AND other.workload_id != ''"
    is_infinite = f"other.failed_share > 0 AND ({_own_figure(metric, 'other')}) ISNULL"
    in_a_repeat = f"SELECT 1 FROM jobs AS other WHERE {repeats} AND {is_infinite}"
    return f"CASE WHEN NOT EXISTS ({in_a_repeat}) THEN {metric.statistic} END"


def _own_figure(metric: Metric, job: str) -> str:
    row = f"own.metric = {METRIC_NUMBERS[metric.tag]} AND own.number = {job}.number"
    return f"SELECT own.{metric.statistic} FROM figures AS own WHERE {row}"


def _metric_to_read(metric: Metric) -> str:
    """Where no request failed or was cut off, the plain figure stands for the one that counts those."""
    own = METRIC_NUMBERS[metric.tag]
    if plain := WITHOUT_FAILURES.get(metric.tag):
        return f"CASE WHEN failed_share = 0 THEN {METRIC_NUMBERS[plain]} ELSE {own} END"
    if plain := WITHOUT_CUT_OFF.get(metric.tag):
        return f"CASE WHEN ({_own_figure(metric, 'jobs')}) ISNULL THEN {METRIC_NUMBERS[plain]} ELSE {own} END"
    return str(own)


def stored_runs(metric: Metric, where: str) -> str:
    figures = f"figures ON metric = {_metric_to_read(metric)} AND figures.number = jobs.number"
    return f"FROM jobs LEFT JOIN {figures} WHERE workload_id != '' AND {where}"


def value_of_set(index: Index, metric: Metric, values: dict[int, float]) -> float:
    """`values` are by the runs' numbers. The error rate is that of all their requests."""
    ended = None
    if metric == ERRORS and len(values) > 1 and any(values.values()):
        runs = stored_runs(FAILED, f"jobs.number IN ({', '.join(map(str, values))})")
        counts = dict(index.rows(f"SELECT jobs.number, coalesce(requests, 0) + coalesce(avg, 0) {runs}", {}))
        ended = [max(1, counts[number]) for number in values]
    return fmean(values.values(), ended)


def set_as_job(index: Index, repeats: list[Entry]) -> Job:
    """The job that they belong to, with their name, workload, mean figures and worst verdict."""
    first = repeats[0].job
    parent = index.find(first.parent, first.namespace)
    job = parent.job if parent else first
    name = job.name if job.id == first.repeats_of else point_label(first.name.split("/"))
    own = {key: getattr(first, key) for key in ("load", "workload", "workload_id", "repeats_of", "model", "endpoint")}
    job = replace(job, name=name, started=first.started, runs=len(repeats), **own)
    return with_means(job, [each.job for each in repeats])


def repeats_of(job: Job, metric: Metric, values: list[float]) -> Repeats:
    if len(values) < 2:
        return Repeats(job.repeats_of, len(values), None, None)
    estimate = over_repeats(np.array(values), CONFIDENCE)
    low = estimate.low if min(values) < 0 else max(0.0, estimate.low)
    is_a_share = metric.unit == "%" and max(values) <= 100
    return Repeats(job.repeats_of, len(values), low, min(100.0, estimate.high) if is_a_share else estimate.high)
