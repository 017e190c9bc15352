"""Why Kueue has not admitted a suspended Job or JobSet, or a gated pod."""

from prony_kube.names import Json
from prony_kube.objects import condition, created, dig, has_condition
from prony_triage.index import ClusterIndex, join_words
from prony_triage.rules import Cause, rule

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
QUEUED = "Queued"


def _workload(item: Json, index: ClusterIndex) -> Json:
    return item if item["kind"] == "Workload" else next(iter(index.owned("Workload", item)), {})


def _queue(item: Json, index: ClusterIndex) -> str:
    return str(dig(_workload(item, index), "spec.queueName") or dig(item, "metadata.labels", {}).get(QUEUE_LABEL, ""))


def is_queued(item: Json, index: ClusterIndex) -> bool:
    workload = _workload(item, index)
    gated = any(gate["name"].startswith("kueue.") for gate in dig(item, "spec.schedulingGates", []))
    held = item is workload or dig(item, "spec.suspend") or gated
    return bool(held and _queue(item, index)) and not (
        has_condition(workload, "Admitted") or has_condition(workload, "Finished")
    )


@rule("queued", "The LocalQueue does not exist")
def kueue_queue_missing(item: Json, index: ClusterIndex) -> Cause | None:
    queue = _queue(item, index)
    namespace = item["metadata"]["namespace"]
    if not index.was_read("LocalQueue") or index.find("LocalQueue", queue, item):
        return None
    others = join_words(
        q["metadata"]["name"] for q in index.all("LocalQueue") if q["metadata"]["namespace"] == namespace
    )
    fix = f"Create it, or name one that exists: {others}." if others else "Create it, or submit with no queue."
    return Cause(f"Kueue's LocalQueue {queue} does not exist in {namespace}.", fix, QUEUED)


@rule("queued", "The queue is not active")
def kueue_queue_inactive(item: Json, index: ClusterIndex) -> Cause | None:
    local_queue = index.find("LocalQueue", _queue(item, index), item)
    name = dig(local_queue, "spec.clusterQueue", "")
    cluster_queue = index.find("ClusterQueue", name)
    if local_queue and index.was_read("ClusterQueue") and not cluster_queue:
        return Cause(f"Kueue's ClusterQueue {name} does not exist.", "Create it, or use another LocalQueue.", QUEUED)
    for queue in (cluster_queue, local_queue):
        active = condition(queue, "Active")
        policy = dig(queue, "spec.stopPolicy", "None")
        if active.get("status") == "False" or policy != "None":
            why = active.get("message") if active.get("status") == "False" else f"its stopPolicy is {policy}"
            evidence = f"Kueue's {queue['kind']} {queue['metadata']['name']} admits nothing: {str(why).rstrip('.')}."
            return Cause(evidence, "Set its stopPolicy to None, or create the flavor or check that it lacks.", QUEUED)
    return None


@rule("queued", "Kueue has not admitted it", "warning")
def kueue_not_admitted(item: Json, index: ClusterIndex) -> Cause | None:
    workload = _workload(item, index)
    if not workload:
        return None
    queue = _queue(item, index)
    reserved = condition(workload, "QuotaReserved")
    cluster_queue = dig(index.find("LocalQueue", queue, item), "spec.clusterQueue")
    why = reserved.get("message") or "it is waiting its turn"
    key = None
    quota_owner = f"the ClusterQueue {cluster_queue}" if cluster_queue else "its ClusterQueue"
    fix = f"Wait, ask for less, or raise the quota of {quota_owner}."
    checks = [each for each in dig(workload, "status.admissionChecks", []) if each.get("state") != "Ready"]
    if dig(workload, "spec.active") is False:
        why = "it was deactivated"
        fix = "Set the Workload's spec.active to true."
    elif reserved.get("status") == "True" and checks:
        why = f"the admission check {checks[0]['name']} is {checks[0].get('state')}: {checks[0].get('message', '')}"
        fix = "Wait, or look at that check's controller."
    elif has_condition(workload, "Evicted"):
        why = f"it was evicted ({condition(workload, 'Evicted').get('message', '').rstrip('.')}), and {why}"
    else:
        key = (item["metadata"]["namespace"], queue)
    return Cause(f"Kueue holds it in the queue {queue}: {why.rstrip('.: ')}.", fix, QUEUED, key)


@rule("queued", "Kueue has not picked it up", "warning")
def kueue_silent(item: Json, index: ClusterIndex) -> Cause | None:
    if not index.is_overdue(created(item)):
        return None
    queue = _queue(item, index)
    if not index.was_read("Workload"):
        fix = "Ask an administrator for the Workload's status."
        return Cause(f"It waits in Kueue's queue {queue}. The reason was not checked.", fix, QUEUED)
    fix = f"Install Kueue and have it manage {item['kind']}s here, or submit it with no queue."
    return Cause(f"It is suspended for Kueue's queue {queue}, but there is no Workload for it.", fix, QUEUED)
