"""What a sweep's points add up to: the knee, the Pareto front and a sentence."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from msgspec import Struct

from prony_analysis.intervals import over_repeats
from prony_analysis.runs import Summary, imported_warnings
from prony_analysis.search import Search
from prony_analysis.settings import LOADS
from prony_analysis.targets import OF_FAILURES, WITHOUT_FAILURES, Metric, Target, number
from prony_common.catalogue import METRICS
from prony_common.checks import Check
from prony_common.outcomes import DEFAULT_MAX_ERROR_RATE, Outcome, has_too_many_errors

SWEEP_FORMAT = 1
STATE_FORMAT = 1
VERDICTS = ("valid", "client-limited", "incomplete")
SPEED = Metric("output_token_throughput_per_user")
TRY_HIGHER = ": try a higher load"
SAME_SHARE = 0.02  # a point leaves the front if another beats it without being more than this behind
# The parameters that set the measured phase's request rate, in any spelling.
OFFERED_RATE = re.compile(r"(--|(phases\.)?profiling\.)?(request.|user.(centric.)?)?rate")
KEY_METRICS = {
    "req/s": Metric("request_throughput"),
    "tokens/s": Metric("output_token_throughput"),
    "tokens/s/user": SPEED,
    "TTFT p50": Metric("time_to_first_token", "p50"),
    "TTFT p99": Metric("time_to_first_token", "p99"),
    "ITL p50": Metric("inter_token_latency", "p50"),
    "latency p50": Metric("request_latency", "p50"),
    "latency p99": Metric("request_latency", "p99"),
    "failed %": Metric("request_error_rate"),
    "tokens/s/GPU": Metric("output_tokens_per_second_per_gpu"),
    "tokens/J": Metric("output_tokens_per_joule"),
    "cost/M tokens": Metric("cost_per_million_output_tokens"),
}


class Point(Struct, kw_only=True):
    """`metrics` has the summary's shape. With repeats, each value is the mean over the whole ones, and `margins` has
    half the confidence interval of the main ones, as a share of that mean. The error rate is of all their requests.
    `checks` are the targets."""

    label: str
    parameters: dict[str, Any]
    folders: list[str]
    verdict: str
    metrics: dict[str, dict[str, Any]]
    checks: list[Check] = []
    margins: dict[str, float] = {}
    outcome: Outcome | None = None
    warnings: list[str] = []
    """What is wrong with the figures of an imported run."""


class Sweep(Struct, kw_only=True):
    """`knees` and `pareto_front` hold labels of points: a knee for each curve over a load. `best` is the label of the
    one with the highest throughput that meets the targets. `not_run` describes the points that have no results."""

    format_version: int = SWEEP_FORMAT
    outcome: Outcome | None = None
    folder: str
    points: list[Point]
    knees: list[str]
    pareto_front: list[str]
    answer: str
    confidence: float = 0.95
    best: str | None = None
    not_run: list[str] = []


class SeriesState(Struct, kw_only=True):
    """How far a sweep or a search has come. It lets an interrupted sweep go on."""

    format_version: int = STATE_FORMAT
    fingerprint: str = ""
    finished: bool = False
    entries: list[str] = []
    """The files and folders at the top that belong to it."""
    done: list[str] = []
    """The folders of the runs that need not be run again."""
    points: dict[str, dict[str, Any]] = {}
    """The parameters of each point, by its label."""
    load: str | None = None
    """The parameter along which the load grows."""
    targets: list[str] | None = None
    """With the next two, what a sweep's points are judged by. An older state has none."""
    max_error_rate: float = DEFAULT_MAX_ERROR_RATE
    confidence: float = 0.95
    search: Search | None = None
    """A search's trials so far."""
    id: str = ""
    """Its address in the dashboard. It stays when the series is resumed or moved."""


def values_of(summaries: list[Summary], left_out: Sequence[Summary] = ()) -> dict[str, dict[str, list[float]]]:
    """By tag and statistic. The figures of failures count every run: one with none, and those that are `left_out`."""
    every = [*summaries, *left_out]
    metrics = dict.fromkeys(
        Metric(tag, statistic)
        for summary in every
        for tag in summary
        if tag in METRICS
        for statistic in summary[tag] or ()
    )
    found: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for metric in metrics:
        counted = every if metric.tag in (*OF_FAILURES, *WITHOUT_FAILURES) else summaries
        if values := metric.to_average([metric.implied_by(summary) for summary in counted]):
            found[metric.tag][metric.statistic] = values
    return found


def margin_key(metric: Metric) -> str:
    return f"{metric.tag}.{metric.statistic}"


def _margins(summaries: list[Summary], confidence: float) -> dict[str, float]:
    margins = {}
    for metric in KEY_METRICS.values():
        values = [value for summary in summaries if (value := metric.of(summary)) is not None]
        if len(values) > 1 and any(values) and metric.unit != "%":
            estimate = over_repeats(np.array(values), confidence)
            margins[margin_key(metric)] = estimate.high / estimate.value - 1
    return margins


