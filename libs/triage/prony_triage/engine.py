"""Runs the rules over a snapshot, and gives each cause one finding."""

from collections.abc import Hashable, Iterator
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, NamedTuple

from prony_common.errors import printable
from prony_common.findings import Finding
from prony_kube.names import BENCHMARKS, Json
from prony_kube.objects import dig, holds, name_of, owner_of
from prony_triage import rules
from prony_triage.collect import MAKERS, waits_for_a_node
from prony_triage.rules import RULES, Cause, Rule, Subject, kueue, makers, scheduling
from prony_triage.scene import Scene, containers
from prony_triage.snapshot import Gap, Snapshot

for _module in iter_modules(rules.__path__):
    import_module(f"{rules.__name__}.{_module.name}")  # which registers its rules

MAX_TEXT = 1200
# Among findings of one severity, those that cause others come first.
ORDER: tuple[Subject, ...] = (
    "queued",
    "maker",
    "claim",
    "unscheduled",
    "container",
    "pod",
    "slow pod",
    "benchmark",
    "node",
)


class Hit(NamedTuple):
    subject: Subject
    rule: Rule
    cause: Cause
    item: Json
    container: str = ""

    @property
    def category(self) -> str:
        """A cause that is milder than its rule is over. A constraint may pass while some node is only short of room."""
        if self.cause.severity:
            return rules.NOT_BLOCKING
        may_pass = self.subject == "unscheduled" and scheduling.SHORTAGE.search(scheduling.scheduler_says(self.item))
        return rules.RETRYABLE if may_pass else self.rule.category


class Diagnosis(NamedTuple):
    findings: list[Finding]
    hits: list[Hit]
    """In the findings' order."""
    gaps: list[Gap]


def all_rules() -> list[Rule]:
    return [each for subject in ORDER for each in RULES[subject]]


def reference(item: Json) -> str:
    return f"{item['kind'].lower()}/{name_of(item)}"


class _Examiner:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.gaps = dict.fromkeys(scene.snapshot.gaps)

    def _ask(self, subject: Subject, about: Any, item: Json, container: str = "") -> Iterator[Hit]:
        for each in RULES[subject]:
            try:
                cause = each.check(about, self._scene)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                self.gaps[Gap(f"the rule {each.id}", f"It met a {item['kind']} that it cannot read: {error!r}.")] = None
                continue
            if cause:
                yield Hit(subject, each, cause, item, container)
                if subject != "benchmark":
                    return

    def _claim(self, claim: Json, item: Json) -> Iterator[Hit]:
        if claim and dig(claim, "status.phase", "Pending") != "Bound":
            yield from self._ask("claim", claim, item)

    def _pod(self, pod: Json) -> list[Hit]:
        scene = self._scene
        phase = dig(pod, "status.phase")
        if phase == "Succeeded" or holds(scene.named("Job", owner_of(pod).get("name", ""), pod), "Complete"):
            return []
        if (hits := [*self._ask("pod", pod, pod)]) or dig(pod, "metadata.deletionTimestamp"):
            return hits
        if kueue.is_queued(pod, scene):
            return [*self._ask("queued", pod, pod)]
        if hits := [
            hit
            for each in containers(pod)
            if each.end or each.waiting
            for hit in self._ask("container", each, pod, each.spec["name"])
        ]:
            return hits
        if not waits_for_a_node(pod):
            return [] if phase == "Failed" or holds(pod, "Ready") else [*self._ask("slow pod", pod, pod)]
        used = (scene.named("PersistentVolumeClaim", name, pod) for name in scheduling.claims_of(pod))
        return [hit for claim in used for hit in self._claim(claim, pod)] or [*self._ask("unscheduled", pod, pod)]

    def hits(self) -> Iterator[Hit]:
        scene = self._scene
        scope = self._scene.snapshot.scope
        for pod in scene.all("Pod"):
            yield from self._pod(pod)
        for maker in (item for kind in MAKERS for item in scene.all(kind.name)):
            if kueue.is_queued(maker, scene):
                yield from self._ask("queued", maker, maker)
            elif makers.lacks_pods(maker):
                yield from self._ask("maker", maker, maker)
        for benchmark in (item for kind in BENCHMARKS for item in scene.all(kind)):
            yield from self._ask("benchmark", benchmark, benchmark)
        if not scope.selector and not scope.job:
            for claim in scene.all("PersistentVolumeClaim"):
                yield from self._claim(claim, claim)
            for workload in scene.all("Workload"):
                owner = scene.named(owner_of(workload).get("kind", ""), owner_of(workload).get("name", ""), workload)
                if workload not in scene.owned("Workload", owner) and kueue.is_queued(workload, scene):
                    yield from self._ask("queued", workload, workload)
        in_use = {dig(pod, "spec.nodeName") for pod in scene.all("Pod")}
        for node in scene.all("Node"):
            if node["metadata"]["name"] in in_use or not (scope.namespace or scope.selector or scope.job):
                yield from self._ask("node", node, node)


def finding_of(hits: list[Hit]) -> Finding:
    first = hits[0]
    objects = tuple(dict.fromkeys(reference(hit.item) for hit in hits))
    return Finding(
        id=first.rule.id,
        severity=first.cause.severity or first.rule.severity,
        title=first.rule.title,
        object=objects[0],
        evidence=printable(first.cause.evidence[:MAX_TEXT]),
        fix=printable(first.cause.fix[:MAX_TEXT]),
        reason=printable(first.cause.reason[:100]),
        container=first.container,
        objects=objects,
    )


def diagnose(snapshot: Snapshot) -> Diagnosis:
    examiner = _Examiner(Scene(snapshot))
    groups = dict[Hashable, list[Hit]]()
    for hit in examiner.hits():
        key = hit.cause.key or (reference(hit.item) if hit.subject == "benchmark" else hit.cause.evidence)
        groups.setdefault((hit.rule.id, key), []).append(hit)

    def rank(hits: list[Hit]) -> tuple[object, ...]:
        first = hits[0]
        severity = first.cause.severity or first.rule.severity
        return severity != "critical", ORDER.index(first.subject), -len(hits), first.rule.id, reference(first.item)

    ranked = sorted(groups.values(), key=rank)
    return Diagnosis([*map(finding_of, ranked)], [hit for hits in ranked for hit in hits], [*examiner.gaps])
