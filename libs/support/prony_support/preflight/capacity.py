"""Whether a benchmark's pods would be admitted, and would fit."""

import asyncio
from collections.abc import Iterator

from prony_kube import names
from prony_kube.api import ApiError, unless
from prony_kube.names import Json
from prony_kube.objects import Amounts, amounts, containers_of, dig, figure, in_words, requests_of
from prony_support.preflight.benchmark import Intent, Result
from prony_triage.collect import ACTIVE, holders_of
from prony_triage.fitting import Capacity
from prony_triage.rules.makers import admission_fix, excesses, quota_usage
from prony_triage.rules.scheduling import barred, too_full, too_large, unmatched
from prony_triage.scene import listing
from prony_triage.snapshot import Holder

COMPUTE = {f"{side}{name}" for side in ("", "requests.", "limits.") for name in ("cpu", "memory")}
OTHER_OBJECTS = {"count/jobs.batch": 2, "services": 1, "configmaps": 1, "secrets": 1}


async def try_admission(intent: Intent) -> Result:
    """Nothing is stored. The pods that come back have their defaults, which the other checks then count."""
    api = intent.api
    namespace = intent.namespace
    refused = list(intent.refusals)
    passed = []
    unchecked = []
    named = {"generateName": "prony-preflight-"}
    attempts = [
        (f"the {role} pod", names.POD, pod | {"metadata": pod["metadata"] | named}, pod)
        for role, pod in (("controller", intent.controller), ("worker", intent.worker))
    ]
    kind = names.BENCHMARKS[intent.resource["kind"]]
    for what, each, body, template in [
        *attempts,
        (f"the {kind.name}", kind, intent.resource | {"metadata": named}, {}),
    ]:
        try:
            template["spec"] = (await api.create(each, namespace, body, dry_run=True))["spec"]
            passed.append(what)
        except ApiError as error:
            if error.status in (0, 401):
                raise
            if "cannot create resource" in error.cause or (error.status == 404 and each is kind):
                why = "you may not create one" if error.status == 403 else "its CRD is absent"
                unchecked.append(f"Not checked: {what}, since {why}.")
            else:
                refused.append(f"{what.capitalize()}: {error.cause.partition(' is forbidden: ')[2] or error.cause}")
    if refused:
        return Result("fail", refused[0], refused[1:] + unchecked, [admission_fix(refused[0], namespace)])
    if len(passed) < len(attempts):
        return Result(
            "skip", "Not checked: the pods could not be tried.", [f"{each} is accepted." for each in passed] + unchecked
        )
    return Result("pass", f"A server-side dry run accepts {listing(passed)}.", unchecked)


async def admission(intent: Intent) -> Result:
    assert intent.admission
    return intent.admission


def _with_defaults(spec: Json, ranges: list[Json]) -> Json:
    def filled(container: Json) -> Json:
        requests, limits = (dig(container, f"resources.{side}", {}) for side in ("requests", "limits"))
        requests = limits | requests
        for bounds in (each for each in ranges if each.get("type") == "Container"):
            requests = dig(bounds, "defaultRequest", {}) | requests
            limits = dig(bounds, "default", {}) | limits
        return container | {"resources": {"requests": requests, "limits": limits}}

    return spec | {key: [*map(filled, dig(spec, key, []))] for key in ("initContainers", "containers")}


def _out_of_range(role: str, spec: Json, ranges: list[Json]) -> Iterator[str]:
    held = {"Pod": [(f"The {role} pod", requests_of(spec), requests_of(spec, "limits"))]}
    held["Container"] = [
        (f"The container {each['name']}", amounts(each["resources"]["requests"]), amounts(each["resources"]["limits"]))
        for each in containers_of(spec)
    ]
    for bounds in ranges:
        for who, requests, limits in held.get(bounds.get("type", ""), []):
            for name, least in amounts(bounds.get("min")).items():
                if requests[name] < least:
                    yield f"{who} requests less {name} than a LimitRange's minimum, {figure(name, least)}."
            for name, most in amounts(bounds.get("max")).items():
                if (asked := max(requests[name], limits[name])) > most:
                    yield f"{who} asks for {in_words(name, asked)}; a LimitRange's maximum is {figure(name, most)}."
    for who, requests, limits in held["Container"]:
        for name in (name for name in limits if requests[name] > limits[name]):
            yield f"{who} requests more {name} than a LimitRange's default limit, {figure(name, limits[name])}."


