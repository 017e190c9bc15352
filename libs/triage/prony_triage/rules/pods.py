"""What befell a whole pod, and what a pod that has a node still waits for."""

import re

from prony_kube.names import Json
from prony_kube.objects import condition, created, dig, holds, moment, owner_of
from prony_triage.rules import NOT_BLOCKING, Cause, rule
from prony_triage.rules.containers import missing_reference
from prony_triage.scene import Container, Scene, containers, listing

VOLUME_NAMES = {
    "secret.secretName": "the Secret",
    "configMap.name": "the ConfigMap",
    "persistentVolumeClaim.claimName": "the claim",
    "hostPath.path": "the host's path",
    "nfs.server": "the NFS server",
    "csi.driver": "the CSI driver",
}


def _kin(pod: Json) -> tuple[object, ...]:
    return dig(pod, "metadata.namespace"), *(each.spec.get("image") for each in containers(pod))


@rule("pod", "The pod was evicted", category=NOT_BLOCKING)
def evicted(pod: Json, scene: Scene) -> Cause | None:
    if dig(pod, "status.reason") != "Evicted":
        return None
    message = dig(pod, "status.message", "").strip()
    short = re.search(r"low on resource: ([\w-]+)|had condition: \[(\w+)", message)
    fix = "Raise the limit that the message names (ephemeral-storage or an emptyDir's sizeLimit), or write less."
    if short:
        fix = f"Request as much {short[1]} as the pod uses, or free some on the node." if short[1] else "Mend the node."
    node = dig(pod, "spec.nodeName")
    return Cause(f"Evicted from {node}: {message}", fix, "Evicted", (node, short[0]) if short else _kin(pod))


@rule("pod", "The pod was preempted or drained", "warning", category=NOT_BLOCKING)
def disrupted(pod: Json, scene: Scene) -> Cause | None:
    target = condition(pod, "DisruptionTarget")
    if target.get("status") == "True" and (
        dig(pod, "status.phase") == "Failed" or dig(pod, "metadata.deletionTimestamp")
    ):
        fix = "Run it again. A higher priorityClassName or a PodDisruptionBudget protects it."
        return Cause(f"{target.get('message') or target.get('reason')}.", fix, target.get("reason", ""))
    return None


@rule("pod", "The kubelet refused or stopped the pod", category=NOT_BLOCKING)
def pod_rejected(pod: Json, scene: Scene) -> Cause | None:
    if dig(pod, "status.phase") != "Failed" or not (reason := dig(pod, "status.reason")):
        return None
    fix = "Run it again through the scheduler. If it asks for GPUs, check the node's device plugin."
    fix = "Raise activeDeadlineSeconds." if reason == "DeadlineExceeded" else fix
    return Cause(f"On {dig(pod, 'spec.nodeName')}: {dig(pod, 'status.message', reason)}", fix, reason)


@rule("pod", "The pod does not go away", "warning", category=NOT_BLOCKING)
def stuck_terminating(pod: Json, scene: Scene) -> Cause | None:
    if not (due := dig(pod, "metadata.deletionTimestamp")) or not scene.overdue(moment(due)):
        return None
    if finalizers := dig(pod, "metadata.finalizers"):
        fix = "Check the controller that owns the finalizer; remove it only if that is gone for good."
        return Cause(f"It was deleted, and waits for the finalizer {listing(finalizers)}.", fix, "Terminating")
    evidence = f"It was deleted, and the kubelet on {dig(pod, 'spec.nodeName')} has not confirmed that it stopped."
    return Cause(evidence, "Check that node. If it is gone, delete the pod with --force.", "Terminating")


def _scheduled_at(pod: Json) -> str:
    return str(condition(pod, "PodScheduled").get("lastTransitionTime") or created(pod))


def _awaited(pod: Json) -> Container | None:
    """The first container that has not started."""
    return next((each for each in containers(pod) if not each.end and not dig(each.status, "state.running")), None)


def _has_no_sandbox(pod: Json) -> bool:
    started = any(each.end or dig(each.status, "state.running") for each in containers(pod))
    return dig(pod, "status.phase") == "Pending" and not started and not holds(pod, "PodReadyToStartContainers")


@rule("slow pod", "A volume cannot be mounted")
def volume_not_mounted(pod: Json, scene: Scene) -> Cause | None:
    events = scene.events(pod, "FailedMount", "FailedAttachVolume", "FailedMapVolume") if _has_no_sandbox(pod) else []
    # These two come and go in a healthy start, and say nothing.
    told = [each for each in events if not re.search("failed to sync|Unable to attach or mount", each["message"])]
    if not told:
        return None
    message = told[0]["message"]
    reason = told[0]["reason"]
    fix = "Mend the volume that the message names. If another node holds it, stop the pod there."
    return missing_reference(message, pod["metadata"]["namespace"], reason) or Cause(f"{message}.", fix, reason)


