"""The one place that decides how a run, a sweep or a search ended."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from prony_analysis.runs import Summary, measured_phases
from prony_analysis.search import Search, Trial, bracket
from prony_analysis.sources import NO_VERDICT, source_of
from prony_analysis.sweeps import Point, Sweep, describe, load_among, point_of
from prony_analysis.targets import ERRORS, FAILED, Metric, Target, number
from prony_analysis.validity import reply_checks
from prony_common.checks import Check, pass_or_fail
from prony_common.outcomes import DEFAULT_MAX_ERROR_RATE, EXIT_CODES, FEW_ERRORS, Answer, Axis, Outcome, OutcomeStatus

WHOLE = "the run is whole"
PASSED = "the run passed"
LOAD_AXES = {"concurrency": ("concurrency", ""), "rate": ("request rate", "req/s"), "users": ("users", "")}
SUCCEEDED = Metric("request_count")


class Unjudged(Outcome, kw_only=True):
    """Of an imported result, which neither passed nor failed. It is never stored, so no resource or event has it."""

    status: Literal["imported"] = "imported"  # type: ignore[assignment]
    exit_code: int = 0
    targets_unknown: bool = True


def unjudged(outcome: Outcome, sources: str) -> Unjudged:
    """What was counted stays. So does a high error rate, which keeps a run from being ranked or taken for a knee."""
    errors = [
        msgspec.structs.replace(check, detail=f"{check.value:.1f}% of the requests failed.")
        for check in outcome.checks
        if check.name == FEW_ERRORS and check.status == "fail"
    ]
    reason = f"Imported from {sources}. {NO_VERDICT}"
    return Unjudged(reason=reason, failed_share=outcome.failed_share, checks=errors, answer=outcome.answer)


def outcome_of(result: Summary | Sweep | Search) -> Outcome:
    """The stored outcome. For a result that has none, such as AIPerf's, it is decided here by the same rules."""
    if isinstance(result, Sweep):
        return result.outcome or sweep_outcome(result, load_among(result.points))
    if isinstance(result, Search):
        return result.outcome or search_outcome(result)
    if source := source_of(result):
        return unjudged(run_outcome(result, [], DEFAULT_MAX_ERROR_RATE), str(source))
    if result.get("outcome"):
        return msgspec.convert(result["outcome"], Outcome)
    return msgspec.structs.replace(run_outcome(result, [], _recorded_error_limit(result)), targets_unknown=True)


def _recorded_error_limit(summary: Summary) -> float:
    """A summary without an outcome may still name the limit in its command."""
    info = summary.get("run_info")
    command = str(info.get("cli_command")) if isinstance(info, dict) else ""
    if not (found := re.search(r"--max-error-rate '?(\d{1,3}(?:\.\d*)?|\.\d+) ?(%?)", command)):
        return DEFAULT_MAX_ERROR_RATE
    amount = float(found[1])
    return amount / 100 if found[2] or amount > 1 else amount


def _counts(summary: Summary) -> tuple[float, float]:
    """The requests that succeeded, and those that failed."""
    if ledger := summary.get("ledger"):
        return ledger.get("succeeded", 0), ledger.get("failed", 0)
    return SUCCEEDED.of(summary) or 0, FAILED.of(summary) or 0


def failed_share(summaries: Sequence[Summary]) -> float | None:
    """None if no request ended, or if an imported file does not count its failures."""
    if any(summary.get("source") and ERRORS.of(summary) is None for summary in summaries):
        return None
    counts = [_counts(summary) for summary in summaries]
    ended = sum(succeeded + failed for succeeded, failed in counts)
    return sum(failed for _, failed in counts) / ended if ended else None


def _why_none_succeeded(summary: Summary) -> str:
    if errors := summary.get("error_summary"):
        return str(errors[0]["error_details"].get("message", ""))
    if Metric("request_latency", "max").with_cut_off(summary):
        return "The grace period ended before any reply did. Raise --benchmark-grace-period, or shorten the replies."
    return ""


def _whole(summary: Summary) -> Check:
    cut_short = summary.get("is_complete") is False or summary.get("was_cancelled")
    if summary.get("verdict") == "incomplete" or cut_short:
        reasons = " ".join(summary.get("verdict_reasons", []))
        return Check(WHOLE, "fail", f"The run is incomplete. {reasons}".rstrip())
    if not _counts(summary)[0]:
        return Check(WHOLE, "fail", f"No request succeeded. {_why_none_succeeded(summary)}".rstrip())
    return Check(WHOLE, "pass", summary.get("verdict", "complete"))


