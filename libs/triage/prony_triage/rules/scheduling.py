"""Why a pod has no node. The scheduler only counts failed filters, so these rules look at the nodes."""

import re
from collections import Counter

from prony_kube.names import Json
from prony_kube.objects import GPU, condition, created, describe_amount, dig, format_quantity, meets_requirement
from prony_triage.capacity import CORDONED, Fit, Node, node_selector_terms
from prony_triage.index import ClusterIndex, join_words
from prony_triage.rules import Cause, rule

UNSCHEDULABLE = "Unschedulable"
OTHER_TENANTS = "pods of other namespaces"
# With any of these in the scheduler's message, some node may yet take the pod.
SHORTAGE = re.compile(
    r"Insufficient|cannot allocate|Too many pods|unbound|node\.kubernetes\.io/|free ports|unschedulable"
)
NODE_STATES = {
    CORDONED: "cordoned",
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/unreachable": "unreachable",
}


def scheduler_message(pod: Json) -> str:
    scheduled = condition(pod, "PodScheduled")
    message = scheduled.get("message", "") if scheduled.get("status") == "False" else ""
    return str(re.split(r" (?:no new claims to deallocate|preemption:)", message)[0]).strip().rstrip(".")


def claims_of(pod: Json) -> list[str]:
    return [
        dig(volume, "persistentVolumeClaim.claimName") or f"{pod['metadata']['name']}-{volume['name']}"
        for volume in dig(pod, "spec.volumes", [])
        if "persistentVolumeClaim" in volume or "ephemeral" in volume
    ]


def _fit(pod: Json, index: ClusterIndex) -> Fit | None:
    """None if the nodes are unknown, or the scheduler has not tried the pod yet."""
    refused = condition(pod, "PodScheduled").get("status") == "False"
    return index.capacity.fit_with_claims(pod) if refused and index.capacity.nodes else None


def _format_requirement(requirement: Json) -> str:
    key = requirement["key"]
    operator = requirement["operator"]
    values = requirement.get("values") or []
    if operator == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {operator} {','.join(values)}".strip()


def _format_taint(taint: Json) -> str:
    if taint.get("value"):
        return f"{taint['key']}={taint['value']}:{taint.get('effect')}"
    return f"{taint['key']}:{taint.get('effect')}"


@rule("unscheduled", "A scheduling gate holds the pod", "warning")
def scheduling_gated(pod: Json, index: ClusterIndex) -> Cause | None:
    gates = join_words(each["name"] for each in dig(pod, "spec.schedulingGates", []))
    if gates and index.is_overdue(created(pod)):
        fix = "Check the controller that should lift it, or remove it from spec.schedulingGates."
        return Cause(f"The pod waits for the scheduling gate {gates}.", fix, "SchedulingGated")
    return None


@rule("unscheduled", "The pod's claim does not exist")
def claim_missing(pod: Json, index: ClusterIndex) -> Cause | None:
    message = scheduler_message(pod)
    if message and index.was_read("PersistentVolumeClaim"):
        claims = claims_of(pod)
    else:
        claims = re.findall(r'persistentvolumeclaim "([^"]+)" not found', message)
    missing = [name for name in claims if not index.find("PersistentVolumeClaim", name, pod)]
    if not missing:
        return None
    evidence = f"The PersistentVolumeClaim {missing[0]} does not exist in {pod['metadata']['namespace']}."
    return Cause(evidence, "Create the claim, or correct claimName.", UNSCHEDULABLE)


@rule("unscheduled", "The pod waits for its volume", "warning")
def waiting_for_claim(pod: Json, index: ClusterIndex) -> Cause | None:
    if "unbound immediate PersistentVolumeClaims" in scheduler_message(pod):
        fix = f"If it stays so, see why: kubectl describe pvc -n {pod['metadata']['namespace']}"
        return Cause(f"The claim {join_words(claims_of(pod))} is not bound yet.", fix, UNSCHEDULABLE)
    return None


def _no_node_matches(fit: Fit) -> Cause | None:
    if fit.matching:
        return None
    nodes = fit.nodes
    term = node_selector_terms(fit.spec)[0]
    unmet = [each for each in term if nodes and not any(meets_requirement(node.labels, each) for node in nodes)]
    blamed = unmet or term
    wanted = join_words(map(_format_requirement, blamed), 6)
    evidence = f"No node has all of {wanted}" if len(blamed) > 1 else f"No node has {wanted}"
    if unmet:
        key = unmet[0]["key"]
        if values := sorted({node.labels[key] for node in nodes if key in node.labels}):
            evidence += f"; the nodes' values are {join_words(values, 5)}"
    fix = "Correct the pod's nodeSelector or affinity"
    if blamed and blamed[0].get("operator") == "In":
        fix += f", or label a node: kubectl label node NODE {blamed[0]['key']}={blamed[0]['values'][0]} --overwrite"
    return Cause(f"{evidence}.", fix, UNSCHEDULABLE)


