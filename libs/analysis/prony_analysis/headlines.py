"""A comparison's answer in words. With a gate, the first words say what the exit status says."""

from prony_analysis.changes import TOLERANCE, Change, Survivors, signed, what_would_settle
from prony_analysis.comparability import is_incomplete
from prony_analysis.gates import GateCheck
from prony_analysis.sides import Side
from prony_analysis.targets import ERRORS, Metric, number


def _metric(change: Change) -> Metric:
    return Metric(change.metric, change.statistic)


def _leading(changes: list[Change], survivors: Survivors) -> str:
    """The change that says most: of the errors, or else the surest that is not of a tail."""
    errors_lead = survivors.errors_rose or survivors.errors_fell

    def weight(change: Change) -> tuple[bool, bool, float]:
        least = min(abs(change.low or 0), abs(change.high or 0)) / (100 if change.unit == "%" else 1)
        return errors_lead and _metric(change) == ERRORS, change.statistic != "p99", least

    top = max(changes, key=weight)
    metric = _metric(top)
    more = f", and {len(changes) - 1} more" if changes[1:] else ""
    return (
        f"the {metric.title} went from {number(top.base)} to {metric.show(top.new)} ({signed(top, top.change)}){more}"
    )


def _needed(changes: list[Change]) -> tuple[int | None, str]:
    """The requests that would settle them, and words for what those leave open."""
    unsettled = [change for change in changes if change.result == "inconclusive"]
    # A tail needs far more requests than the rest, so it decides the count only when nothing else is open.
    deciding = [change for change in unsettled if change.statistic != "p99"] or unsettled
    needed = max((change.requests_needed or 0 for change in deciding), default=0) or None
    return needed, "" if len(deciding) == len(unsettled) else ", apart from the p99"


def settling_of_many(pairs: list[tuple[list[Change], list[GateCheck]]]) -> str:
    """The largest count that the answer of any one pair gives."""
    counts = [(check.requests_needed or 0, "") for _, checks in pairs for check in checks]
    counts += [(needed or 0, tails) for needed, tails in (_needed(changes) for changes, checks in pairs if not checks)]
    most = max((needed for needed, _ in counts), default=0)
    tails = max((tails for _, tails in counts), default="")
    return f" Up to {most:,} requests on each side would settle it{tails}." if most else ""


def _inconclusive(changes: list[Change], base: Side, new: Side) -> str:
    unsettled = [change for change in changes if change.result == "inconclusive"]
    needed, tails = _needed(changes)
    what = "the " + " and the ".join(_metric(change).title for change in unsettled)
    if unsettled[2:]:
        what = f"{len(unsettled)} of {len(changes)} figures"
    settle = what_would_settle(needed, base, new)
    rest = " The other figures did not change." if len(unsettled) < len(changes) else ""
    return (
        f"It is inconclusive whether {new.label} differs from {base.label}: "
        f"{what} may have changed by over {TOLERANCE:.0%}. {settle[0].upper()}{settle[1:]}{tails}.{rest}"
    )


def figures_answer(changes: list[Change], base: Side, new: Side, survivors: Survivors) -> str:
    worse = [change for change in changes if change.verdict == "worse"]
    better = [change for change in changes if change.verdict == "better"]
    if worse and better:
        both = f"Worse: {_leading(worse, survivors)}. Better: {_leading(better, survivors)}."
        return f"{new.label} is mixed beside {base.label}. {both}"
    if worse or better:
        word = "worse" if worse else "better"
        return f"{new.label} is {word} than {base.label}: {_leading(worse or better, survivors)}."
    if not changes:
        return f"It is inconclusive whether {new.label} differs from {base.label}: they have no figure in common."
    if any(change.result == "inconclusive" for change in changes):
        return _inconclusive(changes, base, new)
    return f"No detectable change from {base.label} to {new.label}."


def incomplete_answer(base: Side, new: Side) -> str:
    return " ".join(f"{side.label} is incomplete." for side in (base, new) if any(map(is_incomplete, side.runs)))


def _said(check: GateCheck) -> str:
    is_rule = "<" in check.name or ">" in check.name
    return f" on {check.name}: {check.detail}." if is_rule else f": {check.detail}."


def gate_answer(subject: str, checks: list[GateCheck]) -> str:
    if failed := [check for check in checks if not check.passed]:
        # The best reason is a figure that changed, and then something that is missing.
        first = min(failed, key=lambda check: (check.result != "changed", check.is_unsettled))
        more = f" {len(failed) - 1} more failed." if failed[1:] else ""
        return f"{subject} failed{' as inconclusive' if first.is_unsettled else ''}{_said(first)}{more}"
    if unsettled := [check for check in checks if check.is_unsettled]:
        hardest = max(unsettled, key=lambda check: check.requests_needed or 0)
        more = f" It is also inconclusive on {len(unsettled) - 1} more." if unsettled[1:] else ""
        return f"{subject} is inconclusive{_said(hardest)}{more}"
    return f"{subject} passed."
