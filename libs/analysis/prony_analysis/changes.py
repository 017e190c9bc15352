"""The rows of a comparison: each figure's change, and whether it changed, did not, or cannot be told."""

from typing import Literal

from msgspec import Struct

from prony_analysis.differences import Difference, requests_to_settle
from prony_analysis.sides import Side
from prony_analysis.targets import ERRORS, VALID, Metric

Result = Literal["changed", "not changed", "inconclusive"]
Verdict = Literal["better", "worse", "no detectable change", "unknown"]

SMALLEST_CHANGE = 0.02
# A figure has not changed if its whole interval is within this: a share of the base, or points of a percentage.
TOLERANCE = 0.10
# In points. Failed requests are left out of the other figures, and lighten the load on the rest.
ERRORS_RISE = 1
ERRORS_FALL = 10


class Change(Struct, kw_only=True):
    """`change`, `low` and `high` are shares of `base`; for a metric in percent they are points.

    The `verdict` of an inconclusive change is `unknown`. `requests_needed` is about how many requests on each side
    would settle it, and None if more requests would not.
    """

    metric: str
    statistic: str
    unit: str
    base: float
    new: float
    change: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    result: Result
    requests_needed: int | None = None


class Survivors(Struct):
    """When the error rate changed, one side's other figures are only those of the requests that survived."""

    errors_rose: bool = False
    errors_fell: bool = False

    @property
    def reason(self) -> str:
        side = "new" if self.errors_rose else "base"
        return f"only requests that succeeded are counted, and more failed in the {side} run"

    def may_explain(self, metric: Metric, is_worse: bool) -> bool:
        return metric != ERRORS and (self.errors_fell if is_worse else self.errors_rose)


def survivors_of(errors: Difference | None) -> Survivors:
    if not errors or not errors.is_real:
        return Survivors()
    return Survivors(errors.moved > ERRORS_RISE, errors.moved < -ERRORS_FALL)


def _verdict(metric: Metric, found: Difference, tolerance: float, smallest: float) -> Verdict:
    if found.is_real and abs(found.moved) >= smallest * abs(found.base):
        return "better" if (found.moved > 0) == metric.larger_is_better else "worse"
    if found.low is not None and found.high is not None and max(-found.low, found.high) <= tolerance:
        return "no detectable change"
    return "unknown"


def change_of(
    base: Side, new: Side, metric: Metric, found: Difference, survivors: Survivors, smallest: float
) -> Change:
    """A change below the share `smallest` of the base is not reported as one."""
    scale = 1 if metric.unit == "%" else abs(found.base)
    tolerance = TOLERANCE * (100 if metric.unit == "%" else scale)
    verdict = _verdict(metric, found, tolerance, 0 if metric == VALID else smallest)
    needed = None
    if survivors.may_explain(metric, verdict == "worse"):
        verdict = "unknown"
    elif verdict == "unknown" and tolerance:
        counts = [requests_to_settle(base, new, metric, found, end, end > 0) for end in (-tolerance, tolerance)]
        needed = max(count or 0 for count in counts) or None
    results: dict[Verdict, Result] = {"unknown": "inconclusive", "no detectable change": "not changed"}
    return Change(
        metric=metric.tag,
        statistic=metric.statistic,
        unit=metric.unit,
        base=found.base,
        new=found.new,
        change=found.moved / scale if scale else None,
        low=max(found.low, -abs(found.base)) / scale if found.low is not None and scale else None,
        high=found.high / scale if found.high is not None and scale else None,
        verdict=verdict,
        result=results.get(verdict, "changed"),
        requests_needed=needed,
    )


def word_for(change: Change) -> str:
    """`better`, `worse`, `not changed` or `inconclusive`."""
    return change.verdict if change.result == "changed" else change.result


def signed(change: Change, amount: float | None) -> str:
    if amount is None:
        return ""
    return f"{amount:+z.1f} points" if change.unit == "%" else f"{amount:+z,.{0 if abs(amount) >= 1 else 1}%}"


def what_would_settle(requests: int | None, base: Side, new: Side) -> str:
    if requests is None:
        return "5 repeats of each would settle it"
    repeats = ", over more repeats," if base.is_repeated and new.is_repeated else ""
    return f"about {requests:,} requests on each side{repeats} would settle it"
