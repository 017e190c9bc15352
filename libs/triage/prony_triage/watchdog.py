"""What keeps the pods of a benchmark or an experiment from starting, and whether waiting can help."""

from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from prony_common.findings import Finding
from prony_kube.names import UID_LABEL, Json
from prony_kube.resources import StartupIssue
from prony_triage.engine import Hit, diagnose, finding_of
from prony_triage.rules import RETRYABLE
from prony_triage.snapshot import Scope, Snapshot, Thresholds, masked_for_rules


class Watched(NamedTuple):
    issue: StartupIssue | None
    blocker: Finding | None
    """The issue's finding."""
    others: list[Finding]


def _issue(hit: Hit, now: datetime) -> StartupIssue:
    finding = finding_of([hit])
    name = hit.item["metadata"]["name"]
    return StartupIssue(
        fingerprint=f"{name}/{hit.category}",
        pod_name=name if hit.item["kind"] == "Pod" else "",
        container_name=hit.container,
        reason=finding.reason or finding.id,
        message=finding.evidence,
        category=hit.category,
        terminal_after_threshold=hit.category != RETRYABLE,
        first_observed_time=now,
        finding=finding.id,
        fix=finding.fix,
    )


def _snapshot(own: dict[str, list[Json]], around: Snapshot | None, limits: Thresholds, now: datetime) -> Snapshot:
    snapshot = masked_for_rules(Snapshot(taken_at=now, scope=Scope(selector=UID_LABEL), thresholds=limits, objects=own))
    return replace(snapshot, objects=around.objects | snapshot.objects, holders=around.holders) if around else snapshot


def watch(
    own: dict[str, list[Json]], around: Snapshot | None, earlier: StartupIssue | None, limits: Thresholds, now: datetime
) -> Watched:
    """`own` is fresh from the watches, by kind. An issue keeps its age while its pod is blocked as gravely at all."""
    hits = diagnose(_snapshot(own, around, limits, now)).hits
    others = [finding_of([hit]) for hit in {hit.rule.id: hit for hit in hits if not hit.category}.values()]
    blocking = [hit for hit in hits if hit.category]
    if not (gravest := [hit for hit in blocking if hit.category != RETRYABLE] or blocking):
        return Watched(None, None, others)
    hit = next((each for each in gravest if earlier and each.item["metadata"]["name"] == earlier.pod_name), gravest[0])
    issue = _issue(hit, now)
    if earlier and all(
        getattr(earlier, key) == getattr(issue, key) for key in ("pod_name", "terminal_after_threshold")
    ):
        issue.first_observed_time = earlier.first_observed_time
    return Watched(issue, finding_of([hit, *(each for each in blocking if each.rule is hit.rule)][:10]), others)
