"""The checks before a benchmark, in their order, and those of them that are about the cluster and the user."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

from msgspec import Struct

from prony_common.errors import printable
from prony_common.masking import mask
from prony_kube import names
from prony_kube.api import ApiError
from prony_kube.objects import dig, name_of
from prony_support.preflight import capacity, connectivity
from prony_support.preflight.benchmark import Intent, Result, Status
from prony_triage.scene import listing

OLDEST = (1, 24)
OLDEST_FOR_THE_CHART = (1, 29)
REVIEW = names.Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
# The first four are needed to run a benchmark; the others by logs, debug and attach.
RIGHTS = [
    *((verb, names.GROUP, "benchmarkjobs", "") for verb in ("create", "get", "list", "watch")),
    *((verb, names.GROUP, "benchmarkjobs", "") for verb in ("patch", "delete")),
    ("create", names.GROUP, "benchmarksweeps", ""),
    ("get", "", "secrets", names.RESULTS_SECRET),
    *(("list", "", plural, "") for plural in ("pods", "events")),
    *(("get", "", f"pods/{part}", "") for part in ("log", "portforward")),
]
INSTALL = "Install the chart: helm install prony deploy/helm/prony"


class Check(Struct):
    name: str
    status: Status
    message: str
    details: list[str]
    hints: list[str]
    duration_ms: float


class Preflight(Struct):
    passed: bool
    has_warnings: bool
    checks: list[Check]


async def kubernetes_version(intent: Intent) -> Result:
    found = (await intent.api.call("GET", "/version"))["gitVersion"]
    numbers = tuple(map(int, re.findall(r"\d+", found)[:2]))
    if numbers >= OLDEST_FOR_THE_CHART:
        return Result("pass", f"It is {found}.")
    hint = "The chart needs {}.{} or later.".format(*OLDEST_FOR_THE_CHART)
    return Result("fail" if numbers < OLDEST else "warn", f"{found} is too old.", hints=[hint])


async def namespace(intent: Intent) -> Result:
    if not (found := await intent.api.get(names.NAMESPACE.path(None, name := intent.namespace))):
        return Result("fail", f"There is no namespace {name}.", hints=[f"kubectl create namespace {name}"])
    if dig(found, "status.phase") == "Terminating":
        return Result("fail", f"{name} is being deleted.", hints=["Use another."])
    return Result("pass", f"{name} exists.")


async def permissions(intent: Intent) -> Result:
    async def may(verb: str, group: str, path: str, name: str) -> bool:
        resource, _, part = path.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": part, "name": name}
        review = {"spec": {"resourceAttributes": asked | {"namespace": intent.namespace}}}
        return bool(dig(await intent.api.create(REVIEW, "", review), "status.allowed"))

    answers = await asyncio.gather(*(may(*right) for right in RIGHTS))
    lacking = [
        f"{verb} {path} {name}".strip() for (verb, _, path, name), has in zip(RIGHTS, answers, strict=True) if not has
    ]
    if not lacking:
        return Result("pass", f"You have all {len(RIGHTS)} rights that prony kube uses.")
    hint = f"Ask for: kubectl create rolebinding prony -n {intent.namespace} --clusterrole prony-user --user YOU"
    return Result("warn" if all(answers[:4]) else "fail", f"You may not {listing(lacking)}.", lacking, [hint])


async def jobset_crd(intent: Intent) -> Result:
    if await intent.api.get(names.JOB_SET.root):
        return Result("pass", f"{names.JOB_SET.api_version} is served.")
    return Result("info", "It is not installed, so benchmarks run as plain Jobs.")


async def jobset_controller(intent: Intent) -> Result:
    if not await intent.api.get(names.JOB_SET.root):
        return Result("info", "There is none, and Prony runs without it.")
    found = [each for each in await intent.api.list(names.DEPLOYMENT, None) if "jobset" in each["metadata"]["name"]]
    if ready := [each for each in found if dig(each, "status.readyReplicas")]:
        return Result("pass", f"{name_of(ready[0])} is ready.")
    hint = "Start it, or set the chart's benchmark.jobSet to never: with the CRD alone, no pod would be made."
    return Result("info", "The CRD is installed, but no controller is ready.", hints=[hint])


async def operator(intent: Intent) -> Result:
    served = dig(await intent.api.get(names.BENCHMARK_JOB.root), "resources", [])
    if not any(each["name"] == names.BENCHMARK_JOB.plural for each in served):
        return Result("warn", "Prony is not installed: no benchmark can run yet.", hints=[INSTALL])
    if intent.operators is None:
        return Result("skip", "Not checked: its CRDs are installed, but you may not read its Deployment.")
    if not intent.operators:
        return Result("warn", f"Its CRDs are installed, but no operator watches {intent.namespace}.", hints=[INSTALL])
    if not dig(own := intent.operators[0], "status.readyReplicas"):
        return Result(
            "fail", f"{name_of(own)} is not ready.", hints=[f"prony kube debug -n {own['metadata']['namespace']}"]
        )
    return Result("pass", f"{name_of(own)} is ready.")


CHECKS: dict[str, Callable[[Intent], Awaitable[Result]]] = {
    "Kubernetes Version": kubernetes_version,
    "Namespace": namespace,
    "RBAC Permissions": permissions,
    "JobSet CRD": jobset_crd,
    "JobSet Controller": jobset_controller,
    "Prony Operator": operator,
    "Resource Quotas": capacity.resource_quotas,
    "Node Resources": capacity.node_resources,
    "Secrets": connectivity.secrets,
    "Image Pull": connectivity.image_pull,
    "Network Policies": connectivity.network_policies,
    "DNS Resolution": connectivity.dns_resolution,
    "Endpoint Connectivity": connectivity.endpoint_connectivity,
    "Admission": capacity.admission,
}


def check_of(name: str, result: Result, began: float) -> Check:
    (message,), details, hints = (
        [printable(mask(each)) for each in texts] for texts in ([result.message], result.details, result.hints)
    )
    return Check(name, result.status, message, details, hints, round((time.monotonic() - began) * 1000, 1))


async def run_check(name: str, intent: Intent) -> Check:
    began = time.monotonic()
    try:
        result = await CHECKS[name](intent)
    except ApiError as error:
        denied = re.search(r'cannot (\w+) resource "([^"]+)"', error.cause)
        result = (
            Result("skip", f"Not checked: you may not {denied[1]} {denied[2]}.")
            if denied
            else Result("warn", f"Not checked: {error.cause}")
        )
    return check_of(name, result, began)


def conclude(checks: list[Check]) -> Preflight:
    statuses = {check.status for check in checks}
    return Preflight("fail" not in statuses, "warn" in statuses, checks)