@rule("unscheduled", "No node matches the pod's selector", category="SchedulingConstraint")
def node_selector_unmatched(pod: Json, index: ClusterIndex) -> Cause | None:
    message = scheduler_message(pod)
    only_selector = "node affinity/selector" in message and not SHORTAGE.search(message) and "taint" not in message
    if only_selector or _fit(pod, index):
        return _no_node_matches(index.capacity.fit(pod["spec"]))
    return None


def _no_node_is_large_enough(fit: Fit) -> Cause | None:
    if fit.large_enough or not fit.matching:
        return None
    largest = {name: max(node.allocatable[name] for node in fit.matching) for name in fit.requests}
    lacking = [name for name, amount in fit.requests.items() if largest[name] < amount]
    candidate = "node that it may use" if len(fit.matching) < len(fit.nodes) else "node"
    if not lacking:
        needs = join_words((describe_amount(*request) for request in fit.requests.items() if request[0] != "pods"), 6)
        evidence = f"The pod needs {needs}; no single {candidate} has all that."
        return Cause(evidence, "Ask for less, or add a node.", UNSCHEDULABLE)
    name = next((each for each in lacking if GPU.fullmatch(each)), lacking[0])
    needs = f"The pod needs {describe_amount(name, fit.requests[name])}"
    if name.endswith("/gpu"):
        needs += f" ({name})"
    if largest[name]:
        most = format_quantity(name, largest[name])
        fix = f"Ask for {most} or less, or add a larger node."
        return Cause(f"{needs}; the largest {candidate} has {most}.", fix, UNSCHEDULABLE)
    offered = sorted({each for node in fit.matching for each in +node.allocatable if GPU.fullmatch(each)})
    fix = "Add such a node, or check that its device plugin runs."
    if offered and GPU.fullmatch(name):
        fix = f"Ask for what they offer: {join_words(offered)}."
    elif elsewhere := [node.name for node in fit.nodes if node.allocatable[name]]:
        fix = f"Change the pod's nodeSelector or affinity to allow {join_words(elsewhere)}."
    elif GPU.fullmatch(name) and (by_claim := [node.name for node in fit.matching if fit.devices.gpus_on(node.name)]):
        evidence = f"{needs}; the GPUs of {join_words(by_claim)} are given out only to ResourceClaims."
        fix = f"Claim them with a ResourceClaimTemplate, or set their DeviceClass's extendedResourceName to {name}."
        return Cause(evidence, fix, UNSCHEDULABLE)
    elif GPU.fullmatch(name) and not fit.devices.knows_devices:
        evidence = f"{needs}; no device plugin on a {candidate} offers any. ResourceSlices were not checked."
        return Cause(evidence, fix, UNSCHEDULABLE)
    return Cause(f"{needs}; no {candidate} offers any.", fix, UNSCHEDULABLE)


@rule("unscheduled", "No node is large enough")
def request_exceeds_nodes(pod: Json, index: ClusterIndex) -> Cause | None:
    fit = _fit(pod, index)
    return _no_node_is_large_enough(fit) if fit else None


def _unavailable_nodes(fit: Fit) -> list[Node]:
    """Those whose only untolerated taints come from their state, such as cordoned or not ready."""
    return [
        node
        for node in fit.large_enough
        if all(taint["key"].startswith("node.") for taint in node.untolerated_taints(fit.spec))
    ]


def _all_nodes_are_tainted(fit: Fit) -> Cause | None:
    if fit.tolerated or not fit.large_enough:
        return None
    unavailable = _unavailable_nodes(fit)
    nodes = unavailable or fit.large_enough
    counts = Counter(_format_taint(taint) for node in nodes for taint in node.untolerated_taints(fit.spec))
    taint = counts.most_common(1)[0][0]
    tainted = [node.name for node in nodes if taint in map(_format_taint, node.taints)]
    subject = f"{join_words(tainted)}, which could take the pod, {'is' if len(tainted) == 1 else 'are'}"
    if not unavailable:
        evidence = f"{subject} tainted {taint}, and the pod does not tolerate that."
        fix = f"Add a toleration for {taint} (--tolerations), or remove it: kubectl taint node {tainted[0]} {taint}-"
        return Cause(evidence, fix, UNSCHEDULABLE, taint)
    key = taint.rpartition(":")[0]
    state = NODE_STATES.get(key, f"tainted {key}")
    fix = f"If its maintenance is over: kubectl uncordon {tainted[0]}" if key == CORDONED else "Repair the node."
    return Cause(f"{subject} {state}.", fix, UNSCHEDULABLE)


@rule("unscheduled", "The nodes are cordoned or not ready")
def nodes_unavailable(pod: Json, index: ClusterIndex) -> Cause | None:
    fit = _fit(pod, index)
    if fit and not fit.tolerated and _unavailable_nodes(fit):
        return _all_nodes_are_tainted(fit)
    return None


@rule("unscheduled", "The pod does not tolerate the nodes' taint", category="SchedulingConstraint")
def taint_not_tolerated(pod: Json, index: ClusterIndex) -> Cause | None:
    if fit := _fit(pod, index):
        return _all_nodes_are_tainted(fit)
    message = scheduler_message(pod)
    if "untolerated taint" in message and not SHORTAGE.search(message):
        return Cause(f"{message}.", "Add a toleration for the nodes' taint (--tolerations).", UNSCHEDULABLE)
    return None


