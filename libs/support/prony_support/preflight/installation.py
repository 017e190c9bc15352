"""Whether the cluster, the namespace, the user's permissions and Prony's operator are ready for a benchmark."""

import asyncio
import re
from typing import NamedTuple

from prony_common.checks import Check
from prony_kube import names
from prony_kube.objects import dig, name_of
from prony_support.preflight.benchmark import PlannedBenchmark
from prony_support.preflight.results import result
from prony_triage.index import join_words

OLDEST_VERSION = (1, 24)
OLDEST_VERSION_FOR_THE_CHART = (1, 29)
ACCESS_REVIEW = names.Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
INSTALL = "Install the chart: helm install prony deploy/helm/prony"


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str
    name: str = ""


REQUIRED_PERMISSIONS = [Permission(verb, names.GROUP, "benchmarkjobs") for verb in ("create", "get", "list", "watch")]
PERMISSIONS = [
    *REQUIRED_PERMISSIONS,
    Permission("patch", names.GROUP, "benchmarkjobs"),
    Permission("delete", names.GROUP, "benchmarkjobs"),
    Permission("create", names.GROUP, "benchmarksweeps"),
    Permission("get", "", "secrets", names.RESULTS_SECRET),
    Permission("list", "", "pods"),
    Permission("list", "", "events"),
    Permission("get", "", "pods/log"),
    Permission("get", "", "pods/portforward"),
]


async def kubernetes_version(benchmark: PlannedBenchmark) -> Check:
    version = (await benchmark.api.call("GET", "/version"))["gitVersion"]
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if numbers >= OLDEST_VERSION_FOR_THE_CHART:
        return result("pass", f"It is {version}.")
    fix = "The chart needs {}.{} or later.".format(*OLDEST_VERSION_FOR_THE_CHART)
    return result("fail" if numbers < OLDEST_VERSION else "warn", f"{version} is too old.", fix)


async def namespace(benchmark: PlannedBenchmark) -> Check:
    name = benchmark.namespace
    item = await benchmark.api.get(names.NAMESPACE.path(None, name))
    if not item:
        return result("fail", f"There is no namespace {name}.", f"kubectl create namespace {name}")
    if dig(item, "status.phase") == "Terminating":
        return result("fail", f"{name} is being deleted.", "Use another namespace.")
    return result("pass", f"{name} exists.")


async def _is_allowed(benchmark: PlannedBenchmark, permission: Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = permission._asdict() | {
        "resource": resource,
        "subresource": subresource,
        "namespace": benchmark.namespace,
    }
    review = await benchmark.api.create(ACCESS_REVIEW, "", {"spec": {"resourceAttributes": attributes}})
    return bool(dig(review, "status.allowed"))


async def permissions(benchmark: PlannedBenchmark) -> Check:
    answers = await asyncio.gather(*(_is_allowed(benchmark, each) for each in PERMISSIONS))
    missing = [each for each, allowed in zip(PERMISSIONS, answers, strict=True) if not allowed]
    if not missing:
        return result("pass", f"You have all {len(PERMISSIONS)} permissions that prony kube uses.")
    actions = [f"{each.verb} {each.resource} {each.name}".strip() for each in missing]
    fix = f"Ask for: kubectl create rolebinding prony -n {benchmark.namespace} --clusterrole prony-user --user YOU"
    lacks_required = any(each in REQUIRED_PERMISSIONS for each in missing)
    return result("fail" if lacks_required else "warn", f"You may not {join_words(actions)}.", fix, details=actions)


async def jobset_crd(benchmark: PlannedBenchmark) -> Check:
    if await benchmark.api.get(names.JOB_SET.root):
        return result("pass", f"{names.JOB_SET.api_version} is served.")
    return result("info", "It is not installed, so benchmarks run as plain Jobs.")


async def jobset_controller(benchmark: PlannedBenchmark) -> Check:
    if not await benchmark.api.get(names.JOB_SET.root):
        return result("info", "There is none, and Prony runs without it.")
    for deployment in await benchmark.api.list(names.DEPLOYMENT, None):
        if "jobset" in deployment["metadata"]["name"] and dig(deployment, "status.readyReplicas"):
            return result("pass", f"{name_of(deployment)} is ready.")
    fix = "Start it, or set the chart's benchmark.jobSet to never. With only the CRD, no pod would be created."
    return result("info", "The CRD is installed, but no controller is ready.", fix)


async def operator(benchmark: PlannedBenchmark) -> Check:
    served = dig(await benchmark.api.get(names.BENCHMARK_JOB.root), "resources", [])
    if not any(each["name"] == names.BENCHMARK_JOB.plural for each in served):
        return result("warn", "Prony is not installed: no benchmark can run yet.", INSTALL)
    if benchmark.operators is None:
        return result("unknown", "Not checked: its CRDs are installed, but you may not read its Deployment.")
    if not benchmark.operators:
        return result("warn", f"Its CRDs are installed, but no operator watches {benchmark.namespace}.", INSTALL)
    deployment = benchmark.operators[0]
    if not dig(deployment, "status.readyReplicas"):
        fix = f"prony kube debug -n {deployment['metadata']['namespace']}"
        return result("fail", f"{name_of(deployment)} is not ready.", fix)
    return result("pass", f"{name_of(deployment)} is ready.")
