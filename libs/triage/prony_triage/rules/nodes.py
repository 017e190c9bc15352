"""What is wrong with a node."""

from prony_kube.names import GPU_FAULT, Json
from prony_kube.objects import amounts, condition, dig, gpus_in, holds
from prony_triage.rules import NOT_BLOCKING, Cause, rule
from prony_triage.scene import Scene, listing


def pressures(node: Json) -> list[str]:
    return [
        kind for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable") if holds(node, kind)
    ]


@rule("node", "A node is not ready", "warning", category=NOT_BLOCKING)
def node_not_ready(node: Json, scene: Scene) -> Cause | None:
    if not holds(node, "Ready"):
        said = condition(node, "Ready").get("message", "It has never reported.")
        return Cause(said, "Check the node's kubelet, runtime and network.", "NodeNotReady")
    return None


@rule("node", "A node's GPU has a fault", "warning", category=NOT_BLOCKING)
def node_gpu_fault(node: Json, scene: Scene) -> Cause | None:
    if holds(node, GPU_FAULT):
        said = condition(node, GPU_FAULT)
        name = node["metadata"]["name"]
        fix = f"Do that, and keep the evidence first: prony node bug-report {name}"
        return Cause(f"{said.get('reason')}: {said.get('message')}", fix, GPU_FAULT)
    return None


@rule("node", "A node is under pressure", "warning", category=NOT_BLOCKING)
def node_pressure(node: Json, scene: Scene) -> Cause | None:
    if found := pressures(node):
        evidence = f"It reports {listing(found)}, so the kubelet may evict pods and takes few new ones."
        return Cause(evidence, "Free memory, disk or processes on it, or move pods away.", found[0])
    return None


@rule("node", "A node has GPUs that it does not offer", "warning", category=NOT_BLOCKING)
def node_gpus_unhealthy(node: Json, scene: Scene) -> Cause | None:
    present, usable = (gpus_in(amounts(dig(node, f"status.{key}"))) for key in ("capacity", "allocatable"))
    if usable < present:
        fix = "Look for Xid errors in the node's kernel log, and read its device plugin's log."
        return Cause(f"Its device plugin offers {usable} of its {present} GPUs.", fix)
    return None
