"""Whether runs differ by more than noise."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from prony_analysis import intervals
from prony_analysis.comparability import doubts, unlike
from prony_analysis.intervals import FEWEST_VALUES, Estimate
from prony_analysis.requests import Requests, read_requests
from prony_analysis.runs import Run, find_runs
from prony_analysis.targets import Metric, Target, number, parse_targets
from prony_analysis.timeline import Floats
from prony_common.checks import Check, pass_or_fail
from prony_common.errors import PronyError, UsageError

COMPARED = (
    *(
        Metric(tag, statistic)
        for tag in ("time_to_first_token", "inter_token_latency", "request_latency")
        for statistic in ("p50", "p99")
    ),
    Metric("request_throughput"),
    Metric("output_token_throughput"),
    Metric("request_error_rate"),
)
SMALLEST_CHANGE = 0.02
GATE_CONFIDENCE = 0.90  # 95% on the one side that matters
# The quantity in each request that a rate adds up.
RATES = {
    "request_throughput": None,
    "output_token_throughput": "output_sequence_length",
    "input_token_throughput": "input_sequence_length",
    "goodput": "good_request_count",
}


class Change(Struct, kw_only=True):
    """`change`, `low` and `high` are shares of `base`; for a metric in percent they are points."""

    metric: str
    statistic: str
    unit: str
    base: float
    new: float
    change: float | None
    low: float | None
    high: float | None
    verdict: Literal["better", "worse", "no detectable change", "unknown"]


class Pair(Struct, kw_only=True):
    base: str
    new: str
    method: str
    changes: list[Change]
    checks: list[Check]
    warnings: list[str]
    answer: str


class Comparison(Struct, kw_only=True):
    confidence: float
    comparisons: list[Pair]
    passed: bool
    answer: str


class Side:
    """One run, or its repeats."""

    def __init__(self, label: str, runs: list[Run], extra: list[Metric]) -> None:
        self.label = label
        self.runs = runs
        self._metrics = [*COMPARED, *extra]

    @cached_property
    def requests(self) -> Requests | None:
        tags = [
            RATES.get(metric.tag) or metric.tag
            for metric in self._metrics
            if metric.distributed or RATES.get(metric.tag)
        ]
        return read_requests(self.runs[0].records_path, tags)

    def values(self, metric: Metric) -> Floats:
        return np.array([value for run in self.runs if (value := metric.of(run.summary)) is not None])

    def estimate(self, metric: Metric, confidence: float, other: "Side") -> Estimate | None:
        values = self.values(metric)
        others = other.values(metric)
        if len(values) > 1:
            return intervals.over_repeats(values, confidence, others if len(others) > 1 else None)
        if not self.requests or not (found := _within_run(self.runs[0], self.requests, metric, confidence)):
            return None
        return Estimate(*(float(values[0]) + each - found.value for each in found))


def _rate(run: Run, requests: Requests, metric: Metric, confidence: float) -> Estimate | None:
    """A rate is an amount over a time, and both add up request by request."""
    ok = requests.ok
    tag = RATES[metric.tag]
    amounts: Floats = np.nan_to_num(requests.metrics[tag][ok]) if tag else np.ones(ok.sum())
    if run.closed_loop:  # by Little's law, the latencies are what takes the time
        times = (requests.end - requests.due)[ok]
    else:
        order = requests.end[ok].argsort()
        times = np.diff(requests.end[ok][order])
        amounts = amounts[order][1:]
    if len(times) < FEWEST_VALUES or times.mean() <= 0 or not amounts.any():
        return None
    shares = intervals.mean_of(amounts / amounts.mean() - times / times.mean(), confidence)
    return Estimate(*((1 + share) * run.figure(metric.tag) for share in shares))


def _within_run(run: Run, requests: Requests, metric: Metric, confidence: float) -> Estimate | None:
    if metric.tag in RATES:
        return _rate(run, requests, metric, confidence)
    if metric.tag == "request_error_rate" and len(requests) >= FEWEST_VALUES:
        found = intervals.mean_of(np.where(requests.ok, 0.0, 100.0), confidence)
        return found._replace(high=max(found.high, -100 * np.log(1 - confidence) / len(requests)))
    if not metric.distributed or len(series := requests.known(metric.tag)) < FEWEST_VALUES:
        return None
    if metric.share_above is None:
        return intervals.mean_of(series, confidence)
    return intervals.quantile_of(series, 1 - metric.share_above, confidence) if 0 < metric.share_above < 1 else None


def _spread(base: Side, new: Side, metric: Metric, confidence: float) -> Estimate | None:
    before = base.estimate(metric, confidence, new)
    after = new.estimate(metric, confidence, base)
    return intervals.difference(before, after) if before and after else None


def _change(base: Side, new: Side, metric: Metric, confidence: float) -> Change:
    before, after = (float(side.values(metric).mean()) for side in (base, new))
    spread = _spread(base, new, metric, confidence)
    scale = 1 if metric.unit == "%" else abs(before)
    verdict: Any = "unknown"
    if spread:
        detected = (spread.low > 0 or spread.high < 0) and abs(after - before) >= SMALLEST_CHANGE * abs(before)
        verdict = "no detectable change"
        if detected:
            verdict = "better" if (after > before) == metric.larger_is_better else "worse"
    low, high = (max(spread.low, -before) / scale, spread.high / scale) if spread and scale else (None, None)
    return Change(
        metric=metric.tag, statistic=metric.statistic, unit=metric.unit, base=before, new=after,
        change=(after - before) / scale if scale else None, low=low, high=high, verdict=verdict,
    )  # fmt: skip


def signed(change: Change, amount: float | None) -> str:
    if amount is None:
        return ""
    return f"{amount:+.1f} points" if change.unit == "%" else f"{amount:+,.{0 if abs(amount) >= 1 else 1}%}"


def _clearly(spread: Estimate, change: float) -> bool:
    """Whether it goes the way of the change, beyond noise, and by a fair part of it."""
    return spread.low * change > 0 and spread.high * change > 0 and abs(spread.value) >= abs(change) / 4


def _gate(base: Side, new: Side, target: Target) -> Check:
    metric = target.metric
    (before, after) = (side.values(target.metric) for side in (base, new))
    if not len(after) or (target.of != "value" and not len(before)):
        return Check(
            target.text, "unknown", f"the {metric.title} was not measured in {base.label if len(after) else new.label}"
        )
    if target.of == "value":
        return Check(
            target.text,
            pass_or_fail(not target.holds(after.mean())),
            f"the {metric.title} is {metric.show(after.mean())}",
        )
    was = float(before.mean())
    now = float(after.mean())
    moved = now - was if target.of == "difference" else (now - was) / (abs(was) or 1e-12)
    detail = f"the {metric.title} went from {number(was)} to {metric.show(now)}" + (
        f" ({now / was - 1:+.1%})" if was else ""
    )
    # A tail is noisy, so a median that clearly moved the same way vouches for it.
    witnesses = {metric, Metric(metric.tag, "p50")} if metric.distributed else {metric}
    spreads = [_spread(base, new, each, GATE_CONFIDENCE) for each in witnesses]
    real = any(not each or _clearly(each, now - was) for each in spreads)
    if target.holds(moved) and not target.holds(0) and not real:
        return Check(target.text, "pass", f"{detail}, which is past the limit but within the noise; send more requests")
    return Check(target.text, pass_or_fail(not target.holds(moved)), detail)


def _answer(changes: list[Change], new: str, base: str) -> str:
    def largest(verdict: str) -> str:
        found = [change for change in changes if change.verdict == verdict]
        top = max(found, key=lambda row: (row.statistic != "p99", min(abs(row.low or 0), abs(row.high or 0))))
        metric = Metric(top.metric, top.statistic)
        more = f", and {len(found) - 1} more" if found[1:] else ""
        went = f"went from {number(top.base)} to {metric.show(top.new)}"
        return f"the {metric.title} {went} ({signed(top, top.change)}){more}"

    verdicts = {change.verdict for change in changes}
    if {"better", "worse"} <= verdicts:
        return f"{new} is mixed beside {base}. Worse: {largest('worse')}. Better: {largest('better')}."
    if verdict := next((each for each in ("worse", "better") if each in verdicts), None):
        return f"{new} is {verdict} than {base}: {largest(verdict)}."
    if verdicts <= {"unknown"}:
        return f"There is too little to tell whether {new} differs from {base}."
    return f"No detectable change from {base} to {new}."


def compare_pair(base: Side, new: Side, gates: list[Target], confidence: float) -> Pair:
    wanted = dict.fromkeys([*COMPARED, *(gate.metric for gate in gates)])
    metrics = [metric for metric in wanted if len(base.values(metric)) and len(new.values(metric))]
    metrics = [
        metric for metric in metrics if metric.unit != "%" or base.values(metric).any() or new.values(metric).any()
    ]
    # Each interval is wider than asked, so that all of them together hold with that confidence.
    changes = [_change(base, new, metric, 1 - (1 - confidence) / len(metrics)) for metric in metrics]
    methods = dict.fromkeys("repeats" if side.runs[1:] else "requests" for side in (base, new))
    warnings = [*unlike(base.runs[0], new.runs[0])]
    for side in (base, new):
        warnings += doubts(side.label, side.runs, metrics, bool(side.runs[1:] or side.requests))
    return Pair(
        base=base.label,
        new=new.label,
        method=" and ".join(methods),
        changes=changes,
        checks=[_gate(base, new, gate) for gate in gates],
        warnings=list(dict.fromkeys(warnings)),
        answer=_answer(changes, new.label, base.label),
    )


def compare(pairs: list[tuple[Side, Side]], gates: list[Target], confidence: float) -> Comparison:
    compared = [compare_pair(base, new, gates, confidence) for base, new in pairs]
    passed = all(check.passed for pair in compared for check in pair.checks)
    worse = [pair for pair in compared if any(change.verdict == "worse" for change in pair.changes)]
    answer = compared[0].answer
    if compared[1:]:
        listing = ", ".join(pair.new for pair in worse)
        answer = (
            f"{len(worse)} of {len(compared)} got worse: {listing}."
            if worse
            else f"None of the {len(compared)} is detectably worse."
        )
    return Comparison(confidence=confidence, comparisons=compared, passed=passed, answer=answer)


def pair_up(
    found: list[tuple[str, dict[str, list[Run]]]], extra: list[Metric], note: Callable[[str], None]
) -> list[tuple[Side, Side]]:
    """The first with each of the others; sweeps go point by point."""
    sides = [
        {point: Side(f"{name}/{point}".rstrip("/"), runs, extra) for point, runs in points.items()}
        for name, points in found
    ]
    pairs = []
    for (name, _), new in zip(found[1:], sides[1:], strict=True):
        if not (shared := [point for point in sides[0] if point in new]):
            held = next(side.label for each in (sides[0], new) for point, side in each.items() if point)
            raise PronyError(
                f"{found[0][0]} and {name} have no point of a sweep in common.", f"Give single runs, such as {held}"
            )
        if lone := [side.label for each in (sides[0], new) for point, side in each.items() if point not in shared]:
            note(f"Left out, since the other sweep lacks them: {', '.join(lone)}.")
        pairs += [(sides[0][point], new[point]) for point in shared]
    return pairs


def compare_folders(
    paths: list[Path], fail_on: list[str], confidence: float, note: Callable[[str], None]
) -> Comparison:
    gates = parse_targets(fail_on, "--fail-on", changes=True)
    if not isinstance(confidence, float) or not 0.5 <= confidence < 1:
        raise UsageError("The confidence level must be from 0.5 to below 1.", "Write it like 0.95 or 95%.")
    found = [(str(path), find_runs(path)) for path in paths]
    return compare(pair_up(found, [gate.metric for gate in gates], note), gates, confidence)


def rows_of(pair: Pair) -> list[list[str]]:
    rows = [["", "base", "new", "change", "interval", ""]]
    for change in pair.changes:
        metric = Metric(change.metric, change.statistic)
        interval = "" if change.low is None else f"{signed(change, change.low)} to {signed(change, change.high)}"
        rows.append(
            [
                metric.title,
                metric.show(change.base),
                metric.show(change.new),
                signed(change, change.change),
                interval,
                change.verdict,
            ]
        )
    return rows
