"""Whether runs differ by more than noise, and whether they pass a gate."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from prony_analysis import gates, headlines
from prony_analysis.changes import SMALLEST_CHANGE, Change, Result, Survivors, change_of, signed, survivors_of, word_for
from prony_analysis.comparability import doubts, imported_caution, same_runs, unlike
from prony_analysis.differences import difference_of
from prony_analysis.gates import GateCheck
from prony_analysis.pairing import Pairing, pair_up
from prony_analysis.servers import changed_deployment, changed_settings
from prony_analysis.sides import COMPARED, Side
from prony_analysis.targets import ERRORS, VALID, Metric, Target, parse_targets
from prony_analysis.words import Facts, Rows
from prony_common.errors import UsageError

__all__ = ["Change", "Comparison", "Pair", "Side", "compare_folders", "compare_pair", "facts_of", "rows_of", "table_of"]

THE_GATE = "The gate"
CHECK_LABELS = {"pass": "Passed", "warn": "Unsettled"}
SERVER_FIGURES = ("server_queue_time", "prefix_cache_hit_rate", "output_tokens_per_joule")


class Condition(Struct):
    """A figure of the server's that may explain a change. It is not judged. None is a figure that was not seen."""

    metric: str
    base: float | None
    new: float | None


class Pair(Struct, kw_only=True):
    """`result` is that of the gate's checks, or without a gate that of the figures.

    `server_changes` are the differences in what the servers said of themselves.
    """

    base: str
    new: str
    method: str
    changes: list[Change]
    checks: list[GateCheck]
    warnings: list[str]
    answer: str
    result: Result
    server_changes: list[str]
    conditions: list[Condition]


class Comparison(Struct, kw_only=True):
    """`passed` says that the gate did not fail, which is also so when the `result` is inconclusive.

    `missing` says what a sweep or a set of repeats lacks. With a gate, that is a failed check in `checks`.
    """

    confidence: float
    comparisons: list[Pair]
    passed: bool
    answer: str
    result: Result
    missing: list[str]
    checks: list[GateCheck]


def _overall(parts: Sequence[Change | GateCheck | Pair]) -> Result:
    results = {part.result for part in parts}
    if "changed" in results:
        return "changed"
    return "not changed" if results == {"not changed"} else "inconclusive"


def _metrics(base: Side, new: Side, rules: list[Target]) -> list[Metric]:
    wanted = dict.fromkeys([*COMPARED, *(rule.metric for rule in rules)])
    metrics = [metric for metric in wanted if len(base.values(metric)) and len(new.values(metric))]
    return [metric for metric in metrics if metric.unit != "%" or base.values(metric).any() or new.values(metric).any()]


def _conditions(base: Side, new: Side) -> list[Condition]:
    def mean(side: Side, tag: str) -> float | None:
        known = [value for run in side.runs if (value := Metric(tag).of(run.summary)) is not None]
        return fmean(known) if known else None

    conditions = [Condition(tag, mean(base, tag), mean(new, tag)) for tag in SERVER_FIGURES]
    return [each for each in conditions if (each.base, each.new) != (None, None)]


def _warnings(base: Side, new: Side, metrics: list[Metric], survivors: Survivors) -> list[str]:
    warnings = [*same_runs(base.runs, new.runs), *unlike(base.runs[0], new.runs[0])]
    if survivors.errors_rose or survivors.errors_fell:
        warnings.append(f"The other figures may mislead: {survivors.reason}.")
    for side in (base, new):
        warnings += doubts(side.label, side.runs, metrics, bool(side.is_repeated or side.requests))
        events = [event for run in side.runs if "deployment" in run.summary for event in run.timeline.events]
        if event := next((each for each in events if each.is_upheaval), None):
            warnings.append(f"During {side.label}, the server's pod {event.text}.")
    return list(dict.fromkeys(warnings))