@rule("slow pod", "The pod's sandbox cannot be made")
def sandbox_failed(pod: Json, scene: Scene) -> Cause | None:
    if not _has_no_sandbox(pod) or not (message := scene.said(pod, "FailedCreatePodSandBox", "NetworkNotReady")):
        return None
    fix = "Check the node's network plugin and container runtime."
    gist = message.rpartition("desc = ")[2]
    if re.search(r"no runtime for|RuntimeClass|runtime handler", message):
        fix = (
            f"Set up the handler of the RuntimeClass {dig(pod, 'spec.runtimeClassName')} on the node, or name another."
        )
    gist = re.sub(r' ?"[0-9a-f]{64}"', "", gist)
    return Cause(f"The runtime says: {gist}.", fix, "FailedCreatePodSandBox", (_kin(pod), fix))


@rule("slow pod", "The pod's node is not ready")
def node_lost(pod: Json, scene: Scene) -> Cause | None:
    name = dig(pod, "spec.nodeName")
    node = scene.named("Node", name)
    if scene.knows("Node") and not (holds(pod, "Ready") or holds(node, "Ready")):
        state = f"is not ready: {condition(node, 'Ready').get('message', 'it has never reported')}"
        fix = "Mend the node, or delete the pod so that it is made elsewhere."
        if not node or condition(node, "Ready") or dig(pod, "status.phase") == "Pending":
            return Cause(f"The node {name} {state.rstrip('.') if node else 'does not exist'}.", fix, "NodeNotReady")
    return None


@rule("slow pod", "An init container has not finished", "warning")
def init_container_waiting(pod: Json, scene: Scene) -> Cause | None:
    if dig(pod, "status.phase") != "Pending" or not scene.overdue(moment(_scheduled_at(pod))):
        return None
    for each in containers(pod):
        is_sidecar = each.spec.get("restartPolicy") == "Always" and each.status.get("started")
        if each.is_init and dig(each.status, "state.running") and not is_sidecar:
            command = f"kubectl logs {pod['metadata']['name']} -n {pod['metadata']['namespace']} -c {each.spec['name']}"
            evidence = f"The pod waits for the {each.called}, which is still running."
            return Cause(evidence, f"See what that waits for: {command}", "PodInitializing", (_kin(pod), evidence))
    return None


@rule("slow pod", "The image is still being pulled", "warning")
def image_still_pulling(pod: Json, scene: Scene) -> Cause | None:
    image = awaited.spec.get("image") if (awaited := _awaited(pod)) else None
    if f'"{image}"' in scene.said(pod, "Pulling") and scene.overdue(moment(_scheduled_at(pod))):
        fix = "Wait, or put the image on the nodes beforehand, or in a registry near them."
        return Cause(f"The pod waits for the image {image}, which is being pulled.", fix, "Pulling")
    return None


@rule("slow pod", "The pod has not started", "warning")
def not_started(pod: Json, scene: Scene) -> Cause | None:
    if dig(pod, "status.phase", "Pending") != "Pending" or not scene.overdue(moment(_scheduled_at(pod))):
        return None
    node = dig(pod, "spec.nodeName")
    awaited = _awaited(pod)
    if not awaited or not awaited.status:
        evidence = f"The pod waits for the kubelet on {node}, which has reported nothing about it."
        return Cause(evidence, "Check that the kubelet runs, and read its log.", "Pending")
    volumes = [
        f"{word} {name}"
        for volume in dig(pod, "spec.volumes", [])
        for path, word in VOLUME_NAMES.items()
        if (name := dig(volume, path))
    ]
    what = f"the image {awaited.spec.get('image')}"
    fix = "Check that the node can pull it; a large one takes minutes."
    if _has_no_sandbox(pod):
        what = f"its volumes ({listing(volumes, 6)}), " * bool(volumes) + f"its network or {what}"
        fix = f"{'Check that its volumes exist, and r' if volumes else 'R'}ead the kubelet's log on that node."
    evidence = f"The {awaited.called} is in {awaited.waiting or 'no state'} on {node}: it waits for {what}."
    return Cause(evidence, fix, awaited.waiting, (_kin(pod), what))


@rule("slow pod", "The pod runs but is not ready", "warning", category=NOT_BLOCKING)
def not_ready(pod: Json, scene: Scene) -> Cause | None:
    ready = condition(pod, "Ready")
    if dig(pod, "status.phase") != "Running" or ready.get("status") != "False":
        return None
    if not scene.overdue(moment(ready.get("lastTransitionTime"))):
        return None
    if ready.get("reason") == "ReadinessGatesNotReady":
        return Cause(f"The pod waits: {ready.get('message')}.", "Check the controller of that gate.", "NotReady")
    for each in containers(pod):
        if dig(each.status, "state.running") and not each.status.get("ready"):
            probe = (
                "startupProbe" if each.spec.get("startupProbe") and not each.status.get("started") else "readinessProbe"
            )
            said = scene.said(pod, "Unhealthy").rstrip(":")
            fix = f"If it is still loading, wait. Otherwise read its log, and check the {probe}."
            evidence = f"The {each.called} does not pass its {probe}{f': {said}' if said else ''}."
            return Cause(evidence, fix, "NotReady", (_kin(pod), owner_of(pod).get("uid"), probe))
    return None