def _few_errors(summary: Summary, max_error_rate: float) -> Check:
    share = failed_share([summary])
    if share is None:
        return Check(FEW_ERRORS, "unknown", "No request ended.")
    detail = f"{share:.1%} of the requests failed, and --max-error-rate allows {100 * max_error_rate:g}%."
    return Check(FEW_ERRORS, pass_or_fail(share <= max_error_rate), detail, value=100 * share, unit="%")


def _decide(checks: list[Check], targets: list[Check], share: float | None, answer: Answer) -> Outcome:
    """The first of `checks` says whether it is whole."""
    reasons = [check.detail for check in checks if check.status == "fail"]
    status: OutcomeStatus = "failed"
    if checks[0].passed:
        reasons += [f"Missed {target.name}: {target.detail}." for target in targets if not target.passed]
        status = "missed" if reasons else "passed"
    else:
        del reasons[1:]
    return Outcome(
        status=status,
        exit_code=EXIT_CODES[status],
        reason=" ".join(reasons),
        failed_share=share,
        checks=checks,
        targets=targets,
        answer=answer,
    )


def _run_answer(summary: Summary) -> Answer:
    measured = measured_phases(summary)
    axes = [
        Axis(name, label, unit, True, values)
        for name, (label, unit) in LOAD_AXES.items()
        if (values := [phase[name] for phase in measured if isinstance(phase.get(name), int | float)])
    ]
    requests = Metric("request_throughput")
    rate = requests.of(summary)
    if rate is None:
        return Answer("No throughput was measured.", axes=axes)
    text = f"The server completed {requests.show(rate)}"
    if (tokens := Metric("output_token_throughput").of(summary)) is not None:
        text += f" and {number(tokens)} output tokens/s"
    if len(measured) == 1 and axes:
        text += " at " + ", ".join(f"{axis.label} {axis.values[0]:g} {axis.unit}".rstrip() for axis in axes)
    return Answer(f"{text}.", rate, "req/s", axes)


def run_outcome(summary: Summary, targets: list[Target], max_error_rate: float) -> Outcome:
    checks = [_whole(summary), _few_errors(summary, max_error_rate), *reply_checks(summary, max_error_rate)]
    outcome = _decide(checks, [each.check(summary) for each in targets], failed_share([summary]), _run_answer(summary))
    if summary.get("was_cancelled"):
        outcome.status = "interrupted"
        outcome.exit_code = EXIT_CODES["interrupted"]
    return outcome


def _worst(checks: Sequence[Check]) -> Check:
    """The first that failed. If none did, the one with the highest value, which for an error rate is the worst."""
    return min(checks, key=lambda check: (check.status != "fail", check.passed, -(check.value or 0)))


def _worst_of_each(checks: Iterable[Check]) -> list[Check]:
    by_name: dict[str, list[Check]] = {}
    for check in checks:
        by_name.setdefault(check.name, []).append(check)
    return [_worst(same) for same in by_name.values()]


def point_outcome(point: Point, summaries: Sequence[Summary], max_error_rate: float) -> Outcome:
    """Every repeat must be whole and have few errors. The targets are checked on the mean of the repeats."""
    whole = _worst([_whole(summary) for summary in summaries])
    few_errors = _worst([_few_errors(summary, max_error_rate) for summary in summaries])
    if len(summaries) > 1 and few_errors.status == "fail":
        few_errors = msgspec.structs.replace(few_errors, detail=f"In the worst repeat, {few_errors.detail}")
    replies = _worst_of_each(check for summary in summaries for check in reply_checks(summary, max_error_rate))
    return _decide([whole, few_errors, *replies], point.checks, failed_share(summaries), Answer())


def whole_runs(summaries: dict[str, Summary]) -> dict[str, Summary]:
    return {folder: summary for folder, summary in summaries.items() if outcome_of(summary).is_whole}


def judged_point(
    label: str,
    parameters: dict[str, Any],
    runs: list[tuple[str, Summary]],
    targets: list[Target],
    confidence: float,
    max_error_rate: float,
) -> Point:
    """A run is its folder and its summary. One that is not whole is left out of the means, but its failures count."""
    counted = whole_runs(dict(runs)) or dict(runs)
    left_out = [summary for folder, summary in runs if folder not in counted]
    point = point_of(label, parameters, counted, targets, confidence, left_out)
    repeats = [summary for _, summary in runs]
    if len(repeats) > 1 and (share := failed_share(repeats)) is not None:
        point.metrics[ERRORS.tag] = {"unit": ERRORS.unit, "avg": 100 * share}
        point.checks = [target.check(point.metrics) for target in targets]
    point.outcome = point_outcome(point, repeats, max_error_rate)
    return point