def _answer(
    base: Side, new: Side, changes: list[Change], checks: list[GateCheck], survivors: Survivors, subject: str
) -> str:
    figures = headlines.figures_answer(changes, base, new, survivors)
    if not checks:
        return f"{headlines.incomplete_answer(base, new)} {figures}".strip()
    # Beside a gate, the figures are spoken of only if they changed, and an improvement only if the gate passed.
    is_worse = any(change.verdict == "worse" for change in changes)
    is_better = _overall(changes) == "changed" and _overall(checks) == "not changed"
    gate = headlines.gate_answer(subject, checks)
    return f"{gate} {figures}" if is_worse or is_better else gate


def _method(base: Side, new: Side) -> str:
    """What the intervals come from. It is empty if a side has only a summary."""
    if not all(side.is_repeated or side.requests for side in (base, new)):
        return ""
    return " and ".join(dict.fromkeys("repeats" if side.is_repeated else "requests" for side in (base, new)))


def compare_pair(
    base: Side,
    new: Side,
    rules: list[Target],
    confidence: float,
    require_conclusive: bool = False,
    pairs: int = 1,
    subject: str = THE_GATE,
) -> Pair:
    """`pairs` is how many the gate has in all, and `subject` is what the answer calls this part of it."""
    metrics = _metrics(base, new, rules)
    # Each interval is wider than asked, so that all of them together hold with that confidence. Errors matter most.
    levels = dict.fromkeys(metrics, 1 - (1 - confidence) / max(1, len(metrics)))
    levels[ERRORS] = levels[VALID] = 1 - (1 - confidence) / pairs
    differences = {metric: difference_of(base, new, metric, levels[metric]) for metric in metrics}
    errors = differences.get(ERRORS)
    survivors = survivors_of(errors)
    rows = {m: change_of(base, new, m, found, survivors, SMALLEST_CHANGE) for m, found in differences.items()}
    checks = []
    for rule in rules:
        found = gates.rule_difference(base, new, rule, gates.confidence_of_each(pairs * len(rules)))
        checks.append(gates.check_rule(base, new, rule, found, survivors, require_conclusive))
        if found and found.is_real and checks[-1].result == "changed" and rows[rule.metric].result != "changed":
            rows[rule.metric] = change_of(base, new, rule.metric, found, survivors, 0)  # the table agrees with the gate
    changes = list(rows.values())
    if require_conclusive and not rules:
        checks.append(gates.check_figures(base, new, changes))
    if checks:
        checks += [*gates.check_errors(base, new, errors, rules, require_conclusive), *gates.check_whole(base, new)]
        checks += gates.check_validity(differences.get(VALID), rules)
    caution = imported_caution(base.runs[0], new.runs[0])
    summaries = base.runs[-1].summary, new.runs[-1].summary
    return Pair(
        base=base.label,
        new=new.label,
        method=_method(base, new),
        changes=changes,
        checks=checks,
        warnings=_warnings(base, new, metrics, survivors),
        answer=f"{_answer(base, new, changes, checks, survivors, subject)} {caution}".rstrip(),
        result=_overall(checks or changes),
        server_changes=[*changed_settings(*summaries), *changed_deployment(*summaries)],
        conditions=_conditions(base, new),
    )


def _answer_of_many(compared: list[Pair], is_gated: bool) -> str:
    def counted(pairs: list[Pair]) -> str:
        return f"{len(pairs)} of {len(compared)}"

    def listed(pairs: list[Pair]) -> str:
        return ", ".join(pair.new for pair in pairs)

    failed = [pair for pair in compared if not all(check.passed for check in pair.checks)]
    worse = [pair for pair in compared if any(change.verdict == "worse" for change in pair.changes)]
    unsettled = [pair for pair in compared if pair.result == "inconclusive"]
    settle = headlines.settling_of_many([(pair.changes, pair.checks) for pair in unsettled])
    got_worse = f"{counted(worse)} got worse: {listed(worse)}." if worse else ""
    if failed:
        return f"The gate failed for {counted(failed)}: {listed(failed)}."
    if is_gated and unsettled:
        return f"The gate is inconclusive for {counted(unsettled)}: {listed(unsettled)}.{settle} {got_worse}".rstrip()
    if is_gated:
        return f"The gate passed. {got_worse}".rstrip()
    if unsettled:
        return f"{got_worse} It is inconclusive for {counted(unsettled)}: {listed(unsettled)}.{settle}".lstrip()
    return got_worse or f"None of the {len(compared)} is detectably worse."


