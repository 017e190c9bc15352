"""Why a pod does not get the devices that it claims through Dynamic Resource Allocation."""

import re

from prony_kube.devices import CLAIM, DEVICE_CLASS, TEMPLATE, Alternatives, Devices
from prony_kube.names import Json
from prony_kube.objects import dig
from prony_triage.capacity import Capacity, Node
from prony_triage.index import ClusterIndex, join_words
from prony_triage.rules import Cause, rule
from prony_triage.rules.scheduling import OTHER_TENANTS, UNSCHEDULABLE, scheduler_message, wait_for

NOT_ALLOCATED = re.compile(r"cannot allocate all claims|resourceclaim not available|timed out trying to allocate")


def _needs(requests: list[Alternatives]) -> str:
    wanted = join_words(" or ".join(map(str, choices)) for choices in requests)
    selectors = [" ".join(text.split()) for choices in requests for each in choices for text in each.selectors]
    return f"The pod claims {wanted} where {join_words(selectors)}" if selectors else f"The pod claims {wanted}"


def _others(devices: Devices, kind: str, namespace: str = "") -> str:
    items = [each for each in devices.objects.get(kind, []) if dig(each, "metadata.namespace", "") == namespace]
    others = join_words(each["metadata"]["name"] for each in items)
    return f"name one that exists: {others}" if others else "correct its name"


@rule("devices", "The pod's claim template does not exist")
def claim_template_missing(pod: Json, index: ClusterIndex) -> Cause | None:
    namespace = pod["metadata"]["namespace"]
    reported = index.event_message(pod, "FailedResourceClaimCreation")
    for each in index.devices.claims_of(pod):
        if each.claim_name or each.template:
            continue
        if index.was_read(TEMPLATE) or f'"{each.template_name}" not found' in reported:
            evidence = f"The ResourceClaimTemplate {each.template_name} does not exist in {namespace}."
            fix = f"Create it, or {_others(index.devices, TEMPLATE, namespace)}."
            return Cause(evidence, fix, "FailedResourceClaimCreation")
    return None


@rule("devices", "The pod's ResourceClaim cannot be made")
def resource_claim_refused(pod: Json, index: ClusterIndex) -> Cause | None:
    message = index.event_message(pod, "FailedResourceClaimCreation")
    waits = any(not each.claim_name for each in index.devices.claims_of(pod))
    if not message or not waits or message.endswith("not found"):  # a template that has been created since
        return None
    reason = message.rpartition(" is forbidden: ")[2]  # without the name that the claim would have had
    fix = "Ask for fewer devices, or raise the quota." if "quota" in reason else "Correct the ResourceClaimTemplate."
    return Cause(f"No ResourceClaim can be made for the pod: {reason}.", fix, "FailedResourceClaimCreation")


@rule("devices", "The pod's ResourceClaim does not exist")
def resource_claim_missing(pod: Json, index: ClusterIndex) -> Cause | None:
    for each in index.devices.claims_of(pod):
        if each.template_name or each.claim:
            continue
        if index.was_read(CLAIM) or f'"{each.claim_name}" not found' in scheduler_message(pod):
            evidence = f"The ResourceClaim {each.claim_name} does not exist in {pod['metadata']['namespace']}."
            return Cause(evidence, "Create it, or correct resourceClaimName.", UNSCHEDULABLE)
    return None


@rule("devices", "The claim's DeviceClass does not exist")
def device_class_missing(pod: Json, index: ClusterIndex) -> Cause | None:
    devices = index.devices
    if index.was_read(DEVICE_CLASS):
        named = [each.device_class for choices in devices.unmet_requests(pod) for each in choices]
        missing = [name for name in named if not devices.find(DEVICE_CLASS, name)]
    else:
        missing = re.findall(r"device class (\S+) does not exist", scheduler_message(pod))
    if not missing:
        return None
    fix = f"Install the driver that brings it, or {_others(devices, DEVICE_CLASS)}."
    return Cause(f"The DeviceClass {missing[0]}, which the pod claims, does not exist.", fix, UNSCHEDULABLE)


