"""Why a pod has no node. The scheduler counts symptoms; these rules work out the cause from the nodes themselves."""

import re
from collections import Counter

from prony_kube.names import Json
from prony_kube.objects import GPU, condition, created, dig, figure, in_words, meets
from prony_triage.fitting import CORDONED, Fit, Node, terms_of
from prony_triage.rules import Cause, rule
from prony_triage.scene import Scene, listing

UNSCHEDULABLE = "Unschedulable"
# With any of these in the scheduler's message, some node may yet take the pod.
SHORTAGE = re.compile(r"Insufficient|Too many pods|unbound|node\.kubernetes\.io/|free ports|unschedulable")
STATES = {
    CORDONED: "cordoned",
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/unreachable": "unreachable",
}


def scheduler_says(pod: Json) -> str:
    found = condition(pod, "PodScheduled")
    message = found.get("message", "") if found.get("status") == "False" else ""
    return str(re.split(r" (?:no new claims to deallocate|preemption:)", message)[0]).strip().rstrip(".")


def claims_of(pod: Json) -> list[str]:
    return [
        dig(volume, "persistentVolumeClaim.claimName") or f"{pod['metadata']['name']}-{volume['name']}"
        for volume in dig(pod, "spec.volumes", [])
        if "persistentVolumeClaim" in volume or "ephemeral" in volume
    ]


def _fit(pod: Json, scene: Scene) -> Fit | None:
    """None if the nodes are unknown, or the scheduler has not had its turn."""
    refused = condition(pod, "PodScheduled").get("status") == "False"
    return scene.capacity.fit(pod["spec"]) if refused and scene.capacity.nodes else None


def _spelled(requirement: Json) -> str:
    key = requirement["key"]
    operator = requirement["operator"]
    values = requirement.get("values") or []
    return (
        f"{key}={values[0]}"
        if operator == "In" and len(values) == 1
        else f"{key} {operator} {','.join(values)}".strip()
    )


def _taint(taint: Json) -> str:
    return f"{taint['key']}{'=' * bool(taint.get('value'))}{taint.get('value', '')}:{taint.get('effect')}"


@rule("unscheduled", "A scheduling gate holds the pod", "warning")
def scheduling_gated(pod: Json, scene: Scene) -> Cause | None:
    if (gates := listing(each["name"] for each in dig(pod, "spec.schedulingGates", []))) and scene.overdue(
        created(pod)
    ):
        fix = "Check the controller that should lift it, or remove it from spec.schedulingGates."
        return Cause(f"The pod waits for the scheduling gate {gates}.", fix, "SchedulingGated")
    return None


@rule("unscheduled", "The pod's claim does not exist")
def claim_missing(pod: Json, scene: Scene) -> Cause | None:
    said = re.findall(r'persistentvolumeclaim "([^"]+)" not found', scheduler_says(pod))
    known = scene.knows("PersistentVolumeClaim") and scheduler_says(pod)
    if absent := [
        name for name in (claims_of(pod) if known else said) if not scene.named("PersistentVolumeClaim", name, pod)
    ]:
        evidence = f"The PersistentVolumeClaim {absent[0]} does not exist in {pod['metadata']['namespace']}."
        return Cause(evidence, "Create the claim, or correct claimName.", UNSCHEDULABLE)
    return None


@rule("unscheduled", "The pod waits for its volume", "warning")
def waiting_for_claim(pod: Json, scene: Scene) -> Cause | None:
    if "unbound immediate PersistentVolumeClaims" in scheduler_says(pod):
        fix = f"If it stays so, see why: kubectl describe pvc -n {pod['metadata']['namespace']}"
        return Cause(f"The claim {listing(claims_of(pod))} is not bound yet.", fix, UNSCHEDULABLE)
    return None


def unmatched(fit: Fit) -> Cause | None:
    if fit.matching:
        return None
    nodes = fit.nodes
    term = terms_of(fit.spec)[0]
    unmet = [each for each in term if nodes and not any(meets(node.labels, each) for node in nodes)]
    evidence = f"No node has {'all of ' * (len(unmet or term) > 1)}{listing(map(_spelled, unmet or term), 6)}"
    if unmet and (values := sorted({node.labels[key] for node in nodes if (key := unmet[0]["key"]) in node.labels})):
        evidence += f"; the nodes' values are {listing(values, 5)}"
    fix = "Correct the pod's nodeSelector or affinity"
    if (first := (unmet or term or [{}])[0]).get("operator") == "In":
        fix += f", or label a node: kubectl label node NODE {first['key']}={first['values'][0]} --overwrite"
    return Cause(f"{evidence}.", fix, UNSCHEDULABLE)


