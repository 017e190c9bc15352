"""A gate's checks: each rule of `--fail-on`, and what fails a gate whatever its rules say."""

from collections.abc import Iterator

from msgspec.structs import force_setattr

from prony_analysis.changes import ERRORS_RISE, SMALLEST_CHANGE, Change, Result, Survivors, what_would_settle
from prony_analysis.comparability import is_incomplete
from prony_analysis.differences import Difference, difference_of, requests_to_settle
from prony_analysis.error_rates import SHARES
from prony_analysis.sides import Side
from prony_analysis.targets import ERRORS, VALID, Target, number
from prony_common.checks import Check

# The chance that noise takes some rule's figure past zero, in the direction that fails it.
FALSE_ALARMS = 0.025
# Stands in for a base of zero, of which any rise is a large share.
TINY = 1e-12
NO_MORE_ERRORS = "errors do not rise"
NO_LESS_VALID = "the valid share does not fall"
WHOLE_RUNS = "the runs are whole"
NOTHING_MISSING = "nothing is missing"
CONCLUSIVE = "the figures are conclusive"


class GateCheck(Check, frozen=True):
    """`passed` says only that it does not fail the gate.

    An inconclusive check has the status `warn`, or `fail` if the gate must be conclusive. One that lacks a figure, a
    whole run or a point has the status `unknown`, and always fails.
    `requests_needed` is about how many requests on each side would settle it, and None if more would not.
    """

    result: Result = "inconclusive"
    requests_needed: int | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "passed", self.status in ("pass", "warn"))

    @property
    def is_unsettled(self) -> bool:
        return self.result == "inconclusive" and self.status != "unknown"


def confidence_of_each(rules: int) -> float:
    """The rules share the chance of a false alarm, so that more of them do not raise it."""
    return 1 - 2 * FALSE_ALARMS / max(1, rules)


def _inconclusive(name: str, detail: str, needed: int | None, require_conclusive: bool) -> GateCheck:
    return GateCheck(name, "fail" if require_conclusive else "warn", detail, requests_needed=needed)


def _limit(rule: Target, base: float) -> float:
    """As a difference from `base`."""
    return rule.limit * (abs(base) or TINY) if rule.of == "relative" else rule.limit


def _against_its_limit(new: Side, rule: Target, confidence: float) -> Difference:
    """A limit on the value itself has no base, which is a difference from zero."""
    value = new.mean(rule.metric)
    share = SHARES.get(rule.metric)
    own = share(new, confidence) if share else new.estimate(rule.metric, confidence, new)
    return Difference(0, value, own.low, own.high) if own else Difference(0, value)


def rule_difference(base: Side, new: Side, rule: Target, confidence: float) -> Difference | None:
    """None if a side lacks the figure."""
    if not len(new.values(rule.metric)):
        return None
    if rule.of == "value":
        return _against_its_limit(new, rule, confidence)
    return difference_of(base, new, rule.metric, confidence) if len(base.values(rule.metric)) else None


def _what_happened(rule: Target, found: Difference) -> str:
    metric = rule.metric
    if rule.of == "value":
        return f"the {metric.title} is {metric.show(found.new)}"
    share = f" ({found.moved / found.base:+z.1%})" if found.base else ""
    if metric.unit == "%":
        share = f" ({found.moved:+z.1f} points)"
    return f"the {metric.title} went from {number(found.base)} to {metric.show(found.new)}{share}"