def _too_few_devices(pod: Json, capacity: Capacity) -> Cause | None:
    devices = capacity.devices
    requests = devices.unmet_requests(pod)
    nodes = capacity.fit(pod["spec"]).matching
    if not requests or not nodes or not devices.knows_devices:
        return None
    if any(devices.can_meet(requests, node.name) for node in nodes):
        return None
    needs = _needs(requests)
    if elsewhere := [node.name for node in capacity.nodes if devices.can_meet(requests, node.name)]:
        fix = f"Change the pod's nodeSelector, affinity or tolerations to allow {join_words(elsewhere)}."
        return Cause(f"{needs}; no node that it may use has that.", fix, UNSCHEDULABLE)
    for request, *_ in requests:
        most = max(devices.count(request, node.name) for node in nodes)
        if not most:
            fix = "Check the claim's selectors, and that the driver runs and lists them: kubectl get resourceslices"
            return Cause(f"{needs}; no node offers such a device of {request.device_class}.", fix, UNSCHEDULABLE)
        if most < request.amount:
            fix = f"Claim {most} or fewer, or add a larger node."
            return Cause(f"{needs}; the largest node has {most} of {request.device_class}.", fix, UNSCHEDULABLE)
    return Cause(f"{needs}; no single node has all that.", "Claim less, or add a node.", UNSCHEDULABLE)


@rule("devices", "No node has the devices that the pod claims")
def devices_not_offered(pod: Json, index: ClusterIndex) -> Cause | None:
    return _too_few_devices(pod, index.capacity) if scheduler_message(pod) else None


def _all_devices_are_taken(pod: Json, capacity: Capacity) -> Cause | None:
    devices = capacity.devices
    requests = devices.unmet_requests(pod)
    nodes = capacity.fit_with_claims(pod).tolerated
    if not requests or not nodes or not devices.knows_devices or not devices.knows_usage:
        return None
    if any(devices.can_meet(requests, node.name, only_free=True) for node in nodes):
        return None

    def free_on(node: Node) -> int:
        return sum(devices.count(choices[0], node.name, only_free=True) for choices in requests)

    node = max(nodes, key=free_on)
    request = next(choices[0] for choices in requests if not devices.can_meet([choices], node.name, only_free=True))
    taken = filter(devices.is_taken, devices.candidates(request, node.name))
    users = [devices.holder_of[device.id] or OTHER_TENANTS for device in taken]
    if not users:
        return None
    free = devices.count(request, node.name, only_free=True)
    evidence = (
        f"{_needs(requests)}; the freest node has {free}, the rest are held by {join_words(users)} on {node.name}."
    )
    return Cause(evidence, f"{wait_for(users[0])}; or add a node.", UNSCHEDULABLE)


@rule("devices", "The devices that the pod claims are in use")
def devices_in_use(pod: Json, index: ClusterIndex) -> Cause | None:
    return _all_devices_are_taken(pod, index.capacity) if scheduler_message(pod) else None


def why_no_device_fits(pod: Json, capacity: Capacity) -> Cause | None:
    return _too_few_devices(pod, capacity) or _all_devices_are_taken(pod, capacity)


@rule("devices", "The scheduler cannot meet the pod's claims")
def devices_not_allocated(pod: Json, index: ClusterIndex) -> Cause | None:
    message = scheduler_message(pod)
    devices = index.devices
    if not NOT_ALLOCATED.search(message):
        return None
    if index.capacity.nodes and not index.capacity.fit_with_claims(pod).available:
        return None  # the nodes that have the devices cannot take the pod for another reason
    requests = devices.unmet_requests(pod)
    needs = _needs(requests) if requests else f"The pod claims {join_words(c.name for c in devices.claims_of(pod))}"
    if requests and devices.knows_devices and devices.knows_usage:
        unchecked = "Enough seem free, but not every selector and constraint was checked."
    else:
        unchecked = "Which devices there are, and what holds them, was not checked."
    fix = "Compare the claim with what the nodes offer: kubectl get resourceslices -o yaml"
    return Cause(f"{needs}, and the scheduler says: {message}. {unchecked}", fix, UNSCHEDULABLE)
