"""Runs the rules over a snapshot, and gives each cause one finding."""

from collections.abc import Hashable, Iterator
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, NamedTuple

from msgspec.structs import asdict

from prony_common.errors import printable
from prony_common.findings import ClusterFinding, Finding
from prony_kube.names import BENCHMARKS, Json
from prony_kube.objects import dig, has_condition, name_of, owner_of
from prony_triage import rules
from prony_triage.collect import WORKLOAD_CONTROLLERS, waits_for_a_node
from prony_triage.index import ClusterIndex, containers, whole_lists
from prony_triage.rules import RULES, Cause, Rule, Subject, kueue, scheduling, workload_controllers
from prony_triage.snapshot import Gap, Snapshot

for _module in iter_modules(rules.__path__):
    import_module(f"{rules.__name__}.{_module.name}")  # registers its rules

MAX_TEXT = 1200
MAX_UNABRIDGED = 50_000
# Among findings of one severity, those that cause others come first.
ORDER: tuple[Subject, ...] = (
    "queued",
    "controller",
    "job",
    "claim",
    "devices",
    "unscheduled",
    "container",
    "pod",
    "slow pod",
    "benchmark",
    "node",
)


class Match(NamedTuple):
    subject: Subject
    rule: Rule
    cause: Cause
    item: Json
    container: str = ""
    target: Any = None
    """What the rule was given."""

    @property
    def category(self) -> str:
        if self.cause.severity:  # a rule lowers its severity only for a problem that has passed
            return rules.NOT_BLOCKING
        if self.subject == "unscheduled" and scheduling.SHORTAGE.search(scheduling.scheduler_message(self.item)):
            return rules.RETRYABLE  # some node is only full, and may take the pod later
        return self.rule.category


class Diagnosis(NamedTuple):
    findings: list[ClusterFinding]
    matches: list[Match]
    """In the findings' order."""
    gaps: list[Gap]


def all_rules() -> list[Rule]:
    return [each for subject in ORDER for each in RULES[subject]]


def reference(item: Json) -> str:
    return f"{item['kind'].lower()}/{name_of(item)}"


class _Evaluator:
    def __init__(self, index: ClusterIndex) -> None:
        self._index = index
        self.gaps = dict.fromkeys(index.snapshot.gaps)

    def _apply(self, subject: Subject, target: Any, item: Json, container: str = "") -> Iterator[Match]:
        """Stops at the first rule that matches, except for a benchmark."""
        for rule in RULES[subject]:
            try:
                cause = rule.evaluate(target, self._index)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                self.gaps[Gap(f"the rule {rule.id}", f"It cannot read a {item['kind']}: {error!r}.")] = None
                continue
            if cause:
                yield Match(subject, rule, cause, item, container, target)
                if subject != "benchmark":
                    return

    def _claim(self, claim: Json, item: Json) -> Iterator[Match]:
        if claim and dig(claim, "status.phase", "Pending") != "Bound":
            yield from self._apply("claim", claim, item)

    def _containers(self, pod: Json) -> Iterator[Match]:
        for container in containers(pod):
            if container.last_exit or container.waiting_reason:
                yield from self._apply("container", container, pod, container.spec["name"])

    def _unscheduled(self, pod: Json) -> list[Match]:
        claims = (self._index.find("PersistentVolumeClaim", name, pod) for name in scheduling.claims_of(pod))
        matches = [match for claim in claims for match in self._claim(claim, pod)]
        if not matches and dig(pod, "spec.resourceClaims"):
            matches = list(self._apply("devices", pod, pod))
        return matches or list(self._apply("unscheduled", pod, pod))

    def _pod(self, pod: Json) -> list[Match]:
        phase = dig(pod, "status.phase")
        job = self._index.find("Job", owner_of(pod).get("name", ""), pod)
        if phase == "Succeeded" or has_condition(job, "Complete"):
            return []
        matches = list(self._apply("pod", pod, pod))
        if matches or dig(pod, "metadata.deletionTimestamp"):
            return matches
        if kueue.is_queued(pod, self._index):
            return list(self._apply("queued", pod, pod))
        if matches := list(self._containers(pod)):
            return matches
        if waits_for_a_node(pod):
            return self._unscheduled(pod)
        if phase == "Failed" or has_condition(pod, "Ready"):
            return []
        return list(self._apply("slow pod", pod, pod))

    def matches(self) -> Iterator[Match]:
        index = self._index
        scope = self._index.snapshot.scope
        for pod in index.all("Pod"):
            yield from self._pod(pod)
        for controller in (item for kind in WORKLOAD_CONTROLLERS for item in index.all(kind.name)):
            if kueue.is_queued(controller, index):
                yield from self._apply("queued", controller, controller)
            elif workload_controllers.lacks_pods(controller):
                yield from self._apply("controller", controller, controller)
            elif controller["kind"] in ("Job", "JobSet"):
                yield from self._apply("job", controller, controller)
        for benchmark in (item for kind in BENCHMARKS for item in index.all(kind)):
            yield from self._apply("benchmark", benchmark, benchmark)
        if not scope.selector and not scope.job:
            for claim in index.all("PersistentVolumeClaim"):
                yield from self._claim(claim, claim)
            for workload in index.all("Workload"):
                owner_reference = owner_of(workload)
                owner = index.find(owner_reference.get("kind", ""), owner_reference.get("name", ""), workload)
                if workload not in index.owned("Workload", owner) and kueue.is_queued(workload, index):
                    yield from self._apply("queued", workload, workload)
        in_use = {dig(pod, "spec.nodeName") for pod in index.all("Pod")}
        for node in index.all("Node"):
            if node["metadata"]["name"] in in_use or not (scope.namespace or scope.selector or scope.job):
                yield from self._apply("node", node, node)


def finding_of(matches: list[Match]) -> Finding:
    first = matches[0]
    objects = tuple(dict.fromkeys(reference(match.item) for match in matches))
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


def _with_whole_lists(matches: list[Match], index: ClusterIndex) -> ClusterFinding:
    first = matches[0]
    with whole_lists():
        whole = first.rule.evaluate(first.target, index) or first.cause
    texts = [text for text in (whole.evidence, whole.fix) if text not in (first.cause.evidence, first.cause.fix)]
    return ClusterFinding(**asdict(finding_of(matches)), unabridged=printable(" ".join(texts)[:MAX_UNABRIDGED]))


def diagnose(snapshot: Snapshot) -> Diagnosis:
    index = ClusterIndex(snapshot)
    evaluator = _Evaluator(index)
    groups = dict[Hashable, list[Match]]()
    for match in evaluator.matches():
        default_key = reference(match.item) if match.subject == "benchmark" else match.cause.evidence
        key = match.cause.key or default_key
        groups.setdefault((match.rule.id, key), []).append(match)

    def rank(matches: list[Match]) -> tuple[object, ...]:
        first = matches[0]
        severity = first.cause.severity or first.rule.severity
        return severity != "critical", ORDER.index(first.subject), -len(matches), first.rule.id, reference(first.item)

    ranked = sorted(groups.values(), key=rank)
    findings = [_with_whole_lists(matches, index) for matches in ranked]
    return Diagnosis(findings, [match for matches in ranked for match in matches], [*evaluator.gaps])