def _scarcest_resource(fit: Fit, node: Node) -> str:
    """GPUs come before any other resource."""
    lacking = [name for name, amount in fit.requests.items() if node.free[name] < amount]
    return min(lacking, key=lambda name: (not GPU.fullmatch(name), node.free[name] / fit.requests[name]))


def wait_for(holder: str) -> str:
    """A tenant cannot stop what it may not see."""
    return f"Wait for {holder} to end" if holder == OTHER_TENANTS else f"Wait for, or stop, {holder}"


def _all_nodes_are_full(fit: Fit) -> Cause | None:
    if fit.available or not fit.tolerated:
        return None
    node = max(fit.tolerated, key=lambda node: min(node.free[name] / need for name, need in fit.requests.items()))
    name = _scarcest_resource(fit, node)
    used_by = Counter[str]()
    for pod in node.holders:
        used_by[pod.name or OTHER_TENANTS] += pod.requests.get(name, 0)
    users = [user for user, amount in used_by.most_common() if amount > 0]
    free = max(0, node.free[name])
    evidence = (
        f"The pod needs {describe_amount(name, fit.requests[name])}; the freest node has "
        f"{format_quantity(name, free)}, the rest are held by {join_words(users)} on {node.name}."
    )
    options = [wait_for(users[0])]
    if free:
        options.append(f"ask for {format_quantity(name, free)} or less")
    options.append("add a node.")
    return Cause(evidence, "; or ".join(options), UNSCHEDULABLE)


def why_no_node_fits(fit: Fit) -> Cause | None:
    return (
        _no_node_matches(fit)
        or _no_node_is_large_enough(fit)
        or _all_nodes_are_tainted(fit)
        or _all_nodes_are_full(fit)
    )


@rule("unscheduled", "The nodes are full")
def insufficient_resources(pod: Json, index: ClusterIndex) -> Cause | None:
    fit = _fit(pod, index)
    if fit and index.capacity.knows_usage:
        return _all_nodes_are_full(fit)
    message = scheduler_message(pod)
    if lacking := re.findall(r"Insufficient ([\w./-]*\w)", message):
        requests = index.capacity.fit(pod["spec"]).requests
        needs = join_words(describe_amount(name, requests[name]) for name in lacking)
        evidence = f"The pod needs {needs}, which no node has free ({message}). What holds them was not checked."
        return Cause(evidence, "Ask for less, wait for other pods to end, or add a node.", UNSCHEDULABLE, needs)
    return None


@rule("unscheduled", "The pod's volume is tied to other nodes", category="SchedulingConstraint")
def volume_affinity_conflict(pod: Json, index: ClusterIndex) -> Cause | None:
    message = scheduler_message(pod)
    if re.search("volume node affinity|PersistentVolume's node affinity", message):
        evidence = f"The volume of {join_words(claims_of(pod))} is tied to other nodes: {message}."
        fix = "Let the pod run where its volume is, or create the claim again with a WaitForFirstConsumer class."
        return Cause(evidence, fix, UNSCHEDULABLE)
    return None


@rule("unscheduled", "The pod cannot be scheduled")
def unschedulable(pod: Json, index: ClusterIndex) -> Cause | None:
    message = scheduler_message(pod)
    if not message or condition(pod, "PodScheduled").get("reason") == "SchedulingGated":
        return None
    fixes = {
        "no nodes available": "Add a node.",
        "anti-affinity": "Relax podAntiAffinity, or add a node.",
        "pod affinity": "Start the pods that podAffinity names, or relax it.",
        "topology spread": "Relax topologySpreadConstraints, or add a node in the missing domain.",
        "free ports": "Use another hostPort, or stop the pod that holds it.",
        "persistent volumes to bind": "Create a PersistentVolume that matches the claim.",
    }
    fix = next((fix for words, fix in fixes.items() if words in message), "Change what the scheduler's message names.")
    return Cause(f"{dig(pod, 'spec.schedulerName', 'The scheduler')} says: {message}.", fix, UNSCHEDULABLE)


@rule("unscheduled", "Something keeps the pod from being scheduled")
def scheduling_blocked(pod: Json, index: ClusterIndex) -> Cause | None:
    stated = index.stated_problem(pod)
    if not stated or not index.is_overdue(created(pod)):
        return None
    reason, message = stated
    return Cause(f"The pod has no node: {message}.", "Fix what the message names.", reason)


@rule("unscheduled", "No scheduler has looked at the pod")
def scheduler_silent(pod: Json, index: ClusterIndex) -> Cause | None:
    if not index.is_overdue(created(pod)):
        return None
    name = dig(pod, "spec.schedulerName", "default-scheduler")
    message = index.event_message(pod, "FailedScheduling", UNSCHEDULABLE)
    answer = f"said only: {message}" if message else "not answered"
    evidence = f"The pod waits for the scheduler {name}, which has {answer}."
    return Cause(evidence, "Check that this scheduler runs, or correct spec.schedulerName.", "Pending")
