"""Whether runs differ by more than noise."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from prony_analysis import intervals
from prony_analysis.comparability import doubts, unlike
from prony_analysis.intervals import FEWEST_VALUES, Estimate
from prony_analysis.requests import Requests, read_requests
from prony_analysis.runs import Run
from prony_analysis.targets import Check, Figure, Target, number
from prony_analysis.timeline import Floats
from prony_common.errors import PronyError

FIGURES = (
    *(
        Figure(tag, statistic)
        for tag in ("time_to_first_token", "inter_token_latency", "request_latency")
        for statistic in ("p50", "p99")
    ),
    Figure("request_throughput"),
    Figure("output_token_throughput"),
    Figure("request_error_rate"),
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
    """`change`, `low` and `high` are shares of `base`; for a figure in percent they are points."""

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

    def __init__(self, label: str, runs: list[Run], extra: list[Figure]) -> None:
        self.label = label
        self.runs = runs
        self._figures = [*FIGURES, *extra]

    @cached_property
    def requests(self) -> Requests | None:
        tags = [
            RATES.get(figure.tag) or figure.tag
            for figure in self._figures
            if figure.distributed or RATES.get(figure.tag)
        ]
        return read_requests(self.runs[0].records_path, tags)

    def values(self, figure: Figure) -> Floats:
        return np.array([value for run in self.runs if (value := figure.of(run.summary)) is not None])

    def estimate(self, figure: Figure, confidence: float, other: "Side") -> Estimate | None:
        values = self.values(figure)
        others = other.values(figure)
        if len(values) > 1:
            return intervals.over_repeats(values, confidence, others if len(others) > 1 else None)
        if not self.requests or not (found := _within_run(self.runs[0], self.requests, figure, confidence)):
            return None
        return Estimate(*(float(values[0]) + each - found.value for each in found))


def _rate(run: Run, requests: Requests, figure: Figure, confidence: float) -> Estimate | None:
    """A rate is an amount over a time, and both add up request by request."""
    ok = requests.ok
    tag = RATES[figure.tag]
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
    return Estimate(*((1 + share) * run.figure(figure.tag) for share in shares))


def _within_run(run: Run, requests: Requests, figure: Figure, confidence: float) -> Estimate | None:
    if figure.tag in RATES:
        return _rate(run, requests, figure, confidence)
    if figure.tag == "request_error_rate" and len(requests) >= FEWEST_VALUES:
        found = intervals.mean_of(np.where(requests.ok, 0.0, 100.0), confidence)
        return found._replace(high=max(found.high, -100 * np.log(1 - confidence) / len(requests)))
    if not figure.distributed or len(series := requests.known(figure.tag)) < FEWEST_VALUES:
        return None
    if figure.share_above is None:
        return intervals.mean_of(series, confidence)
    return intervals.quantile_of(series, 1 - figure.share_above, confidence) if 0 < figure.share_above < 1 else None


def _spread(base: Side, new: Side, figure: Figure, confidence: float) -> Estimate | None:
    before = base.estimate(figure, confidence, new)
    after = new.estimate(figure, confidence, base)
    return intervals.difference(before, after) if before and after else None


def _change(base: Side, new: Side, figure: Figure, confidence: float) -> Change:
    before, after = (float(side.values(figure).mean()) for side in (base, new))
    spread = _spread(base, new, figure, confidence)
    scale = 1 if figure.unit == "%" else abs(before)
    verdict: Any = "unknown"
    if spread:
        detected = (spread.low > 0 or spread.high < 0) and abs(after - before) >= SMALLEST_CHANGE * abs(before)
        verdict = (
            "no detectable change"
            if not detected
            else "better"
            if (after > before) == figure.larger_is_better
            else "worse"
        )
    low, high = (max(spread.low, -before) / scale, spread.high / scale) if spread and scale else (None, None)
    return Change(
        metric=figure.tag, statistic=figure.statistic, unit=figure.unit, base=before, new=after,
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
    figure = target.figure
    (before, after) = (side.values(target.figure) for side in (base, new))
    if not len(after) or (target.of != "value" and not len(before)):
        return Check(
            target.text, False, f"the {figure.title} was not measured in {base.label if len(after) else new.label}"
        )
    if target.of == "value":
        return Check(target.text, not target.holds(after.mean()), f"the {figure.title} is {figure.show(after.mean())}")
    was = float(before.mean())
    now = float(after.mean())
    moved = now - was if target.of == "difference" else (now - was) / (abs(was) or 1e-12)
    detail = f"the {figure.title} went from {number(was)} to {figure.show(now)}" + (
        f" ({now / was - 1:+.1%})" if was else ""
    )
    # A tail is noisy, so a median that clearly moved the same way vouches for it.
    witnesses = {figure, Figure(figure.tag, "p50")} if figure.distributed else {figure}
    spreads = [_spread(base, new, each, GATE_CONFIDENCE) for each in witnesses]
    real = any(not each or _clearly(each, now - was) for each in spreads)
    if target.holds(moved) and not target.holds(0) and not real:
        return Check(target.text, True, f"{detail}, which is past the limit but within the noise; send more requests")
    return Check(target.text, not target.holds(moved), detail)


def _answer(changes: list[Change], new: str, base: str) -> str:
    def largest(verdict: str) -> str:
        found = [change for change in changes if change.verdict == verdict]
        top = max(found, key=lambda row: (row.statistic != "p99", min(abs(row.low or 0), abs(row.high or 0))))
        figure = Figure(top.metric, top.statistic)
        more = f", and {len(found) - 1} more" if found[1:] else ""
        went = f"went from {number(top.base)} to {figure.show(top.new)}"
        return f"the {figure.title} {went} ({signed(top, top.change)}){more}"

    verdicts = {change.verdict for change in changes}
    if {"better", "worse"} <= verdicts:
        return f"{new} is mixed beside {base}. Worse: {largest('worse')}. Better: {largest('better')}."
    if verdict := next((each for each in ("worse", "better") if each in verdicts), None):
        return f"{new} is {verdict} than {base}: {largest(verdict)}."
    if verdicts <= {"unknown"}:
        return f"There is too little to tell whether {new} differs from {base}."
    return f"No detectable change from {base} to {new}."


def compare_pair(base: Side, new: Side, gates: list[Target], confidence: float) -> Pair:
    wanted = dict.fromkeys([*FIGURES, *(gate.figure for gate in gates)])
    figures = [figure for figure in wanted if len(base.values(figure)) and len(new.values(figure))]
    figures = [
        figure for figure in figures if figure.unit != "%" or base.values(figure).any() or new.values(figure).any()
    ]
    # Each interval is wider than asked, so that all of them together hold with that confidence.
    changes = [_change(base, new, figure, 1 - (1 - confidence) / len(figures)) for figure in figures]
    methods = dict.fromkeys("repeats" if side.runs[1:] else "requests" for side in (base, new))
    warnings = [*unlike(base.runs[0], new.runs[0])]
    for side in (base, new):
        warnings += doubts(side.label, side.runs, figures, bool(side.runs[1:] or side.requests))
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
    found: list[tuple[str, dict[str, list[Run]]]], extra: list[Figure], note: Callable[[str], None]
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


def rows_of(pair: Pair) -> list[list[str]]:
    rows = [["", "base", "new", "change", "interval", ""]]
    for change in pair.changes:
        figure = Figure(change.metric, change.statistic)
        interval = "" if change.low is None else f"{signed(change, change.low)} to {signed(change, change.high)}"
        rows.append(
            [
                figure.title,
                figure.show(change.base),
                figure.show(change.new),
                signed(change, change.change),
                interval,
                change.verdict,
            ]
        )
    return rows
