"""Why a PersistentVolumeClaim has no volume."""

from prony_kube.names import Json
from prony_kube.objects import created, dig, name_of
from prony_triage.rules import Cause, rule
from prony_triage.scene import Scene, listing


def _class_of(claim: Json, scene: Scene) -> tuple[str, Json]:
    name = dig(claim, "spec.storageClassName", "")
    return name, scene.named("StorageClass", name)


@rule("claim", "The claim's StorageClass does not exist")
def storage_class_missing(claim: Json, scene: Scene) -> Cause | None:
    name, found = _class_of(claim, scene)
    told = f'"{name}" not found' in scene.said(claim, "ProvisioningFailed")
    if not name or found or dig(claim, "spec.volumeName") or not (scene.knows("StorageClass") or told):
        return None
    others = listing(each["metadata"]["name"] for each in scene.all("StorageClass"))
    fix = "Create that class, or make the claim again with " + (f"one that exists: {others}." if others else "another.")
    evidence = f"The claim {name_of(claim)} is unbound: its StorageClass {name} does not exist."
    return Cause(evidence, fix, "Unschedulable", name)


@rule("claim", "The claim's volume cannot be made")
def provisioning_failed(claim: Json, scene: Scene) -> Cause | None:
    if said := scene.said(claim, "ProvisioningFailed", "VolumeMismatch"):
        evidence = f"The claim {name_of(claim)} is unbound: {said}."
        fix = "Mend what the provisioner names."
        return Cause(evidence, fix, "Unschedulable", (dig(claim, "metadata.namespace"), _class_of(claim, scene)[0]))
    return None


@rule("claim", "The claim is not bound", "warning")
def claim_unbound(claim: Json, scene: Scene) -> Cause | None:
    name, found = _class_of(claim, scene)
    on_demand = found.get("volumeBindingMode") == "WaitForFirstConsumer" or scene.events(claim, "WaitForFirstConsumer")
    chosen = "volume.kubernetes.io/selected-node" in dig(claim, "metadata.annotations", {})
    if (on_demand and not chosen) or not scene.overdue(created(claim)):
        return None
    what = "a volume that matches it, since it names no StorageClass"
    fix = "Give it a storageClassName, or a volume."
    if volume := dig(claim, "spec.volumeName"):
        what = f"the volume {volume}"
        fix = "Create that PersistentVolume, or free it."
    elif name:
        what = f"the provisioner {found.get('provisioner', f'of {name}')}"
        fix = "Check that the provisioner runs."
    return Cause(f"The claim {name_of(claim)} is unbound: it waits for {what}.", fix, "Unschedulable", what)