def compare_folders(
    paths: list[Path],
    fail_on: list[str],
    confidence: float,
    note: Callable[[str], None],
    require_conclusive: bool = False,
) -> Comparison:
    rules = parse_targets(fail_on, "--fail-on", changes=True)
    if not isinstance(confidence, float) or not 0.5 <= confidence < 1:
        raise UsageError("The confidence level must be from 0.5 to below 1.", "Write it like 0.95 or 95%.")
    for rule in rules:
        if rule.holds_when_better:
            note(f"{rule.text} fails the gate when the new run is good, not when it is bad. Are < and > mixed up?")
    pairing = pair_up(paths, [rule.metric for rule in rules])
    if pairing.missing and not (rules or require_conclusive):
        note(f"Not everything is compared: {'; '.join(pairing.missing)}.")
    return compare_pairing(pairing, rules, confidence, require_conclusive)


def compare_pairing(
    pairing: Pairing, rules: list[Target], confidence: float, require_conclusive: bool = False
) -> Comparison:
    pairs, missing = pairing
    is_alone = len(pairs) == 1 and not missing
    compared = [
        compare_pair(base, new, rules, confidence, require_conclusive, len(pairs), THE_GATE if is_alone else new.label)
        for base, new in pairs
    ]
    is_gated = bool(rules or require_conclusive)
    answer = compared[0].answer
    if compared[1:]:
        cautions = dict.fromkeys(imported_caution(base.runs[0], new.runs[0]) for base, new in pairs)
        answer = " ".join(filter(None, [_answer_of_many(compared, is_gated), *cautions]))
    result = _overall(compared)
    passed = all(check.passed for pair in compared for check in pair.checks)
    checks = []
    if missing:
        lacking = "; ".join(missing)
        result = "changed" if result == "changed" else "inconclusive"
        if not is_gated:
            answer = f"Not everything was compared: {lacking}. {answer}"
        else:
            checks.append(GateCheck(gates.NOTHING_MISSING, "unknown", lacking, "Run what is missing."))
            answer = headlines.gate_answer(THE_GATE, checks) + ("" if passed else f" {answer}")
            passed = False
    return Comparison(
        confidence=confidence,
        comparisons=compared,
        passed=passed,
        answer=answer,
        result=result,
        missing=missing,
        checks=checks,
    )


def rows_of(pair: Pair) -> Rows:
    rows = [["", "base", "new", "change", "interval", "", ""]]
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
                word_for(change),
                f"needs {change.requests_needed:,} requests" if change.requests_needed else "",
            ]
        )
    return rows if any(row[-1] for row in rows) else [row[:-1] for row in rows]


def table_of(pair: Pair) -> Rows:
    """The changes, and below them the server's figures."""
    rows = rows_of(pair)
    for each in pair.conditions:
        metric = Metric(each.metric)
        values = ["not seen" if value is None else metric.show(value) for value in (each.base, each.new)]
        rows.append([metric.title, *values, *[""] * (len(rows[0]) - 3)])
    return rows


def check_words(check: GateCheck) -> str:
    return f"inconclusive: {check.detail}" if check.is_unsettled else check.detail


def facts_of(pair: Pair, confidence: float) -> Facts:
    """The labelled lines below a table. One with no label goes on from the one before."""
    method = f"{confidence:.0%} for all rows together, from the spread between {pair.method}"
    facts = [
        ("Intervals", method if pair.method else "none: they need a record of each request, or repeats"),
        *(("" if number else "Server", text) for number, text in enumerate(pair.server_changes)),
        *(("Warning", text) for text in pair.warnings),
    ]
    for check in pair.checks:
        facts.append((CHECK_LABELS.get(check.status, "Failed"), f"{check.name}: {check_words(check)}"))
        if check.fix:
            facts.append(("", check.fix))
    return facts