def point_of(
    label: str,
    parameters: dict[str, Any],
    summaries: dict[str, Summary],
    targets: list[Target],
    confidence: float = 0.95,
    left_out: Sequence[Summary] = (),
) -> Point:
    """`summaries` are by folder. Of the repeats that are `left_out`, only the failures count."""
    metrics = {
        tag: {"unit": METRICS[tag].unit} | {name: fmean(values) for name, values in statistics.items()}
        for tag, statistics in values_of(list(summaries.values()), left_out).items()
    }
    is_imported = any(summary.get("source") for summary in summaries.values())
    verdicts = {summary.get("verdict") for summary in summaries.values()}
    return Point(
        label=label,
        parameters=parameters,
        folders=list(summaries),
        verdict=next((each for each in reversed(VERDICTS) if each in verdicts), "" if is_imported else "valid"),
        metrics=metrics,
        checks=[target.check(metrics) for target in targets],
        margins=_margins(list(summaries.values()), confidence),
        warnings=[text for summary in summaries.values() for text in imported_warnings(summary)],
    )


def load_among(points: list[Point]) -> str | None:
    """For a sweep that does not say which of its parameters is the load."""
    given = points[0].parameters if points else {}
    return next(
        (name for name, value in given.items() if name.endswith(LOADS) and isinstance(value, int | float)), None
    )


def throughput_metric(points: list[Point]) -> Metric:
    tokens = Metric("output_token_throughput")
    return tokens if any(tokens.of(point.metrics) for point in points) else Metric("request_throughput")


def latency_of(point: Point) -> float:
    """From the due time, so that a wait for a slot counts."""
    return Metric("effective_latency").of(point.metrics) or Metric("request_latency").of(point.metrics) or 0


def speed_metric(points: list[Point]) -> Metric | None:
    metrics = (SPEED, Metric("e2e_output_token_throughput"))
    return next((metric for metric in metrics if all(metric.of(point.metrics) for point in points)), None)


def undominated(scores: list[tuple[float, float]], tolerance: float = 0) -> list[int]:
    """The indices of the pairs that no other beats, where more is better in both."""

    def beats(one: tuple[float, float], other: tuple[float, float]) -> bool:
        leads = [mine - theirs for mine, theirs in zip(one, other, strict=True)]
        margins = [tolerance * abs(theirs) for theirs in other]
        level = all(lead >= -margin for lead, margin in zip(leads, margins, strict=True))
        return level and any(lead > 2 * margin for lead, margin in zip(leads, margins, strict=True))

    return [index for index, own in enumerate(scores) if not any(beats(other, own) for other in scores)]


def curves_of(points: list[Point], load: str | None) -> list[list[Point]]:
    if not load:
        return []
    curves = defaultdict(list)
    for point in sorted((point for point in points if load in point.parameters), key=lambda p: p.parameters[load]):
        curves[repr([value for name, value in point.parameters.items() if name != load])].append(point)
    return [curve for curve in curves.values() if curve[1:]]