async def resource_quotas(intent: Intent) -> Result:
    quotas, limit_ranges = await asyncio.gather(
        *(intent.api.list(kind, intent.namespace) for kind in (names.QUOTA, names.LIMIT_RANGE))
    )
    ranges = [bounds for each in limit_ranges for bounds in dig(each, "spec.limits", [])]
    usage = Amounts({name: count * 1000 for name, count in OTHER_OBJECTS.items()})
    problems = list[str]()
    required = {
        name for quota in quotas if not dig(quota, "spec.scopes") for name in dig(quota, "spec.hard", {})
    } & COMPUTE
    for role, given, count in intent.pods:
        spec = _with_defaults(given, ranges)
        usage.update({name: amount * count for name, amount in quota_usage(spec).items()})
        problems += _out_of_range(role, spec, ranges)
        for side, _, name in (each.rpartition(".") for each in sorted(required)):
            if not all(name in each["resources"][side or "requests"] for each in containers_of(spec)):
                problems.append(
                    f"A quota needs {side or 'requests'} of {name} on every container; try --resource-mode guaranteed."
                )
    problems += [f"The benchmark needs {excess}." for quota in quotas for excess in excesses(quota, usage)]
    if problems := list(dict.fromkeys(problems)):
        hint = f"Ask for fewer workers, or change the bounds: kubectl describe quota,limits -n {intent.namespace}"
        return Result("fail", problems[0], problems[1:], [hint])
    if not quotas and not ranges:
        return Result("pass", "The namespace has no quota and no limit range.")
    return Result("pass", f"The pods are within {len(quotas)} quota(s) and {len(limit_ranges)} limit range(s).")


async def node_resources(intent: Intent) -> Result:
    nodes, pods = await asyncio.gather(
        intent.api.list(names.NODE, None), unless(403, intent.api.list(names.POD, None, fieldSelector=ACTIVE))
    )
    if not nodes:
        return Result("fail", "The cluster has no node.", hints=["Add a node."])
    capacity = Capacity(nodes, holders_of(pods or []))
    details = list[str]()
    for role, spec, count in intent.pods:
        fit = capacity.fit(spec)
        if cause := unmatched(fit) or too_large(fit) or (barred(fit) or (False, None))[1] or too_full(fit):
            return Result("fail", f"No {role} pod fits. {cause.evidence}", details, [cause.fix])
        room = sum(node.room_for(fit.needs) for node in fit.roomy)
        each = listing(in_words(*need) for need in fit.needs.items() if need[0] != "pods")
        details.append(
            f"{count} {role} pod(s) of {each or 'no requests'}: there is room for {room} on {len(fit.roomy)} node(s)."
        )
        if room < count:
            hint = "Ask for fewer workers, or add nodes; an autoscaler may do that by itself."
            return Result(
                "fail", f"Only {room} of {count} {role} pods fit beside what the nodes already hold.", details, [hint]
            )
        # The scheduler spreads pods, so the controller is taken to land on the freest node.
        freest = max(fit.roomy, key=lambda node: node.room_for(fit.needs))
        capacity = Capacity(
            nodes, [*holders_of(pods or []), Holder("this benchmark's controller", freest.name, fit.needs)]
        )
    if pods is None:
        return Result("skip", "Not checked: you may not read what the nodes already hold. On empty nodes the pods fit.")
    return Result("pass", f"The controller and {intent.worker_pods} worker pod(s) fit.", details)
