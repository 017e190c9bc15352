"""Why Kueue has not admitted a suspended Job or JobSet, or a gated pod."""

from prony_kube.names import Json
from prony_kube.objects import condition, created, dig, holds
from prony_triage.rules import Cause, rule
from prony_triage.scene import Scene, listing

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
QUEUED = "Queued"


def _workload(item: Json, scene: Scene) -> Json:
    return item if item["kind"] == "Workload" else next(iter(scene.owned("Workload", item)), {})


def _queue(item: Json, scene: Scene) -> str:
    return str(dig(_workload(item, scene), "spec.queueName") or dig(item, "metadata.labels", {}).get(QUEUE_LABEL, ""))


def is_queued(item: Json, scene: Scene) -> bool:
    workload = _workload(item, scene)
    gated = any(gate["name"].startswith("kueue.") for gate in dig(item, "spec.schedulingGates", []))
    held = item is workload or dig(item, "spec.suspend") or gated
    return bool(held and _queue(item, scene)) and not (holds(workload, "Admitted") or holds(workload, "Finished"))


@rule("queued", "The LocalQueue does not exist")
def kueue_queue_missing(item: Json, scene: Scene) -> Cause | None:
    queue = _queue(item, scene)
    namespace = item["metadata"]["namespace"]
    if not scene.knows("LocalQueue") or scene.named("LocalQueue", queue, item):
        return None
    others = listing(q["metadata"]["name"] for q in scene.all("LocalQueue") if q["metadata"]["namespace"] == namespace)
    fix = f"Create it, or name {f'one that exists: {others}' if others else 'no queue'}."
    return Cause(f"Kueue's LocalQueue {queue} does not exist in {namespace}.", fix, QUEUED)


@rule("queued", "The queue is not active")
def kueue_queue_inactive(item: Json, scene: Scene) -> Cause | None:
    local = scene.named("LocalQueue", _queue(item, scene), item)
    shared = scene.named("ClusterQueue", name := dig(local, "spec.clusterQueue", ""))
    if local and scene.knows("ClusterQueue") and not shared:
        return Cause(f"Kueue's ClusterQueue {name} does not exist.", "Create it, or use another LocalQueue.", QUEUED)
    for queue in (shared, local):
        active = condition(queue, "Active")
        policy = dig(queue, "spec.stopPolicy", "None")
        if active.get("status") == "False" or policy != "None":
            why = active.get("message") if active.get("status") == "False" else f"its stopPolicy is {policy}"
            evidence = f"Kueue's {queue['kind']} {queue['metadata']['name']} admits nothing: {str(why).rstrip('.')}."
            return Cause(evidence, "Set its stopPolicy to None, or create the flavor or check that it lacks.", QUEUED)
    return None


@rule("queued", "Kueue has not admitted it", "warning")
def kueue_not_admitted(item: Json, scene: Scene) -> Cause | None:
    if not (workload := _workload(item, scene)):
        return None
    queue = _queue(item, scene)
    reserved = condition(workload, "QuotaReserved")
    shared = dig(scene.named("LocalQueue", queue, item), "spec.clusterQueue")
    why = reserved.get("message") or "it is waiting its turn"
    key = None
    fix = f"Wait, ask for less, or raise the quota of {f'the ClusterQueue {shared}' if shared else 'its ClusterQueue'}."
    checks = [each for each in dig(workload, "status.admissionChecks", []) if each.get("state") != "Ready"]
    if dig(workload, "spec.active") is False:
        why = "it was deactivated"
        fix = "Set the Workload's spec.active to true."
    elif reserved.get("status") == "True" and checks:
        why = f"the admission check {checks[0]['name']} is {checks[0].get('state')}: {checks[0].get('message', '')}"
        fix = "Wait, or look at that check's controller."
    elif holds(workload, "Evicted"):
        why = f"it was evicted ({condition(workload, 'Evicted').get('message', '').rstrip('.')}), and {why}"
    else:
        key = (item["metadata"]["namespace"], queue)
    return Cause(f"Kueue holds it in the queue {queue}: {why.rstrip('.: ')}.", fix, QUEUED, key)


@rule("queued", "Kueue has not taken it up", "warning")
def kueue_silent(item: Json, scene: Scene) -> Cause | None:
    if not scene.overdue(created(item)):
        return None
    queue = _queue(item, scene)
    if not scene.knows("Workload"):
        fix = "Ask an administrator for the Workload's status."
        return Cause(f"It waits in Kueue's queue {queue}. Why was not checked.", fix, QUEUED)
    fix = f"Install Kueue and have it manage {item['kind']}s here, or submit it with no queue."
    return Cause(f"It is suspended for Kueue's queue {queue}, but there is no Workload for it.", fix, QUEUED)
