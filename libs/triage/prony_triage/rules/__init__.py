"""A rule is a pure function, and its name is its finding's id.

A subject's rules are tried in the order in which they are written, so the first that answers names the root cause.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple, TypeVar

from prony_common.findings import Severity

Subject = Literal["pod", "unscheduled", "container", "slow pod", "claim", "maker", "queued", "benchmark", "node"]
Check = TypeVar("Check", bound=Callable[[Any, Any], Any])


class Cause(NamedTuple):
    """Objects with the same `key`, or else the same evidence, share one finding."""

    evidence: str
    fix: str
    reason: str = ""
    key: Hashable = None
    severity: Severity | None = None


class Rule(NamedTuple):
    id: str
    title: str
    severity: Severity
    category: str
    """The watchdog's. `RETRYABLE` is waited out, `NOT_BLOCKING` is only announced, and any other fails a benchmark."""
    check: Callable[[Any, Any], Cause | None]


RETRYABLE = "SchedulingDelay"
NOT_BLOCKING = ""
RULES: dict[Subject, list[Rule]] = defaultdict(list)


def rule(
    subject: Subject, title: str, severity: Severity = "critical", category: str = RETRYABLE
) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        RULES[subject].append(Rule(check.__name__, title, severity, category, check))
        return check

    return register