def value_words(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def describe_parameters(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value_words(value)}".strip() for name, value in parameters.items())


def describe(point: Point) -> str:
    return describe_parameters(point.parameters)


def _offered_and_achieved(point: Point) -> str:
    """Empty unless a rate was swept."""
    offered = next((value for name, value in point.parameters.items() if OFFERED_RATE.fullmatch(name)), None)
    achieved = Metric("request_throughput").of(point.metrics)
    if not isinstance(offered, int | float) or achieved is None:
        return ""
    return f" ({number(offered)} req/s offered, {number(achieved)} achieved)"


def _has_few_errors(point: Point) -> bool:
    """Failed requests are quick and are not measured, so a point with many only seems to be good."""
    return not has_too_many_errors(point.outcome)


def _counted_from(point: Point) -> str:
    """Waits for a slot or a connection make it longer than the request latency in the table."""
    own = Metric("request_latency").of(point.metrics) or 0
    return " from due time" if latency_of(point) > 1.05 * own > 0 else ""


def _knee(curve: list[Point], throughput: Metric, highest_load: bool) -> tuple[Point | None, str]:
    """Where throughput over latency peaks: past it, latency grows faster than throughput.

    `highest_load` says that the sweep has no higher load than the curve's last: none that failed, or has yet to run.
    """
    if not (candidates := list(filter(_has_few_errors, curve))):
        return None, f"No knee can be found: every point up to {describe(curve[-1])} had too many errors."
    knee = max(candidates, key=lambda point: (throughput.of(point.metrics) or 0) / latency_of(point))
    rate = throughput.of(knee.metrics) or 0
    latency = latency_of(knee)
    measured = f"{throughput.show(rate)} with a mean latency of {number(latency)} ms"
    measured += _counted_from(knee) + _offered_and_achieved(knee)
    if knee is curve[-1] and latency > 2 * latency_of(curve[-2]):
        return (
            None,
            f"The knee may lie between {describe(curve[-2])} and {describe(knee)}. The second gives {measured}.",
        )
    if knee is curve[-1]:
        has_missed = any(check.status == "fail" for check in knee.checks)
        advice = TRY_HIGHER if highest_load and not has_missed else ""
        return None, f"No knee up to {describe(knee)}, which gives {measured}{advice}."
    after = curve[curve.index(knee) + 1]
    gain = (throughput.of(after.metrics) or 0) / rate - 1
    cost = latency_of(after) / latency - 1
    beyond = f"the next point changes throughput by {gain:+z.0%} and latency by {cost:+z.0%}".replace("+0%", "0%")
    if after.outcome and not _has_few_errors(after):
        beyond = f"at the next point, {after.outcome.failed_share or 0:.1%} of the requests failed"
    where = "at or below" if knee is curve[0] else "at"
    return knee, f"The knee is {where} {describe(knee)}: {measured}; {beyond}."


def _without_latencies(points: list[Point]) -> str:
    throughput = throughput_metric(points)
    whole = [point for point in points if throughput.of(point.metrics) and point.verdict != "incomplete"]
    if not whole:
        return "No point is complete and has a successful request."
    best = max(whole, key=lambda point: throughput.of(point.metrics) or 0)
    where = f", at {describe(best)}{_offered_and_achieved(best)}" if best.parameters else ""
    highest = f"The highest throughput is {throughput.show(throughput.of(best.metrics) or 0)}{where}."
    return f"{highest} A knee cannot be found, since not every point has a request latency."


def _has_highest_load(curve: list[Point], planned: list[dict[str, Any]], load: str) -> bool:
    last = curve[-1].parameters
    alike = (each for each in planned if load in each and each | {load: last[load]} == last)
    return all(each[load] <= last[load] for each in alike)


def conclude(folder: str, points: list[Point], load: str | None, not_run: Sequence[dict[str, Any]] = ()) -> Sweep:
    """`load` names the parameter that is a concurrency or a rate. `not_run` has the parameters of further points."""
    sweep = Sweep(folder=folder, points=points, knees=[], pareto_front=[], answer="")
    sweep.not_run = [describe_parameters(each) for each in not_run]
    throughput = throughput_metric(points)
    usable = [
        point
        for point in points
        if throughput.of(point.metrics) and latency_of(point) and point.verdict != "incomplete"
    ]
    # Some tools' results have no request latency, and a knee among the rest would leave those out unnoticed.
    if not usable or any(throughput.of(point.metrics) and not latency_of(point) for point in points):
        sweep.answer = _without_latencies(points)
        return sweep
    curves = curves_of(usable, load)
    usable = list(filter(_has_few_errors, usable)) or usable
    speed = speed_metric(usable)
    scores = [(throughput.of(p.metrics) or 0, (speed and speed.of(p.metrics)) or 1 / latency_of(p)) for p in usable]
    front = sorted(undominated(scores, SAME_SHARE), key=scores.__getitem__)
    planned = [*(point.parameters for point in points), *not_run]
    knees = [_knee(curve, throughput, _has_highest_load(curve, planned, load or "")) for curve in curves]
    best = max(usable, key=lambda point: throughput.of(point.metrics) or 0)
    rate = throughput.show(throughput.of(best.metrics) or 0)
    sentences = [sentence for _, sentence in knees] if len(knees) <= 4 else []
    if not sentences:
        latency = f"{number(latency_of(best))} ms{_counted_from(best)}"
        lone = f"Over {len(best.folders)} runs the throughput was {rate}, with a mean latency of {latency}."
        highest = f"The highest throughput is {rate}, at {describe(best)}{_offered_and_achieved(best)}."
        sentences = [highest if best.parameters else lone]
        if best.parameters and best.outcome and not _has_few_errors(best):
            sentences.append(f"But {best.outcome.failed_share or 0:.1%} of its requests failed.")
    if best.checks and best.parameters:
        meeting = [point for point in usable if all(check.passed for check in point.checks)]
        top = max(meeting, key=lambda point: throughput.of(point.metrics) or 0, default=None)
        sweep.best = top.label if top else None
        sentences.append(
            f"The best point that meets the targets is {describe(top)}." if top else "No point meets the targets."
        )
    if limited := sum(point.verdict == "client-limited" and _has_few_errors(point) for point in usable):
        where = f" at {limited} of the {len(points)} points" if len(points) > 1 else ""
        sentences.append(f"The client was the limit{where}.")
    sweep.knees = [knee.label for knee, _ in knees if knee]
    sweep.pareto_front = [usable[index].label for index in front if _has_few_errors(usable[index])]
    sweep.answer = " ".join(sentences)
    return sweep
