"""Runs the preflight checks, and times each one."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from prony_common.checks import Check
from prony_kube.api import ApiError
from prony_support.preflight import capacity, connectivity, installation
from prony_support.preflight.benchmark import PlannedBenchmark
from prony_support.preflight.results import result

CHECKS: dict[str, Callable[[PlannedBenchmark], Awaitable[Check]]] = {
    "Kubernetes Version": installation.kubernetes_version,
    "Namespace": installation.namespace,
    "RBAC Permissions": installation.permissions,
    "JobSet CRD": installation.jobset_crd,
    "JobSet Controller": installation.jobset_controller,
    "Prony Operator": installation.operator,
    "Resource Quotas": capacity.resource_quotas,
    "Node Resources": capacity.node_resources,
    "Secrets": connectivity.secrets,
    "Image Pull": connectivity.image_pull,
    "Network Policies": connectivity.network_policies,
    "DNS Resolution": connectivity.dns_resolution,
    "Endpoint Connectivity": connectivity.endpoint_connectivity,
    "Admission": capacity.admission,
}


class TimedCheck(NamedTuple):
    check: Check
    duration_ms: float


def timed(name: str, check: Check, started: float) -> TimedCheck:
    return TimedCheck(replace(check, name=name), round((time.monotonic() - started) * 1000, 1))


def _not_checked(error: ApiError) -> Check:
    if denied := re.search(r'cannot (\w+) resource "([^"]+)"', error.cause):
        return result("unknown", f"Not checked: you may not {denied[1]} {denied[2]}.")
    return result("warn", f"Not checked: {error.cause}")


async def _run(name: str, benchmark: PlannedBenchmark) -> TimedCheck:
    started = time.monotonic()
    try:
        check = await CHECKS[name](benchmark)
    except ApiError as error:
        check = _not_checked(error)
    return timed(name, check, started)


async def run_checks(benchmark: PlannedBenchmark) -> list[TimedCheck]:
    # The dry run comes first, since it adds the defaults that the other checks count.
    benchmark.admission = await capacity.dry_run(benchmark)
    return await asyncio.gather(*(_run(name, benchmark) for name in CHECKS))
