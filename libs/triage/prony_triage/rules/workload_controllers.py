"""Why a Job, a ReplicaSet, a StatefulSet or a DaemonSet has fewer pods than it wants."""

import re
from collections.abc import Iterator

from prony_kube.names import Json
from prony_kube.objects import Amounts, amounts, condition, created, dig, figure, holds, moment, name_of, requests_of
from prony_triage.rules import Cause, rule
from prony_triage.scene import Scene

REFUSED = "FailedCreate"


def lacks_pods(maker: Json) -> bool:
    def count(path: str, default: int = 0) -> int:
        return int(dig(maker, path, default))

    if dig(maker, "metadata.deletionTimestamp") or dig(maker, "spec.suspend"):
        return False
    match maker["kind"]:
        case "Job":
            done = count("status.succeeded")
            wide = count("spec.parallelism", 1)
            left = count("spec.completions", 0 if done else wide) - done
            ended = any(
                each.get("status") == "True" and each["type"] != "Suspended"
                for each in dig(maker, "status.conditions", [])
            )
            return not ended and count("status.active") < min(wide, left)
        case "DaemonSet":
            return count("status.currentNumberScheduled") < count("status.desiredNumberScheduled")
        case "JobSet":
            return not maker.get("status")
        case _:
            return count("status.replicas") < count("spec.replicas", 1)


def _refusal(maker: Json, scene: Scene) -> str:
    """The API server's words, without the name that the pod would have had."""
    failure = condition(maker, "ReplicaFailure")
    said = scene.said(maker, REFUSED) or (failure.get("message", "") if failure.get("status") == "True" else "")
    return re.sub(
        r'^.*?(pods? "[^"]*" is (forbidden|invalid): |Error creating: (?!pods? ")|error: (?!pods? "))',
        "",
        said,
        flags=re.I,
    )


def quota_usage(spec: Json) -> Amounts:
    """Of one pod, by every name that a quota can have for it."""
    requests = requests_of(spec)
    limits = requests_of(spec, "limits")
    usage = Amounts({name: amount for name, amount in requests.items() if "/" not in name})
    usage.update({f"requests.{name}": amount for name, amount in requests.items()}, **{"count/pods": 1000})
    usage.update({f"limits.{name}": amount for name, amount in limits.items() if name != "pods"})
    return usage


def excesses(quota: Json, usage: Amounts) -> Iterator[str]:
    """A quota with scopes is left to the API server."""
    hard = amounts(dig(quota, "status.hard") or dig(quota, "spec.hard"))
    used = amounts(dig(quota, "status.used"))
    for name in () if dig(quota, "spec.scopes") or dig(quota, "spec.scopeSelector") else hard:
        if usage[name] and used[name] + usage[name] > hard[name]:
            need, taken, most = (figure(name, each[name]) for each in (usage, used, hard))
            yield f"{need} more of {name}, and the quota {name_of(quota)} has {taken} of {most} in use"


def _raise_quota(name: str, namespace: str) -> str:
    return f"Ask for less, stop other work in the namespace, or raise it: kubectl edit quota {name} -n {namespace}"


@rule("maker", "A quota refuses the pods")
def quota_exceeded(maker: Json, scene: Scene) -> Cause | None:
    namespace = maker["metadata"]["namespace"]
    said = _refusal(maker, scene)
    told = re.search(r"exceeded quota: ([\w.-]+)", said)
    if told or (not said and maker["kind"] != "JobSet" and scene.overdue(created(maker))):
        usage = quota_usage(dig(maker, "spec.template.spec", {}))
        for quota in scene.all("ResourceQuota"):
            if quota["metadata"]["namespace"] == namespace and (excess := next(excesses(quota, usage), None)):
                fix = _raise_quota(quota["metadata"]["name"], namespace)
                return Cause(f"No pod can be made: each needs {excess}.", fix, REFUSED, name_of(quota))
    if told and (scene.named("ResourceQuota", told[1], maker) or not scene.knows("ResourceQuota")):
        return Cause(f"No pod could be made: {said}.", _raise_quota(told[1], namespace), REFUSED, (namespace, told[1]))
    return None


def admission_fix(said: str, namespace: str) -> str:
    fixes = {
        "exceeded quota": f"Ask for less, or raise the quota: kubectl edit quota -n {namespace}",
        "must specify": "The namespace's quota needs these requests and limits on every container: set them.",
        "PodSecurity": "Give the pod the securityContext that the message names, or use a less restricted namespace.",
        "usage per (Container|Pod)|limit to request ratio": "Keep within the namespace's LimitRange.",
        "service ?account": f"Create the ServiceAccount in {namespace}, or correct serviceAccountName.",
        "RuntimeClass": "Create the RuntimeClass, or correct runtimeClassName.",
        "PriorityClass": "Create the PriorityClass, or correct priorityClassName.",
        "failed calling webhook": "Mend the webhook's service, or remove its configuration.",
    }
    found = (fix for pattern, fix in fixes.items() if re.search(pattern, said))
    return next(found, "Change the pod to meet the policy that the message names.")


@rule("maker", "The API server refuses the pods")
def admission_refused(maker: Json, scene: Scene) -> Cause | None:
    if said := _refusal(maker, scene):
        return Cause(f"No pod can be made: {said}.", admission_fix(said, maker["metadata"]["namespace"]), REFUSED)
    return None


@rule("maker", "No pod has been made", "warning")
def no_pods(maker: Json, scene: Scene) -> Cause | None:
    since = moment(dig(maker, "status.startTime") or created(maker))
    if not scene.knows("Pod") or scene.owned("Pod", maker) or scene.owned("Job", maker) or not scene.overdue(since):
        return None
    if holds(maker, "Suspended") or dig(maker, "status.failed") or dig(maker, "status.succeeded"):
        return None
    controller = dig(maker, "spec.managedBy") or f"the {maker['kind']} controller"
    evidence = f"The {maker['kind']} has no pod, and no event says why: it waits for {controller}."
    return Cause(evidence, "Check that this controller runs.", "Pending")
