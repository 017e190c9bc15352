"""Which nodes a pod could run on, filtered step by step. The step that leaves none says why it cannot be scheduled."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from prony_kube.names import Json
from prony_kube.objects import Amounts, amounts, condition, dig, meets_requirement, requests_of, requirements, tolerates
from prony_triage.snapshot import PlacedPod

CONTROL_PLANE_TAINTS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "CriticalAddonsOnly")
CORDONED = "node.kubernetes.io/unschedulable"
NOT_READY = "node.kubernetes.io/not-ready"
AFFINITY = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"


class Node(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: list[Json]
    allocatable: Amounts
    free: Amounts
    pods: list[PlacedPod]

    def pods_that_fit(self, requests: Amounts) -> int:
        return max(0, min(self.free[resource] // amount for resource, amount in requests.items()))

    def untolerated_taints(self, spec: Json) -> list[Json]:
        return [taint for taint in self.taints if not tolerates(spec, taint)]


class Fit(NamedTuple):
    """Each list of nodes is a subset of the one before."""

    spec: Json
    requests: Amounts
    nodes: list[Node]
    matching: list[Node]
    large_enough: list[Node]
    tolerated: list[Node]
    available: list[Node]


def node_selector_terms(spec: Json) -> list[list[Json]]:
    """A node must meet all the requirements of one of these."""
    selector = requirements(spec.get("nodeSelector"))
    terms = [[*dig(term, "matchExpressions", []), *dig(term, "matchFields", [])] for term in dig(spec, AFFINITY, [])]
    return [selector + term for term in terms if term] or [selector]


def _taints_of(item: Json) -> list[Json]:
    """Kubernetes taints a cordoned or unready node only a little later, so those taints are added here."""
    taints = list(dig(item, "spec.taints", []))
    keys = {taint["key"] for taint in taints}
    if dig(item, "spec.unschedulable") and CORDONED not in keys:
        taints.append({"key": CORDONED, "effect": "NoSchedule"})
    if condition(item, "Ready").get("status") == "False" and NOT_READY not in keys:
        taints.append({"key": NOT_READY, "effect": "NoSchedule"})
    return taints


def _node(item: Json, pods: list[PlacedPod]) -> Node:
    name = item["metadata"]["name"]
    labels = dig(item, "metadata.labels", {}) | {"metadata.name": name}
    allocatable = amounts(dig(item, "status.allocatable"))
    free = allocatable.copy()
    for pod in pods:
        free.subtract(pod.requests)
    return Node(name, labels, _taints_of(item), allocatable, free, pods)


def _matches(node: Node, terms: list[list[Json]]) -> bool:
    return any(all(meets_requirement(node.labels, each) for each in term) for term in terms)


def _is_off_limits(node: Node, spec: Json) -> bool:
    return any(taint["key"] in CONTROL_PLANE_TAINTS for taint in node.untolerated_taints(spec))


class Capacity:
    def __init__(self, nodes: list[Json], pods: list[PlacedPod] | None) -> None:
        by_node = defaultdict(list)
        for pod in pods or []:
            by_node[pod.node].append(pod)
        self.nodes = [_node(item, by_node[item["metadata"]["name"]]) for item in nodes]
        self.knows_usage = pods is not None
        self._fits: dict[bytes, Fit] = {}

    def _filter(self, spec: Json, requests: Amounts, terms: list[list[Json]]) -> Fit:
        matching = [node for node in self.nodes if _matches(node, terms)]
        # A fix must not suggest the control plane's nodes while there are others.
        matching = [node for node in matching if not _is_off_limits(node, spec)] or matching
        large = [node for node in matching if all(node.allocatable[name] >= need for name, need in requests.items())]
        tolerated = [node for node in large if not node.untolerated_taints(spec)]
        available = [node for node in tolerated if node.pods_that_fit(requests)]
        return Fit(spec, requests, self.nodes, matching, large, tolerated, available)

    def fit(self, spec: Json) -> Fit:
        """Cached, since a workload's pods all ask for the same."""
        requests = requests_of(spec)
        terms = node_selector_terms(spec)
        key = msgspec.json.encode([dict(requests), terms, spec.get("tolerations")])
        if key not in self._fits:
            self._fits[key] = self._filter(spec, requests, terms)
        return self._fits[key]