def check_rule(
    base: Side, new: Side, rule: Target, found: Difference | None, survivors: Survivors, require_conclusive: bool
) -> GateCheck:
    metric = rule.metric
    if not found:
        lacking = base if len(new.values(metric)) else new
        is_infinite = any(metric.is_infinite_in(run.summary) for run in lacking.runs)
        what = "is infinite because of failed requests" if is_infinite else "was not measured"
        return GateCheck(rule.text, "unknown", f"the {metric.title} {what} in {lacking.label}")
    detail = _what_happened(rule, found)
    rule = rule._replace(limit=_limit(rule, found.base))
    is_past = rule.holds(found.moved)
    is_on_a_change = rule.of != "value"
    if is_on_a_change and survivors.may_explain(metric, is_worse=is_past):
        detail += f", but {survivors.reason}; more requests would not settle it"
        return _inconclusive(rule.text, detail, None, require_conclusive)
    # Noise is an excuse only where it is known, and where equal runs would pass the rule.
    if is_past and (found.is_real or found.low is None or not is_on_a_change or rule.holds(0)):
        return GateCheck(rule.text, "fail", detail, result="changed")
    if not rule.limit:  # no interval can show that a change is not above zero at all
        least = ERRORS_RISE if metric.unit == "%" else SMALLEST_CHANGE * (abs(found.base) or TINY)
        rule = rule._replace(limit=least if rule.operator.startswith(">") else -least)
    ends = [end for end in (found.low, found.high) if end is not None]
    if not is_past and ends and not any(map(rule.holds, ends)):
        return GateCheck(rule.text, "pass", detail, result="not changed")
    needed = requests_to_settle(base, new, metric, found, rule.limit, rises=rule.operator.startswith(">"))
    doubt = "which is past the limit but may be noise" if is_past else "but noise may hide a value past the limit"
    return _inconclusive(
        rule.text, f"{detail}, {doubt}; {what_would_settle(needed, base, new)}", needed, require_conclusive
    )


def check_errors(
    base: Side, new: Side, found: Difference | None, rules: list[Target], require_conclusive: bool
) -> Iterator[GateCheck]:
    """More errors fail any gate, unless it has a rule of its own for them. The check appears only if there are more."""
    if not found or found.moved <= ERRORS_RISE or any(rule.metric == ERRORS for rule in rules):
        return
    went = f"the error rate went from {number(found.base)} to {ERRORS.show(found.new)}"
    if found.is_real:
        fix = "To allow some, give errors a rule of their own, such as 'error_rate>+10%'."
        yield GateCheck(NO_MORE_ERRORS, "fail", went, fix, result="changed")
    else:
        needed = requests_to_settle(base, new, ERRORS, found, ERRORS_RISE, rises=True)
        detail = f"{went}, which may be noise; {what_would_settle(needed, base, new)}"
        yield _inconclusive(NO_MORE_ERRORS, detail, needed, require_conclusive)


def check_validity(found: Difference | None, rules: list[Target]) -> Iterator[GateCheck]:
    """Fewer valid replies fail any gate that has no rule of its own for them."""
    if found and found.is_real and found.moved < -ERRORS_RISE and all(rule.metric != VALID for rule in rules):
        went = f"the valid share went from {number(found.base)} to {VALID.show(found.new)}"
        fix = "To allow that, give it a rule of its own, such as 'valid<-10%'."
        yield GateCheck(NO_LESS_VALID, "fail", went, fix, result="changed")


def check_whole(base: Side, new: Side) -> Iterator[GateCheck]:
    problems = []
    for side in (base, new):
        for run in side.runs:
            name = f"{side.label} ({run.folder.name})" if side.is_repeated else side.label
            if is_incomplete(run):
                reasons = " ".join(run.summary.get("verdict_reasons", [])[:1]).rstrip(".") or "it was cut short"
                problems.append(f"{name} is incomplete: {reasons}")
    if problems:
        yield GateCheck(WHOLE_RUNS, "unknown", "; ".join(dict.fromkeys(problems)), "Run it again.")


def check_figures(base: Side, new: Side, changes: list[Change]) -> GateCheck:
    """For a gate that has no rules, and only asks for conclusive figures."""
    unsettled = [change for change in changes if change.result == "inconclusive"]
    if changes and not unsettled:
        return GateCheck(CONCLUSIVE, "pass", "each figure changed or did not", result="not changed")
    needed = max((change.requests_needed or 0 for change in unsettled), default=0) or None
    detail = f"{len(unsettled)} of {len(changes)} figures are inconclusive; {what_would_settle(needed, base, new)}"
    return GateCheck(CONCLUSIVE, "fail", detail, requests_needed=needed)
