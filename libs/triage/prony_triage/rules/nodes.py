"""What is wrong with a node."""

from prony_kube.names import GPU_FAULT, Json
from prony_kube.objects import amounts, condition, dig, gpus_in, has_condition
from prony_triage.index import ClusterIndex, join_words
from prony_triage.rules import NOT_BLOCKING, Cause, rule


def pressures(node: Json) -> list[str]:
    return [
        kind
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
        if has_condition(node, kind)
    ]


def problems(node: Json) -> list[str]:
    """While a node has any, its GPUs are not free."""
    states = {
        "NotReady": not has_condition(node, "Ready"),
        "cordoned": dig(node, "spec.unschedulable"),
        GPU_FAULT: has_condition(node, GPU_FAULT),
    }
    return [state for state, applies in states.items() if applies] + pressures(node)


@rule("node", "A node is not ready", "warning", category=NOT_BLOCKING)
def node_not_ready(node: Json, index: ClusterIndex) -> Cause | None:
    if not has_condition(node, "Ready"):
        message = condition(node, "Ready").get("message", "It has never reported.")
        return Cause(message, "Check the node's kubelet, runtime and network.", "NodeNotReady")
    return None


@rule("node", "A node's GPU has a fault", "warning", category=NOT_BLOCKING)
def node_gpu_fault(node: Json, index: ClusterIndex) -> Cause | None:
    if has_condition(node, GPU_FAULT):
        fault = condition(node, GPU_FAULT)
        fix = f"Save the evidence before you take that action: prony node bug-report {node['metadata']['name']}"
        return Cause(f"{fault.get('reason')}: {fault.get('message')}", fix, GPU_FAULT)
    return None


@rule("node", "A node is under pressure", "warning", category=NOT_BLOCKING)
def node_pressure(node: Json, index: ClusterIndex) -> Cause | None:
    if kinds := pressures(node):
        evidence = f"It reports {join_words(kinds)}, so the kubelet may evict pods and takes few new ones."
        return Cause(evidence, "Free memory, disk or processes on it, or move pods away.", kinds[0])
    return None


@rule("node", "A node has GPUs that it does not offer", "warning", category=NOT_BLOCKING)
def node_gpus_unhealthy(node: Json, index: ClusterIndex) -> Cause | None:
    present, usable = (gpus_in(amounts(dig(node, f"status.{key}"))) for key in ("capacity", "allocatable"))
    if usable < present:
        fix = "Look for Xid errors in the node's kernel log, and read its device plugin's log."
        return Cause(f"Its device plugin offers {usable} of its {present} GPUs.", fix)
    listed = index.devices.gpus_on(node["metadata"]["name"])
    if tainted := [each.id.rpartition("/")[2] for each in listed if each.is_tainted]:
        fix = "Read the taints in its ResourceSlice, and look for Xid errors in the node's kernel log."
        return Cause(f"Its driver has tainted {join_words(tainted)}.", fix)
    return None