@rule("unscheduled", "No node matches the pod's selector", category="SchedulingConstraint")
def node_selector_unmatched(pod: Json, scene: Scene) -> Cause | None:
    said = scheduler_says(pod)
    told = "node affinity/selector" in said and not SHORTAGE.search(said) and "taint" not in said
    return unmatched(scene.capacity.fit(pod["spec"])) if told or _fit(pod, scene) else None


def too_large(fit: Fit) -> Cause | None:
    if fit.large or not fit.matching:
        return None
    most = {name: max(node.allocatable[name] for node in fit.matching) for name in fit.needs}
    short = [name for name, need in fit.needs.items() if most[name] < need]
    among = "node that it may use" if len(fit.matching) < len(fit.nodes) else "node"
    if not short:
        needs = listing((in_words(name, need) for name, need in fit.needs.items() if name != "pods"), 6)
        return Cause(
            f"The pod needs {needs}; no one {among} has all that.", "Ask for less, or add a node.", UNSCHEDULABLE
        )
    name = max(short, key=lambda each: bool(GPU.fullmatch(each)))
    needs = f"The pod needs {in_words(name, fit.needs[name])}" + f" ({name})" * name.endswith("/gpu")
    if most[name]:
        fix = f"Ask for {figure(name, most[name])} or less, or add a larger node."
        return Cause(f"{needs}; the largest {among} has {figure(name, most[name])}.", fix, UNSCHEDULABLE)
    offered = sorted({each for node in fit.matching for each in +node.allocatable if GPU.fullmatch(each)})
    fix = "Add such a node, or check that its device plugin runs."
    if offered and GPU.fullmatch(name):
        fix = f"Ask for what they offer: {listing(offered)}."
    elif elsewhere := [node.name for node in fit.nodes if node.allocatable[name]]:
        fix = f"Change the pod's nodeSelector or affinity to admit {listing(elsewhere)}."
    return Cause(f"{needs}; no {among} offers any.", fix, UNSCHEDULABLE)


@rule("unscheduled", "No node is large enough")
def request_exceeds_nodes(pod: Json, scene: Scene) -> Cause | None:
    return too_large(fit) if (fit := _fit(pod, scene)) else None


def barred(fit: Fit) -> tuple[bool, Cause] | None:
    """Also whether it is only the nodes' state that bars the pod."""
    if fit.open or not fit.large:
        return None
    passing = {node.name: all(t["key"].startswith("node.") for t in fit.barriers(node)) for node in fit.large}
    nodes = [node for node in fit.large if passing[node.name]] or fit.large
    counts = Counter(_taint(taint) for node in nodes for taint in fit.barriers(node))
    taint = counts.most_common(1)[0][0]
    tainted = [node.name for node in nodes if taint in map(_taint, node.taints)]
    which = f"{listing(tainted)}, which could take the pod, {'is' if len(tainted) == 1 else 'are'}"
    if not any(passing.values()):
        evidence = f"{which} tainted {taint}, and the pod does not tolerate that."
        fix = f"Add a toleration for {taint} (--tolerations), or remove it: kubectl taint node {tainted[0]} {taint}-"
        return False, Cause(evidence, fix, UNSCHEDULABLE, taint)
    key = taint.rpartition(":")[0]
    fix = f"If its maintenance is over: kubectl uncordon {tainted[0]}" if key == CORDONED else "Mend the node."
    return True, Cause(f"{which} {STATES.get(key, f'tainted {key}')}.", fix, UNSCHEDULABLE)


@rule("unscheduled", "The nodes are cordoned or not ready")
def nodes_unavailable(pod: Json, scene: Scene) -> Cause | None:
    found = barred(fit) if (fit := _fit(pod, scene)) else None
    return found[1] if found and found[0] else None


