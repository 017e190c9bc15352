"""Which nodes a pod could go to, narrowed step by step. The step that leaves none is why it cannot be scheduled."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from prony_kube.names import Json
from prony_kube.objects import Amounts, amounts, condition, dig, meets, requests_of, requirements, tolerates
from prony_triage.snapshot import Holder

CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "CriticalAddonsOnly")
CORDONED = "node.kubernetes.io/unschedulable"
NOT_READY = "node.kubernetes.io/not-ready"
AFFINITY = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"


class Node(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: list[Json]
    allocatable: Amounts
    free: Amounts
    holders: list[Holder]

    def room_for(self, needs: Amounts) -> int:
        return max(0, min(self.free[resource] // amount for resource, amount in needs.items()))


class Fit(NamedTuple):
    """Each list is part of the one before."""

    spec: Json
    needs: Amounts
    nodes: list[Node]
    matching: list[Node]
    large: list[Node]
    open: list[Node]
    roomy: list[Node]

    def barriers(self, node: Node) -> list[Json]:
        return [taint for taint in node.taints if not tolerates(self.spec, taint)]


def terms_of(spec: Json) -> list[list[Json]]:
    """A node must meet all the requirements of one of these."""
    own = requirements(spec.get("nodeSelector"))
    terms = [[*dig(term, "matchExpressions", []), *dig(term, "matchFields", [])] for term in dig(spec, AFFINITY, [])]
    return [own + term for term in terms if term] or [own]


def _node(item: Json, holders: list[Holder]) -> Node:
    name = item["metadata"]["name"]
    taints = list(dig(item, "spec.taints", []))
    # The taints for these states follow them a little later.
    implied = {CORDONED: dig(item, "spec.unschedulable"), NOT_READY: condition(item, "Ready").get("status") == "False"}
    known = {taint["key"] for taint in taints}
    taints += [{"key": key, "effect": "NoSchedule"} for key, holds in implied.items() if holds and key not in known]
    free = (allocatable := amounts(dig(item, "status.allocatable"))).copy()
    for holder in holders:
        free.subtract(holder.requests)
    return Node(name, dig(item, "metadata.labels", {}) | {"metadata.name": name}, taints, allocatable, free, holders)


class Capacity:
    def __init__(self, nodes: list[Json], holders: list[Holder] | None) -> None:
        placed = defaultdict(list)
        for holder in holders or []:
            placed[holder.node].append(holder)
        self.nodes = [_node(item, placed[item["metadata"]["name"]]) for item in nodes]
        self.knows_holders = holders is not None
        self._fits: dict[bytes, Fit] = {}

    def fit(self, spec: Json) -> Fit:
        """Pods that ask alike share one answer."""
        needs = requests_of(spec)
        terms = terms_of(spec)
        key = msgspec.json.encode([dict(needs), terms, spec.get("tolerations")])
        if key not in self._fits:
            matching = [
                node for node in self.nodes if any(all(meets(node.labels, each) for each in term) for term in terms)
            ]
            fit = Fit(spec, needs, self.nodes, matching, [], [], [])
            # Nobody should be told to move in with the control plane while there are other nodes.
            workers = [node for node in matching if not any(t["key"] in CONTROL_PLANE for t in fit.barriers(node))]
            fit = self._fits[key] = fit._replace(matching=workers or matching)
            fit.large.extend(
                node for node in fit.matching if all(node.allocatable[name] >= need for name, need in needs.items())
            )
            fit.open.extend(node for node in fit.large if not fit.barriers(node))
            fit.roomy.extend(node for node in fit.open if node.room_for(needs))
        return self._fits[key]