def outcome_of_point(point: Point) -> Outcome:
    return point.outcome or point_outcome(point, [point.metrics | {"verdict": point.verdict}], DEFAULT_MAX_ERROR_RATE)


def _at(point: Point, check: Check, sentence: bool) -> Check:
    """Says at which point it was found."""
    where = describe(point)
    if not where or (sentence and check.passed):
        return check
    return msgspec.structs.replace(
        check, detail=f"At {where}: {check.detail}" if sentence else f"{check.detail} at {where}"
    )


def _checks_of(outcome: Outcome) -> list[Check]:
    """One that comes from an exit code has none, so its status stands for them."""
    if outcome.checks:
        return outcome.checks
    whole = Check(WHOLE, pass_or_fail(outcome.is_whole), outcome.reason)
    return [whole, Check(PASSED, "fail", outcome.reason)] if outcome.status == "missed" else [whole]


def _target_over(points: list[Point], name: str) -> Check:
    """The target's worst value among the points."""
    found = [(point, check) for point in points for check in point.checks if check.name == name]
    sign = -1 if "<" in name or "≤" in name else 1
    point, worst = min(found, key=lambda each: (each[1].passed, each[1].value is None, sign * (each[1].value or 0)))
    check = _at(point, worst, sentence=False)
    misses = sum(not each.passed for _, each in found)
    if misses > 1:
        return msgspec.structs.replace(check, detail=f"{check.detail}, the worst of {misses} points that miss it")
    return check


def _axis(name: str, points: list[Point], load: str | None) -> Axis:
    values: dict[str, Any] = {repr(p.parameters[name]): p.parameters[name] for p in points if name in p.parameters}
    label, unit = LOAD_AXES.get(name, (name or "point", ""))
    return Axis(name, label, unit, name == load, list(values.values()))


def sweep_outcome(sweep: Sweep, load: str | None) -> Outcome:
    """`load` names the parameter along which the load grows."""
    points = sweep.points
    names = dict.fromkeys(name for point in points for name in point.parameters)
    axes = [_axis(name, points, load) for name in names]
    labels = {point.label: describe(point) or "repeats" for point in points}
    answer = Answer(sweep.answer, axes=axes, labels=labels, chosen=sweep.knees)
    if load and len(sweep.knees) == 1:
        answer.value = next((point.parameters.get(load) for point in points if point.label in sweep.knees), None)
        answer.unit = LOAD_AXES.get(load, ("", ""))[1]
    if not points:
        return _decide([Check(WHOLE, "fail", "No point has results.")], [], None, answer)
    outcomes = [outcome_of_point(point) for point in points]
    by_point = zip(points, outcomes, strict=True)
    checks = _worst_of_each(_at(point, check, True) for point, own in by_point for check in _checks_of(own))
    targets = [_target_over(points, check.name) for check in points[0].checks]
    shares = zip(points, (own.failed_share for own in outcomes), strict=True)
    weights = [(share, _ended(point, share)) for point, share in shares if share is not None]
    ended = sum(count for _, count in weights)
    share = sum(share * count for share, count in weights) / ended if ended else None
    return _decide(checks, targets, share, answer)


def _ended(point: Point, share: float) -> float:
    """From the `share` that failed, because the point's counts lack a repeat in which all did."""
    succeeded, failed = _counts(point.metrics)
    return (succeeded / (1 - share) if share < 1 else failed) * len(point.folders)


def trial_label(trial: Trial, over: str) -> str:
    if not trial.load:
        return "one request at a time"
    return f"{number(trial.load)} req/s" if over == "rate" else f"concurrency {number(trial.load)}"


def search_outcome(search: Search) -> Outcome:
    """Its targets and its share of failures are those of the trial at the answer, or else of the lowest that failed."""
    passed, failed = bracket(search.trials)
    deciding = passed or failed
    label, unit = LOAD_AXES.get(search.over, (search.over, ""))
    tried = sorted({trial.load for trial in search.trials if trial.load})
    labels = {trial.id: trial_label(trial, search.over) for trial in search.trials}
    chosen = [passed.id] if passed else []
    answer = Answer(search.sentence, search.answer, unit, [Axis(search.over, label, unit, True, tried)], labels, chosen)
    unknown = [Check(text, "unknown", "its value was not stored") for text in search.targets]
    status: OutcomeStatus = "missed" if search.answer is None else "passed"
    return Outcome(
        status=status,
        exit_code=EXIT_CODES[status],
        reason=search.sentence if status == "missed" else "",
        failed_share=deciding.failed_share if deciding else None,
        targets=deciding.targets if deciding and deciding.targets else unknown,
        answer=answer,
    )