@rule("unscheduled", "The pod does not tolerate the nodes' taint", category="SchedulingConstraint")
def taint_not_tolerated(pod: Json, scene: Scene) -> Cause | None:
    if fit := _fit(pod, scene):
        return found[1] if (found := barred(fit)) else None
    if "untolerated taint" in (said := scheduler_says(pod)) and not SHORTAGE.search(said):
        return Cause(f"{said}.", "Add a toleration for the nodes' taint (--tolerations).", UNSCHEDULABLE)
    return None


def _shortfall(fit: Fit, node: Node) -> list[str]:
    short = [name for name, need in fit.needs.items() if node.free[name] < need]
    return sorted(short, key=lambda name: (not GPU.fullmatch(name), node.free[name] / fit.needs[name]))


def too_full(fit: Fit) -> Cause | None:
    if fit.roomy or not fit.open:
        return None
    node = max(fit.open, key=lambda node: min(node.free[name] / need for name, need in fit.needs.items()))
    name = _shortfall(fit, node)[0]
    holding = Counter[str]()
    for holder in node.holders:
        holding[holder.name or "pods of other namespaces"] += holder.requests.get(name, 0)
    holders = [each for each, _ in (+holding).most_common()]
    free = max(0, node.free[name])
    evidence = (
        f"The pod needs {in_words(name, fit.needs[name])}; the freest node has {figure(name, free)}, "
        f"the rest are held by {listing(holders)} on {node.name}."
    )
    fix = f"Wait for, or stop, {holders[0]}; or {f'ask for {figure(name, free)} or less; or ' * bool(free)}add a node."
    return Cause(evidence, fix, UNSCHEDULABLE)


@rule("unscheduled", "The nodes are full")
def insufficient_resources(pod: Json, scene: Scene) -> Cause | None:
    if (fit := _fit(pod, scene)) and scene.capacity.knows_holders:
        return too_full(fit)
    if lacking := re.findall(r"Insufficient ([\w./-]*\w)", said := scheduler_says(pod)):
        from_spec = scene.capacity.fit(pod["spec"]).needs
        needs = listing(in_words(name, from_spec[name]) for name in lacking)
        evidence = f"The pod needs {needs}, which no node has free ({said}). What holds them was not checked."
        return Cause(evidence, "Ask for less, wait for other pods to end, or add a node.", UNSCHEDULABLE, needs)
    return None


@rule("unscheduled", "The pod's volume is out of the nodes' reach", category="SchedulingConstraint")
def volume_affinity_conflict(pod: Json, scene: Scene) -> Cause | None:
    if re.search("volume node affinity|PersistentVolume's node affinity", said := scheduler_says(pod)):
        fix = "Let the pod run where its volume is, or make the claim again with a WaitForFirstConsumer class."
        return Cause(f"The volume of {listing(claims_of(pod))} is tied to other nodes: {said}.", fix, UNSCHEDULABLE)
    return None


@rule("unscheduled", "The pod cannot be scheduled")
def unschedulable(pod: Json, scene: Scene) -> Cause | None:
    if condition(pod, "PodScheduled").get("reason") == "SchedulingGated" or not (said := scheduler_says(pod)):
        return None
    fixes = {
        "no nodes available": "Add a node.",
        "anti-affinity": "Relax podAntiAffinity, or add a node.",
        "pod affinity": "Start the pods that podAffinity names, or relax it.",
        "topology spread": "Relax topologySpreadConstraints, or add a node in the missing domain.",
        "free ports": "Use another hostPort, or stop the pod that holds it.",
        "persistent volumes to bind": "Create a PersistentVolume that matches the claim.",
    }
    fix = next((fix for words, fix in fixes.items() if words in said), "Change what the scheduler's message names.")
    return Cause(f"{dig(pod, 'spec.schedulerName', 'The scheduler')} says: {said}.", fix, UNSCHEDULABLE)


@rule("unscheduled", "No scheduler has looked at the pod")
def scheduler_silent(pod: Json, scene: Scene) -> Cause | None:
    if not scene.overdue(created(pod)):
        return None
    name = dig(pod, "spec.schedulerName", "default-scheduler")
    said = scene.said(pod, "FailedScheduling", UNSCHEDULABLE)
    evidence = f"The pod waits for the scheduler {name}, which has {f'said only: {said}' if said else 'not answered'}."
    return Cause(evidence, "Check that this scheduler runs, or correct spec.schedulerName.", "Pending")
